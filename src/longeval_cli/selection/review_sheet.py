"""The review sheet: a selection's queries, for people to read before they are released."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import AnyFilter, Filter, as_filter
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.verdicts import labels_of, staleness
from longeval_cli.store.database import Database
from longeval_cli.store.results import verdict_sets
from longeval_cli.support import columns
from longeval_cli.support.sheets import write_sheet
from longeval_cli.support.terminal import notice


@dataclass(frozen=True)
class ExportedQueries:
    queries: int
    funnel: tuple[Remaining, ...]


def export_queries(
    db: Database, snapshot_filter: AnyFilter, output: Path | str, *, verdicts: bool = False
) -> ExportedQueries:
    """Write query_id, query, with `verdicts` each query classifier's label, searches and users.

    The most searched queries come first.
    """
    summary = summarize(db, snapshot_filter := as_filter(snapshot_filter))
    queries = summary.queries.sort_by([("searches", "descending"), ("users", "descending")])
    sheet = queries.select(["query_id", "query"])
    if verdicts:
        for name, labels in _verdict_columns(db, snapshot_filter, queries).items():
            sheet = sheet.append_column(name, labels)
    for name in ("searches", "users"):
        sheet = sheet.append_column(name, queries[name])
    write_sheet(Path(output), sheet.column_names, columns.rows(sheet))
    return ExportedQueries(sheet.num_rows, summary.funnel)


def _verdict_columns(
    db: Database, snapshot_filter: Filter, queries: pa.Table
) -> dict[str, columns.Column]:
    """By classifier, each query's current label or null. The snapshot's own come first."""
    labels: dict[str, columns.Column] = {}
    for found in verdict_sets(db):  # the global set of a name precedes the snapshot's
        if found.level != "queries" or found.snapshot not in ("", snapshot_filter.snapshot):
            continue
        if why := staleness(db, snapshot_filter, found):
            notice(f"Some verdicts of {found.name!r} are left out: {why}.")
            continue
        table = labels_of(db, found, queries)
        column = table["label"].take(pc.index_in(queries["query_id"], value_set=table["subject"]))
        labels[found.name] = pc.coalesce(column, labels.get(found.name, column))
    return labels
