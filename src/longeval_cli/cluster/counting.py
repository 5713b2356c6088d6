"""Reducing the selected searches to the counts that click models need."""

import pickle
from collections.abc import Iterator
from functools import reduce
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from longeval_cli.cluster.spark import Tables, mapped
from longeval_cli.selection.counts import Counts, concatenate, count_all, merge
from longeval_cli.selection.screening import unpacked
from longeval_cli.support.columns import numbers, run_starts

_SEARCHES_PER_GROUP = 16_000
_MOST_SHARES = 256
_GROUPS_PER_RESULT = 8  # Spark would size partitions by their compressed bytes, several times less
_COUNTED = pa.schema([("group", pa.int64()), ("counts", pa.binary())])


def count_sessions(screened: DataFrame, queries: pa.Table) -> Counts:
    """Neighbouring queries are counted together, and a frequent one in shares, on many cores."""
    searches = numbers(queries["searches"])
    numbered = pa.table(
        {
            "query_id": queries["query_id"],
            "query": np.arange(len(searches), dtype=np.int32),
            "group": np.cumsum(searches) // _SEARCHES_PER_GROUP,
            "shares": np.minimum(searches // _SEARCHES_PER_GROUP + 1, _MOST_SHARES),
        }
    )
    sessions = screened.where("clicked IS NOT NULL").join(
        screened.sparkSession.createDataFrame(numbered), "query_id"
    )
    share = f.pmod(f.xxhash64("search_id"), f.col("shares")).alias("share")
    wanted = ("group", "query", "search_id", "time", "first_rank", "ranking", "clicked")
    sessions = sessions.select(*wanted, share).repartition("group", "share")
    shares = mapped(sessions.sortWithinPartitions("group"), _count, _COUNTED)
    results = pc.count_distinct(numbered["group"]).as_py() // _GROUPS_PER_RESULT + 1
    together = shares.repartition(results, "group").sortWithinPartitions("group")
    groups = mapped(together, _merge, _COUNTED)
    # With `collect` or `toLocalIterator`, the driver's Java heap would hold them all.
    found = groups.toArrow()
    parts = [cell.as_buffer() for cell in found["counts"]]
    return concatenate(pickle.loads(parts[row]) for row in np.argsort(numbers(found["group"])))


def _count(tables: Tables) -> Tables:
    for group, parts in _groups(tables):
        yield _row(group, count_all(map(unpacked, parts)))


def _merge(tables: Tables) -> Tables:
    for group, parts in _groups(tables):
        shares = (pickle.loads(cell.as_py()) for part in parts for cell in part["counts"])
        yield _row(group, reduce(lambda total, share: merge([total, share]), shares))


def _row(group: int, counts: Counts) -> pa.Table:
    return pa.table([[group], [pickle.dumps(counts)]], schema=_COUNTED)


def _groups(tables: Tables) -> Iterator[tuple[int, Tables]]:
    """Rows that are sorted by `group`, one group after another, and none held whole."""

    def pieces() -> Iterator[tuple[int, pa.Table]]:
        for table in tables:
            group = numbers(table["group"])
            for start, end in pairwise([*np.flatnonzero(run_starts(group)), len(group)]):
                yield int(group[start]), table[start:end]

    return ((group, map(itemgetter(1), run)) for group, run in groupby(pieces(), itemgetter(0)))
