"""The `diff` command."""

from pathlib import Path

import click

from longeval_cli.analysis import diff as diffing
from longeval_cli.cli.agreement import matrix
from longeval_cli.cli.options import FOLDER
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.support.layout import printable, table

_MOVES = 10
_WIDEST = 70


@click.command()
@click.argument("snapshot_a", type=FOLDER)
@click.argument("snapshot_b", type=FOLDER)
@click.option(
    "--withheld",
    metavar="DIR",
    type=FOLDER,
    help="The folder of withheld qrels. Without it, withheld labels are not compared.",
)
@json_option
def diff(snapshot_a: Path, snapshot_b: Path, withheld: Path | None, as_json: bool) -> None:
    """Show what changed from one snapshot to another.

    Counts the queries, documents and labels that were added, removed or changed, and lists the
    labels that moved most. --json has the whole lists.
    """
    result = diffing.diff(snapshot_a, snapshot_b, withheld=withheld)
    compared = {"queries": result.queries, "documents": result.documents, "labels": result.labels}
    counts = [
        (name, len(part.added), len(part.removed), len(part.changed), part.unchanged)
        for name, part in compared.items()
        if part is not None
    ]
    counts += [(n, k.added, k.removed, k.changed, k.unchanged) for n, k in result.kinds.items()]
    parts = [
        f"A: {printable(result.a)}\nB: {printable(result.b)}",
        table(("from A to B", "added", "removed", "changed", "unchanged"), counts),
        *(f"The {n} are not compared: {printable(why)}." for n, why in result.not_compared.items()),
    ]
    if result.documents and result.documents.fields:
        parts.append(f"Documents by changed field: {printable(counted(result.documents.fields))}")
    if result.labels:
        parts += _labels(result.labels)
    show(result, as_json, "\n\n".join(parts))


def _labels(labels: diffing.Labels) -> list[str]:
    if not any(map(any, labels.confusion.counts)):
        return ["Labels are compared on the queries that both snapshots have, and there are none."]
    parts = [f"Labels of the shared queries, by grade:\n{matrix(labels.confusion)}"]
    if moves := labels.changed[:_MOVES]:
        rows = [(_cell(move.query), _cell(move.document), move.a, move.b) for move in moves]
        parts.append(
            f"The largest moves ({len(moves)} of {len(labels.changed):,}):\n"
            + table(("query", "document", "A", "B"), rows, left=2)
        )
    return parts


def _cell(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."
