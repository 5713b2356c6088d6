"""The review sheet: a selection's queries, for people to read before they are released."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from longeval_cli.config.filters import AnyFilter, as_filter
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.verdicts import labels_of, staleness
from longeval_cli.store.database import Database
from longeval_cli.store.results import sets_for
from longeval_cli.support.columns import Column, rows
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
    labels: dict[str, Column] = {}
    for found in sets_for(db, snapshot_filter.snapshot, level="queries") if verdicts else ():
        if why := staleness(db, snapshot_filter, found):
            notice(f"Some verdicts of {found.name!r} are left out: {why}.")
            continue
        table = labels_of(db, found, queries)
        column = table["label"].take(pc.index_in(queries["query_id"], value_set=table["subject"]))
        labels[found.name] = pc.coalesce(labels.get(found.name, column), column)  # its own first
    sheet = queries.select(["query_id", "query", "searches", "users"])
    for name in sorted(labels, reverse=True):
        sheet = sheet.add_column(2, name, labels[name])
    write_sheet(Path(output), sheet.column_names, rows(sheet))
    return ExportedQueries(sheet.num_rows, summary.funnel)
