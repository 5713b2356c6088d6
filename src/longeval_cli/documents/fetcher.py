"""Fetching documents into the database. What arrives is committed, so a run can be resumed."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.documents.members import require_selected
from longeval_cli.documents.pools import read_ids
from longeval_cli.documents.source import DocumentSourceError, Reply, fetch_all
from longeval_cli.documents.source_file import AnySource, load_source
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.documents.versions import to_version, with_details
from longeval_cli.store import documents
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.store.documents import FETCHED, NOT_FOUND
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import InputError, LongevalError, StaleError, some
from longeval_cli.support.ids import normal_form
from longeval_cli.support.terminal import bar, notice

# A commit rewrites most of an index, which takes longer than reading a batch from a file again.
_LOCAL_PER_COMMIT = 100_000


@dataclass
class FetchedDocuments:
    fetched: int = 0
    changed: int = 0  # documents whose version a refresh replaced
    not_found: int = 0
    failed: int = 0
    skipped: int = 0  # fetched before, or known to be missing
    left_out: Counter[str] = field(default_factory=Counter)  # parts of documents, by reason


class IncompleteFetchError(LongevalError):
    """Some batches failed at every attempt. The others are stored."""

    def __init__(self, result: FetchedDocuments, failures: list[Exception]) -> None:
        super().__init__(
            f"{result.failed:,} documents in {len(failures):,} batches could not be fetched. "
            f"The last failure: {failures[-1]}\n"
            f"The {result.fetched:,} that were fetched are stored. Run this again for the rest."
        )
        self.result = result


def fetch_documents(
    db: Database,
    source: AnySource,
    *,
    snapshot: str | None = None,
    ids: Iterable[str] | Path | str | None = None,
    max_workers: int = 1,
    full_text_max_chars: int | None = None,
    retry_not_found: bool = False,
    refresh: bool = False,
) -> FetchedDocuments:
    """Fetch what is not yet known of one snapshot's documents, of `ids`, or of every snapshot's.

    `ids` may be a file with one a line.
    A snapshot keeps the first answer for each document. Only `refresh` replaces its versions, and
    only `retry_not_found` fills its gaps. Raises `IncompleteFetchError` if any batch failed.
    """
    source, names = load_source(source), [snapshot] if snapshot else documents.snapshots(db)
    if snapshot and ids is not None:
        raise InputError("Give --snapshot or --ids, not both.")
    if snapshot:
        require_selected(db, snapshot)
    elif refresh:
        raise InputError("--refresh changes one snapshot's documents. Name it with --snapshot.")
    if ids is not None:
        wanted = read_ids(Path(ids)) if isinstance(ids, Path | str) else set(ids)
        settled = {FETCHED} if retry_not_found else {FETCHED, NOT_FOUND}
        statuses = documents.statuses(db)
        due, total = sorted(doc for doc in wanted if statuses.get(doc) not in settled), len(wanted)
    elif names:
        # An unfinished refresh is resumed instead, even if all its answers have come.
        if refresh and not pc.any(documents.members(db, names[0])["outdated"]).as_py():
            documents.settle(db, names[0])
            documents.mark_outdated(db, names[0])
        due, total = _due(db, names, retry_not_found)
    else:
        raise StaleError("No documents are selected. Run `longeval-cli select-documents` first.")
    before = documents.members(db, names[0])["version"] if refresh else None
    result, failures = FetchedDocuments(skipped=total - len(due)), list[Exception]()

    def receive(batch: list[str], reply: Reply) -> None:
        progress.update(len(batch))
        if isinstance(reply, DocumentSourceError):
            documents.record_failure(db, batch)
            failures.append(reply)
            result.failed += len(batch)
            return
        # Each is kept under the id that it was asked by, since qrels may spell `12` as `12.0`.
        records = {record.id: record for record in reply}
        if unanswered := [doc for doc in batch if doc not in records]:
            alike = {normal_form(record.id): record for record in reply}
            for doc in unanswered:
                if record := alike.get(normal_form(doc)):
                    records[doc] = replace(record, id=doc)
        limit, left_out = full_text_max_chars, result.left_out
        found = [to_version(records[doc], limit, left_out) for doc in batch if doc in records]
        missing = [doc for doc in batch if doc not in records]
        documents.record_fetch(db, found, missing)
        result.fetched += len(found)
        result.not_found += len(missing)

    try:
        with bar("Fetching", "documents", len(due)) as progress:
            if not isinstance(source, LocalSource):
                with closing(fetch_all(source, due, max_workers)) as replies:
                    for batch, reply in replies:
                        receive(batch, reply)
            elif due:
                copy = source.narrowed(due)
                for part in chunks(due, _LOCAL_PER_COMMIT):
                    with db.writing():
                        for batch in chunks(part, source.batch_size):
                            receive(batch, copy.fetch_batch(batch))
                del copy  # it holds every id
    finally:
        for name in names if result.fetched or result.not_found else ():
            documents.settle(db, name, due if retry_not_found else ())
    if isinstance(source, LocalSource) and any(map(source.withholds, documents.detail_names(db))):
        for name in names:
            _drop_unnamed(db, name, source)
    if before is not None:
        changed = pc.not_equal(before, documents.members(db, names[0])["version"])
        result.changed = pc.sum(changed, min_count=0).as_py()
    if failures:
        raise IncompleteFetchError(result, failures)
    return result


def _due(db: Database, names: list[str], or_missing: bool) -> tuple[list[str], int]:
    """The documents to ask for, in order, and how many the snapshots have together."""
    due, known = [], []
    for name in names:
        table = documents.settle(db, name)
        is_due = documents.waiting(table) | documents.missing(table) & or_missing
        due += numbers(table["doc_id"].filter(is_due)).tolist()
        known += table["doc_id"].chunks
    if not names[1:]:
        return due, len(table)
    return sorted(set(due)), len(pa.chunked_array(known, documents.TEXT).unique())


def _drop_unnamed(db: Database, snapshot: str, source: LocalSource) -> None:
    """Version 0.1.0 stored every field of a file. The texts stay as they were fetched."""
    members = documents.read_members(db, snapshot)
    pinned = (each.version for each in members if each.version and not each.outdated)
    dropped: set[str] = set()
    pins: dict[str, str] = {}
    with db.writing():
        for page in chunks(documents.read_versions(db, pinned), source.batch_size):
            cleaned = []
            for stored in page:
                details = json.loads(stored.details)
                if unnamed := set(filter(source.withholds, details)):
                    dropped |= unnamed
                    kept = {name: value for name, value in details.items() if name not in unnamed}
                    cleaned.append(with_details(stored, kept))
            documents.store_versions(db, cleaned)
            pins |= {each.doc_id: each.version for each in cleaned}
        if pins:
            documents.pin(db, snapshot, pins)
            notice(
                f"{snapshot} no longer has these stored fields, which the source does not name: "
                f"{some(sorted(dropped))}."
            )
