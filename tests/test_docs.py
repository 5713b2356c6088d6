"""The documentation's commands run, its links lead somewhere, and its examples load."""

import csv
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLE, ROOT

from longeval_cli import load_filter, query_id
from longeval_cli.evaluation import Evaluator
from longeval_cli.pipeline.collection import load_collection

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def blocks(page, language):
    """Commands fenced as `bash` are run. Those fenced as `sh` install or test, and are not."""
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    assert found, f"{page} has no {language} block"
    return found


def shell(script, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def follow(page, folder):
    """Run a page's commands in a copy of the example, and return what they print."""
    shutil.copytree(EXAMPLE, folder / EXAMPLE.relative_to(ROOT))
    before = set(folder.rglob("*"))
    printed = shell("\n".join(blocks(page, "bash")), folder)
    written = set(folder.rglob("*")) - before
    assert {path.relative_to(folder).parts[0] for path in written} == {"work"}
    return printed


def test_the_readme_builds_and_scores_the_example(tmp_path):
    printed = follow(ROOT / "README.md", tmp_path)
    score = re.search(r"^ndcg_cut_10\s+all\s+(\S+)$", printed, re.M)
    assert score[1] in printed[: score.start()], "eval and the table of build disagree"


def test_the_tutorial_leads_to_scores_and_a_report(tmp_path):
    printed = follow(EXAMPLE / "README.md", tmp_path)
    assert blocks(DOCS / "filters.md", "text")[0] in printed
    qrels = (tmp_path / "work/tutorial/qrels.trec").read_text().splitlines()
    assert len({line.split()[0] for line in qrels}) == 23
    score = re.search(r"^ndcg_cut_10\s+all\s+(0\.[1-9]\d*)$", printed, re.M)
    assert re.search(rf"^BM25 .* {score[1]}", printed[score.end() :], re.M), "compare disagrees"
    report = (tmp_path / "work/tutorial/report.html").read_text("utf-8")
    assert "Hiemstra_LM" in report and "thesaurus</bdi> is best" in report
    before, after = printed.split("from 115 judgments")
    assert re.search(r"^thesaurus +\S+ +\S+ \*", before, re.M)
    assert re.search(r"^newest +\S+ +\S+ \?", before, re.M)
    truth = true_scores(tmp_path / "work/tutorial", {line.split()[0] for line in qrels})
    for system in ("thesaurus", "newest"):
        ends = re.search(rf"^{system} .*\[(\S+), (\S+)\] \*", after, re.M).groups()
        assert float(ends[0]) < truth[system] - truth["BM25"] < float(ends[1])
    assert truth["thesaurus"] > truth["BM25"] > truth["newest"]


def true_scores(work, queries):
    grades = {query: {} for query in queries}
    with open(EXAMPLE / "true-grades.tsv") as stream:
        for row in csv.DictReader(stream, delimiter="\t"):
            if row["snapshot"] == "snapshot-1" and (query := query_id(row["query"])) in grades:
                grades[query][row["doc_id"]] = int(row["grade"])
    evaluator = Evaluator(grades, ["ndcg_cut.10"], complete=True)
    runs = work.glob("retrieval/*/runs/*/run.txt")
    return {run.parent.name: evaluator.evaluate(run).mean["ndcg_cut_10"] for run in runs}


def test_the_command_reference_is_current():
    generator = runpy.run_path(str(DOCS / "generate_commands.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["render"](), "Run: make docs"


def test_the_documented_filter_loads(tmp_path):
    path = tmp_path / "filter.yaml"
    path.write_text(blocks(DOCS / "filters.md", "yaml")[0])
    assert {rule.kind for rule in load_filter(path).rules} == {"require", "min", "max", "exclude"}


def test_the_documented_collection_loads(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "collection.yaml").write_text(blocks(DOCS / "collections.md", "yaml")[0])
    assert load_collection(tmp_path / "collection.yaml").baselines == ("BM25", "PL2")


def test_the_documented_plug_ins_work(cli, tmp_path):
    for name, code in zip("pcs", blocks(DOCS / "plugins.md", "python"), strict=True):
        (tmp_path / f"{name}.py").write_text(code)
    (tmp_path / "log.tsv").write_text(
        "search\t2025-01-01\ts1\tu1\twhy tides?\td1,d2\nclick\t2025-01-01\ts1\td2\n"
    )
    for command in ("import-queries", "import-clicks"):
        assert ": 1 new" in cli(command, "log.tsv", "--parser", "p.py", "--strict").stdout
    verdicts = cli("classify", "--classifier", "c.py").stdout
    assert re.search(r"is-question .* 1: 1 .*\nsearches .* 1: 1 ", verdicts)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/d1.txt").write_text("Tides\nThe moon pulls.")
    (tmp_path / "ids").write_text("d1\nd2\n")
    assert "Fetched 1 " in cli("fetch-documents", "--source", "s.py", "--ids", "ids").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []
