"""Cutting rows into segments, in bounded memory. Small segments of one month are joined."""

from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import pyarrow as pa

from longeval_cli.engine.duck import DuckDB
from longeval_cli.logs import steps
from longeval_cli.logs.impressions import count_types
from longeval_cli.store import segments
from longeval_cli.store.database import Database
from longeval_cli.store.segments import WAITING, Segment
from longeval_cli.support.columns import hash_text
from longeval_cli.support.files import fingerprint
from longeval_cli.support.hashing import Hashes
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
    """For use within a transaction. A segment is encoded while the next one is gathered."""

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
