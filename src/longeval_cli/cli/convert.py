"""The `convert` command."""

from pathlib import Path

import click

from longeval_cli.cli.options import FOLDER, NEW_FOLDER
from longeval_cli.cli.output import json_option, show
from longeval_cli.snapshot.converters import conversion
from longeval_cli.support.layout import table


@click.command()
@click.argument("source", metavar="SNAPSHOT|RELEASE", type=FOLDER)
@click.argument("output", metavar="OUT", type=NEW_FOLDER)
@click.option(
    "--to",
    type=click.Choice(list(conversion.TARGETS), case_sensitive=False),
    required=True,
    help="The format to write.",
)
@click.option(
    "--withheld",
    metavar="DIR",
    type=FOLDER,
    help="The folder of withheld qrels, to put them into OUT. Without it they stay out.",
)
@json_option
def convert(source: Path, output: Path, to: str, withheld: Path | None, as_json: bool) -> None:
    """Write a snapshot or a release in another tool's format.

    OUT must be new or empty. A snapshot goes into OUT itself, and each snapshot of a release into
    a folder below it.
    """
    result = conversion.convert(source, output, to=to, withheld=withheld)
    rows = [
        (done.snapshot, "written" if done.qrels else "withheld", done.path, ", ".join(done.files))
        for done in result.snapshots
    ]
    show(result, as_json, table(("snapshot", "qrels", "folder", "files"), rows, left=4))
