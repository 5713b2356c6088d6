"""The convert command."""

from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli.options import FILE, FOLDER, NEW_FOLDER, option
from longeval_cli.cli.output import json_option, show
from longeval_cli.snapshot.converters.conversion import TARGETS
from longeval_cli.snapshot.originals import LAYOUTS
from longeval_cli.support.terminal import table

_TARGETS, _LAYOUTS = (click.Choice(each, case_sensitive=False) for each in (TARGETS, LAYOUTS))


@click.command()
@click.argument("source", type=FOLDER)
@click.argument("output", metavar="OUT", type=NEW_FOLDER)
@option("--to", "The format to write.", _TARGETS)
@option("--withheld DIR", "With --to: the folder of withheld qrels, to put them into OUT.", FOLDER)
@option("--from layout", "Make a snapshot of this layout, with the options below.", _LAYOUTS)
@option("--queries", "The queries or topics, if not the folder's own.", FILE)
@option("--qrels", "The qrels, if not the folder's own: another split, say.", FILE)
@option("--encoding NAME", "Of documents and queries.  [default: utf-8]")
@option("--assessors TEXT", "Who judged, for the card. Without it, LongEval's qrels are clicks.")
@option("--name TEXT", "The collection's name.")
@option("--licence TEXT", "The collection's licence.")
@option("--language NAME", "Of the texts, for baselines and estimates.  [default: english]")
@json_option
def convert(source: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write a snapshot or a release in another tool's format, or make a snapshot from one.

    OUT must be new or empty. A snapshot goes into OUT itself, and each snapshot of a release into
    a folder below it.
    """
    given = {key: value for key, value in options.items() if value is not None}
    if "layout" in given and not given.keys() & {"to", "withheld"}:
        made = library.import_collection(source, output, **given)
        counts = made.facts.counts
        row = {"snapshot": made.name, "folder": output, "queries": counts.queries}
        row |= {"labels": counts.qrels_pairs, "documents": counts.documents}
        show(row, as_json, table(list(row), [list(row.values())], left=2))
        return
    if given.keys() - {"withheld"} != {"to"}:
        raise click.UsageError(
            "Give either --to, with --withheld if you need it, or --from with its options."
        )
    result = library.convert(source, output, **given)
    rows = [
        (done.snapshot, "written" if done.qrels else "withheld", done.path, ", ".join(done.files))
        for done in result.snapshots
    ]
    show(result, as_json, table(("snapshot", "qrels", "folder", "files"), rows, left=4))
