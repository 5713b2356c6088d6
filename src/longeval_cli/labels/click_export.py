"""A frozen copy of a selection's query sessions, to train on without the database."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from longeval_cli import __version__
from longeval_cli.config.filters import Filter
from longeval_cli.labels.exported import FORMAT, FORMAT_VERSION
from longeval_cli.selection.counts import FOLDS, QuerySessions, unpacked
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.summaries import selecting
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.support.columns import ROWS_AT_ONCE, Column, Ints, inverse, text_bytes, whole
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, sha256, write_bytes, write_folder, write_json
from longeval_cli.support.progress import bar

_WARNING = "Not for publication: times and session numbers can tell who searched for what."


@dataclass(frozen=True)
class ExportedClicks:
    counts: Json
    shards: int
    funnel: tuple[Step, ...]


def export_clicks(
    db: Database,
    snapshot_filter: Filter,
    output: Path,
    *,
    shard_size: int = 100_000,
    batch_size: int = ROWS_AT_ONCE,
) -> ExportedClicks:
    """Write the sessions in the order of (time, search id). Session ids are numbered afresh."""
    with write_folder(output) as folder, selecting(db, snapshot_filter) as (plan, selected):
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
