"""Fetching documents into the database. What arrives is committed, so a run can be resumed."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from longeval_cli.documents.members import require_selected
from longeval_cli.documents.pools import read_ids
from longeval_cli.documents.registry import AnySource, load_source
from longeval_cli.documents.source import (
    DocumentRecord,
    DocumentSourceError,
    Reply,
    fetch_all,
)
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.documents.versions import to_version, with_details
from longeval_cli.store import documents
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.store.documents import FAILED, FETCHED, NOT_FOUND
from longeval_cli.support.errors import InputError, LongevalError, StaleError, some
from longeval_cli.support.ids import normal_form
from longeval_cli.support.terminal import bar, notice

# A commit rewrites most of an index, which takes longer than reading a batch from a file again.
_LOCAL_PER_COMMIT = 100_000


@dataclass(frozen=True)
class FetchedDocuments:
    fetched: int
    changed: int  # documents whose version a refresh replaced
    not_found: int
    failed: int
    skipped: int  # fetched before, or known to be missing
    left_out: dict[str, int]  # parts of the fetched documents, by reason


class IncompleteFetchError(LongevalError):
    """Some batches failed at every attempt. The others are stored."""

    def __init__(self, result: FetchedDocuments, batches: int, last: str) -> None:
        super().__init__(
            f"{result.failed:,} documents in {batches:,} batches could not be fetched. "
            f"The last failure: {last}\n"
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
    source = load_source(source)
    names = _snapshots(db, snapshot, by_id=ids is not None, refresh=refresh)
    if ids is None:
        due = _due_in_snapshots(db, names, retry_not_found, refresh)
        total = documents.count_members(db, names)
    else:
        wanted = read_ids(Path(ids)) if isinstance(ids, Path | str) else set(ids)
        settled = {FETCHED} if retry_not_found else {FETCHED, NOT_FOUND}
        statuses = documents.statuses(db)
        due, total = sorted(doc for doc in wanted if statuses.get(doc) not in settled), len(wanted)
    before = documents.read_pins(db, names[0]) if refresh else {}
    tally: Counter[str] = Counter()
    left_out: Counter[str] = Counter()
    failures: dict[str, str] = {}  # by the batch's first id

    def receive(batch: list[str], reply: Reply) -> None:
        if isinstance(reply, DocumentSourceError):
            documents.record_failure(db, batch)
            failures[batch[0]] = str(reply)
            tally[FAILED] += len(batch)
        else:
            records = _answers(batch, reply)
            found = [
                to_version(records[doc], full_text_max_chars, left_out)
                for doc in batch
                if doc in records
            ]
            missing = [doc for doc in batch if doc not in records]
            documents.record_fetch(db, found, missing, names, fill_gaps=retry_not_found)
            tally.update({FETCHED: len(found), NOT_FOUND: len(missing)})
        progress.update(len(batch))

    with bar("Fetching", "documents", len(due)) as progress:
        if not isinstance(source, LocalSource):
            fetch_all(source, due, receive, max_workers)
        elif due:
            files = source.narrowed(due)
            for part in chunks(due, _LOCAL_PER_COMMIT):
                with db.writing():
                    for batch in chunks(part, source.batch_size):
                        receive(batch, files.fetch_batch(batch))
    for name in names:
        documents.inherit_lost(db, name)
        if isinstance(source, LocalSource):
            _drop_unnamed(db, name, source)
    after = documents.read_pins(db, names[0]) if before else {}
    result = FetchedDocuments(
        fetched=tally[FETCHED],
        changed=sum(after.get(doc) != version for doc, version in before.items()),
        not_found=tally[NOT_FOUND],
        failed=tally[FAILED],
        skipped=total - len(due),
        left_out=dict(sorted(left_out.items())),
    )
    if failures:
        raise IncompleteFetchError(result, len(failures), failures.popitem()[1])
    return result


def _answers(asked: list[str], reply: list[DocumentRecord]) -> dict[str, DocumentRecord]:
    """Each document under the id that it was asked by, since qrels may spell `12` as `12.0`."""
    answers = {record.id: record for record in reply}
    if unanswered := [doc for doc in asked if doc not in answers]:
        alike = {normal_form(record.id): record for record in reply}
        for doc in unanswered:
            if record := alike.get(normal_form(doc)):
                answers[doc] = replace(record, id=doc)
    return answers


def _drop_unnamed(db: Database, snapshot: str, source: LocalSource) -> None:
    """Version 0.1.0 stored every field of a file. The texts stay as they were fetched."""
    if not any(map(source.withholds, documents.detail_names(db))):
        return
    dropped: set[str] = set()
    stale = [
        version
        for version, details in documents.read_details(db, snapshot)
        if any(map(source.withholds, json.loads(details)))
    ]
    for page in chunks(documents.read_versions(db, stale), source.batch_size):
        cleaned = []
        for stored in page:
            details = json.loads(stored.details)
            dropped.update(filter(source.withholds, details))
            kept = {name: value for name, value in details.items() if name not in dropped}
            cleaned.append(with_details(stored, kept))
        documents.pin(db, snapshot, cleaned)
    if dropped:
        notice(
            f"{snapshot} no longer has these stored fields, which the source does not name: "
            f"{some(sorted(dropped))}."
        )


def _snapshots(db: Database, snapshot: str | None, *, by_id: bool, refresh: bool) -> list[str]:
    """The snapshots in which this run may pin documents."""
    if snapshot and by_id:
        raise InputError("Give --snapshot or --ids, not both.")
    if snapshot:
        require_selected(db, snapshot)
        return [snapshot]
    if refresh:
        raise InputError("--refresh changes one snapshot's documents. Name it with --snapshot.")
    names = documents.snapshots(db)
    if not names and not by_id:
        raise StaleError("No documents are selected. Run `longeval-cli select-documents` first.")
    return names


def _due_in_snapshots(
    db: Database, names: list[str], retry_not_found: bool, refresh: bool
) -> list[str]:
    """The documents to ask for, in order."""
    due: list[str] = []
    for name in names:
        documents.pin_latest(db, name)
        if refresh and not documents.is_refreshing(db, name):  # that is resumed instead
            documents.mark_outdated(db, name)
        due += documents.waiting_ids(db, name, or_missing=retry_not_found)
    return sorted(dict.fromkeys(due))
