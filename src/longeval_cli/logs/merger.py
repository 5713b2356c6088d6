"""Changing the stored log. New records wait in a temporary file, and enter in one transaction.

Only stored records that share a search id with a new one go through the steps with them, and only
their segments are written anew. So do interactions without an id, if they are near in time to a
search that changes. So an import costs about the same whatever the log holds.
"""

import errno
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.engine.contract import Step
from longeval_cli.engine.duck import DuckDB, open_duckdb
from longeval_cli.logs import impressions, steps
from longeval_cli.logs.impressions import count_records, count_types
from longeval_cli.store import bulk, log, segments, tables
from longeval_cli.store.database import Database
from longeval_cli.store.segments import PARSED, WAITING, Segment
from longeval_cli.support.columns import hash_text, is_empty, numbers
from longeval_cli.support.errors import DatabaseError, InputError
from longeval_cli.support.files import fingerprint
from longeval_cli.support.hashes import Hashes
from longeval_cli.support.terminal import bar
from longeval_cli.support.times import DAY

SEGMENT_BYTES = 16 * 2**20
_SMALL_BYTES = SEGMENT_BYTES // 4
_HELD_BYTES = 3 * SEGMENT_BYTES
_MEMORY = "350MB"
_BATCH_ROWS = 16_384
_SEARCH_TIME = {"searches": "time", "interactions": "searched"}
_RECORDS = {"searches": "1", "interactions": impressions.SIZE}


@dataclass(frozen=True)
class Merged:
    new: int = 0
    known: int = 0
    conflicts: int = 0
    forgotten: int = 0


class OtherLogsError(InputError):
    """The database holds more than the logs of an exclusive import."""


class _Writer:
    """Cuts rows into segments in bounded memory, and joins the small segments of one month.

    It is for use within a transaction. A segment is encoded while the next one is gathered.
    """

    def __init__(self, db: Database, engine: DuckDB, stack: ExitStack) -> None:
        self._db, self._engine = db, engine
        self._sql = stack.enter_context(engine.connection.cursor())
        self._encoder = stack.enter_context(ThreadPoolExecutor(1))
        self._held: dict[tuple[str, str], list[pa.Table]] = defaultdict(list)  # by kind and period
        self._sizes = Counter[tuple[str, str]]()
        self._pending: list[Future[tuple[Segment, dict[str, memoryview]]]] = []

    def write(self, kind: str, result: str) -> int:
        """Store a step's result, and say how many records it has.

        Each period that got rows is left with at most one small segment.
        """
        records = 0
        with bar("Storing", kind) as progress:
            for batch in self._engine.connection.view(result).to_arrow_reader(_BATCH_ROWS):
                self.add(kind, rows := pa.table(batch).cast(segments.STORED[kind]))
                records += count_records(rows)
                progress.update(len(rows))
        self._store_pending()
        for key in [key for key in self._sizes if key[0] == kind]:
            for segment in segments.catalogue(self._db, kind=kind, period=key[1]):
                if segment.size < _SMALL_BYTES:
                    rows = segments.read_rows(self._db, segment)
                    segments.remove(self._db, segment)
                    self._hold(key, rows)
            self._flush(key)
        self._store_pending()
        return records

    def add(self, kind: str, rows: pa.Table) -> None:
        times = rows[_SEARCH_TIME[kind]].cast(pa.timestamp("us")).to_numpy()
        months = times.astype("datetime64[M]").view(np.int64)
        for month in (distinct := np.unique(months)):
            period = str(month.view("datetime64[M]")).replace("NaT", WAITING)
            self._hold((kind, period), rows.filter(months == month) if len(distinct) > 1 else rows)
        while self._sizes.total() > _HELD_BYTES:
            self._flush(self._sizes.most_common(1)[0][0])

    def _hold(self, key: tuple[str, str], rows: pa.Table) -> None:
        self._held[key].append(rows)
        self._sizes[key] += rows.nbytes
        if self._sizes[key] >= SEGMENT_BYTES:
            self._flush(key)

    def _flush(self, key: tuple[str, str]) -> None:
        self._sizes[key] = 0
        if held := self._held.pop(key, None):
            encoded = self._encoder.submit(self._encode, *key, pa.concat_tables(held))
            self._store_pending()
            self._pending.append(encoded)

    def _store_pending(self) -> None:
        if self._pending:
            segments.add(self._db, *self._pending.pop().result())

    def _encode(self, kind: str, period: str, rows: pa.Table) -> tuple[Segment, dict[str, Any]]:
        self._sql.register("searches", rows)  # the name that the step on spellings reads
        tallies = self._sql.sql(
            f"SELECT coalesce(floor({_SEARCH_TIME[kind]} / {DAY})::BIGINT::TEXT, '{WAITING}'),"
            f" count(*), sum(hash({', '.join(rows.column_names)})) % {2**64}"
            " FROM searches GROUP BY ALL ORDER BY ALL"
        )
        days = {day: [count, checksum] for day, count, checksum in tallies.fetchall()}
        parts = {"rows": segments.to_parquet(rows), "keys": np.sort(_keys(rows)).data.cast("B")}
        if kind == "searches":
            spellings = self._sql.sql(steps.SPELLINGS.sql).to_arrow_table()
            parts["spellings"] = segments.to_parquet(spellings)
        self._sql.unregister("searches")
        types = count_types(rows) if kind == "interactions" else {}
        return Segment(fingerprint(kind, days), kind, period, rows.nbytes, days, types), parts


class _Spool:
    """Rows that DuckDB can read many times. The file has no name, so no crash leaves it behind."""

    def __init__(self, stack: ExitStack, schema: pa.Schema) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._schema, self._lock = schema, threading.Lock()
        self._spans: list[tuple[int, int]] = []
        self.records = 0
        self.times: list[int] = []  # the first and last of searches, or of loose interactions

    def add(self, table: pa.Table) -> None:
        self.records += count_records(table)
        times = numbers(table["time"])
        if "doc_id" in table.column_names:
            times = times[is_empty(table["search_id"])]
        if len(times):
            self.times += int(times.min()), int(times.max())
        for batch in filter(len, table.select(self._schema.names).to_batches()):
            self._spans.append((self._file.seek(0, 2), self._file.write(batch.serialize())))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for start, size in self._spans:
            data = pa.allocate_buffer(size)
            with self._lock:
                self._file.seek(start)
                self._file.readinto(data)
            yield pa.ipc.read_record_batch(data, self._schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, iter(self)).__arrow_c_stream__()


class Merger:
    def __init__(self, db: Database, stack: ExitStack) -> None:
        self._db = db
        self._new = {kind: _Spool(stack, schema) for kind, schema in PARSED.items()}
        self._old = {kind: _Spool(stack, schema) for kind, schema in PARSED.items()}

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
            writer, results = _Writer(db, engine, stack), {"interactions": "linked"}
            if self._new["searches"].records or forgotten:
                results = {"searches": "searches"} | results
            if stored.segments:
                self._take_out(stored.segments, revisit, writer, results)
            engine.join_as_written()
            for kind in PARSED:
                engine.table(f"new_{kind}", self._new[kind])
                engine.table(f"old_{kind}", self._old[kind])
                engine.run(Step(f"parsed_{kind}", f"FROM new_{kind} UNION ALL FROM old_{kind}"))
                if exclusive and _lacks(engine, kind, stored.count(kind)):
                    raise OtherLogsError(f"{db.name} holds records that are not in these logs.")
            steps.clean(engine, forgotten)
            written = {kind: writer.write(kind, result) for kind, result in results.items()}
            if times := self._new["interactions"].times + self._old["interactions"].times:
                near = segments.view(db, min(times) - steps.VISIT, max(times) + 1)
                engine.load(near, *PARSED, prefixes=["stored_"])
                steps.adopt(engine, "stored_searches", "stored_interactions")
                written["interactions"] += writer.write("interactions", "adopted")
            if forgotten:
                remember(db, engine.fetch(steps.MARKS)["mark"].to_pylist())
            merged = {k: self._account(engine, k, n, bool(forgotten)) for k, n in written.items()}
            return dict.fromkeys(PARSED, Merged()) | merged

    def _take_out(
        self,
        stored: list[Segment],
        revisit: Sequence[pa.Table],
        writer: _Writer,
        changing: Container[str],
    ) -> None:
        """Set aside the rows that new ones bear on, and write the rest of their segments anew."""
        sources = chain([pa.table({"search_id": [""]})], revisit, *self._new.values())
        ids = np.concatenate([*map(_keys, sources)])
        ids.sort()

        def among(keys: Hashes) -> Any:
            return ids[np.searchsorted(ids[:-1], keys)] == keys

        for segment in sorted(stored, key=lambda each: each.kind != "searches"):
            keys = np.frombuffer(segments.read_part(self._db, segment, "keys"), np.uint64)
            if not among(keys).any():
                continue
            rows = segments.read_rows(self._db, segment)
            affected = among(_keys(rows))
            if segment.kind == "interactions" and not revisit:
                spools = *self._new.values(), self._old["searches"]
                changed, times = [t for each in spools for t in each.times], numbers(rows["time"])
                first, last = min(changed, default=2**62), max(changed, default=0) + steps.VISIT
                affected &= ~numbers(rows["loose"]) | ((times >= first) & (times <= last))
            if affected.any():
                self._old[segment.kind].add(segments.logged_ids(rows.filter(affected)))
                if segment.kind in changing:
                    segments.remove(self._db, segment)
                    writer.add(segment.kind, rows.filter(~affected))

    def _account(self, engine: DuckDB, kind: str, written: int, forgetting: bool) -> Merged:
        def count(rows: str) -> int:
            total = f"SELECT coalesce(sum({_RECORDS[kind]}), 0) FROM {rows}"
            return int(engine.fetch(total)[0][0].as_py())

        allowed = new = self._new[kind].records
        old = self._old[kind].records
        if forgetting:
            allowed, old = (count(f"{age}_{kind} {steps.NOT_GONE[kind]}") for age in ("new", "old"))
        added, conflicts = max(written - old, 0), count(f"rival_{kind} WHERE place > 1")
        return Merged(added, allowed - added - conflicts, conflicts, new - allowed)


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


def _keys(rows: pa.Table | pa.RecordBatch) -> Hashes:
    """Records with different keys have no bearing on each other, unless one has no id."""
    return hash_text(segments.logged_ids(rows)["search_id"])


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
