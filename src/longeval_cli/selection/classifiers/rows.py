"""A batch of the log as the rows of each level, in the columns of its view. Pure."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from longeval_cli.selection.linking import Linked
from longeval_cli.support.columns import encode, is_empty, numbers


def result_rows(batch: Linked, queries: pa.Table) -> pa.Table:
    searches = batch.searches
    asked = queries.take(searches["query"])
    return pa.table(
        {
            "id": searches["search_id"],
            "query_id": asked["query_id"],
            "query": asked["query"],
            "session_id": searches["session_id"],
            "queried_at": searches["time"],
            "doc_ids": searches["ranking"],
        }
    )


def interaction_rows(batch: Linked, queries: pa.Table) -> pa.Table:
    interactions = batch.interactions
    slot = numbers(interactions["slot"])
    return pa.table(
        {
            "id": batch.interaction_ids(),
            "type": interactions["type"],
            "date": interactions["time"],
            "document_id": interactions["doc_id"],
            "session_id": batch.of_interactions("session_id"),
            "result_id": batch.of_interactions("search_id"),
            "query_id": queries["query_id"].take(batch.of_interactions("query")),
            "searched_at": batch.of_interactions("time"),
            "rank": pa.array(slot + numbers(batch.of_interactions("first_rank")), mask=slot < 0),
        }
    )


def session_events(batch: Linked) -> pa.Table:
    """A session row for each search and interaction, to be joined by `merge_sessions`."""
    ids = pa.chunked_array(
        [*batch.searches["session_id"].chunks, batch.of_interactions("session_id")]
    )
    times = np.concatenate([numbers(batch.searches["time"]), numbers(batch.interactions["time"])])
    return pa.table({"id": ids, "started_at": times, "ended_at": times}).filter(~is_empty(ids))


def merge_sessions(parts: Iterable[pa.Table]) -> pa.Table:
    table = pa.concat_tables(parts)
    codes, ids = encode(table["id"])
    limits = np.iinfo(np.int64)
    start, end = np.full(len(ids), limits.max), np.full(len(ids), limits.min)
    np.minimum.at(start, codes, numbers(table["started_at"]))
    np.maximum.at(end, codes, numbers(table["ended_at"]))
    return pa.table({"id": ids, "started_at": start, "ended_at": end})
