"""The `validate` command."""

import sys
from pathlib import Path
from typing import Any

import click

from longeval_cli.evaluation import validation
from longeval_cli.evaluation.trec.table import encode

_SHOWN = 5  # findings of one code and file, in text


@click.command()
@click.option(
    "--qrels",
    metavar="FILE",
    help="Judgments: topic 0 document grade, or any other form that `eval` takes.",
)
@click.option(
    "--run",
    "runs",
    metavar="FILE",
    multiple=True,
    help="Rankings: topic Q0 document rank score tag. Repeatable.",
)
@click.option(
    "--snapshot",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Check the run's ids against this snapshot, or BEIR or LongEval folder.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    help=f"Text lists {_SHOWN} findings of each code and counts the rest; JSON lists all.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "--require-query-coverage", is_flag=True, help="Fail on a query that only one side has."
)
@click.option("--require-judged", is_flag=True, help="Fail on a retrieved, unjudged document.")
@click.option(
    "--strict-ranks", is_flag=True, help="Fail unless ranks count up from 0 or 1 in file order."
)
@click.option(
    "--allow-float-grades",
    is_flag=True,
    help="Only warn of fractional grades, for other evaluators. `eval` still refuses them.",
)
@click.option("--expected-task", metavar="TASK", help="Require the line `# task: TASK` in a file.")
def validate(
    runs: tuple[str, ...], snapshot: Path | None, form: str, as_json: bool, **settings: Any
) -> None:
    """Find what is wrong with a run, qrels or both, before scoring.

    A file may be gzipped, or `-` for standard input. The exit status is 0 without errors, else 1.
    """
    if len(runs) > 1 and settings["qrels"] == "-":
        raise click.UsageError("With several runs, the qrels must be a file.")
    if settings["qrels"] and Path(settings["qrels"]).is_dir():
        from longeval_cli.snapshot.reader import qrels_in

        settings["qrels"] = qrels_in(settings["qrels"])
    if snapshot is not None:
        from longeval_cli.snapshot.reader import read_documents, read_queries

        settings["queries"] = read_queries(snapshot)
        settings["documents"] = frozenset(document["id"] for document in read_documents(snapshot))
    as_json = as_json or form == "json"
    output, ok = sys.stdout.buffer, True
    for run in runs or [None]:
        report = validation.validate(run=run, **settings, limit=None if as_json else _SHOWN)
        if len(runs) > 1 and not as_json:
            output.write(encode(f"==> {run} <==\n"))
        output.writelines(map(encode, report.json() if as_json else report.lines()))
        ok &= report.ok
    output.flush()
    raise SystemExit(0 if ok else 1)
