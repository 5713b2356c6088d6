"""Documents from a JSON-lines file, which may be larger than memory."""

import json
import re
import sqlite3
import threading
import weakref
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from longeval_cli.documents.ids import document_id
from longeval_cli.documents.source import BaseDocumentSource, DocumentRecord
from longeval_cli.errors import InputError, shorten
from longeval_cli.files import Json, read_text, sha256
from longeval_cli.progress import bar
from longeval_cli.times import to_datetime, to_micros

_DATE_KEYS = ("publishedDate", "published_at", "publishedAt", "publication_date")


class JsonLinesSource(BaseDocumentSource):
    """One object a line: `id`, `title`, `abstract`, `fullText`. Any other key is a detail.

    On first use the file is checked and copied to a temporary table, to look ids up in.
    """

    batch_size = 500

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._copy: sqlite3.Connection | None = None

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        marks = ",".join("?" * len(document_ids))
        lines = self._select(f"SELECT line FROM documents WHERE id IN ({marks})", document_ids)
        return [_record(line) for line in lines]

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str]:
        statement = "SELECT id FROM documents WHERE ? <= published AND published < ?"
        return self._select(statement, (to_micros(start), to_micros(end)))

    def version(self) -> str:
        return sha256(self.path)

    def _select(self, statement: str, values: Sequence[Any]) -> list[str]:
        with self._lock:
            try:
                if self._copy is None:
                    # SQLite keeps a database without a name in a file that it has already unlinked.
                    copy = sqlite3.connect("", check_same_thread=False)
                    weakref.finalize(self, copy.close)
                    _fill(copy, self.path)
                    self._copy = copy
                return [value for (value,) in self._copy.execute(statement, values)]
            except sqlite3.OperationalError as error:
                raise InputError(
                    f"{self.path} cannot be copied to the temporary folder: {error}. "
                    "Free some space there, or set TMPDIR."
                ) from error


def _fill(copy: sqlite3.Connection, path: Path) -> None:
    copy.execute("CREATE TABLE documents (id TEXT UNIQUE, number INT, published INT, line TEXT)")
    with copy, read_text(path) as stream, bar(f"Reading {path.name}", "documents") as progress:
        for number, line in enumerate(stream, 1):
            if line.isspace():
                continue
            try:
                record = _record(line)
                published = record.published_at and to_micros(record.published_at)
                row = (record.id, number, published, line)
                copy.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", row)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}. Mend or remove it.") from None
            except sqlite3.IntegrityError:
                (first,) = copy.execute("SELECT number FROM documents WHERE id = ?", [record.id])
                raise InputError(
                    f"{path}, lines {first[0]} and {number}: "
                    f"the id {shorten(record.id)} occurs twice. Keep one."
                ) from None
            progress.update()


def _record(line: str) -> DocumentRecord:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError(f"{shorten(line.strip())} is not a JSON object")
    if "id" not in fields:
        raise ValueError('the document has no "id"')
    return DocumentRecord(
        id=document_id(fields.pop("id")),
        title=fields.pop("title", None),
        abstract=fields.pop("abstract", None),
        full_text=fields.pop("fullText", None),
        published_at=_published(fields),
        details=fields,
    )


def _published(fields: Json) -> datetime | None:
    value = next((fields[key] for key in _DATE_KEYS if fields.get(key)), None)
    if value is None:
        return None
    if partial := re.fullmatch(r"(\d{4})(-\d\d)?", str(value)):  # 2024 is not epoch seconds
        value = f"{partial[1]}{partial[2] or '-01'}-01"
    try:
        return to_datetime(to_micros(value))
    except (ValueError, OverflowError):
        raise ValueError(f"{shorten(value)} is not a date such as 2025-03-01") from None
