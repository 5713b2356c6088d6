"""What people did with the results that they clicked, for strong signals and logs without rankings.

Each person counts once for a pair, however often they came back.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import Strong
from longeval_cli.engine.base import Engine, Parameters, Step
from longeval_cli.selection.counts import UNKNOWN_RANK, Counts, count_all
from longeval_cli.support.times import DAY

# For each signal, columns of `Counts.pairs`: the clickers who could give it, those who did, and
# those who did on any result of the query.
SIGNALS = {
    "types": ("visitors", "acted", "acted_on_query"),
    "dwell": ("timed", "stayed", "stayed_on_query"),
}

_KEYS = ["query", "doc_id"]
# With the gate off, searches without a user need not pass for one person's.
_VISITS = Step(
    "result_visits",
    """
    SELECT number AS query, doc_id, person,
        count(DISTINCT CASE WHEN is_click THEN search_id END) AS clicks,
        max(CASE WHEN list_contains($strong_types, type) THEN 1 ELSE 0 END) AS acted,
        max(CASE WHEN dwell >= $dwell THEN 1 WHEN dwell IS NOT NULL THEN 0 END) AS stayed
    FROM (SELECT query, doc_id, search_id, is_click, type, dwell,
              CASE WHEN person = '' AND $min_users = 1 THEN search_id ELSE person END AS person
          FROM screened_actions WHERE passed = $rules AND place > 0) a
    JOIN (SELECT query, number FROM queries JOIN chosen USING (query_id)) q USING (query)
    GROUP BY number, doc_id, person HAVING bool_or(is_click)
    """,
)
_PAIRS = """
    SELECT * FROM (
        SELECT query, doc_id, sum(clicks)::INT AS clicks, count(*) AS visitors,
            sum(acted)::INT AS acted, count(stayed) AS timed, sum(stayed)::INT AS stayed
        FROM result_visits GROUP BY query, doc_id) p
    JOIN (SELECT query, count(DISTINCT CASE WHEN acted = 1 THEN person END) AS acted_on_query,
              count(DISTINCT CASE WHEN stayed = 1 THEN person END) AS stayed_on_query
          FROM result_visits GROUP BY query) q USING (query)
"""
_VOLUME = f"""
    SELECT number AS query, floor(time / {DAY})::INT AS day, count(*) AS sessions,
        coalesce(sum(clicks), 0)::INT AS clicks
    FROM screened
    JOIN (SELECT query, number FROM queries JOIN chosen USING (query_id)) q USING (query)
    LEFT JOIN (SELECT search_id, count(*) AS clicks FROM clicked WHERE passed = $rules
               GROUP BY search_id) c USING (search_id)
    WHERE passed = $rules GROUP BY 1, 2
"""


def clicked_pairs(engine: Engine, parameters: Parameters, strong: Strong) -> pa.Table:
    """Of the `chosen` queries: query, doc_id, clicks, and the columns of `SIGNALS`."""
    signals = {"strong_types": [*strong.types] or [""], "dwell": strong.dwell or 0.0}
    engine.run(_VISITS, {**parameters, **signals}, keep=True)
    pairs = engine.fetch(_PAIRS)
    types = dict.fromkeys(pairs.column_names, pa.int32()) | {"doc_id": pa.string()}
    return _sorted(pairs.cast(pa.schema(types)))


def with_signals(counts: Counts, clicked: pa.Table, strong: Strong) -> Counts:
    """A pair that nobody clicked has 0 in each new column."""
    pairs, joined = counts.pairs, _sorted(counts.pairs.select(_KEYS).join(clicked, _KEYS))
    for signal, names in SIGNALS.items():
        for name in names if getattr(strong, signal) else ():
            pairs = pairs.append_column(name, joined[name].fill_null(0))
    return replace(counts, pairs=pairs)


def without_rankings(engine: Engine, parameters: Parameters, clicked: pa.Table) -> Counts:
    """All that is known to have been shown is what was clicked, to those who clicked it."""
    empty, size = count_all(()), len(clicked)
    users = np.minimum(clicked["visitors"], parameters["min_users"])  # type: ignore[call-overload]
    place = (np.full(size, UNKNOWN_RANK), np.zeros(size, int), np.zeros(size, bool))
    cells = [np.arange(size), *place, clicked["clicks"], clicked["clicks"]]
    volume = engine.fetch(_VOLUME, parameters).cast(empty.volume.schema)
    return Counts(
        clicked.select(_KEYS).append_column("users", [users]),
        pa.table(cells, empty.cells.column_names).cast(empty.cells.schema),
        empty.sample,
        volume.sort_by([("query", "ascending"), ("day", "ascending")]),
    )


def _sorted(pairs: pa.Table) -> pa.Table:
    return pairs.sort_by([(key, "ascending") for key in _KEYS])
