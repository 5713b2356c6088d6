"""validate and verify."""

import sys
from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli.options import FOLDER, option
from longeval_cli.cli.output import json_option, show
from longeval_cli.evaluation.trec.table import encode
from longeval_cli.pipeline.commands import validate_each
from longeval_cli.support.terminal import printable, table

_SHOWN = 5  # findings of one code and file, in text


@click.command()
@option("--qrels FILE", "Judgments: topic 0 document grade, or any other form that `eval` takes.")
@option("--run runs FILE ...", "Rankings: topic Q0 document rank score tag.")
@option("--snapshot DIR", "Check ids against a snapshot, or BEIR or LongEval folder.", FOLDER)
@option("--format form", f"Text lists {_SHOWN} findings a code.", ["text", "json"], default="text")
@option("--json as_json", "The same as --format json.")
@option("--require-query-coverage", "Fail on a query that only one side has.")
@option("--require-judged", "Fail on a retrieved, unjudged document.")
@option("--strict-ranks", "Fail unless ranks count up from 0 or 1 in file order.")
@option("--allow-float-grades", "Only warn of fractional grades. `eval` still refuses them.")
@option("--expected-task TASK", "Require the line `# task: TASK` in a file.")
def validate(qrels: str | None, runs: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Find what is wrong with a run, qrels or both, before scoring.

    A file may be gzipped, or `-` for standard input. The exit status is 0 without errors, else 1.
    """
    if len(runs) > 1 and qrels == "-":
        raise click.UsageError("With several runs, the qrels must be a file.")
    as_json |= settings.pop("form") == "json"
    output, ok, named = sys.stdout.buffer, True, runs or [None]
    reports = validate_each(qrels, named, limit=None if as_json else _SHOWN, **settings)
    for run, report in zip(named, reports, strict=True):
        if len(runs) > 1 and not as_json:
            output.write(encode(f"==> {run} <==\n"))
        output.writelines(map(encode, report.json() if as_json else report.lines()))
        ok &= report.ok
    output.flush()
    raise SystemExit(0 if ok else 1)


@click.command()
@click.argument("path", metavar="RELEASE|SNAPSHOT", type=FOLDER)
@option("--withheld DIR", "Check the qrels that --withhold-qrels put there too.", FOLDER)
@json_option
def verify(path: Path, withheld: Path | None, as_json: bool) -> None:
    """Check a release's checksums, counts, ids and time spans.

    It names each fault. The exit status is 0 without faults, else 1.
    """
    result = library.verify(path, withheld=withheld)
    rows = [
        (printable(s.path), *("-" if n is None else n for n in (s.queries, s.labels, s.documents)))
        for s in result.snapshots
    ]
    show(
        result,
        as_json,
        table(("snapshot", "queries", "labels", "documents"), rows) + "\n" if rows else "",
        *(f"Note: {note}" for note in result.notes),
        *(f"Fault: {fault}" for fault in result.faults),
        "No faults." if result.ok else f"Faults: {len(result.faults):,}.",
    )
    raise SystemExit(0 if result.ok else 1)
