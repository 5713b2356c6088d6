"""From parsed records to the log: without forgotten users or duplicates, and linked.

These steps run on DuckDB when a log is imported, and on Spark when it is aggregated. None
depends on the order of the records.

Logs reuse search ids, so `search_id` leaves here as a key. The first search with an id keeps it,
and later ones get a tab and their number after it. An interaction carries its search's key, or the
number 0 if it came long before them all. One that came without an id is `loose`: it carries the key
of the search that `adopt` found for it, or none.
"""

from collections.abc import Collection

import pyarrow as pa

from longeval_cli.engine.contract import Engine, Step, run_all
from longeval_cli.logs import impressions
from longeval_cli.logs.records import IMPRESSION, UNTIMED
from longeval_cli.store import segments
from longeval_cli.support.times import SECOND

CLOCK_SKEW = 15 * 60 * SECOND  # by which an interaction may precede its search
# A search this recent keeps an interaction from one that follows, and takes one without an id.
VISIT = 60 * 60 * SECOND
_ACT = "search_id, doc_id, time, user_id"  # all that decides whose an interaction is


def _nearest(among: str) -> str:
    """The latest search that is not after the event, or one just after if that is long over.

    An event without a time gets the first.
    """
    earlier, later = (
        f"OVER (PARTITION BY {among} ORDER BY {order} ROWS UNBOUNDED PRECEDING)"
        for order in ("time, doc_id", "time DESC, doc_id DESC")
    )
    return f"""
        CASE WHEN (time = {UNTIMED} OR min(began) {later} <= time + {CLOCK_SKEW})
            AND coalesce(max(began) {earlier} < time - {VISIT}, true)
        THEN min(nth) {later} ELSE max(nth) {earlier} END"""


def _owners(searches: str, interactions: str) -> str:
    """For the interactions with an id of these numbered searches, the `nth` of their search.

    Their own user's searches come first. Of one user's at one moment, it is the one that showed
    the document. Windows keep this linear, however often an id is used.
    """
    return f"""
        WITH events AS (
            SELECT search_id, '' AS doc_id, time, user_id, nth, time AS began FROM {searches}
            UNION ALL
            SELECT DISTINCT {_ACT}, NULL::BIGINT, NULL::BIGINT
            FROM {interactions} SEMI JOIN {searches} USING (search_id)),
        nearest AS (
            SELECT {_ACT}, nth IS NULL AS is_act, coalesce(
                CASE WHEN user_id <> '' THEN {_nearest("search_id, user_id")} END,
                {_nearest("search_id")}, 1) AS near
            FROM events),
        twins AS (
            SELECT search_id, nth AS near, ranking, max(nth) OVER same AS twin,
                count(*) OVER same AS size
            FROM {searches} WINDOW same AS (PARTITION BY search_id, time, user_id)),
        showing AS (
            SELECT search_id, twin, doc_id, max(near) AS shown_by
            FROM (SELECT search_id, twin, near, unnest(ranking) AS doc_id
                  FROM twins WHERE size > 1) t
            GROUP BY search_id, twin, doc_id)
        SELECT {_ACT}, coalesce(shown_by, near) AS nth
        FROM (SELECT * FROM nearest WHERE is_act) n
        JOIN (SELECT search_id, near, twin FROM twins) t USING (search_id, near)
        LEFT JOIN showing USING (search_id, twin, doc_id)
        """


# What is remembered of a forgotten search: a digest that knows its records, and its id's digest
# with its time, which know the interactions that do not name the user.
_RECORD_MARK = """sha256('search ' || search_id || chr(9)
    || CASE WHEN user_id = '' THEN time::TEXT ELSE user_id END)"""
_ID_DIGEST = "sha256('search ' || search_id)"
MARKS = f"""
    SELECT {_RECORD_MARK} AS mark FROM gone_searches
    UNION SELECT {_ID_DIGEST} || '@' || time::TEXT FROM gone_searches
    """

_FORGETTING = {
    "gone_users": """
        SELECT user_id
        FROM (SELECT user_id FROM parsed_searches UNION SELECT user_id FROM parsed_interactions) u
        SEMI JOIN forgotten f ON sha256('user ' || u.user_id) = f.digest
        """,
    # Without a time, which 0.1.0 did not note, every record with the id goes.
    "gone_ids": f"""
        SELECT DISTINCT search_id, f.time
        FROM (SELECT search_id FROM parsed_searches
              UNION ALL SELECT search_id FROM parsed_interactions) s
        JOIN forgotten f ON {_ID_DIGEST} = f.digest
        """,
    "suspect_ids": """
        SELECT search_id FROM gone_ids
        UNION SELECT search_id FROM parsed_searches SEMI JOIN gone_users USING (user_id)
        UNION SELECT search_id FROM parsed_interactions SEMI JOIN gone_users USING (user_id)
        """,
    # The searches with those ids. One that was deleted stands in with an empty query.
    "suspects": f"""
        SELECT *, row_number() OVER (
            PARTITION BY search_id ORDER BY time, query = '', query, user_id, ranking) AS nth
        FROM (
            SELECT search_id, time, query, user_id, ranking,
                g.gone IS NOT NULL OR f.digest IS NOT NULL AS gone
            FROM (SELECT * FROM parsed_searches SEMI JOIN suspect_ids USING (search_id)) s
            LEFT JOIN (SELECT user_id, true AS gone FROM gone_users) g USING (user_id)
            LEFT JOIN (SELECT digest FROM forgotten) f ON {_RECORD_MARK} = f.digest
            UNION ALL
            SELECT search_id, time, '', '', NULL, true FROM gone_ids WHERE time IS NOT NULL) s
        """,
    "suspects_owners": _owners("suspects", "parsed_interactions"),
    # A search that they acted on may be theirs too, under their browser's id.
    "gone_searches": """
        SELECT search_id, time, query, user_id FROM suspects WHERE gone AND query <> ''
        UNION
        SELECT search_id, time, query, user_id FROM suspects
        SEMI JOIN (SELECT search_id, nth FROM suspects_owners SEMI JOIN gone_users USING (user_id))
            AS o USING (search_id, nth)
        WHERE $acted_on AND query <> ''
        """,
    "gone_interactions": """
        SELECT search_id, doc_id, time, user_id FROM suspects_owners SEMI JOIN (
            SELECT search_id, nth FROM suspects WHERE gone
            UNION ALL
            SELECT search_id, nth FROM suspects
            SEMI JOIN gone_searches USING (search_id, query, user_id)) g USING (search_id, nth)
        """,
}

_ID_STAYS = "ANTI JOIN (SELECT search_id FROM gone_ids WHERE time IS NULL) g USING (search_id)"
NOT_GONE = {
    "searches": f"ANTI JOIN gone_searches USING (search_id, query, user_id) {_ID_STAYS}",
    "interactions": f"ANTI JOIN gone_interactions USING ({_ACT}) {_ID_STAYS} "
    "ANTI JOIN gone_users USING (user_id)",
}

# What makes two records one, and which of them then stays. Of two searches at one moment, one
# with results comes first, so that its clicks are kept.
_IDENTITY = {
    "searches": "search_id, query, user_id",
    "interactions": "search_id, doc_id, type, time, whose",
}
_PRECEDENCE = {
    "searches": "time, array_length(ranking) = 0, session_id, first_rank, ranking, context",
    "interactions": "alternative, rank, user_id, dwell",
}
_ALLOWED = {
    "searches": "*",
    "interactions": "*, CASE WHEN search_id = '' THEN user_id ELSE '' END AS whose",
}
_SHARED = _IDENTITY | {"searches": "search_id"}  # records that share this need a closer look

_SEARCH = ", ".join(segments.SEARCHES.names[1:])
_INTERACTION = ", ".join(segments.INTERACTIONS.names[1:])
_KEY = "CASE WHEN nth > 1 THEN search_id || chr(9) || nth::TEXT ELSE search_id END"
_TOO_EARLY = f"began > time + {CLOCK_SKEW} AND time <> {UNTIMED}"

_LINKING = {
    "numbered": """
        SELECT *, row_number() OVER (
            PARTITION BY search_id ORDER BY time, array_length(ranking) > 0, query, user_id) AS nth
        FROM rival_searches WHERE place = 1
        """,
    "reused": """
        SELECT search_id, time, user_id, ranking, nth FROM numbered
        SEMI JOIN (SELECT search_id FROM numbered WHERE nth = 2) n USING (search_id)
        """,
    "reused_owners": _owners("reused", "allowed_interactions"),
    "searches": f"""
        SELECT search_id, {_SEARCH} FROM allowed_searches
        ANTI JOIN repeated_searches USING (search_id)
        UNION ALL
        SELECT {_KEY}, {_SEARCH} FROM numbered
        """,
    "distinct_interactions": f"""
        SELECT search_id, {_INTERACTION} FROM allowed_interactions
        ANTI JOIN repeated_interactions USING ({_IDENTITY["interactions"]})
        UNION ALL
        SELECT search_id, {_INTERACTION} FROM rival_interactions WHERE place = 1
        """,
    "linked": f"""
        SELECT CASE WHEN {_TOO_EARLY} THEN owner || chr(9) || '0' ELSE owner END AS search_id,
            {_INTERACTION}, CASE WHEN NOT ({_TOO_EARLY}) THEN began END AS searched, false AS loose
        FROM (SELECT {_KEY} AS owner, {_INTERACTION}
              FROM distinct_interactions LEFT JOIN reused_owners USING ({_ACT})
              WHERE search_id <> '') i
        LEFT JOIN (SELECT search_id AS owner, time AS began FROM searches) s USING (owner)
        """,
}

# In each user's history of a document, an interaction follows the search that last showed it.
_ADOPTED = f"""
    WITH pages AS (SELECT * FROM {{searches}} SEMI JOIN loose USING (user_id)),
    lists AS (
        SELECT search_id, time, user_id, ranking AS docs FROM pages
        UNION ALL
        SELECT search_id, p.time, p.user_id, string_split(doc_id, ' ')
        FROM {{interactions}} i JOIN pages p USING (search_id) WHERE type = '{IMPRESSION}'),
    events AS (
        SELECT search_id, {_INTERACTION}, NULL::BIGINT AS began FROM loose
        UNION ALL
        SELECT search_id, doc_id, NULL, time, NULL, NULL, user_id, NULL, time
        FROM (SELECT search_id, time, user_id, unnest(docs) AS doc_id FROM lists) d
        SEMI JOIN loose USING (user_id, doc_id)),
    latest AS (
        SELECT *, max(began) OVER earlier AS searched,
            last_value(nullif(search_id, '') IGNORE NULLS) OVER earlier AS owner
        FROM events WINDOW earlier AS (
            PARTITION BY user_id, doc_id ORDER BY time, search_id = '', search_id
            ROWS UNBOUNDED PRECEDING))
    SELECT CASE WHEN searched >= time - {VISIT} THEN owner ELSE '' END AS search_id, {_INTERACTION},
        CASE WHEN searched >= time - {VISIT} THEN searched END AS searched, true AS loose
    FROM latest WHERE began IS NULL
    """
_PRESENT = f"""
    SELECT count(*) FILTER (WHERE search_id = '') AS loose,
        count(*) FILTER (WHERE type = '{IMPRESSION}') AS shown
    FROM parsed_interactions
    """

SPELLINGS = Step("spellings", "SELECT query, min(time) AS time FROM searches GROUP BY query")


def clean(engine: Engine, forgotten: Collection[str] = (), *, acted_on: bool = False) -> None:
    """Make `searches`, `interactions` and `spellings` of `parsed_searches` and
    `parsed_interactions`. `interactions` are the `linked` ones, and those `adopted` of the `loose`.

    `forgotten` holds digests of users, and `MARKS` of searches. With `acted_on`, a search also goes
    if a forgotten user acted on it.
    """
    present = engine.fetch(_PRESENT).to_pylist()[0]
    if forgotten:
        digests, _, times = zip(*(each.partition("@") for each in sorted(forgotten)), strict=True)
        moments = pa.array([int(time) if time else None for time in times], pa.int64())
        engine.table("forgotten", pa.table({"digest": digests, "time": moments}))
        run_all(engine, _FORGETTING, keep=_FORGETTING, acted_on=acted_on)
    for kind, columns in _ALLOWED.items():
        allowed = f"SELECT * FROM parsed_{kind} {NOT_GONE[kind] if forgotten else ''}"
        if kind == "interactions" and present["shown"]:
            allowed = impressions.repack(engine, allowed, _PRECEDENCE[kind])
        engine.run(Step(f"allowed_{kind}", f"SELECT {columns} FROM ({allowed}) a"))
        _rank_rivals(engine, kind)
    run_all(engine, _LINKING, keep=["reused_owners"])
    engine.run(SPELLINGS)
    interactions = "SELECT * FROM linked"
    if present["loose"]:
        engine.run(Step("loose", "FROM distinct_interactions WHERE search_id = ''"), keep=True)
        adopt(engine, "searches", "linked")
        interactions += " UNION ALL SELECT * FROM adopted"
    engine.run(Step("interactions", interactions))


def adopt(engine: Engine, searches: str, interactions: str) -> None:
    """Name `adopted`: the `loose`, given to these searches. Their impressions tell rankings too."""
    engine.run(Step("adopted", _ADOPTED.format(searches=searches, interactions=interactions)))


def _rank_rivals(engine: Engine, kind: str) -> None:
    """Few records repeat, so only those are ranked."""
    key = _SHARED[kind]
    repeated = f"SELECT {key} FROM allowed_{kind} GROUP BY {key} HAVING count(*) > 1"
    rivals = f"""
        SELECT *,
            row_number() OVER (PARTITION BY {_IDENTITY[kind]} ORDER BY {_PRECEDENCE[kind]}) AS place
        FROM (SELECT DISTINCT * FROM allowed_{kind} SEMI JOIN repeated_{kind} USING ({key})) r
        """
    engine.run(Step(f"repeated_{kind}", repeated), keep=True)
    engine.run(Step(f"rival_{kind}", rivals), keep=True)
