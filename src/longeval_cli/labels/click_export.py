"""Writing and reading a frozen copy of a selection's sessions, to train without the database."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj
import pyarrow.parquet as pq

from longeval_cli import __version__
from longeval_cli.config.filters import AnyFilter
from longeval_cli.logs.records import MAX_RANK, MAX_RANKING
from longeval_cli.selection.counts import FOLDS, QuerySessions, count_all, unpacked
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.summaries import selecting
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.support.columns import (
    ROWS_AT_ONCE,
    Column,
    Ints,
    Lookup,
    hash_text,
    inverse,
    numbers,
    run_starts,
    text_bytes,
    whole,
)
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import (
    Json,
    read_json,
    sha256,
    write_bytes,
    write_folder,
    write_json,
)
from longeval_cli.support.terminal import bar, notice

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


class _Totals(msgspec.Struct):
    query_sessions: int
    items: int
    clicks: int


class _Manifest(msgspec.Struct):
    selection: Json
    counts: _Totals
    shards: list[_Shard]
    funnel: tuple[Remaining, ...] = ()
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
        found = _Totals(0, 0, 0)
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
    found = content.get("format"), content.get("format_version")
    if found != (FORMAT, FORMAT_VERSION):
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


_WARNING = "Not for publication: times and session numbers can tell who searched for what."


@dataclass(frozen=True)
class ExportedClicks:
    counts: Json
    shards: int
    funnel: tuple[Remaining, ...]


def export_clicks(
    db: Database,
    snapshot_filter: AnyFilter,
    output: Path | str,
    *,
    shard_size: int = 100_000,
    batch_size: int = ROWS_AT_ONCE,
) -> ExportedClicks:
    """Write the sessions in the order of (time, search id). Session ids are numbered afresh."""
    with write_folder(Path(output)) as folder, selecting(db, snapshot_filter) as (plan, selected):
        if not plan.ranked:
            raise InputError(
                "The log has no rankings, so there are no sessions to export. "
                "`longeval-cli train` gives its clicks, for any-click labels."
            )
        users = folder / "users.parquet"
        pq.write_table(_users(plan.summary(selected)), users)
        writer = _Lines(selected.queries["query_id"])
        batches = (
            b for big in plan.sessions(selected) for b in pa.table(big).to_batches(batch_size)
        )
        shards = _write_shards(folder, map(writer.lines, batches), shard_size)
        empty = selected.total("searches") - writer.sessions
        counts = {
            "query_sessions": writer.sessions,
            "items": writer.items,
            "clicks": writer.clicks,
            "skipped": {"malformed_items": empty} if empty else {},
            "unmatched_interactions": selected.total("document_not_shown"),
        }
        draws = folder / "draws.parquet"
        pq.write_table(pa.table({"draw": _disguised(np.concatenate(writer.draws))}), draws)
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "tool_version": __version__,
            "for_publication": False,
            "notice": _WARNING,
            "selection": selected.selection,
            "funnel": [*map(vars, selected.funnel)],
            "counts": counts,
            "shards": shards,
            "draws": {"path": draws.name, "sha256": sha256(draws)},
            "users": {"path": users.name, "sha256": sha256(users)},
        }
        write_json(folder / "manifest.json", manifest)
    return ExportedClicks(counts, len(shards), selected.funnel)


def _users(summary: Summary) -> pa.Table:
    """In place of user ids. A row for each pair in the order of its ids."""
    pairs = summary.counts.pairs
    clickers = summary.queries["clickers"].take(pairs["query"])
    return (
        pairs.drop_columns(["query", "doc_id"]).append_column("clickers", clickers).combine_chunks()
    )


def _disguised(draws: Ints) -> Ints:
    """Numbers with the same order and folds as the draws, which are hashes of the search ids."""
    disguised: Ints = inverse(np.argsort(draws)).astype(np.int64) * FOLDS + draws % FOLDS
    return disguised


def _write_shards(folder: Path, batches: Iterable[pa.Array], size: int) -> list[Json]:
    def pieces() -> Iterator[tuple[int, pa.Array]]:
        done = 0
        for lines in batches:
            while len(lines):
                room = size - done % size
                yield done // size, lines[:room]
                done, lines = done + len(lines[:room]), lines[room:]

    shards = []
    with bar("Writing", "sessions") as progress:
        for number, parts in groupby(pieces(), key=lambda piece: piece[0]):
            path, records = folder / f"query-sessions-{number:05d}.jsonl.gz", 0
            with write_bytes(path, level=1) as stream:
                for _, lines in parts:
                    stream.write(text_bytes(lines)[0].data)
                    records += len(lines)
                    progress.update(len(lines))
            shards.append({"path": path.name, "records": records, "sha256": sha256(path)})
    return shards


class _Lines:
    """Formats sessions as JSON a column at a time, and counts them."""

    def __init__(self, query_ids: Column) -> None:
        self._query_ids = whole(query_ids)
        self.sessions = self.items = self.clicks = 0
        self.draws: list[Ints] = []

    def lines(self, table: pa.RecordBatch) -> pa.Array:
        sessions = unpacked(table)
        # Ids hold no control characters, so these two are all that JSON must escape.
        doc_id = sessions.doc_id
        if np.isin(text_bytes(doc_id)[0], (ord("\\"), ord('"')), kind="table").any():
            doc_id = pc.replace_substring_regex(doc_id, r'["\\]', r"\\\0")
        number = whole(table["session"]).cast(pa.string())
        moment = pa.array(sessions.time, pa.timestamp("us")).cast(pa.string())
        parts = (
            '{"result_id":',
            pa.array(np.arange(table.num_rows) + self.sessions + 1).cast(pa.string()),
            ',"query_id":"',
            self._query_ids.take(sessions.query),
            '","search_session_id":',
            pc.binary_join_element_wise('"', number, '"', "").fill_null("null"),
            ',"timestamp":"',
            pc.binary_replace_slice(moment, 10, 11, "T"),
            '+00:00","doc_ids":["',
            _joined(sessions, doc_id, '","'),
            '"],"positions":[',
            _joined(sessions, _digits(sessions.rank), ","),
            '],"clicks":[',
            _joined(sessions, _digits(sessions.clicked.view(np.int8)), ","),
            "]}\n",
        )
        self.sessions += table.num_rows
        self.items += len(doc_id)
        self.clicks += int(sessions.clicked.sum())
        self.draws.append(sessions.draw)
        return pc.binary_join_element_wise(*parts, "")


def _digits(values: Ints) -> pa.Array:
    return pa.array(np.arange(values.max() + 1)).cast(pa.string()).take(values)


def _joined(sessions: QuerySessions, items: pa.Array, separator: str) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(sessions.length)])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items), separator)
