"""Streaming documents out of JSON lines, CSV, TSV and Parquet files."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from longeval_cli.documents.ids import document_id
from longeval_cli.documents.source import DocumentRecord
from longeval_cli.documents.sources.fields import Fields, Mapper, to_date, to_text
from longeval_cli.errors import InputError, one_of
from longeval_cli.ingest.logfiles import READ_ERRORS, unpack
from longeval_cli.sheets import column_key
from longeval_cli.tabular import Record, Table, Unreadable, field_names

_DATE_KEYS = ("publishedDate", "published_at", "publishedAt", "publication_date")
_USUAL = {name.lower(): name for name in ("id", "title", "abstract", "fullText", "publishedDate")}
_SAMPLE = 100  # records whose field names a message may offer


def read_documents(
    paths: Sequence[Path], fields: Fields | None, *, quotes: bool = True
) -> Iterator[tuple[str, DocumentRecord]]:
    """(place for messages, document). Without `fields`, the usual names apply."""
    mapper = fields and Mapper(fields)
    id_field = (fields and fields.id) or "id"
    present: set[str] = set()
    count = 0
    for path in paths:
        wanted = fields.names if fields else _columns(path)
        for place, record, table in _records(path, wanted, quotes):
            if (count := count + 1) <= _SAMPLE:
                present.update(field_names(record), table.columns)
            try:
                if mapper:
                    doc_id = _id(mapper.value(record, id_field), id_field, present)
                    yield place, mapper.document(doc_id, record)
                else:
                    yield place, _usual(record, present)
            except ValueError as error:
                raise InputError(f"{place}: {error}. Mend or remove it.") from None
    where = paths[0] if len(paths) == 1 else f"{paths[0]} and the other files"
    if not count:
        raise InputError(f"There are no documents in {where}. Check the export that wrote it.")
    if mapper and mapper.unseen:
        name = min(mapper.unseen)
        raise InputError(f"No document in {where} has the field {name!r}. {one_of(name, present)}")


def _columns(path: Path) -> list[str]:
    """All columns of a table. JSON lines have none, and are read whole anyway."""
    for _, _, table in _records(path, ["id"], quotes=True):
        return list(filter(None, table.columns))
    return ["id"]


def _records(path: Path, wanted: list[str], quotes: bool) -> Iterator[tuple[str, Record, Table]]:
    try:
        with open(path, "rb") as packed:
            for place, name, stream in unpack(packed, str(path), path.name):
                table = Table(stream, place.removesuffix(path.name) + name, wanted, quotes=quotes)
                unit = "row" if name.lower().endswith(".parquet") else "line"
                for number, record in table:
                    if isinstance(record, Unreadable):
                        raise InputError(
                            f"{place}, {unit} {number}: {record.reason.replace('-', ' ')}: "
                            f"{record.detail}. Mend or remove it."
                        )
                    yield f"{place}, {unit} {number}", record, table
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _id(value: object, name: str, present: set[str]) -> str:
    if value is None:
        hint = (
            "" if name in present else f" ({one_of(name, present)} Set `fields` in a source file)"
        )
        raise ValueError(f'the document has no "{name}"{hint}')
    return document_id(value)


def _usual(record: Record, present: set[str]) -> DocumentRecord:
    rest = {
        key if (usual := _usual_name(key)) in record else usual: value
        for key, value in record.items()
    }
    return DocumentRecord(
        _id(rest.pop("id", None), "id", present),
        to_text(rest.pop("title", None)),
        to_text(rest.pop("abstract", None)),
        to_text(rest.pop("fullText", None)),
        next(filter(None, (to_date(rest.get(key)) for key in _DATE_KEYS if key in rest)), None),
        rest,
    )


@lru_cache(1024)
def _usual_name(key: str) -> str:
    """`Title` and `Full text` are the usual fields, as people type them."""
    return _USUAL.get(column_key(key).replace("_", ""), key) if key[:1] != "_" else key
