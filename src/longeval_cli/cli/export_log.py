"""export queries and export clicks."""

from pathlib import Path

import click

from longeval_cli.cli.options import (
    FILTER,
    NEW_FILE,
    NEW_FOLDER,
    POSITIVE,
    filter_argument,
    with_database,
)
from longeval_cli.cli.output import json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.labels.click_export import export_clicks
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.selection.review_sheet import export_queries
from longeval_cli.store.database import Database
from longeval_cli.support.columns import ROWS_AT_ONCE


@click.command()
@filter_argument
@click.option("--output", required=True, type=NEW_FILE, help="The sheet: .tsv, .csv or .xlsx.")
@click.option("--verdicts", is_flag=True, help="Add a column for each query classifier.")
@json_option
@with_database
def queries(
    db: Database, snapshot_filter: Filter, output: Path, verdicts: bool, as_json: bool
) -> None:
    """Write the selected queries as a sheet for review.

    Add a column manual_label, and give the sheet to `classify --classifier`.
    """
    result = export_queries(db, snapshot_filter, output, verdicts=verdicts)
    done = f"\nWrote {result.queries:,} queries to {output}."
    show(result, as_json, funnel_table(result.funnel), done)


@click.command()
@click.argument("output", metavar="OUTPUT_DIR", type=NEW_FOLDER)
@click.option("--filter", "snapshot_filter", required=True, type=FILTER, help="The filter file.")
@click.option("--shard-size", type=POSITIVE, default=100_000, help="Searches per file.")
@click.option("--batch-size", type=POSITIVE, default=ROWS_AT_ONCE, help="Searches at a time.")
@json_option
@with_database
def clicks(
    db: Database, output: Path, snapshot_filter: Filter, as_json: bool, **sizes: int
) -> None:
    """Write the selected rankings with their clicks, to train on elsewhere.

    The export holds no user ids, but it is not for publication.
    """
    result = export_clicks(db, snapshot_filter, output, **sizes)
    counts = result.counts
    empty, unmatched = sum(counts["skipped"].values()), counts["unmatched_interactions"]
    show(
        result,
        as_json,
        funnel_table(result.funnel),
        f"\nWrote {counts['query_sessions']:,} query sessions with {counts['items']:,} items "
        f"and {counts['clicks']:,} clicks to {output}.",
        f"Left out {empty:,} searches without results." if empty else "",
        f"Left out {unmatched:,} clicks on documents that were not shown." if unmatched else "",
    )
