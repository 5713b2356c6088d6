"""Documents from local files, which may be larger than memory."""

import copy
import io
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec

from longeval_cli.documents.source import (
    DATE_KEYS,
    BaseDocumentSource,
    DocumentRecord,
    Fields,
    Mapper,
    date_values,
    field_key,
    to_date,
    to_text,
)
from longeval_cli.documents.versions import TEXT_FIELDS
from longeval_cli.indexing.analysis import Analysis, field_texts
from longeval_cli.indexing.index import Index, build_index
from longeval_cli.indexing.search import search
from longeval_cli.logs.logfiles import READ_ERRORS, unpack
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.files import fingerprint, sha256, transcoded
from longeval_cli.support.ids import document_id, normal_form
from longeval_cli.support.tabular import Record, Table, Unreadable, field_names
from longeval_cli.support.terminal import bar, notice

_BIBLIOGRAPHIC = (
    "createdDate",
    "updatedDate",
    "doi",
    "arxivId",
    "pubmedId",
    "magId",
    "authors",
    "oaiIds",
    "links",
)
_USUAL = {name.lower(): name for name in ("id", "title", "abstract", "fullText", "publishedDate")}
_DETAIL_KEYS = {*DATE_KEYS, *map(field_key, _BIBLIOGRAPHIC)}
_WRITE_BUFFER, _READ_BUFFER = 2**20, 2**12  # the copy is read a document here, a document there
_STEP = 1000  # documents, on the progress bar
_LISTED = 30
_SAMPLE = 100  # records whose field names a message may offer


def _read(
    paths: Sequence[Path], fields: Fields, quotes: bool, encoding: str, only: Set[str] | None
) -> Iterator[tuple[str, str, DocumentRecord | None]]:
    """(place for messages, id, document). If `fields` names no text, the usual names apply.

    Given `only`, other ids come without their documents, which takes half the time.
    """
    mapper = Mapper(fields)
    id_field, is_mapped = fields.id or "id", bool(fields.texts)
    present: set[str] = set()
    left_out: set[str] = set()
    count, has_text = 0, False
    for path in paths:
        records = partial(_records, path, quotes, encoding)
        columns = fields.names
        if not is_mapped:  # all columns of a table; JSON lines have none, and are read whole
            first = next(records(["id"]), None)
            columns = [*filter(None, first[2].columns if first else ["id"]), *columns]
        for place, record, table in records(columns):
            if (count := count + 1) <= _SAMPLE:
                present.update(field_names(record), table.columns)
            try:
                given = mapper.value(record, id_field) if is_mapped else _usual_id(record)
                doc_id = _id(given, id_field, present)
                is_wanted = only is None or doc_id in only
                # The checks below need each field, and some text, to have been seen once.
                if is_wanted or mapper.unseen or not has_text:
                    if is_mapped:
                        document = mapper.document(doc_id, record)
                    else:
                        document = _usual(doc_id, record, left_out)
                        if fields.details:
                            named = mapper.document(doc_id, record).details
                            document = replace(document, details={**document.details, **named})
                    has_text = has_text or any(_texts(document).values())
                yield place, doc_id, document if is_wanted else None
            except ValueError as error:
                raise InputError(f"{place}: {error}. Mend or remove it.") from None
    where = paths[0] if len(paths) == 1 else f"{paths[0]} and the other files"
    if not count:
        raise InputError(f"There are no documents in {where}. Check the export that wrote it.")
    if mapper.unseen:
        name = min(mapper.unseen)
        raise InputError(f"No document in {where} has the field {name!r}. {one_of(name, present)}")
    named_keys = {
        field_key(part) for name in fields.names for part in (name, name.partition(".")[0])
    }
    if others := sorted(name for name in left_out if name and field_key(name) not in named_keys):
        listed = ", ".join(others[:_LISTED]) + (", ..." if others[_LISTED:] else "")
        if not has_text:
            raise InputError(
                f"{where} has no title, abstract or fullText, but: {listed}. "
                "Name its text under `fields` in a source file: see docs/sources.md."
            )
        if only is None or only:
            notice(
                f"These fields of {where} are not released: {listed}. To release one, name it in "
                "a source file, as in `fields: {details: [NAME]}`. See docs/sources.md."
            )


def _is_usual_detail(name: str) -> bool:
    """Whether a field is released though nobody has named it."""
    return field_key(name) in _DETAIL_KEYS


def _records(
    path: Path, quotes: bool, encoding: str, wanted: list[str]
) -> Iterator[tuple[str, Record, Table]]:
    try:
        with open(path, "rb") as packed:
            for place, name, stream in unpack(packed, str(path), path.name):
                is_text = not stream.peek(4).startswith(b"PAR1")  # type: ignore[attr-defined]
                content = transcoded(stream, place, encoding) if is_text else stream
                table = Table(content, place.removesuffix(path.name) + name, wanted, quotes=quotes)
                if re.match(rb"\s*\[\s*\{", content.peek(64)):  # type: ignore[attr-defined]
                    raise InputError(
                        f"{place} is one JSON array. Write an object a line: jq -c '.[]' FILE."
                    )
                unit = "line" if is_text else "row"
                for number, record in table:
                    if isinstance(record, Unreadable):
                        raise InputError(
                            f"{place}, {unit} {number}: {record.reason.replace('-', ' ')}: "
                            f"{record.detail}. Mend or remove it."
                        )
                    yield f"{place}, {unit} {number}", record, table
    except (*READ_ERRORS, ValueError, OverflowError) as error:  # values that Arrow cannot convert
        raise InputError(f"{path} cannot be read: {error}") from None


def _id(value: object, name: str, present: set[str]) -> str:
    if value is None:
        hint = (
            "" if name in present else f" ({one_of(name, present)} Set `fields` in a source file)"
        )
        raise ValueError(f'the document has no "{name}"{hint}')
    return document_id(value)


class _Layout(NamedTuple):
    """Which keys of a record hold the usual fields."""

    id: str | None
    texts: list[str | None]
    details: list[tuple[str, str]]  # the released name, and the key
    dates: list[str]
    left_out: set[str]


@lru_cache(1024)
def _layout(keys: tuple[str, ...]) -> _Layout:
    given = set(keys)
    rest = {key if (usual := _usual_name(key)) in given else usual: key for key in keys}
    doc_id, *texts = (rest.pop(name, None) for name in ("id", *TEXT_FIELDS))
    details = {name: key for name, key in rest.items() if _is_usual_detail(name)}
    return _Layout(doc_id, texts, [*details.items()], date_values(details), {*rest} - {*details})


def _usual_id(record: Any) -> object:
    return record["id"] if "id" in record else record.get(_layout(tuple(record)).id)


def _usual(doc_id: str, record: Any, left_out: set[str]) -> DocumentRecord:
    _, (title, abstract, full_text), details, dates, others = _layout(tuple(record))
    left_out |= others
    published = None
    for key in dates:
        published = published or to_date(record[key])
    return DocumentRecord(
        doc_id,
        to_text(record.get(title)),
        to_text(record.get(abstract)),
        to_text(record.get(full_text)),
        published,
        {name: record[key] for name, key in details},
    )


def _texts(document: DocumentRecord) -> dict[str, str | None]:
    texts = document.title, document.abstract, document.full_text
    return dict(zip(TEXT_FIELDS, texts, strict=True))


def _usual_name(key: str) -> str:
    """`Title` and `Full text` are the usual fields, as people type them."""
    return _USUAL.get(field_key(key), key)


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(DocumentRecord).decode


class _Copy(NamedTuple):
    """The checked documents, a line each, in a temporary file."""

    file: BinaryIO
    offsets: dict[str, int]  # by id, in the order of the file
    dates: list[datetime | None]  # in that order


class LocalSource(BaseDocumentSource):
    """To look ids up, the files are checked and copied to a temporary file, once."""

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
        self._copy: _Copy | None = None
        self._recipe = ["local", msgspec.to_builtins(self._fields), quotes, language]
        self._encoding = encoding
        if encoding != "utf-8":
            self._recipe.append(encoding)

    def narrowed(self, document_ids: Iterable[str]) -> "LocalSource":
        """A source that has read the files, and need have no other documents than these."""
        narrow = copy.copy(self)
        narrow._copy = self._copy or narrow._copied(set(map(normal_form, document_ids)))
        return narrow

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        file, offsets, _ = self._whole()
        with self._lock:
            found = []
            for doc_id in dict.fromkeys(map(normal_form, document_ids)):
                if (offset := offsets.get(doc_id)) is not None:
                    file.seek(offset)
                    found.append(_decode(file.readline()))
            return found

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str]:
        _, ids, dates = self._whole()
        return [doc for doc, date in zip(ids, dates, strict=True) if date and start <= date < end]

    def all_ids(self) -> list[str]:
        return list(self._copy.offsets if self._copy else self._ids)

    def search(self, query: str, depth: int) -> list[str]:
        (ranking,) = search(self._index, [query], depth=depth)
        return list(ranking.ids.to_pylist())

    def version(self) -> str:
        return fingerprint(sorted(map(sha256, self.paths)))

    def withholds(self, detail: str) -> bool:
        """Whether the detail is one that the usual names leave out."""
        fields = self._fields
        return not (fields.texts or detail in fields.detail_fields or _is_usual_detail(detail))

    def _whole(self) -> _Copy:
        with self._lock:
            self._copy = self._copy or self._copied(None)
            return self._copy

    @cached_property
    def _ids(self) -> list[str]:
        return [doc_id for _, doc_id, _ in self._checked(set())]

    def _checked(self, only: Set[str] | None) -> Iterator[tuple[str, str, DocumentRecord | None]]:
        read = partial(_read, self.paths, self._fields, self._quotes, self._encoding)
        seen: set[str] = set()
        with bar("Reading", "documents") as progress:
            for place, doc_id, document in read(only):
                if doc_id in seen:
                    first = next(where for where, other, _ in read(set()) if other == doc_id)
                    raise InputError(
                        f"{place}: the id {shorten(doc_id)} occurs twice, first in {first}. "
                        "Keep one."
                    )
                seen.add(doc_id)
                if not len(seen) % _STEP:
                    progress.update(_STEP)
                yield place, doc_id, document

    def _copied(self, only: Set[str] | None) -> _Copy:
        offsets, dates, size = {}, [], 0
        try:
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, file.close)
            writer = io.BufferedWriter(file, _WRITE_BUFFER)
            for place, doc_id, document in self._checked(only):  # noqa: B007
                if document:
                    offsets[doc_id] = size
                    dates.append(document.published_at)
                    size += writer.write(_encode(document) + b"\n")
            writer.detach()
        except UnicodeEncodeError:
            raise InputError(
                f"{place}: a text holds half a character. Mend or remove it."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.paths[0]} cannot be copied to the temporary folder: {error}. "
                "Free some space there, or set TMPDIR."
            ) from error
        return _Copy(io.BufferedReader(file, _READ_BUFFER), offsets, dates)

    @cached_property
    def _index(self) -> Index:
        folder = Path(tempfile.mkdtemp(prefix="longeval-index-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        file = self._whole().file
        with self._lock:
            file.seek(0)
            texts = ((doc.id, self._text(doc)) for doc in map(_decode, file))
            index = build_index(folder / "index", texts, self.analysis)
        if not index.tokens:
            raise InputError(
                f"{self.paths[0]} has no text to search in {', '.join(self.analysis.fields)}. "
                "Name its text fields in a source file: see docs/sources.md."
            )
        return index

    def _text(self, doc: DocumentRecord) -> str:
        return " ".join(field_texts({**doc.details, **_texts(doc)}, self.analysis.fields).values())
