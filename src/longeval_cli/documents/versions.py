"""A source's record as a stored version, and a stored version as a released document."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any

import msgspec

from longeval_cli.documents.source import DocumentRecord, date_values, to_date
from longeval_cli.store.documents import Version
from longeval_cli.support.errors import PluginError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.times import to_micros

TEXT_FIELDS = ("title", "abstract", "fullText")

# Loaders of snapshot collections add `doc_id` and `snapshot` themselves.
_RESERVED = {"id", *TEXT_FIELDS, "doc_id", "snapshot"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE = b'{"id": %b, "title": %b, "abstract": %b, %b"fullText": %b}\n'
_encode = msgspec.json.Encoder().encode  # for text and null, the bytes of Python's own JSON


def to_version(record: DocumentRecord, max_chars: int | None, left_out: Counter[str]) -> Version:
    """A full text above `max_chars` is left out whole, and so is a detail with a reserved name."""
    full_text = record.full_text
    if full_text and max_chars is not None and len(full_text) > max_chars:
        full_text = None
        left_out["full texts above the limit"] += 1
    try:
        details = _plain_dict(record.details)
    except ValueError as error:
        raise PluginError(f"The details of document {shorten(record.id)} {error}.") from None
    for name in _RESERVED.intersection(details):
        del details[name]
        left_out[f"details with the reserved name {name}"] += 1
    texts = [text and _storable(text) for text in (record.title, record.abstract, full_text)]
    published = record.published_at and to_micros(record.published_at)
    return _version(record.id, *texts, published, _dumps(details))


def _dumps(plain: Json) -> str:
    """As `json.dumps` with `ensure_ascii=False`, in a third of the time."""
    return msgspec.json.format(_encode(plain), indent=0).decode()


def _version(*content: Any) -> Version:
    """Its name is the digest of `json.dumps(content)`. For printable ASCII, msgspec is faster."""
    text = b"[%b]" % b", ".join(map(_encode, content))
    if not text.isascii() or b"\x7f" in text:
        text = json.dumps(content).encode()
    return Version(hashlib.sha256(text).hexdigest(), *content)


def to_released(version: Version) -> Json:
    return {
        "id": version.doc_id,
        "title": version.title,
        "abstract": version.abstract,
        **msgspec.json.decode(version.details),
        "fullText": version.full_text,
    }


def released_line(version: Version) -> bytes:
    """What `json.dumps` makes of `to_released`, without encoding the details again."""
    _, doc_id, title, abstract, full_text, _, details = version
    members = b"" if details == "{}" else f"{details[1:-1]}, ".encode()
    return _LINE % (_encode(doc_id), _encode(title), _encode(abstract), members, _encode(full_text))


def from_released(document: Json) -> Version:
    """The inverse of `to_released`. The date is known only if a usual field shows it."""
    details = {name: value for name, value in document.items() if name not in _RESERVED}
    published = None
    for value in date_values(details):
        with suppress(ValueError):  # a published file cannot be mended
            published = published or to_date(value)
    title, abstract, full_text = map(document.get, TEXT_FIELDS)
    record = DocumentRecord(document["id"], title, abstract, full_text, published, details)
    return to_version(record, None, Counter())


def with_details(version: Version, details: Json) -> Version:
    return _version(*version._replace(details=_dumps(_plain_dict(details)))[1:])


def _storable(text: str) -> str:
    """PostgreSQL refuses NULs, and UTF-8 has no lone surrogates."""
    text = text.replace("\0", "")
    try:
        if not text.isascii():
            text.encode()  # many times faster than the search
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def _plain_dict(values: Mapping[str, object]) -> Json:
    return {_storable(str(name)): _plain(value) for name, value in values.items()}


def _plain(value: object) -> object:
    match value:
        case str():
            return _storable(value)
        case None | bool():
            return value
        case int() | float():  # as Python spells it, which keeps the names of stored versions
            is_number = isinstance(value, int) or math.isfinite(value)
            return msgspec.Raw(json.dumps(value)) if is_number else None
        case date():
            return value.isoformat()
        case Mapping():
            return _plain_dict(value)
        case list() | tuple():
            return [_plain(item) for item in value]
    raise ValueError(f"hold {shorten(value)}. Use text, numbers, dates, lists and dicts only")
