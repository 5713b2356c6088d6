"""Which fields of a record make a document."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from longeval_cli.config.reading import Settings
from longeval_cli.documents.source import DocumentRecord
from longeval_cli.support.errors import shorten
from longeval_cli.support.sheets import column_key
from longeval_cli.support.tabular import ABSENT, Record, Unreadable, is_null, picker
from longeval_cli.support.times import to_datetime, to_micros

DATE_KEYS = ("publisheddate", "publishedat", "publicationdate")  # as `field_key` gives them


class Fields(Settings, frozen=True):
    """The `fields` of a source file. Only what it names is released."""

    id: str | None = None
    title: str | None = None
    abstract: str | None = None
    full_text: str | None = None
    published_at: str | None = None
    details: tuple[str, ...] | dict[str, str] = ()

    @property
    def texts(self) -> list[str]:
        return [name for name in (self.title, self.abstract, self.full_text) if name]

    @property
    def detail_fields(self) -> dict[str, str]:
        """By the name under which each is released."""
        return self.details if isinstance(self.details, dict) else {n: n for n in self.details}

    @property
    def names(self) -> list[str]:
        named = (self.id, *self.texts, self.published_at, *self.detail_fields.values())
        return list(dict.fromkeys(filter(None, named)))


class Mapper:
    """Turns records into documents, and notes which fields no record has had yet."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._pickers = {name: picker(name) for name in fields.names}
        self.unseen = set(fields.names)

    def value(self, record: Record, name: str | None) -> Any:
        if name is None or (value := self._pickers[name](record)) is ABSENT:
            return None
        if isinstance(value, Unreadable):
            raise ValueError(f"`{name}`: {value.detail}")
        self.unseen.discard(name)
        return (
            [None if item is ABSENT else item for item in value] if type(value) is list else value
        )

    def document(self, doc_id: str, record: Record, dates: object = None) -> DocumentRecord:
        fields = self._fields
        return DocumentRecord(
            doc_id,
            to_text(self.value(record, fields.title)),
            to_text(self.value(record, fields.abstract)),
            to_text(self.value(record, fields.full_text)),
            to_date(dates or self.value(record, fields.published_at)),
            {key: self.value(record, name) for key, name in fields.detail_fields.items()},
        )


@lru_cache(1024)
def field_key(name: str) -> str:
    """The same for `fullText`, `full_text` and `Full text`."""
    return name if name[:1] == "_" else column_key(name).replace("_", "")


def date_values(record: Mapping[str, object]) -> list[object]:
    """What the usual fields for a publication date hold, the best first."""
    return [record[name] for key in DATE_KEYS for name in record if field_key(name) == key]


def to_text(value: object) -> str | None:
    """A field's text. The items of a list are its lines."""
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, map(to_text, value))) or None
    if isinstance(value, dict | bytes):
        raise ValueError(f"{shorten(value)} should be text")
    return None if value is None or value != value else str(value) or None


def to_date(value: object) -> datetime | None:
    """A publication date. A year or a month stands for its first day, a list for its earliest."""
    if isinstance(value, list | tuple):
        return min(filter(None, map(to_date, value)), default=None)
    if is_null(value) or value in (0, "0"):
        return None
    # 2024 and 20240301 are not epoch seconds. A data frame with gaps writes the year as 2024.0.
    if partial := re.fullmatch(r"(\d{4})(?:[-/](\d\d)|\.0)?", str(value)):
        value = f"{partial[1]}-{partial[2] or '01'}-01"
    elif re.fullmatch(r"[12]\d{7}", str(value)):
        value = str(value)
    elif re.fullmatch(r"\d{1,7}(\.\d+)?", str(value)):  # a spreadsheet's day number, not 1970
        raise ValueError(f"the date {shorten(value)} is a number. Write it as in 2025-03-01")
    try:
        return to_datetime(to_micros(value))
    except (ValueError, OverflowError):
        raise ValueError(f"{shorten(value)} is not a date such as 2025-03-01") from None
