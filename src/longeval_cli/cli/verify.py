"""The `verify` command."""

from pathlib import Path

import click

from longeval_cli.cli.options import FOLDER
from longeval_cli.cli.output import json_option, show
from longeval_cli.snapshot import verification
from longeval_cli.support import layout
from longeval_cli.support.layout import printable


@click.command()
@click.argument("path", metavar="RELEASE|SNAPSHOT", type=FOLDER)
@click.option(
    "--withheld",
    metavar="DIR",
    type=FOLDER,
    help="Check the withheld qrels too: the folder that was given to --withhold-qrels.",
)
@json_option
def verify(path: Path, withheld: Path | None, as_json: bool) -> None:
    """Check a release's checksums, counts, ids and time spans.

    It names each fault. The exit status is 0 without faults, else 1.
    """
    result = verification.verify(path, withheld=withheld)
    rows = [
        (printable(s.path), *("-" if n is None else n for n in (s.queries, s.labels, s.documents)))
        for s in result.snapshots
    ]
    show(
        result,
        as_json,
        layout.table(("snapshot", "queries", "labels", "documents"), rows) + "\n" if rows else "",
        *(f"Note: {note}" for note in result.notes),
        *(f"Fault: {fault}" for fault in result.faults),
        "No faults." if result.ok else f"Faults: {len(result.faults):,}.",
    )
    raise SystemExit(0 if result.ok else 1)
