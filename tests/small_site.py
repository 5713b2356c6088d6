"""A small site with three months of searches, in the working folder."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from support import MARCH, click, search, write_filter, write_log

from longeval_cli.cli import main

MONTHS = {"march": (0, "03", "04"), "april": (31, "04", "05"), "may": (61, "05", "06")}
TITLES = {"1": "cats", "2": "dogs", "3": "eels", "4": "owls", "5": "tame cats"}


def write_documents(**titles):
    write_log("documents.jsonl", [{"id": k, "title": v} for k, v in (TITLES | titles).items()])


def write_month(name):
    """Bob and Cy search for cats, dogs and eels. Ann searches for dogs, in March and in May."""
    days, start, end = MONTHS[name]
    clicked = [(user, doc) for user in ("bob", "cy") for doc in "123"]
    records = []
    for user, doc in clicked + [("ann", "2")] * (name != "april"):
        key, time = f"{name}{user}{doc}", MARCH + days * 86400
        records += [search(key, TITLES[doc], [1, 2, 3], time, user), click(key, doc, time)]
    write_log(f"logs/{name}.jsonl", records)
    dates = {"from": f"2025-{start}-01", "to": f"2025-{end}-01"}
    write_filter("queries: {exclude: {manual: remove}}", f"{name}.yaml", snapshot=name, **dates)


def write_collection(*months, keys="", baselines="[]"):
    Path("c.yaml").write_text(
        "logs: logs\nsource: documents.jsonl\nclassifiers: review.csv\n"
        f"snapshots: [{', '.join(f'{name}.yaml' for name in months)}]\n"
        f"labels: {{discretizer: any-click}}\nbaselines: {baselines}\n{keys}\n"
    )


def write_site(*months, **settings):
    for name in months:
        write_month(name)
    write_documents()
    Path("review.csv").write_text("query,manual_label\ncats,keep\n")
    write_collection(*months, **settings)


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def die_at(step, arguments, folder):
    """Run a command, and kill it just before that change to a folder."""
    os.chdir(folder)
    sys.stdout = sys.stderr = open("said.txt", "w", 1)  # noqa: SIM115
    sys.dont_write_bytecode = True  # that would count as steps
    steps = count()

    def hook(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    main(arguments)
