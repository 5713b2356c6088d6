"""What a database holds, and whether its clicks fit its searches."""

from collections import Counter
from dataclasses import dataclass

from longeval_cli.config.filters import LEVELS, iso
from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs.links import identify_queries, link
from longeval_cli.logs.records import IMPRESSION
from longeval_cli.store import cache, log, results, segments, tables
from longeval_cli.store.database import Database
from longeval_cli.support.columns import rows

_TOTALS = """
    SELECT min(time), max(time), count(DISTINCT nullif(session_id, '')),
        (SELECT count(*) FROM queries), (SELECT count(*) FROM actions),
        (SELECT count(*) FROM actions WHERE place = 0),
        (SELECT count(*) FROM pages WHERE array_length(ranking) > 0)
    FROM searches
    """
_MONTHS = """
    SELECT strftime(date_trunc('month', make_timestamp(time)), '%Y-%m') AS month,
        count(*) FILTER (NOT click), count(*) FILTER (click)
    FROM (SELECT time, false AS click FROM searches UNION ALL SELECT searched_at, true FROM actions)
    GROUP BY month ORDER BY month
    """
_RANKS = """
    SELECT rank, shown, coalesce(clicked, 0)
    FROM (SELECT first_rank + place - 1 AS rank, count(*) AS shown
          FROM (SELECT first_rank, unnest(ranking) AS doc, generate_subscripts(ranking, 1) AS place
                FROM pages)
          WHERE doc <> '' GROUP BY ALL)
    LEFT JOIN (SELECT first_rank + place - 1 AS rank, count(DISTINCT search_id) AS clicked
               FROM actions WHERE place > 0 GROUP BY ALL) USING (rank)
    ORDER BY rank
    """
_CONTEXTS = """
    SELECT name, sum(n)::BIGINT, count(*), map_from_entries(min_by((value, n), (-n, value), 10))
    FROM (SELECT key AS name, value ->> '$' AS value, sum(n)::BIGINT AS n
          FROM (SELECT context, count(*) AS n FROM searches GROUP BY context), json_each(context)
          GROUP BY ALL)
    GROUP BY name ORDER BY name
    """


@dataclass(frozen=True)
class ContextField:
    searches: int  # that have the field
    values: int
    commonest: dict[str, int]  # values, with their searches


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
    context: dict[str, ContextField]
    searches_with_ranking: int


def database_status(db: Database) -> Status:
    """What the database holds, and how well its clicks fit its searches."""
    view = segments.view(db)
    with open_duckdb() as engine:
        engine.load(view)
        identify_queries(engine)
        link(engine)
        answers = [engine.fetch(sql) for sql in (_TOTALS, _MONTHS, _RANKS, _CONTEXTS)]
    totals, months, ranks, contexts = map(rows, answers)
    first, last, sessions, queries, linked, not_shown, ranked = next(totals)
    types, fetches = Counter(view.interaction_types), tables.document_fetches
    counts = {
        "sessions": sessions,
        "queries": queries,
        "searches": view.count("searches"),
        "interactions": types.total(),
        "documents": db.count(fetches, fetches.c.version.is_not(None)),
        "training_runs": db.count(tables.training_runs),
    }
    # A record of which two readings both fit a search is two clicks, here as in a snapshot.
    clicks = max(types.total() - types[IMPRESSION], linked)
    return Status(
        db.name,
        counts,
        dict.fromkeys(LEVELS, 0) | results.verdict_counts(db),
        sorted({path for path, _ in log.unfinished(db)}),
        iso(first),
        iso(last),
        [Month(*row) for row in months],
        dict(types.most_common()),
        [Rank(rank, shown, clicked, clicked / shown) for rank, shown, clicked in ranks],
        clicks,
        clicks - linked,
        not_shown if ranked else 0,
        cache.names(db, cache.SUMMARIES) if log.is_aggregated(db) else [],
        {name: ContextField(n, size, dict(values)) for name, n, size, values in contexts},
        ranked,
    )
