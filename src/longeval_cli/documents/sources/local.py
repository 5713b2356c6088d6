"""Documents from local files, which may be larger than memory."""

import shutil
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path

import msgspec

from longeval_cli.documents.source import BaseDocumentSource, DocumentRecord
from longeval_cli.documents.sources.fields import Fields
from longeval_cli.documents.sources.reading import is_usual_detail, read_documents
from longeval_cli.indexing.analysis import Analysis, field_texts
from longeval_cli.indexing.index import Index, build_index
from longeval_cli.indexing.search import search
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import fingerprint, sha256
from longeval_cli.support.ids import normal_form
from longeval_cli.support.progress import bar
from longeval_cli.support.times import to_micros

_decode = msgspec.json.Decoder(DocumentRecord).decode


class LocalSource(BaseDocumentSource):
    """On first use the files are checked and copied to a temporary table, to look ids up in."""

    batch_size = 500

    def __init__(
        self,
        paths: Sequence[Path],
        fields: Fields | None = None,
        *,
        quotes: bool = True,
        encoding: str = "utf-8",
        language: str = "english",
    ) -> None:
        self.paths, self._fields, self._quotes = paths, fields or Fields(), quotes
        self.analysis = Analysis(language)
        self._lock = threading.Lock()
        self._recipe = ["local", msgspec.to_builtins(self._fields), quotes, language]
        self._encoding = encoding
        if encoding != "utf-8":
            self._recipe.append(encoding)

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        statement = (
            f"SELECT content FROM documents WHERE id IN ({','.join('?' * len(document_ids))})"
        )
        with self._opened() as copy:
            found = copy.execute(statement, [*map(normal_form, document_ids)])
            return [_decode(content) for (content,) in found]

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str]:
        statement = "SELECT id FROM documents WHERE ? <= published AND published < ?"
        with self._opened() as copy:
            return [doc for (doc,) in copy.execute(statement, (to_micros(start), to_micros(end)))]

    def all_ids(self) -> list[str]:
        with self._opened() as copy:
            return [doc for (doc,) in copy.execute("SELECT id FROM documents")]

    def search(self, query: str, depth: int) -> list[str]:
        (ranking,) = search(self._index, [query], depth=depth)
        return list(ranking.ids.to_pylist())

    def version(self) -> str:
        return fingerprint(sorted(map(sha256, self.paths)))

    def withholds(self, detail: str) -> bool:
        """Whether the detail is one that the usual names leave out."""
        fields = self._fields
        return not (fields.texts or detail in fields.detail_fields or is_usual_detail(detail))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield self._copy
            except sqlite3.OperationalError as error:
                raise InputError(
                    f"{self.paths[0]} cannot be copied to the temporary folder: {error}. "
                    "Free some space there, or set TMPDIR."
                ) from error

    @cached_property
    def _copy(self) -> sqlite3.Connection:
        # SQLite keeps a database without a name in a file that it has already unlinked.
        copy = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, copy.close)
        copy.execute("CREATE TABLE documents (id TEXT UNIQUE, place TEXT, published INT, content)")
        with copy, bar("Reading", "documents") as progress:
            documents = read_documents(self.paths, self._fields, self._quotes, self._encoding)
            for place, document in documents:
                _insert(copy, place, document)
                progress.update()
        return copy

    @cached_property
    def _index(self) -> Index:
        folder = Path(tempfile.mkdtemp(prefix="longeval-index-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with self._opened() as copy:
            documents = (_decode(row) for (row,) in copy.execute("SELECT content FROM documents"))
            texts = ((doc.id, self._text(doc)) for doc in documents)
            index = build_index(folder / "index", texts, self.analysis)
        if not index.tokens:
            raise InputError(
                f"{self.paths[0]} has no text to search in {', '.join(self.analysis.fields)}. "
                "Name its text fields in a source file: see docs/sources.md."
            )
        return index

    def _text(self, doc: DocumentRecord) -> str:
        texts = {"title": doc.title, "abstract": doc.abstract, "fullText": doc.full_text}
        return " ".join(field_texts({**doc.details, **texts}, self.analysis.fields).values())


def _insert(copy: sqlite3.Connection, place: str, document: DocumentRecord) -> None:
    published = document.published_at and to_micros(document.published_at)
    try:
        row = (document.id, place, published, msgspec.json.encode(document))
        copy.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", row)
    except UnicodeEncodeError:
        raise InputError(f"{place}: a text holds half a character. Mend or remove it.") from None
    except sqlite3.IntegrityError:
        (first,) = copy.execute("SELECT place FROM documents WHERE id = ?", [document.id])
        raise InputError(
            f"{place}: the id {shorten(document.id)} occurs twice, first in {first[0]}. Keep one."
        ) from None
