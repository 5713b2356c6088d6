"""Serves documents from a file. A source for a real collection would ask its API here."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from longeval_cli import BaseDocumentSource, DocumentRecord


class Library(BaseDocumentSource):
    batch_size = 50

    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.checksum = hashlib.sha256(content).hexdigest()
        self.records = {
            row["id"]: DocumentRecord(
                id=row["id"],
                title=row["title"],
                abstract=row["abstract"],
                published_at=datetime.fromisoformat(row["publishedDate"]).replace(tzinfo=UTC),
                details={"publishedDate": row["publishedDate"]},
            )
            for row in map(json.loads, content.splitlines())
        }

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        return [self.records[doc_id] for doc_id in document_ids if doc_id in self.records]

    def iter_published_ids(self, start: datetime, end: datetime) -> Iterator[str]:
        for record in self.records.values():
            if record.published_at and start <= record.published_at < end:
                yield record.id

    def version(self) -> str:
        return self.checksum


source = Library(Path(__file__).with_name("documents.jsonl"))
