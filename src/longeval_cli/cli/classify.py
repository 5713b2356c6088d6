"""classify."""

from typing import Any

import click

from longeval_cli.cli.options import FILTER, POSITIVE, with_database
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.selection.classifiers import classification
from longeval_cli.selection.classifiers.registry import BUILT_IN, load_classifiers
from longeval_cli.store.database import Database
from longeval_cli.support import layout
from longeval_cli.support.columns import ROWS_AT_ONCE


@click.command()
@click.option(
    "--classifier",
    "names",
    multiple=True,
    help=f"A Python file, a review sheet, or one of: {', '.join(BUILT_IN)}. Repeatable.",
)
@click.option("--filter", "snapshot_filter", type=FILTER, help="Classify for this snapshot only.")
@click.option("--batch-size", type=POSITIVE, default=ROWS_AT_ONCE, help="Rows at a time.")
@click.option("--limit", type=POSITIVE, help="As a trial, give only this many verdicts each.")
@json_option
@with_database
def classify(
    db: Database,
    names: tuple[str, ...],
    snapshot_filter: Filter | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Give the verdicts that a filter's rules test.

    With --filter alone, runs the built-in classifiers that its rules name.
    """
    if not names and not snapshot_filter:
        raise click.UsageError("Give --classifier, --filter, or both.")
    classifiers = [classifier for name in names for classifier in load_classifiers(name)]
    results = classification.classify(db, classifiers, snapshot_filter, **options)
    rows = [(r.name, r.level, counted(r.commonest_labels), r.verdicts) for r in results]
    table = layout.table(("classifier", "level", "commonest labels", "verdicts"), rows, left=3)
    show(results, as_json, table if results else "The filter names no built-in classifier to run.")
