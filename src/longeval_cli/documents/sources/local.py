"""Documents from local files, which may be larger than memory."""

import io
import re
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa

from longeval_cli.config.settings import Settings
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
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.files import fingerprint, sha256, transcoded
from longeval_cli.support.ids import document_id, document_ids, normal_form
from longeval_cli.support.tabular import RawRecord, RecordFile, Unreadable, field_names
from longeval_cli.support.terminal import bar, notice

_BIBLIOGRAPHIC = "createdDate updatedDate doi arxivId pubmedId magId authors oaiIds links"
_DETAIL_KEYS = {*DATE_KEYS, *_BIBLIOGRAPHIC.lower().split()}  # released though nobody names them
_USUAL = {name.lower(): name for name in ("id", *TEXT_FIELDS, "publishedDate")}
_BLOCK, _READ_BUFFER = 2**20, 2**12  # the copy is read a document here, a document there
_STEP = 1000  # documents, on the progress bar
_LISTED = 30
_SAMPLE = 100  # records whose field names a message may offer

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(DocumentRecord).decode


class LocalSettings(Settings, frozen=True, kw_only=True):
    """If `fields` names no text, the usual names apply, and its details add to them."""

    type: str = "local"
    path: str | tuple[str, ...]
    fields: Fields = Fields()
    quotes: bool = True
    encoding: str = "utf-8"
    language: str = "english"


class LocalSource(BaseDocumentSource):
    """To look ids up, the files are checked and copied to a temporary file, once."""

    batch_size = 1000

    def __init__(self, paths: Sequence[Path], settings: LocalSettings) -> None:
        self.paths, self.settings = paths, settings
        self.analysis = Analysis(settings.language.lower())
        self._lock = threading.Lock()
        self._copy: _Copy | None = None
        fields, encoding = msgspec.to_builtins(settings.fields), settings.encoding.lower()
        self._recipe = [fields, settings.quotes, self.analysis.language, encoding]

    def narrowed(self, ids: Iterable[str]) -> "_Copy":
        """The files, read. It need have no other documents than these."""
        return self._copy or _Copy(_Pass(self, set(map(normal_form, ids))))

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        with self._lock:
            return self._whole().fetch_batch(document_ids)

    def iter_published_ids(self, start: datetime, end: datetime) -> list[str]:
        return [doc for doc, date in self._whole().dates.items() if start <= date < end]

    def all_ids(self) -> list[str]:
        return (self._copy or _Copy(_Pass(self, set()))).ids

    def search(self, query: str, depth: int) -> list[str]:
        (ranking,) = search(self._index, [query], depth=depth)
        return list(ranking.ids.to_pylist())

    def version(self) -> str:
        return fingerprint(sorted(map(sha256, self.paths)))

    def withholds(self, detail: str) -> bool:
        """Whether the detail is one that the usual names leave out."""
        named = self.settings.fields
        return not (named.texts or detail in named.detail_fields or _is_usual_detail(detail))

    def _whole(self) -> "_Copy":
        self._copy = self._copy or _Copy(_Pass(self, None))
        return self._copy

    @cached_property
    def _index(self) -> Index:
        folder = Path(tempfile.mkdtemp(prefix="longeval-index-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        fields, copy = self.analysis.fields, self._whole()

        def text_of(doc: DocumentRecord) -> tuple[str, str]:
            texts = dict(zip(TEXT_FIELDS, (doc.title, doc.abstract, doc.full_text), strict=True))
            return doc.id, " ".join(field_texts({**doc.details, **texts}, fields).values())

        with self._lock:
            copy.file.seek(0)
            index = build_index(folder, map(text_of, map(_decode, copy.file)), self.analysis)
        if not index.tokens:
            raise InputError(
                f"{self.paths[0]} has no text to search in {', '.join(fields)}. "
                "Name its text fields in a source file: see docs/sources.md."
            )
        return index


class _Copy:
    """The documents of a pass, a line each, in a temporary file."""

    def __init__(self, documents: "_Pass") -> None:
        self.ids, self._offsets, size = documents.ids, {}, 0
        self.dates: dict[str, datetime] = {}
        try:
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, file.close)
            writer = io.BufferedWriter(file, _BLOCK)
            for place, document in documents:  # noqa: B007
                self._offsets[document.id] = size
                size += writer.write(_encode(document) + b"\n")
                if document.published_at:
                    self.dates[document.id] = document.published_at
            self.file = io.BufferedReader(writer.detach(), _READ_BUFFER)
        except UnicodeEncodeError:
            raise InputError(f"{place}: a text holds half a character. Mend it.") from None
        except OSError as error:
            raise InputError(
                f"{documents.where} cannot be copied to the temporary folder: {error}. "
                "Free some space there, or set TMPDIR."
            ) from error
        documents.check()

    def fetch_batch(self, document_ids: Sequence[str]) -> list[DocumentRecord]:
        found = []
        for doc_id in dict.fromkeys(map(normal_form, document_ids)):
            if (offset := self._offsets.get(doc_id)) is not None:
                self.file.seek(offset)
                found.append(_decode(self.file.readline()))
        return found


class _Pass:
    """(place for messages, document) for the ids `only`, or for all. `ids` gets every id."""

    def __init__(self, source: LocalSource, only: Set[str] | None) -> None:
        self._source, self._only, self._fields = source, only, source.settings.fields
        self.where = f"{source.paths[0]}{' and the other files' * (len(source.paths) > 1)}"
        self.ids: list[str] = []
        self._key, self._mapper = self._fields.id or "id", Mapper(self._fields)
        self._has_text = False
        self._present: set[str] = set()
        self._left_out: set[str] = set()
        line: Any = msgspec.defstruct("Line", [("id", str | int)], rename={"id": self._key})
        self._id_in = msgspec.json.Decoder(line).decode

    def __iter__(self) -> Iterator[tuple[str, DocumentRecord]]:
        only, is_mapped = self._only, bool(self._fields.texts)
        with bar("Reading", "documents") as progress:
            for count, (place, record, table) in enumerate(self._records()):
                if count < _SAMPLE:
                    self._present.update(field_names(record), table.columns)
                elif not count % _STEP:
                    progress.update(len(self.ids) - progress.n)
                try:
                    self.ids.append(doc_id := self._id(record, is_mapped))
                    is_wanted = only is None or doc_id in only
                    if is_wanted or not self._has_seen_enough():
                        doc = (self._mapper.document if is_mapped else self._usual)(doc_id, record)
                        self._has_text |= bool(doc.title or doc.abstract or doc.full_text)
                except ValueError as error:
                    raise InputError(f"{place}: {error}. Mend or remove it.") from None
                if is_wanted:
                    yield place, doc

    def _has_seen_enough(self) -> bool:
        """`check` needs each field, and some text, to have been seen once."""
        return self._has_text and not self._mapper.unseen

    def _records(self) -> Iterator[tuple[str, RawRecord, RecordFile]]:
        for path in self._source.paths:
            columns = self._fields.names
            if not self._fields.texts:  # all columns of a table; JSON lines are read whole
                first = next(self._rows(path, ["id"], skim=False), None)
                columns = [*filter(None, first[2].columns if first else ["id"]), *columns]
            yield from self._rows(path, columns, skim=self._only is not None)

    def _rows(
        self, path: Path, columns: list[str], skim: bool
    ) -> Iterator[tuple[str, Any, RecordFile]]:
        settings = self._source.settings
        stream: Any
        try:
            with open(path, "rb") as packed:
                for place, name, stream in unpack(packed, str(path), path.name):
                    start, encoding = stream.peek(4), settings.encoding.lower()
                    unit = "row" if start.startswith(b"PAR1") else "line"
                    if skim and start.startswith(b"{") and encoding == "utf-8":
                        stream = _Blocks(stream, self._skimmed)
                    stream = transcoded(stream, place, encoding) if unit == "line" else stream
                    if re.match(rb"\s*\[\s*\{", stream.peek(64)):
                        raise InputError(
                            f"{place} is one JSON array. Write an object a line: jq -c '.[]' FILE."
                        )
                    inner = place.removesuffix(path.name) + name
                    table = RecordFile(stream, inner, columns, quotes=settings.quotes)
                    for number, record in table:
                        if isinstance(record, Unreadable):
                            raise InputError(
                                f"{place}, {unit} {number}: {record.reason.replace('-', ' ')}: "
                                f"{record.detail}. Mend or remove it."
                            )
                        yield f"{place}, {unit} {number}", record, table
        except (*READ_ERRORS, ValueError, OverflowError) as error:  # what Arrow cannot convert
            raise InputError(f"{path} cannot be read: {error}") from None

    def _skimmed(self, block: bytes) -> bytes:
        """JSON lines, with those that are not wanted left blank. Only their ids are decoded.

        A block with anything odd in it is left to the reader, which knows what to say.
        """
        only = self._only or ()
        if not self._has_seen_enough() or all(doc in only for doc in self.ids[-_SAMPLE:]):
            return block  # where all lines are wanted, skimming would be in vain
        try:
            head, *lines, tail = block.split(b"\n")  # the ends may be parts of lines
            texts = (line if line.isascii() else line.decode() for line in lines)
            given = pa.array([str(self._id_in(text).id) for text in texts], pa.string())
        except (ValueError, RecursionError):
            return block
        if (checked := document_ids(given)).null_count:
            return block
        ids = numbers(checked).tolist()
        self.ids += [doc for doc in ids if doc not in only]
        kept = [line if doc in only else b"" for doc, line in zip(ids, lines, strict=True)]
        return b"\n".join([head, *kept, tail])

    def _id(self, record: Any, is_mapped: bool) -> str:
        if is_mapped:
            value = self._mapper.value(record, self._key)
        else:
            value = record["id"] if "id" in record else record.get(_layout(tuple(record)).id)
        if value is None:
            hint = f" ({one_of(self._key, self._present)} Set `fields` in a source file)"
            hint = "" if self._key in self._present else hint
            raise ValueError(f'the document has no "{self._key}"{hint}')
        return document_id(value)

    def _usual(self, doc_id: str, record: Any) -> DocumentRecord:
        _, texts, details, dates, others = _layout(tuple(record))
        self._left_out |= others
        found = {name: record[key] for name, key in details.items()}
        if self._fields.details:
            found |= self._mapper.document(doc_id, record).details
        published = None
        for key in dates:
            published = published or to_date(record[key])
        title, abstract, full_text = [to_text(record.get(key)) for key in texts]
        return DocumentRecord(doc_id, title, abstract, full_text, published, found)

    def check(self) -> None:
        """What only the end of the files can tell."""
        where = self.where
        if not self.ids:
            raise InputError(f"There are no documents in {where}. Check the export that wrote it.")
        if len(set(self.ids)) < len(self.ids):
            ((twice, _),) = Counter(self.ids).most_common(1)
            first, second, *_ = (place for place, _ in _Pass(self._source, {twice}))
            raise InputError(
                f"{second}: the id {shorten(twice)} occurs twice, first in {first}. Keep one."
            )
        if name := min(self._mapper.unseen, default=None):
            choices = one_of(name, self._present)
            raise InputError(f"No document in {where} has the field {name!r}. {choices}")
        named = {"", *map(field_key, self._fields.roots)}
        others = sorted(name for name in self._left_out if field_key(name) not in named)
        listed = ", ".join(others[:_LISTED]) + (", ..." if others[_LISTED:] else "")
        if others and not self._has_text:
            raise InputError(
                f"{where} has no title, abstract or fullText, but: {listed}. "
                "Name its text under `fields` in a source file: see docs/sources.md."
            )
        if others and self._only != set():
            notice(
                f"These fields of {where} are not released: {listed}. To release one, name it in "
                "a source file, as in `fields: {details: [NAME]}`. See docs/sources.md."
            )


class _Blocks(NamedTuple):
    """A stream whose blocks pass through `change`."""

    stream: BinaryIO
    change: Callable[[bytes], bytes]

    def read(self, _: int) -> bytes:
        return self.change(self.stream.read(_BLOCK))


class _Layout(NamedTuple):
    """Which keys of a record hold the usual fields, which people also type as `Full text`."""

    id: str | None
    texts: list[str | None]
    details: dict[str, str]  # by the released name
    dates: list[str]
    left_out: set[str]


@lru_cache(1024)
def _layout(keys: tuple[str, ...]) -> _Layout:
    usual = {key: _USUAL.get(field_key(key), key) for key in keys}
    rest = {key if name in usual else name: key for key, name in usual.items()}
    doc_id, *texts = (rest.pop(name, None) for name in ("id", *TEXT_FIELDS))
    details = {name: key for name, key in rest.items() if _is_usual_detail(name)}
    return _Layout(doc_id, texts, details, date_values(details), {*rest} - {*details})


def _is_usual_detail(name: str) -> bool:
    return field_key(name) in _DETAIL_KEYS
