"""Reading what `export clicks` wrote, to train without the database."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj
import pyarrow.parquet as pq

from longeval_cli.logs.records import MAX_RANK, MAX_RANKING
from longeval_cli.selection.counts import QuerySessions, count_all
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.summary import Summary
from longeval_cli.support.columns import Ints, Lookup, hash_text, numbers, run_starts, whole
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, read_json, sha256
from longeval_cli.support.progress import bar, notice

FORMAT, FORMAT_VERSION = "longeval-sci-query-sessions", 1

_AGAIN = "Run `longeval-cli export clicks` again, or get a whole copy."
_BLOCK = 2**24  # above the longest line
_FIELDS = pa.schema(
    {
        "query_id": pa.string(),
        "result_id": pa.int64(),
        "timestamp": pa.timestamp("us", "UTC"),
        "doc_ids": pa.list_(pa.string()),
        "positions": pa.list_(pa.int32()),
        "clicks": pa.list_(pa.int8()),
    }
)


class _File(msgspec.Struct):
    path: str
    sha256: str


class _Shard(_File):
    records: int


class _Counts(msgspec.Struct):
    query_sessions: int
    items: int
    clicks: int


class _Manifest(msgspec.Struct):
    selection: Json
    counts: _Counts
    shards: list[_Shard]
    funnel: tuple[Step, ...] = ()
    draws: _File | None = None
    users: _File | None = None


@dataclass(frozen=True)
class Export:
    folder: Path
    _manifest: _Manifest

    @cached_property
    def summary(self) -> Summary:
        """Equal to the database's, except that its `queries` have only ids and clickers."""
        manifest, queries = self._manifest, pa.table({"query_id": self._query_ids})
        counts = count_all(self.sessions())
        if manifest.users:
            users, pairs = pq.read_table(self.folder / manifest.users.path), counts.pairs
            if len(users) != len(pairs):
                raise InputError(f"{self.folder} has user counts of other sessions. {_AGAIN}")
            first = run_starts(numbers(pairs["query"]))
            queries = queries.append_column("clickers", users["clickers"].filter(first))
            for name in users.drop_columns("clickers").column_names:  # with any strong signals
                pairs = pairs.append_column(name, users[name])
            counts = replace(counts, pairs=pairs)
        summary = Summary(manifest.selection, manifest.funnel, queries, counts)
        if not manifest.users and summary.min_users > 1:
            notice(
                f"{self.folder} does not say how many users saw and clicked each result, so its "
                "scores can give no labels. For labels, run `longeval-cli export clicks` again."
            )
        return summary

    def sessions(self) -> Iterator[QuerySessions]:
        """Batches whose `query` is a row of `summary.queries`."""
        queries, expected = Lookup(self._query_ids), self._manifest.counts
        found = _Counts(0, 0, 0)
        with bar("Reading the export", "sessions", expected.query_sessions) as progress:
            for shard, batch in self._batches(_FIELDS):
                sessions = self._sessions(shard, batch, queries, found.query_sessions)
                found.query_sessions += batch.num_rows
                found.items += len(sessions.rank)
                found.clicks += int(sessions.clicked.sum())
                progress.update(batch.num_rows)
                yield sessions
        for name, count in msgspec.structs.asdict(found).items():
            if count != (stated := getattr(expected, name)):
                raise InputError(
                    f"{self.folder} holds {count:,} {name}, but its manifest says {stated:,}. "
                    + _AGAIN
                )

    @cached_property
    def _query_ids(self) -> pa.Array:
        fields = pa.schema([_FIELDS.field("query_id")])
        parts = [pc.unique(batch["query_id"]) for _, batch in self._batches(fields)]
        if not parts:
            raise InputError(f"{self.folder} holds no sessions.")
        return pc.unique(pa.chunked_array(parts)).drop_null().sort()

    @cached_property
    def _draws(self) -> Ints | None:
        if not (draws := self._manifest.draws):
            return None
        return numbers(pq.read_table(self.folder / draws.path)["draw"])

    def _batches(self, fields: pa.Schema) -> Iterator[tuple[Path, pa.RecordBatch]]:
        reading = pj.ReadOptions(use_threads=False, block_size=_BLOCK)
        parsing = pj.ParseOptions(fields, unexpected_field_behavior="ignore")
        for shard in self._manifest.shards:
            path, records = self.folder / shard.path, 0
            try:
                for batch in pj.open_json(path, reading, parsing):
                    records += batch.num_rows
                    yield path, batch
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{path} cannot be read: {error}. {_AGAIN}") from error
            if records != shard.records:
                raise InputError(
                    f"{path} holds {records:,} records, but the manifest says {shard.records:,}. "
                    + _AGAIN
                )

    def _sessions(
        self, shard: Path, batch: pa.RecordBatch, queries: Lookup, done: int
    ) -> QuerySessions:
        lists = [whole(batch[name]) for name in ("doc_ids", "positions", "clicks")]
        doc_id, rank, clicks = items = [column.flatten() for column in lists]
        length, *others = (numbers(column.value_lengths()) for column in lists)
        if (
            any(column.null_count for column in (*batch.columns, *items))
            or not all(np.array_equal(length, other) for other in others)
            or not _within(length, 1, MAX_RANKING)
            or not _within(numbers(rank), 1, MAX_RANK + MAX_RANKING)
            or not _within(numbers(clicks), 0, 1)
        ):
            raise InputError(f"{shard} holds a malformed session. {_AGAIN}")
        if self._draws is None:
            draw = (hash_text(batch["result_id"].cast(pa.string())) >> np.uint64(1)).view(np.int64)
        elif len(draw := self._draws[done : done + len(length)]) < len(length):
            raise InputError(f"{self.folder} has fewer draws than sessions. {_AGAIN}")
        query, time = queries.find(batch["query_id"]), numbers(batch["timestamp"].cast(pa.int64()))
        return QuerySessions(query, time, draw, length, doc_id, numbers(rank), numbers(clicks) > 0)


def _within(values: Ints, least: int, most: int) -> bool:
    return bool(((values >= least) & (values <= most)).all())


def read_export(folder: Path | str) -> Export:
    """Check the version and the checksums. The counts are checked as the sessions are read."""
    folder = Path(folder)
    path = folder / "manifest.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no manifest.json, so it is no finished export. {_AGAIN}")
    content = read_json(path)
    if (found := (content.get("format"), content.get("format_version"))) != (
        FORMAT,
        FORMAT_VERSION,
    ):
        raise InputError(
            f"{path} has the format {found[0]}, version {found[1]}. Training needs what "
            f"`export clicks` writes: {FORMAT}, version {FORMAT_VERSION}."
        )
    try:
        manifest = msgspec.convert(content, _Manifest)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}. {_AGAIN}") from None
    for listed in filter(None, [*manifest.shards, manifest.draws, manifest.users]):
        file = folder / listed.path
        if file.parent != folder or not file.is_file():
            raise InputError(f"{folder} lacks the file {listed.path}. {_AGAIN}")
        if (actual := sha256(file)) != listed.sha256:
            raise InputError(f"{file} has the checksum {actual}, not {listed.sha256}. {_AGAIN}")
    return Export(folder, manifest)


def summary_of_export(folder: Path | str) -> Summary:
    return read_export(folder).summary
