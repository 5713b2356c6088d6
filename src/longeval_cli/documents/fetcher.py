"""Fetching documents into the database. Every batch is committed, so a run can be resumed."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from longeval_cli.documents.members import require_selected
from longeval_cli.documents.source import (
    BaseDocumentSource,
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
from longeval_cli.store.documents import FAILED, FETCHED, MISSING, NOT_FOUND
from longeval_cli.support.errors import InputError, LongevalError, StaleError, some
from longeval_cli.support.ids import normal_form
from longeval_cli.support.terminal import bar, notice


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
    source: BaseDocumentSource,
    *,
    snapshot: str | None = None,
    ids: Iterable[str] | None = None,
    max_workers: int = 1,
    full_text_max_chars: int | None = None,
    retry_not_found: bool = False,
    refresh: bool = False,
) -> FetchedDocuments:
    """Fetch what is not yet known of one snapshot's documents, of `ids`, or of every snapshot's.

    A snapshot keeps the first answer for each document. Only `refresh` replaces its versions, and
    only `retry_not_found` fills its gaps. Raises `IncompleteFetchError` if any batch failed.
    """
    names = _snapshots(db, snapshot, by_id=ids is not None, refresh=refresh)
    if ids is None:
        wanted, due = _due_in_snapshots(db, names, retry_not_found, refresh)
    else:
        wanted = set(ids)
        settled = {FETCHED} if retry_not_found else {FETCHED, NOT_FOUND}
        due = wanted - {doc for doc, status in documents.statuses(db).items() if status in settled}
    before = _pins(db, names) if refresh else {}
    outcomes: dict[str, str] = {}
    left_out: Counter[str] = Counter()
    failures: dict[str, str] = {}  # by the batch's first id

    def receive(batch: list[str], reply: Reply) -> None:
        if isinstance(reply, DocumentSourceError):
            documents.record_failure(db, batch)
            failures[batch[0]] = str(reply)
            outcomes.update(dict.fromkeys(batch, FAILED))
        else:
            records = _answers(batch, reply)
            found = [
                to_version(records[doc], full_text_max_chars, left_out)
                for doc in batch
                if doc in records
            ]
            missing = [doc for doc in batch if doc not in records]
            documents.record_fetch(db, found, missing, names, fill_gaps=retry_not_found)
            outcomes.update({doc: FETCHED if doc in records else NOT_FOUND for doc in batch})
        progress.update(len(batch))

    with bar("Fetching", "documents", len(due)) as progress:
        fetch_all(source, sorted(due), receive, max_workers)
    for name in names:
        documents.inherit_lost(db, name)
        if isinstance(source, LocalSource):
            _drop_unnamed(db, name, source)
    tally = Counter(outcomes.values())
    result = FetchedDocuments(
        fetched=tally[FETCHED],
        changed=len(before.items() - _pins(db, names).items()) if refresh else 0,
        not_found=tally[NOT_FOUND],
        failed=tally[FAILED],
        skipped=len(wanted) - len(due),
        left_out=dict(sorted(left_out.items())),
    )
    if failures:
        raise IncompleteFetchError(result, len(failures), failures.popitem()[1])
    return result


def _answers(asked: list[str], reply: list[DocumentRecord]) -> dict[str, DocumentRecord]:
    """Each document under the id that it was asked by, since qrels may spell `12` as `12.0`."""
    alike = {normal_form(str(record.id)): record for record in reply}
    answers = {record.id: record for record in reply}
    for doc in asked:
        if doc not in answers and (record := alike.get(normal_form(doc))):
            answers[doc] = replace(record, id=doc)
    return answers


def _drop_unnamed(db: Database, snapshot: str, source: LocalSource) -> None:
    """Version 0.1.0 stored every field of a file. The texts stay as they were fetched."""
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


def _pins(db: Database, names: list[str]) -> dict[str, str]:
    members = (member for name in names for member in documents.read_members(db, name))
    return {member.doc_id: member.version for member in members if member.version is not None}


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
) -> tuple[set[str], set[str]]:
    """All documents of the snapshots, and those to ask for."""
    wanted, due = set(), set()
    for name in names:
        documents.pin_latest(db, name)
        if refresh and not any(member.outdated for member in documents.read_members(db, name)):
            documents.mark_outdated(db, name)  # an unfinished refresh is resumed instead
        for member in documents.read_members(db, name):
            wanted.add(member.doc_id)
            if member.waiting or (retry_not_found and member.version == MISSING):
                due.add(member.doc_id)
    return wanted, due
