"""Writing and reading a frozen copy of a selection's sessions, to train without the database."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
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
from longeval_cli.support import columns, files
from longeval_cli.support.arrays import Ints, inverse
from longeval_cli.support.columns import ROWS_AT_ONCE, Lookup, numbers, whole
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, sha256
from longeval_cli.support.terminal import bar, notice

FORMAT, FORMAT_VERSION = "longeval-sci-query-sessions", 1

_WARNING = "Not for publication: times and session numbers can tell who searched for what."
_BLOCK = 2**24  # above the longest line
_FIELDS = {
    "query_id": pa.string(),
    "result_id": pa.int64(),
    "timestamp": pa.timestamp("us", "UTC"),
    "doc_ids": pa.list_(pa.string()),
    "positions": pa.list_(pa.int32()),
    "clicks": pa.list_(pa.int8()),
}


class _File(msgspec.Struct):
    path: str
    sha256: str
    records: int = 0  # of a shard


class _Manifest(msgspec.Struct):
    selection: Json
    counts: Json
    shards: list[_File]
    funnel: tuple[Remaining, ...] = ()
    draws: _File | None = None
    users: _File | None = None


class Export:
    """Opening checks the version and the checksums. Reading the sessions checks their counts."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = folder = Path(folder)
        if not (path := folder / "manifest.json").is_file():
            raise _damaged(f"{folder} holds no manifest.json, so it is no finished export")
        content = files.read_json(path)
        found = content.get("format"), content.get("format_version")
        if found != (FORMAT, FORMAT_VERSION):
            raise InputError(
                f"{path} has the format {found[0]}, version {found[1]}. Training needs what "
                f"`export clicks` writes: {FORMAT}, version {FORMAT_VERSION}."
            )
        try:
            self._manifest = manifest = msgspec.convert(content, _Manifest)
        except msgspec.ValidationError as error:
            raise _damaged(f"{path} is damaged: {error}") from None
        for listed in filter(None, [*manifest.shards, manifest.draws, manifest.users]):
            if (file := folder / listed.path).parent != folder or not file.is_file():
                raise _damaged(f"{folder} lacks the file {listed.path}")
            if (actual := sha256(file)) != listed.sha256:
                raise _damaged(f"{file} has the checksum {actual}, not {listed.sha256}")
        parts = [pc.unique(batch["query_id"]) for _, batch in self._batches(["query_id"])]
        if not parts:
            raise InputError(f"{folder} holds no sessions.")
        self._query_ids = pc.unique(pa.chunked_array(parts)).drop_null().sort()

    @cached_property
    def summary(self) -> Summary:
        """Equal to the database's, except that its `queries` have only ids and clickers."""
        manifest, queries = self._manifest, pa.table({"query_id": self._query_ids})
        counts = count_all(self.sessions())
        if manifest.users:
            users, pairs = pq.read_table(self.folder / manifest.users.path), counts.pairs
            if len(users) != len(pairs):
                raise _damaged(f"{self.folder} has user counts of other sessions")
            first = columns.run_starts(numbers(pairs["query"]))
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
        manifest, queries, found = self._manifest, Lookup(self._query_ids), Counter[str]()
        file = manifest.draws
        draws = numbers(pq.read_table(self.folder / file.path)["draw"]) if file else None
        total = sum(shard.records for shard in manifest.shards)
        with bar("Reading the export", "sessions", total) as progress:
            for shard, batch in self._batches(_FIELDS):
                if draws is None:
                    draw = (columns.hash_text(batch["result_id"].cast(pa.string())) >> 1).view(int)
                elif len(draw := draws[found["query_sessions"] :][: len(batch)]) < len(batch):
                    raise _damaged(f"{self.folder} has fewer draws than sessions")
                yield (sessions := _sessions(shard, batch, queries, draw))
                found.update(_totals(sessions))
                progress.update(len(batch))
        for name, count in found.items():
            _check_count(self.folder, name, count, manifest.counts.get(name))

    def _batches(self, fields: Iterable[str]) -> Iterator[tuple[Path, pa.RecordBatch]]:
        reading = pj.ReadOptions(use_threads=False, block_size=_BLOCK)
        schema = pa.schema({name: _FIELDS[name] for name in fields})
        parsing = pj.ParseOptions(schema, unexpected_field_behavior="ignore")
        for shard in self._manifest.shards:
            path, records = self.folder / shard.path, 0
            try:
                for batch in pj.open_json(path, reading, parsing):
                    records += len(batch)
                    yield path, batch
            except (pa.ArrowException, OSError) as error:
                raise _damaged(f"{path} cannot be read: {error}") from error
            _check_count(path, "records", records, shard.records)


def _sessions(shard: Path, batch: pa.RecordBatch, queries: Lookup, draw: Ints) -> QuerySessions:
    lists = [batch[name] for name in ("doc_ids", "positions", "clicks")]
    doc_id, rank, clicks = items = [column.flatten() for column in lists]
    length, *others = (numbers(column.value_lengths()) for column in lists)
    rank, clicks = numbers(rank), numbers(clicks)
    ranges = (length, 1, MAX_RANKING), (rank, 1, MAX_RANK + MAX_RANKING), (clicks, 0, 1)
    if (
        any(column.null_count for column in (*batch.columns, *items))
        or not all(np.array_equal(length, other) for other in others)
        or any(((values < least) | (values > most)).any() for values, least, most in ranges)
    ):
        raise _damaged(f"{shard} holds a malformed session")
    query, time = queries.find(batch["query_id"]), numbers(batch["timestamp"].cast(pa.int64()))
    return QuerySessions(query, time, draw, length, doc_id, rank, clicks > 0)


def _totals(sessions: QuerySessions) -> dict[str, int]:
    clicks = int(sessions.clicked.sum())
    return {"query_sessions": len(sessions.length), "items": len(sessions.rank), "clicks": clicks}


def _check_count(place: Path, name: str, count: int, stated: object) -> None:
    if count != stated:
        raise _damaged(f"{place} holds {count} {name}, but its manifest says {stated}")


def _damaged(problem: str) -> InputError:
    return InputError(f"{problem}. Run `longeval-cli export clicks` again, or get a whole copy.")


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
    with (
        files.write_folder(Path(output)) as folder,
        selecting(db, snapshot_filter) as (plan, chosen),
    ):
        if not plan.ranked:
            raise InputError(
                "The log has no rankings, so there are no sessions to export. "
                "`longeval-cli train` gives its clicks, for any-click labels."
            )
        users = _written(folder / "users.parquet", _users(plan.summary(chosen)))
        query_ids, totals = whole(chosen.queries["query_id"]), Counter[str]()
        shards, draws = [], []
        pieces = _pieces(plan.sessions(chosen), shard_size, batch_size)
        with bar("Writing", "sessions") as progress:
            for number, parts in groupby(pieces, key=lambda piece: piece[0] // shard_size):
                path = folder / f"query-sessions-{number:05d}.jsonl.gz"
                with files.write_bytes(path, level=1) as stream:
                    for done, table in parts:
                        sessions = unpacked(table)
                        lines = _lines(sessions, whole(table["session"]), query_ids, done)
                        stream.write(columns.text_bytes(lines)[0].data)
                        totals.update(_totals(sessions))
                        draws.append(sessions.draw)
                        progress.update(len(table))
                records = totals["query_sessions"] - number * shard_size
                shards.append({"path": path.name, "records": records, "sha256": sha256(path)})
        empty = chosen.total("searches") - totals["query_sessions"]
        counts: Json = {**totals, "skipped": {"malformed_items": empty} if empty else {}}
        counts["unmatched_interactions"] = chosen.total("document_not_shown")
        # The draws are hashes of the search ids. These numbers have the same order and folds.
        draw = np.concatenate(draws)
        draw = inverse(np.argsort(draw)).astype(np.int64) * FOLDS + draw % FOLDS
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "tool_version": __version__,
            "for_publication": False,
            "notice": _WARNING,
            "selection": chosen.selection,
            "funnel": [*map(vars, chosen.funnel)],
            "counts": counts,
            "shards": shards,
            "draws": _written(folder / "draws.parquet", pa.table({"draw": draw})),
            "users": users,
        }
        files.write_json(folder / "manifest.json", manifest)
    return ExportedClicks(counts, len(shards), chosen.funnel)


def _written(path: Path, table: pa.Table) -> Json:
    pq.write_table(table.combine_chunks(), path)
    return {"path": path.name, "sha256": sha256(path)}


def _users(summary: Summary) -> pa.Table:
    """In place of user ids. A row for each pair in the order of its ids."""
    pairs = summary.counts.pairs
    clickers = summary.queries["clickers"].take(pairs["query"])
    return pairs.drop_columns(["query", "doc_id"]).append_column("clickers", clickers)


def _pieces(tables: Iterable[pa.Table], shard: int, most: int) -> Iterator[tuple[int, pa.Table]]:
    """(the rows before it, a piece of at most `most` rows that lies within one shard)."""
    done = 0
    for table in tables:
        while len(piece := table[: min(most, shard - done % shard)]):
            yield done, piece
            done, table = done + len(piece), table[len(piece) :]


def _lines(sessions: QuerySessions, visits: pa.Array, query_ids: pa.Array, done: int) -> pa.Array:
    """The sessions as JSON, formatted a column at a time."""
    doc_id, offsets = sessions.doc_id, np.append(0, np.cumsum(sessions.length))
    # Ids hold no control characters, so these two are all that JSON must escape.
    if np.isin(columns.text_bytes(doc_id)[0], (ord("\\"), ord('"')), kind="table").any():
        doc_id = pc.replace_substring_regex(doc_id, r'["\\]', r"\\\0")
    digits = pa.array(np.arange(sessions.rank.max() + 1)).cast(pa.string())
    moment = pa.array(sessions.time, pa.timestamp("us")).cast(pa.string())

    def joined(items: pa.Array, separator: str) -> pa.Array:
        return pc.binary_join(pa.ListArray.from_arrays(offsets, items), separator)

    visit = pc.binary_join_element_wise('"', visits.cast(pa.string()), '"', "").fill_null("null")
    values = {  # by the text that goes before each
        '{"result_id":': pa.array(np.arange(len(visits)) + done + 1).cast(pa.string()),
        ',"query_id":"': query_ids.take(sessions.query),
        '","search_session_id":': visit,
        ',"timestamp":"': pc.binary_replace_slice(moment, 10, 11, "T"),
        '+00:00","doc_ids":["': joined(doc_id, '","'),
        '"],"positions":[': joined(digits.take(sessions.rank), ","),
        '],"clicks":[': joined(digits.take(sessions.clicked.view(np.int8)), ","),
    }
    return pc.binary_join_element_wise(*chain(*values.items()), "]}\n", "")
