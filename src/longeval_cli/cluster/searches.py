"""From records to a row per distinct search, which carries its interactions."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from longeval_cli.cluster.spark import Tables, mapped
from longeval_cli.logs.records import query_id
from longeval_cli.selection.linking import Linked, link
from longeval_cli.store.forgetting import user_digest
from longeval_cli.store.log import INTERACTIONS, SEARCHES
from longeval_cli.support.columns import among, encode, first_of_each, numbers, run_starts, whole

_ACTION = pa.struct(
    [("doc_id", pa.string()), ("type", pa.string()), ("time", pa.int64()), ("slot", pa.int32())]
)
_LINKED = pa.schema(
    [
        *SEARCHES,
        ("known_as", pa.string()),
        ("query_id", pa.string()),
        ("interactions", pa.list_(_ACTION)),
    ]
)


def link_records(records: DataFrame, forgotten: frozenset[str]) -> DataFrame:
    """`forgotten` holds the digests of users whose searches are left out."""
    columns = dict.fromkeys([*SEARCHES.names, *INTERACTIONS.names])
    together = records.where("note IS NULL").select(*columns).repartition("search_id")
    return mapped(together.sortWithinPartitions("search_id"), partial(_link, forgotten), _LINKED)


def _link(forgotten: frozenset[str], tables: Tables) -> Tables:
    for records in _whole_searches(tables):
        linked = link(*_distinct(_without(forgotten, records) if forgotten else records))
        searches, actions = linked.searches, linked.interactions.sort_by("search")
        offsets = np.searchsorted(numbers(actions["search"]), np.arange(searches.num_rows + 1))
        listed = [whole(actions[field.name]) for field in _ACTION]
        nested = pa.ListArray.from_arrays(
            offsets, pa.StructArray.from_arrays(listed, None, _ACTION)
        )
        codes, texts = encode(searches["query"])
        ids = pa.array(map(query_id, texts.to_pylist()), pa.string()).take(codes)
        yield searches.append_column("query_id", [ids]).append_column("interactions", [nested])


def _whole_searches(tables: Tables) -> Tables:
    """Cut records that are sorted by search id only where that id changes."""
    held: list[pa.Table] = []
    for table in tables:
        if last := np.flatnonzero(run_starts(table["search_id"]))[-1]:
            yield pa.concat_tables([*held, table[:last]])
            held = []
        held.append(table[last:])
    if held:
        yield pa.concat_tables(held)


def _without(forgotten: frozenset[str], records: pa.Table) -> pa.Table:
    """A search that a forgotten user acted on goes too: it may be under their browser's id."""
    users = pc.unique(records["user_id"]).to_pylist()
    theirs = among(records["user_id"], [user for user in users if user_digest(user) in forgotten])
    return records.filter(~among(records["search_id"], records["search_id"].filter(theirs)))


def _distinct(records: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The rows that the database's keys would keep; see `store.staging`."""
    searches = records.filter(records["query"].is_valid()).select(SEARCHES.names)
    searches = searches.append_column("lacks_results", pc.equal(searches["ranking"], ""))
    searches = first_of_each(
        searches, ["search_id"], ["time", "lacks_results", *SEARCHES.names[2:]]
    )
    interactions = records.filter(records["doc_id"].is_valid()).select(INTERACTIONS.names)
    interactions = first_of_each(interactions, INTERACTIONS.names[:4], INTERACTIONS.names[4:])
    return searches.select(SEARCHES.names), interactions


def as_linked(table: pa.Table) -> tuple[Linked, pa.Table]:
    """A batch as the local engine has it, and the table of queries that it refers to."""
    lists = whole(table["interactions"])
    interactions = pa.Table.from_struct_array(lists.flatten())
    interactions = interactions.add_column(0, "search", [pc.list_parent_indices(lists)])
    searches = table.select([*SEARCHES.names, "known_as"])
    searches = searches.set_column(2, "query", [np.arange(table.num_rows)])
    return Linked(searches, interactions), table.select(["query_id", "query"])


def query_texts(searches: DataFrame) -> DataFrame:
    """query_id, and the time and spelling of its earliest search."""
    spellings = searches.groupBy("query_id", "query").agg(f.min("time").alias("time"))
    earliest = spellings.groupBy("query_id").agg(f.min(f.struct("time", "query")).alias("first"))
    return earliest.select("query_id", "first.time", "first.query")
