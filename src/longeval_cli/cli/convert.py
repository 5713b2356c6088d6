"""The convert command."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import FILE, FOLDER, NEW_FOLDER
from longeval_cli.cli.output import json_option, show
from longeval_cli.snapshot.converters import conversion
from longeval_cli.snapshot.originals import LAYOUTS
from longeval_cli.support.terminal import table


@click.command()
@click.argument("source", type=FOLDER)
@click.argument("output", metavar="OUT", type=NEW_FOLDER)
@click.option(
    "--to",
    type=click.Choice(list(conversion.TARGETS), case_sensitive=False),
    help="The format to write.",
)
@click.option(
    "--withheld",
    metavar="DIR",
    type=FOLDER,
    help="The folder of withheld qrels, to put them into OUT. Without it they stay out.",
)
@click.option(
    "--from",
    "layout",
    type=click.Choice(list(LAYOUTS), case_sensitive=False),
    help="Make a snapshot of a collection in this layout. The options below go with it.",
)
@click.option("--queries", type=FILE, help="The queries or topics, if not the folder's own.")
@click.option("--qrels", type=FILE, help="The qrels, if not the folder's own: another split, say.")
@click.option("--encoding", metavar="NAME", help="Of documents and queries.  [default: utf-8]")
@click.option("--assessors", metavar="TEXT", help="Whom the card credits with the labels.")
@click.option("--name", metavar="TEXT", help="The collection's name.")
@click.option("--licence", metavar="TEXT", help="The collection's licence.")
@json_option
def convert(
    source: Path,
    output: Path,
    to: str | None,
    withheld: Path | None,
    layout: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write a snapshot or a release in another tool's format, or make a snapshot from one.

    OUT must be new or empty. A snapshot goes into OUT itself, and each snapshot of a release into
    a folder below it.
    """
    settings = {key: value for key, value in settings.items() if value is not None}
    if layout and not to and not withheld:
        made = conversion.import_collection(source, output, layout=layout, **settings)
        counts = {of: made.manifest["counts"][of] for of in ("queries", "judgments", "documents")}
        row = {"snapshot": made.name, "folder": output, **counts}
        show(row, as_json, table(list(row), [list(row.values())], left=2))
        return
    if not to or layout or settings:
        raise click.UsageError(
            "Give either --to, with --withheld if you need it, or --from with its options."
        )
    result = conversion.convert(source, output, to=to, withheld=withheld)
    rows = [
        (done.snapshot, "written" if done.qrels else "withheld", done.path, ", ".join(done.files))
        for done in result.snapshots
    ]
    show(result, as_json, table(("snapshot", "qrels", "folder", "files"), rows, left=4))
