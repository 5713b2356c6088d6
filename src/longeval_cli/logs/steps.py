"""From parsed records to the log: without forgotten users or duplicates, and linked.

These steps run on DuckDB when a log is imported, and on Spark when it is aggregated. None
depends on the order of the records.
"""

from collections.abc import Collection

import pyarrow as pa

from longeval_cli.engine.base import Engine, Step
from longeval_cli.store import segments

GONE_USERS = Step(
    "gone_users",
    """
    SELECT user_id
    FROM (SELECT user_id FROM parsed_searches UNION SELECT user_id FROM parsed_interactions) u
    SEMI JOIN forgotten f ON sha256('user ' || u.user_id) = f.digest
    """,
)

# Someone else's search may have the same id, and then keeps it.
THEIR_IDS = Step(
    "their_ids",
    """
    SELECT search_id FROM parsed_searches SEMI JOIN gone_users USING (user_id)
    EXCEPT
    SELECT search_id FROM parsed_searches ANTI JOIN gone_users USING (user_id)
    """,
)

# A search that they acted on may be theirs too, under their browser's id.
ACTED_IDS = Step(
    "their_ids",
    """
    SELECT search_id FROM parsed_searches SEMI JOIN gone_users USING (user_id)
    UNION
    SELECT search_id FROM parsed_interactions SEMI JOIN gone_users USING (user_id)
    """,
)

GONE_IDS = Step(
    "gone_ids",
    """
    SELECT search_id FROM their_ids
    UNION
    SELECT search_id
    FROM (SELECT search_id FROM parsed_searches
          UNION ALL SELECT search_id FROM parsed_interactions) s
    SEMI JOIN forgotten f ON sha256('search ' || s.search_id) = f.digest
    """,
)

NOT_GONE = "ANTI JOIN gone_users USING (user_id) ANTI JOIN gone_ids USING (search_id)"

# What makes two records one, and which of them then stays. Of two searches at one moment, one
# with results comes first, so that its clicks are kept.
IDENTITY = {"searches": "search_id", "interactions": "search_id, doc_id, type, time"}
_PRECEDENCE = {
    "searches": "time, array_length(ranking) = 0, query, user_id, session_id, first_rank, "
    "ranking, context",
    "interactions": "alternative, rank, user_id, dwell",
}

_COLUMNS = {"searches": segments.SEARCHES.names, "interactions": segments.INTERACTIONS.names}

LINKED = Step(
    "interactions",
    """
    SELECT i.*, s.time AS searched
    FROM distinct_interactions i LEFT JOIN distinct_searches s ON i.search_id = s.search_id
    """,
)

SEARCHES = Step("searches", "SELECT * FROM distinct_searches")

SPELLINGS = Step("spellings", "SELECT query, min(time) AS time FROM searches GROUP BY query")


def clean(engine: Engine, forgotten: Collection[str] = (), *, acted_on: bool = False) -> None:
    """Make `searches`, `interactions` and `spellings` of `parsed_searches` and
    `parsed_interactions`.

    `forgotten` holds digests of users and of searches. With `acted_on`, a search also goes if a
    forgotten user acted on it.
    """
    if forgotten:
        engine.table("forgotten", pa.table({"digest": sorted(forgotten)}))
        for step in (GONE_USERS, ACTED_IDS if acted_on else THEIR_IDS, GONE_IDS):
            engine.run(step, keep=True)
    for kind in IDENTITY:
        allowed = f"SELECT * FROM parsed_{kind} {NOT_GONE if forgotten else ''}"
        engine.run(Step(f"allowed_{kind}", allowed))
        _without_duplicates(engine, kind)
    for step in (SEARCHES, LINKED, SPELLINGS):
        engine.run(step)


def _without_duplicates(engine: Engine, kind: str) -> None:
    """Few records repeat, so only those are ranked."""
    key = IDENTITY[kind]
    repeated = f"SELECT {key} FROM allowed_{kind} GROUP BY {key} HAVING count(*) > 1"
    rivals = f"""
        SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY {_PRECEDENCE[kind]}) AS place
        FROM (SELECT DISTINCT * FROM allowed_{kind} SEMI JOIN repeated_{kind} USING ({key})) r
        """
    columns = ", ".join(_COLUMNS[kind])
    distinct = f"""
        SELECT {columns} FROM allowed_{kind} ANTI JOIN repeated_{kind} USING ({key})
        UNION ALL
        SELECT {columns} FROM rival_{kind} WHERE place = 1
        """
    engine.run(Step(f"repeated_{kind}", repeated), keep=True)
    engine.run(Step(f"rival_{kind}", rivals), keep=True)
    engine.run(Step(f"distinct_{kind}", distinct))
