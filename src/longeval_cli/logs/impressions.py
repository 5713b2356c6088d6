"""Rankings that come as a record for each result.

Impressions that share their search id, time and user, and whose ranks follow each other, are one
row: the first rank, and the documents joined by spaces, which no id holds. Nothing is lost by that,
so the rows do not depend on how a log was ordered or cut.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.engine.contract import Engine, Step
from longeval_cli.logs.records import IMPRESSION
from longeval_cli.store.segments import INTERACTIONS
from longeval_cli.support.arrays import Ints
from longeval_cli.support.columns import hash_text, numbers, run_starts, whole

# How many records a row of interactions is. An alternative reading is no record of its own.
SIZE = "(1 - alternative) * (length(doc_id) - length(replace(doc_id, ' ', '')) + 1)"

_OTHERS = "search_id, type, time, alternative, user_id, dwell"
_COLUMNS = ", ".join(INTERACTIONS.names)
_PAGE = "search_id, time, user_id"


def sizes(rows: pa.Table) -> Ints:
    """`SIZE` of each row, or 1 for a search."""
    if "alternative" not in rows.column_names:
        return np.ones(len(rows), np.int32)
    docs = numbers(pc.count_substring(rows["doc_id"], " ")) + 1
    return np.where(numbers(rows["alternative"]) == 0, docs, 0)


def count_records(rows: pa.Table) -> int:
    return int(sizes(rows).sum())


def count_types(rows: pa.Table) -> dict[str, int]:
    types = pa.table({"type": rows["type"], "size": sizes(rows)})
    totals = types.group_by("type", use_threads=False).aggregate([("size", "sum")])
    return {row["type"]: row["size_sum"] for row in totals.to_pylist() if row["size_sum"]}


def packed(rows: pa.Table) -> pa.Table:
    """Join the impressions that are neighbours already, which spares `repack` most of its work."""
    fit = numbers(pc.equal(rows["type"], IMPRESSION))
    if fit.sum() < 2:
        return rows
    fit = fit & (numbers(rows["rank"]) >= 0) & (numbers(rows["alternative"]) == 0)
    fit &= numbers(rows["dwell"].is_null())
    shown = rows if fit.all() else rows.filter(fit)
    docs, offset = whole(shown["doc_id"]), numbers(shown["rank"]) - np.arange(len(shown))
    starts = run_starts(offset, *(shown[name] for name in _PAGE.split(", ")))
    page = np.cumsum(starts)
    marks = hash_text(docs) + page.astype(np.uint64)
    ordered = np.sort(marks)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):  # such a page is left to `repack`
        starts |= np.isin(page, page[np.isin(marks, repeated)])
    first = np.flatnonzero(starts)
    lists = pa.ListArray.from_arrays(np.append(first, len(docs)).astype(np.int32), docs)
    pages = shown.take(first).set_column(1, "doc_id", pc.binary_join(lists, " "))
    return pa.concat_tables([pages, rows.filter(~fit)]).combine_chunks()


def by_document(rows: str, others: str = _OTHERS) -> str:
    """A SELECT with a row for each document."""
    return f"""
        SELECT {others}, unnest(docs) AS doc_id,
            (rank + generate_subscripts(docs, 1) - 1)::INT AS rank
        FROM (SELECT {others}, rank, string_split(doc_id, ' ') AS docs FROM {rows} p) d
        """


def repack(engine: Engine, interactions: str, precedence: str) -> str:
    """A SELECT of these `interactions`, in which the impressions have their one form."""
    shown = f"(SELECT * FROM ({interactions}) i WHERE type = '{IMPRESSION}')"
    differ = " OR ".join(f"min({name}) <> max({name})" for name in ("doc_id", "rank", "user_id"))
    in_parts = f"""
        SELECT search_id, time, type FROM {shown} s GROUP BY search_id, time, type
        HAVING {differ} OR count(*) > 1 AND (max(alternative) > 0 OR count(dwell) > 0)
        """
    engine.run(Step("in_parts", in_parts), keep=True)
    parts = by_document(f"(SELECT * FROM {shown} s SEMI JOIN in_parts USING (search_id, time))")
    repacked = f"""
        WITH single AS (
            SELECT * FROM ({parts}) u QUALIFY
                row_number() OVER (PARTITION BY search_id, time, doc_id ORDER BY {precedence}) = 1),
        placed AS (
            SELECT *, rank - row_number() OVER (PARTITION BY {_PAGE} ORDER BY rank, doc_id) AS gap,
                CASE WHEN rank < 0 OR alternative > 0 OR dwell IS NOT NULL THEN 1 ELSE 0 END AS odd
            FROM single),
        grouped AS (
            SELECT *, CASE WHEN min(gap) OVER page = max(gap) OVER page AND max(odd) OVER page = 0
                THEN '' ELSE doc_id END AS alone
            FROM placed WINDOW page AS (PARTITION BY {_PAGE}))
        SELECT {_OTHERS}, min(rank) AS rank,
            array_to_string(list(doc_id ORDER BY rank), ' ') AS doc_id
        FROM grouped GROUP BY {_OTHERS}, alone
        """
    engine.run(Step("repacked", repacked), keep=True)
    return f"""
        SELECT {_COLUMNS} FROM ({interactions}) i ANTI JOIN in_parts USING (search_id, time, type)
        UNION ALL SELECT {_COLUMNS} FROM repacked
        """
