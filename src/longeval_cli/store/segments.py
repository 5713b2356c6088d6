"""The log as it is stored: immutable Parquet segments, by month of search time.

Times are microseconds since 1970 in UTC, and an absent id is the empty string. The table
`segments` is the catalogue. It has a checksum for each day of each segment, and these add up, so
a digest of some days does not depend on how their rows were imported or cut into segments.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from math import inf
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from longeval_cli.store import bulk, tables
from longeval_cli.store.database import Database
from longeval_cli.support.errors import StaleError
from longeval_cli.support.files import fingerprint
from longeval_cli.support.times import DAY

SEARCHES = pa.schema(
    {
        "search_id": pa.string(),
        "time": pa.int64(),
        "query": pa.string(),  # as typed
        "user_id": pa.string(),
        "session_id": pa.string(),
        "first_rank": pa.int32(),
        "ranking": pa.list_(pa.string()),
        "context": pa.string(),  # a compact JSON object of texts, with sorted keys; null if empty
    }
)
INTERACTIONS = pa.schema(
    {
        "search_id": pa.string(),
        "doc_id": pa.string(),
        "type": pa.string(),
        "time": pa.int64(),
        "alternative": pa.int32(),
        "rank": pa.int32(),  # -1 when the log gives none
        "user_id": pa.string(),
        "dwell": pa.float64(),  # seconds, or null
    }
)
PARSED = {"searches": SEARCHES, "interactions": INTERACTIONS}
SPELLINGS = pa.schema({"query": pa.string(), "time": pa.int64()})

# `searched` is the time of an interaction's search, and null while that is unknown. One that is
# `loose` came without a search id. A row of impressions may hold several documents.
STORED = {
    "searches": SEARCHES,
    "interactions": pa.schema([*INTERACTIONS, ("searched", pa.int64()), ("loose", pa.bool_())]),
}
WAITING = "waiting"  # the period, and the day, of interactions without a search
AGGREGATED_SPELLINGS = "spellings"  # a blob, in a database whose searches stayed on a cluster


@dataclass(frozen=True)
class Segment:
    """Its blobs are `rows`, `keys` (hashes of its search ids) and, for searches, `spellings`."""

    digest: str
    kind: str
    period: str
    size: int  # bytes in memory
    days: dict[str, list[int]]  # by day since 1970: how many rows, and the sum of their hashes
    types: dict[str, int]  # of interactions, without alternative readings

    def days_in(self, start: int | None, end: int | None) -> list[list[int]]:
        if start is None and end is None:
            return list(self.days.values())
        after, before = -inf if start is None else start - DAY, inf if end is None else end
        dated = ((int(day) * DAY, tally) for day, tally in self.days.items() if day != WAITING)
        return [tally for midnight, tally in dated if after < midnight < before]


def catalogue(db: Database, **equal: str) -> list[Segment]:
    row = tables.segments.c
    statement = sa.select(tables.segments).filter_by(**equal).order_by(row.period, row.digest)
    return [Segment(*found) for found in db.execute(statement)]


def add(db: Database, segment: Segment, parts: Mapping[str, bytes | memoryview]) -> None:
    db.execute(tables.segments.insert(), **asdict(segment))
    for name, data in parts.items():
        bulk.write_blob(db, f"segment/{segment.digest}/{name}", data)


def remove(db: Database, segment: Segment) -> None:
    db.execute(tables.segments.delete().where(tables.segments.c.digest == segment.digest))
    for name in ("rows", "keys", "spellings"):
        bulk.delete_blobs(db, f"segment/{segment.digest}/{name}")


def read_part(db: Database, segment: Segment, name: str) -> bytes:
    if data := bulk.read_blob(db, f"segment/{segment.digest}/{name}"):
        return data
    raise StaleError("The log changed while it was being read. Run this command again.")


def read_rows(db: Database, segment: Segment) -> pa.Table:
    return from_parquet(read_part(db, segment, "rows")).cast(STORED[segment.kind])


def logged_ids(rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    """With each `search_id` as the log wrote it: without the number that tells reuses apart."""
    ids = rows["search_id"]
    if pc.any(pc.match_substring(ids, "\t")).as_py():
        ids = pc.list_element(pc.split_pattern(ids, "\t"), 0)
    if "loose" in rows.column_names and pc.any(rows["loose"]).as_py():
        ids = pc.if_else(rows["loose"], "", ids)
    return rows.set_column(rows.schema.get_field_index("search_id"), "search_id", ids)


def from_parquet(data: bytes | memoryview) -> pa.Table:
    """On this thread: another might still hold Python's bytes at exit, which aborts the process."""
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def to_parquet(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    repeating = ["type", "alternative", "rank", "first_rank"]
    by_column = {"use_dictionary": repeating, "write_statistics": ["time", "searched", *repeating]}
    pq.write_table(table, sink, compression="lz4", write_batch_size=16_384, **by_column)
    return memoryview(sink.getvalue())


@dataclass(frozen=True)
class LogView:
    """What the searches of `[start, end)` need of the log. Its files hold other rows too."""

    db: Database
    start: int | None
    end: int | None
    segments: list[Segment]

    def _days(self, kind: str, start: int | None) -> list[list[int]]:
        return [day for each in self._holding(kind, start) for day in each.days_in(start, self.end)]

    def _holding(self, kind: str, start: int | None) -> list[Segment]:
        return [s for s in self.segments if s.kind == kind and s.days_in(start, self.end)]

    @property
    def digest(self) -> str:
        """Earlier searches count too, since they may hold a query's earliest spelling."""
        days = self._days("searches", None), self._days("interactions", self.start)
        return fingerprint([sum(checksum for _, checksum in each) % 2**64 for each in days])

    def count(self, kind: str) -> int:
        """The rows of every day that the view touches."""
        return sum(rows for rows, _ in self._days(kind, self.start))

    @property
    def interaction_types(self) -> dict[str, int]:
        """In the segments that the view touches."""
        found = (Counter(each.types) for each in self._holding("interactions", self.start))
        return dict(sorted(sum(found, Counter[str]()).items()))

    def parts(self, name: str) -> Iterator[bytes | memoryview]:
        """One or more Parquet files of `searches`, `interactions` or `spellings`.

        A spelling may come several times, and its least time is its first use.
        """
        kind, part, start = name, "rows", self.start
        if name == "spellings":
            kind, part, start = "searches", name, None
        if holding := self._holding(kind, start):
            yield from (read_part(self.db, segment, part) for segment in holding)
        else:
            kept = name == "spellings" and bulk.read_blob(self.db, AGGREGATED_SPELLINGS)
            yield kept or to_parquet(STORED.get(name, SPELLINGS).empty_table())

    def files(self, folder: Path, *names: str) -> dict[str, list[Path]]:
        """Copy all three kinds of `parts` into a folder, or those that are named."""
        found: dict[str, list[Path]] = {name: [] for name in names or (*STORED, "spellings")}
        for name, paths in found.items():
            for number, data in enumerate(self.parts(name)):
                paths.append(folder / f"{name}-{number}.parquet")
                paths[-1].write_bytes(data)
        return found


def view(db: Database, start: int | None = None, end: int | None = None) -> LogView:
    """Without dates it is the whole log, with the interactions whose search is unknown."""
    return LogView(db, start, end, catalogue(db))
