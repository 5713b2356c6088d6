"""Changing the stored log. New records wait in a temporary file, and enter in one transaction.

Only stored records that share a search id with a new one go through the steps with them, and only
their segments are written anew. So do interactions without an id, if they are near in time to a
search that changes. So an import costs about the same whatever the log holds.
"""

import errno
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.engine.base import Step
from longeval_cli.engine.duck import DuckDB, open_duckdb
from longeval_cli.logs import impressions, steps
from longeval_cli.logs.impressions import count_records, count_types
from longeval_cli.store import bulk, log, segments, tables
from longeval_cli.store.database import Database
from longeval_cli.store.segments import PARSED, WAITING, Segment
from longeval_cli.support.columns import Flags, hash_text, is_empty, numbers
from longeval_cli.support.errors import DatabaseError, InputError
from longeval_cli.support.files import fingerprint
from longeval_cli.support.hashing import Hashes
from longeval_cli.support.terminal import bar
from longeval_cli.support.times import DAY

SEGMENT_BYTES = 16 * 2**20
_SMALL_BYTES = SEGMENT_BYTES // 4
_HELD_BYTES = 3 * SEGMENT_BYTES
_SEARCH_TIME = {"searches": "time", "interactions": "searched"}

_Encoded = tuple[Segment, dict[str, memoryview]]


def keys_of(rows: pa.Table | pa.RecordBatch) -> Hashes:
    """Records with different keys have no bearing on each other, unless one has no id."""
    return hash_text(segments.logged_ids(rows)["search_id"])


class SegmentWriter:
    """Cuts rows into segments in bounded memory, and joins the small segments of one month.

    It is for use within a transaction. A segment is encoded while the next one is gathered.
    """

    def __init__(self, db: Database, engine: DuckDB, kind: str) -> None:
        self._db, self.kind = db, kind
        self._sql = engine.connection.cursor()
        self._held: dict[str, list[pa.Table]] = defaultdict(list)
        self._sizes: dict[str, int] = defaultdict(int)  # of every period that has got a row
        self._encoder = ThreadPoolExecutor(1)
        self._pending: Future[_Encoded] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._encoder.shutdown()
        self._sql.close()

    def add(self, rows: pa.Table) -> None:
        times = rows[_SEARCH_TIME[self.kind]].cast(pa.timestamp("us")).to_numpy()
        months = times.astype("datetime64[M]").view(np.int64)
        distinct = np.unique(months)
        for month in distinct:
            period = str(month.view("datetime64[M]")).replace("NaT", WAITING)
            self._hold(period, rows.filter(months == month) if len(distinct) > 1 else rows)
        while sum(self._sizes.values()) > _HELD_BYTES:
            self._flush(max(self._sizes, key=self._sizes.__getitem__))

    def finish(self) -> None:
        """Each period that got rows is left with at most one small segment."""
        self._store_pending()
        for period in list(self._sizes):
            stored = segments.catalogue(self._db, kind=self.kind, period=period)
            for small in (each for each in stored if each.size < _SMALL_BYTES):
                rows = segments.read_rows(self._db, small)
                segments.remove(self._db, small)
                self._hold(period, rows)
            self._flush(period)
        self._store_pending()

    def _hold(self, period: str, rows: pa.Table) -> None:
        self._held[period].append(rows)
        self._sizes[period] += rows.nbytes
        if self._sizes[period] >= SEGMENT_BYTES:
            self._flush(period)

    def _flush(self, period: str) -> None:
        self._sizes[period] = 0
        if held := self._held.pop(period, None):
            encoded = self._encoder.submit(self._encode, period, pa.concat_tables(held))
            self._store_pending()
            self._pending = encoded

    def _store_pending(self) -> None:
        if self._pending:
            segments.add(self._db, *self._pending.result())
            self._pending = None

    def _encode(self, period: str, rows: pa.Table) -> _Encoded:
        self._sql.register("searches", rows)  # the name that the step on spellings reads
        tallies = self._sql.sql(
            f"SELECT coalesce(floor({_SEARCH_TIME[self.kind]} / {DAY})::BIGINT::TEXT, '{WAITING}'),"
            f" count(*), sum(hash({', '.join(rows.column_names)})) % {2**64}"
            " FROM searches GROUP BY ALL ORDER BY ALL"
        )
        days = {day: [count, checksum] for day, count, checksum in tallies.fetchall()}
        parts = {"rows": segments.to_parquet(rows), "keys": np.sort(keys_of(rows)).data.cast("B")}
        types = {}
        if self.kind == "searches":
            spellings = self._sql.sql(steps.SPELLINGS.sql).to_arrow_table()
            parts["spellings"] = segments.to_parquet(spellings)
        else:
            types = count_types(rows)
        self._sql.unregister("searches")
        digest = fingerprint(self.kind, days)
        return Segment(digest, self.kind, period, rows.nbytes, days, types), parts


_RECORDS = {"searches": "1", "interactions": impressions.SIZE}
_MEMORY = "350MB"
_BATCH_ROWS = 16_384
_NO_ID = pa.table({"search_id": [""]})


@dataclass(frozen=True)
class Merged:
    new: int = 0
    known: int = 0
    conflicts: int = 0
    forgotten: int = 0


class _Spool:
    """Rows that DuckDB can read many times. The file has no name, so no crash leaves it behind."""

    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file, self._schema = file, schema
        self._spans: list[tuple[int, int]] = []
        self._lock = threading.Lock()
        self.records = 0
        self.times: list[int] = []  # the first and last of searches, or of loose interactions

    def add(self, table: pa.Table) -> None:
        self.records += count_records(table)
        times = numbers(table["time"])
        if "doc_id" in table.column_names:
            times = times[is_empty(table["search_id"])]
        if len(times):
            self.times += int(times.min()), int(times.max())
        for batch in table.select(self._schema.names).to_batches():
            if batch.num_rows:
                start = self._file.seek(0, 2)
                self._spans.append((start, self._file.write(batch.serialize())))

    def __bool__(self) -> bool:
        return bool(self._spans)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, size in self._spans:
            data = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(data)  # type: ignore[attr-defined]
            yield pa.ipc.read_record_batch(data, self._schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, iter(self)).__arrow_c_stream__()


class Merger:
    def __init__(self, db: Database, stack: ExitStack) -> None:
        self._db = db
        self._new, self._old = (
            {
                kind: _Spool(stack.enter_context(tempfile.TemporaryFile()), schema)  # noqa: SIM115
                for kind, schema in PARSED.items()
            }
            for _ in range(2)
        )

    def add(self, kind: str, table: pa.Table) -> None:
        self._new[kind].add(table)

    def merge(
        self, *, revisit: Sequence[pa.Table] = (), exclusive: bool = False
    ) -> dict[str, Merged]:
        """Add the new records. The stored ones with a `search_id` in `revisit` are cleaned again.

        With `exclusive`, every stored record must be among the new ones.
        """
        db = self._db
        pa.default_memory_pool().release_unused()  # what parsing needed
        with db.writing(), open_duckdb(memory=_MEMORY) as engine, ExitStack() as stack:
            log.require_searches(db)  # a cluster's job may have ended meanwhile
            stored, forgotten = segments.view(db), forgotten_digests(db)
            changing = [*PARSED] if self._new["searches"] or forgotten else ["interactions"]
            writers = {k: stack.enter_context(SegmentWriter(db, engine, k)) for k in changing}
            if stored.segments:
                ids = _sorted_keys(*self._new.values(), revisit, [_NO_ID])
                for segment in sorted(stored.segments, key=lambda each: each.kind != "searches"):
                    self._take_out(segment, ids, writers.get(segment.kind), bool(revisit))
                del ids
            self._name_records(engine)
            if exclusive and any(_lacks(engine, kind, stored.count(kind)) for kind in PARSED):
                raise OtherLogsError(f"{db.name} holds records that are not in these logs.")
            steps.clean(engine, forgotten)
            results = {"searches": "searches", "interactions": "linked"}
            written = {kind: _write(engine, results[kind], each) for kind, each in writers.items()}
            if times := self._new["interactions"].times + self._old["interactions"].times:
                near = segments.view(db, min(times) - steps.VISIT, max(times) + 1)
                engine.load(near, *PARSED, prefixes=["stored_"])
                steps.adopt(engine, "stored_searches", "stored_interactions")
                written["interactions"] += _write(engine, "adopted", writers["interactions"])
            if forgotten:
                remember(db, engine.fetch(steps.MARKS)["mark"].to_pylist())
            merged = {k: self._account(engine, k, n, bool(forgotten)) for k, n in written.items()}
            return dict.fromkeys(PARSED, Merged()) | merged

    def _take_out(
        self, segment: segments.Segment, ids: Hashes, writer: SegmentWriter | None, all_loose: bool
    ) -> None:
        """Set aside the segment's rows that have one of the `ids`, and write the others anew."""
        keys = np.frombuffer(segments.read_part(self._db, segment, "keys"), np.uint64)
        if not _among(keys, ids).any():
            return
        rows = segments.read_rows(self._db, segment)
        affected = _among(keys_of(rows), ids)
        if segment.kind == "interactions" and not all_loose:
            spools = self._new["searches"], self._old["searches"], self._new["interactions"]
            changed, times = [time for each in spools for time in each.times], numbers(rows["time"])
            first, last = min(changed, default=2**62), max(changed, default=0) + steps.VISIT
            affected &= ~numbers(rows["loose"]) | ((times >= first) & (times <= last))
        if affected.any():
            self._old[segment.kind].add(segments.logged_ids(rows.filter(affected)))
            if writer:
                segments.remove(self._db, segment)
                writer.add(rows.filter(~affected))

    def _name_records(self, engine: DuckDB) -> None:
        engine.join_as_written()
        for kind in PARSED:
            engine.connection.register(f"new_{kind}", self._new[kind])
            engine.connection.register(f"old_{kind}", self._old[kind])
            engine.run(Step(f"parsed_{kind}", f"FROM new_{kind} UNION ALL FROM old_{kind}"))

    def _account(self, engine: DuckDB, kind: str, written: int, forgetting: bool) -> Merged:
        def count(rows: str, condition: str = "true") -> int:
            total = f"SELECT coalesce(sum({_RECORDS[kind]}), 0) FROM {rows} WHERE {condition}"
            return int(engine.fetch(total)[0][0].as_py())

        new, old = self._new[kind].records, self._old[kind].records
        not_gone = steps.NOT_GONE[kind]
        allowed = count(f"new_{kind} {not_gone}") if forgetting else new
        added = max(written - (count(f"old_{kind} {not_gone}") if forgetting else old), 0)
        conflicts = count(f"rival_{kind}", "place > 1")
        return Merged(added, allowed - added - conflicts, conflicts, new - allowed)


class OtherLogsError(InputError):
    """The database holds more than the logs of an exclusive import."""


@contextmanager
def open_merger(db: Database) -> Iterator[Merger]:
    try:
        with ExitStack() as stack:
            yield Merger(db, stack)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        raise DatabaseError(
            f"{error.strerror}. Free some space in {tempfile.gettempdir()}, or set TMPDIR, then "
            "run this again. What was stored before is safe."
        ) from error


def forgotten_digests(db: Database) -> frozenset[str]:
    return frozenset(db.execute(sa.select(tables.forgotten.c.digest)).scalars())


def remember(db: Database, digests: Iterable[str]) -> None:
    """Keep the records that have these digests out of the log."""
    new = set(digests) - forgotten_digests(db)
    bulk.load(db, tables.forgotten, ((digest,) for digest in sorted(new)))


def _sorted_keys(*sources: Iterable[pa.RecordBatch | pa.Table]) -> Hashes:
    parts = (keys_of(rows) for source in sources for rows in source)
    keys = np.concatenate([np.empty(0, np.uint64), *parts])
    keys.sort()
    return keys


def _among(keys: Hashes, ids: Hashes) -> Flags:
    if not len(ids):
        return np.zeros(len(keys), bool)
    found: Flags = ids[np.searchsorted(ids[:-1], keys)] == keys
    return found


def _lacks(engine: DuckDB, kind: str, stored: int) -> bool:
    """Whether the log has a record that is not among the new ones."""
    if not stored:
        return False
    engine.run(Step("unmatched", f"FROM old_{kind} EXCEPT FROM new_{kind}"), keep=True)
    missing = "FROM unmatched"
    if kind == "interactions":  # the new impressions may be packed differently
        sides = "unmatched", "(FROM new_interactions SEMI JOIN unmatched USING (search_id))"
        missing = " EXCEPT ".join(map(impressions.by_document, sides))
    fewer = f"(SELECT count(*) FROM old_{kind}) < {stored}"
    return bool(engine.fetch(f"SELECT {fewer} OR EXISTS ({missing})")[0][0].as_py())


def _write(engine: DuckDB, result: str, writer: SegmentWriter) -> int:
    """Store a step's result, and say how many records it has."""
    records = 0
    with bar("Storing", writer.kind) as progress:
        for batch in engine.connection.view(result).to_arrow_reader(_BATCH_ROWS):
            rows = pa.table(batch).cast(segments.STORED[writer.kind])
            writer.add(rows)
            records += count_records(rows)
            progress.update(len(rows))
    writer.finish()
    return records
