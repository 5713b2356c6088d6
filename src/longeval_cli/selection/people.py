"""The plan's steps about people: who searched, repeated, spelled, and acted on a result.

Distinct users are counted by two GROUP BYs, which can spill.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import Strong
from longeval_cli.engine.base import Engine, Parameters, Step
from longeval_cli.selection.counts import UNKNOWN_RANK, Counts, count_all
from longeval_cli.support.query_ids import merged_form
from longeval_cli.support.times import DAY

_OPERATORS = ("AND", "OR", "NOT")
_FORMS = pa.schema({"spelling": pa.string(), "level": pa.int32(), "text": pa.string()})

# Browsers count as one user where their interactions tell that they share one.
ALIASES = Step(
    "aliases",
    """
    SELECT d.user_id, min(i.user_id) AS known_as FROM dated d JOIN interactions i USING (search_id)
    WHERE i.user_id <> '' AND i.user_id <> d.user_id GROUP BY d.user_id
    """,
)
PERSON = "CASE WHEN $by_user THEN coalesce(known_as, user_id) ELSE session_id END"
# The gate counts `person`, and all without an id as one. The cap counts `searcher`, if known.
VISITS = Step(
    "visits",
    f"""
    SELECT pages.*, {PERSON} AS person,
        CASE WHEN user_id <> '' THEN coalesce(known_as, user_id)
            WHEN session_id <> '' THEN chr(9) || session_id END AS searcher
    FROM pages LEFT JOIN aliases USING (user_id)
    """,
)
REPEATERS = Step(
    "repeaters",
    """
    SELECT query, searcher, max(first_rank) > min(first_rank) AS paged
    FROM allowed WHERE searcher IS NOT NULL GROUP BY query, searcher HAVING count(*) > $cap
    """,
)
# A page that starts below the end of the one before goes on with that search.
REPEATS = Step(
    "repeats",
    """
    SELECT search_id AS subject FROM (
        SELECT search_id, sum(CASE WHEN goes_on THEN 0 ELSE 1 END) OVER (
            PARTITION BY query, searcher ORDER BY time, first_rank, search_id
            ROWS UNBOUNDED PRECEDING) AS nth
        FROM (SELECT search_id, query, searcher, time, first_rank, {goes_on} AS goes_on
              FROM allowed SEMI JOIN repeaters USING (query, searcher)))
    WHERE nth > $cap
    """,
)
_GOES_ON = """first_rank >= lag(first_rank + greatest(array_length(ranking), 1)) OVER (
    PARTITION BY query, searcher ORDER BY time, first_rank, search_id)"""

TYPED = Step(
    "typed",
    """
    SELECT query, spelling, person, min(time) AS time FROM visits
    SEMI JOIN (SELECT query FROM spelled GROUP BY query HAVING count(*) > 1) v USING (query)
    GROUP BY query, spelling, person
    """,
)
# Most queries have a spelling that enough users share, and need no other form.
POPULAR = Step(
    "popular",
    """
    SELECT query, text FROM (SELECT query, spelling AS text, count(*) AS users, min(time) AS time
                             FROM typed GROUP BY query, spelling) t
    WHERE users >= $min_users
    QUALIFY row_number() OVER (PARTITION BY query ORDER BY users DESC, time, text) = 1
    """,
)
UNDECIDED = Step("undecided", "SELECT * FROM typed ANTI JOIN popular USING (query)")
# A query with one spelling keeps it: if the query passes the gate, enough users typed that.
TEXTS = Step(
    "texts",
    """
    WITH typists AS (
        SELECT query, level, text, person, min(time) AS time
        FROM undecided JOIN forms USING (spelling) GROUP BY query, level, text, person),
    votes AS (
        SELECT query, level, text, count(*) AS users, min(time) AS time,
            count(*) OVER (PARTITION BY query, level) AS rivals
        FROM typists GROUP BY query, level, text),
    elected AS (
        SELECT query, text FROM votes WHERE users >= $min_users OR rivals = 1
        QUALIFY row_number() OVER (PARTITION BY query ORDER BY level, users DESC, time, text) = 1)
    SELECT query, query_id, coalesce(text, any_spelling) AS text
    FROM queries LEFT JOIN (SELECT * FROM popular UNION ALL SELECT * FROM elected) e USING (query)
    """,
)


def find_repeats(engine: Engine, cap: int) -> None:
    """Name `repeats`: those of `allowed` that follow a searcher's first `cap` of a query."""
    engine.run(REPEATERS, {"cap": cap}, keep=True)
    # Most logs have no later pages, and rankings are slow to read.
    paged = engine.fetch("SELECT query FROM repeaters WHERE paged LIMIT 1").num_rows
    sql = REPEATS.sql.format(goes_on=_GOES_ON if paged else "false")
    engine.run(Step(REPEATS.name, sql), {"cap": cap}, keep=True)
    engine.drop(REPEATERS.name)


def elect_texts(engine: Engine, parameters: Parameters, merge: Sequence[str]) -> None:
    """Name `texts`: each query in the first of its `_forms` that `$min_users` users share."""
    engine.run(TYPED, keep=True)
    engine.run(POPULAR, parameters, keep=True)
    engine.run(UNDECIDED)
    engine.map("forms", "SELECT DISTINCT spelling FROM undecided", partial(_forms, merge), _FORMS)
    engine.run(TEXTS, parameters, keep=True)
    engine.drop(POPULAR.name, "forms")


def _forms(merge: Sequence[str], spellings: pa.Table) -> pa.Table:
    """As typed; the normal form with its operators, which change the meaning; the normal form.

    Then merged in one more way at a time, so that words lose their order last.
    """
    rows = []
    for typed in spellings["spelling"].to_pylist():
        words = unicodedata.normalize("NFKC", typed).split()
        boolean = " ".join(word if word in _OPERATORS else word.casefold() for word in words)
        merged = (merged_form(typed, merge[: n + 1]) for n in range(len(merge)))
        rows += [(typed, *f) for f in enumerate((typed, boolean, boolean.casefold(), *merged))]
    return pa.table([*map(list, zip(*rows, strict=True))], schema=_FORMS)


# What people did with the results that they clicked, for strong signals and logs without rankings.
# Each person counts once for a pair, however often they came back.

# For each signal, columns of `Counts.pairs`: the clickers who could give it, those who did, and
# those who did on any result of the query.
SIGNALS = {
    "types": ("visitors", "acted", "acted_on_query"),
    "dwell": ("timed", "stayed", "stayed_on_query"),
}

_KEYS = ["query", "doc_id"]
# With the gate off, searches without a user need not pass for one person's.
_CLICKERS = Step(
    "clickers_of_results",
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
        FROM clickers_of_results GROUP BY query, doc_id) p
    JOIN (SELECT query, count(DISTINCT CASE WHEN acted = 1 THEN person END) AS acted_on_query,
              count(DISTINCT CASE WHEN stayed = 1 THEN person END) AS stayed_on_query
          FROM clickers_of_results GROUP BY query) q USING (query)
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
    engine.run(_CLICKERS, {**parameters, **signals}, keep=True)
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
