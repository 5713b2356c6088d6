"""The steps that tie the log together: spellings to queries, and interactions to searches.

They read the engine's `searches`, `interactions` and `spellings`.
A join names its larger side first.
"""

from collections.abc import Collection
from functools import partial

import pyarrow as pa

from longeval_cli.engine.contract import Engine, run_all
from longeval_cli.logs.impressions import SIZE, by_document
from longeval_cli.logs.records import IMPRESSION, MAX_RANKING, UNTIMED
from longeval_cli.support.query_ids import merged_id

_IDENTIFIED = pa.schema({"spelling": pa.string(), "time": pa.int64(), "query_id": pa.string()})

_QUERIES = {
    "queries": """
        SELECT row_number() OVER () AS query, query_id, any_spelling FROM (
            SELECT query_id, min(spelling) AS any_spelling FROM identified GROUP BY query_id)
        """,
    "spelled": "SELECT spelling, query FROM identified JOIN queries USING (query_id)",
}

_RANKINGS = {
    "dated": "SELECT * FROM searches WHERE time >= $since AND time < $until",
    # Impressions tell the ranking if the search has none, or has an engine's internal numbers:
    # a list of numbers that mostly names other documents.
    "impressed": f"""
        SELECT search_id, doc_id, time, rank,
            count(*) OVER its = 1 AND size <= {MAX_RANKING} AS whole
        FROM (
            SELECT search_id, doc_id, i.time, rank, {SIZE} AS size, array_length(ranking) AS own,
                CASE WHEN array_length(ranking) = 0 THEN 0 ELSE
                array_length(list_intersect(ranking, string_split(doc_id, ' '))) END AS known
            FROM interactions i JOIN dated USING (search_id)
            WHERE $any AND type = '{IMPRESSION}' AND rank >= 0 AND (array_length(ranking) = 0
                OR regexp_matches(array_to_string(ranking, ''), '^[0-9]+$'))) i
        WINDOW its AS (PARTITION BY search_id)
        QUALIFY own = 0 OR 2 * sum(known) OVER its < least(sum(size) OVER its, own)
        """,
    "in_pieces": "SELECT * FROM impressed WHERE NOT whole",
    # Each document's first impression tells its rank.
    "shown": f"""
        SELECT * FROM ({by_document("in_pieces", "search_id, time")}) u
        QUALIFY row_number() OVER (PARTITION BY search_id, doc_id ORDER BY time, rank) = 1
        """,
    # Documents that claim the same rank follow each other, the earlier first.
    "placed": """
        SELECT search_id, doc_id, min(rank) OVER above AS top,
            nth + max(rank - nth) OVER above - min(rank) OVER above AS slot
        FROM (SELECT *, row_number() OVER (PARTITION BY search_id ORDER BY rank, time, doc_id)
              AS nth FROM shown)
        WINDOW above AS (PARTITION BY search_id ORDER BY nth ROWS UNBOUNDED PRECEDING)
        """,
    # Ids hold no space, so a run of spaces leaves the unknown places empty.
    "assembled": f"""
        SELECT search_id, min(top) AS top,
            string_split(array_to_string(list(repeat(' ', gap) || doc_id ORDER BY slot), ''), ' ')
                AS docs
        FROM (SELECT *, (slot - lag(slot, 1, 0) OVER (PARTITION BY search_id ORDER BY slot))::INT
              AS gap FROM placed WHERE slot < {MAX_RANKING})
        GROUP BY search_id
        UNION ALL
        SELECT search_id, rank, string_split(doc_id, ' ') FROM impressed WHERE whole
        """,
    # A search's ranks count from 0 if any of its interactions has rank 0.
    "rankings": """
        SELECT search_id, docs, (top + coalesce(shift, 0))::INT AS top FROM assembled
        LEFT JOIN (SELECT DISTINCT search_id, 1 AS shift FROM interactions WHERE rank = 0) z
            USING (search_id)
        """,
}

_LINKS = {
    "pages": """
        SELECT search_id, time, spelled.query, spelling, user_id, session_id, context,
            coalesce(top, first_rank) AS first_rank, coalesce(docs, ranking) AS ranking
        FROM dated JOIN spelled ON spelling = dated.query LEFT JOIN rankings USING (search_id)
        """,
    # Of a record's other readings, only those count whose document the search showed.
    "actions": f"""
        SELECT search_id, doc_id, type, time, searched_at, query, user_id, session_id, first_rank,
            place, dwell
        FROM (
            SELECT search_id, doc_id, type, coalesce(nullif(i.time, {UNTIMED}), p.time) AS time,
                dwell, p.time AS searched_at, query, p.user_id, session_id,
                first_rank, alternative, coalesce(list_position(ranking, doc_id), 0) AS place
            FROM pages p JOIN interactions i USING (search_id) WHERE type <> '{IMPRESSION}')
        WHERE place > 0 OR alternative = 0
        """,
}


def identify_queries(engine: Engine, merge: Collection[str] = ()) -> None:
    """Name `queries` (a number, the id, any spelling) and `spelled`, which leads there."""
    earliest = "SELECT query AS spelling, min(time) AS time FROM spellings GROUP BY query"
    engine.map("identified", earliest, partial(_identified, merge), _IDENTIFIED)
    run_all(engine, _QUERIES, keep=_QUERIES)


def _identified(merge: Collection[str], spellings: pa.Table) -> pa.Table:
    ids = [merged_id(text, merge) for text in spellings["spelling"].to_pylist()]
    return spellings.append_column("query_id", pa.array(ids, pa.string()))


def link(engine: Engine, start: int | None = None, end: int | None = None) -> None:
    """After `identify_queries`, name the searches of `[start, end)` and what was done on them.

    pages:   search_id, time, query (its number), spelling, user_id, session_id, first_rank, ranking
    actions: their interactions but the impressions, with `place`: where the ranking first has the
             document, from 1, or 0 if it has not. One without a time has that of its search.
    """
    assemble_rankings(engine, start, end)
    run_all(engine, _LINKS, keep=["actions"])


def assemble_rankings(engine: Engine, start: int | None, end: int | None) -> None:
    """Name `dated`, the searches of `[start, end)`, and the `rankings` that impressions give."""
    since, until = -(2**62) if start is None else start, 2**62 if end is None else end
    # Without impressions, the join would still read every ranking.
    some = engine.fetch(f"SELECT rank FROM interactions WHERE type = '{IMPRESSION}' LIMIT 1")
    run_all(engine, _RANKINGS, keep=["rankings"], since=since, until=until, any=bool(some))
