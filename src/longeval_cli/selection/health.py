"""What a database holds, and whether its clicks fit its searches."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import sqlalchemy as sa

from longeval_cli.config.filters import LEVELS
from longeval_cli.logs.records import IMPRESSION
from longeval_cli.selection.linking import Linked, link
from longeval_cli.selection.reading import PAGE
from longeval_cli.store import log, results, tables, verdicts
from longeval_cli.store.database import Database
from longeval_cli.support.columns import Ints, numbers, places_within, whole
from longeval_cli.support.progress import bar
from longeval_cli.support.times import to_datetime


@dataclass(frozen=True)
class Month:
    """A click belongs to the month of its search, as it does in a snapshot."""

    month: str
    searches: int
    clicks: int


@dataclass(frozen=True)
class Rank:
    """Of the searches that showed a result at this rank, those in which it was clicked."""

    rank: int
    shown: int
    clicked: int
    rate: float


@dataclass(frozen=True)
class Status:
    """Every interaction but an impression counts as a click. Times are in UTC."""

    database: str
    counts: dict[str, int]
    verdicts: dict[str, int]
    unfinished_imports: list[str]
    first_search: str | None
    last_search: str | None
    months: list[Month]
    interaction_types: dict[str, int]
    ranks: list[Rank]
    clicks: int
    clicks_without_search: int
    clicks_not_shown: int
    aggregates: list[str]  # the snapshots that `aggregate` has stored


def database_status(db: Database, page: int = PAGE) -> Status:
    types = log.interaction_types(db)
    counts, tally = _counts(db, sum(types.values())), _Tally()
    with bar("Reading the log", "searches", counts["searches"]) as progress:
        for searches, interactions in log.read_pages(db, None, None, page):
            tally.add(link(searches, interactions))
            progress.update(searches.num_rows)
    linked = tally.clicks.total()
    # A record of which two readings both fit a search is two clicks, here as in a snapshot.
    clicks = max(counts["interactions"] - types.get(IMPRESSION, 0), linked)
    span = [to_datetime(time).isoformat() for time in tally.span]
    return Status(
        db.name,
        counts,
        dict.fromkeys(LEVELS, 0) | verdicts.verdict_counts(db),
        sorted({path for path, _ in log.unfinished(db)}),
        span[0] if span else None,
        span[1] if span else None,
        [
            Month(str(np.datetime64(month, "M")), searches, tally.clicks[month])
            for month, searches in sorted(tally.searches.items())
        ],
        dict(Counter(types).most_common()),
        [
            Rank(rank, shown, tally.clicked[rank], tally.clicked[rank] / shown)
            for rank, shown in sorted(tally.shown.items())
        ],
        clicks,
        clicks - linked,
        tally.not_shown,
        results.summarized(db) if log.is_aggregated(db) else [],
    )


def _counts(db: Database, interactions: int) -> dict[str, int]:
    session = tables.searches.c.session_id
    distinct = {"sessions": sa.func.nullif(session, ""), "queries": tables.spellings.c.query_id}
    counts = {
        name: int(db.execute(sa.select(sa.func.count(column.distinct()))).scalar_one())
        for name, column in distinct.items()
    }
    return counts | {
        "searches": db.count(tables.searches),
        "interactions": interactions,
        "documents": db.count(
            tables.document_fetches, tables.document_fetches.c.version.is_not(None)
        ),
        "training_runs": db.count(tables.training_runs),
    }


class _Tally:
    def __init__(self) -> None:
        self.span: list[int] = []
        self.searches: Counter[int] = Counter()  # by months since 1970
        self.clicks: Counter[int] = Counter()
        self.shown: Counter[int] = Counter()  # by rank
        self.clicked: Counter[int] = Counter()
        self.not_shown = 0

    def add(self, batch: Linked) -> None:
        time, first_rank = numbers(batch.searches["time"]), numbers(batch.searches["first_rank"])
        search, slot = numbers(batch.interactions["search"]), numbers(batch.interactions["slot"])
        ends = [*self.span, int(time.min()), int(time.max())]
        self.span = [min(ends), max(ends)]
        month = time.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
        self.searches.update(_occurrences(month))
        self.clicks.update(_occurrences(month[search]))
        self.not_shown += int((slot < 0).sum())

        places = pc.split_pattern(whole(batch.searches["ranking"]), " ")
        lengths = numbers(pc.list_value_length(places))
        rank = np.repeat(first_rank, lengths) + places_within(lengths)
        known = numbers(pc.binary_length(places.flatten())) > 0
        self.shown.update(_occurrences(rank[known]))
        clicked = ((np.cumsum(lengths) - lengths)[search] + slot)[slot >= 0]
        self.clicked.update(_occurrences(rank[np.unique(clicked)]))


def _occurrences(values: Ints) -> dict[int, int]:
    least = int(values.min(initial=0))
    counts = np.bincount(values - least)
    return {value + least: int(counts[value]) for value in np.flatnonzero(counts).tolist()}
