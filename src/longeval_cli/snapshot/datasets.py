"""A snapshot in other libraries' shapes: as Arrow tables, and as an `ir_datasets` dataset."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from longeval_cli.snapshot.contents import json_line
from longeval_cli.snapshot.manifest import TEXT_FIELDS
from longeval_cli.snapshot.relevance import pairs, tally, triples
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json
from longeval_cli.support.plugins import require

if TYPE_CHECKING:
    from longeval_cli.snapshot.reader import Snapshot

# Fixed, since documents differ in their other fields, and a column has one type.
TABLES = {
    "queries": {"query_id": "string", "text": "string"},
    "documents": dict.fromkeys(("doc_id", "title", "abstract", "full_text", "details"), "string"),
    "qrels": {"query_id": "string", "doc_id": "string", "relevance": "int64"},
}
_BATCH_ROWS, _BATCH_CHARACTERS = 50_000, 8_000_000


def record_batches(snapshot: "Snapshot", part: str) -> Any:
    import pyarrow as pa

    rows: Iterator[tuple[Any, ...]]
    if part == "queries":
        rows = iter(snapshot.queries.items())
    elif part == "qrels":
        rows = triples(snapshot.qrels)
    elif part == "documents":
        rows = ((*_take_texts(each), json_line(each)) for each in snapshot.documents())
    else:
        raise InputError(f"A snapshot has no table {part!r}. {one_of(part, TABLES)}")

    def next_rows() -> list[tuple[Any, ...]]:
        batch, characters = [], 0
        for row in islice(rows, _BATCH_ROWS):
            batch.append(row)
            characters += sum(len(cell) for cell in row if isinstance(cell, str))
            if characters >= _BATCH_CHARACTERS:
                break
        return batch

    schema = pa.schema(TABLES[part].items())
    batches = (pa.record_batch([*zip(*b, strict=True)], schema) for b in iter(next_rows, []))
    return pa.RecordBatchReader.from_batches(schema, batches)


def _take_texts(document: Json) -> list[Any]:
    """The id and the texts. The document is left with its other fields."""
    return [document.pop(name, None) for name in ("id", *TEXT_FIELDS)]


def as_ir_dataset(snapshot: "Snapshot") -> Any:
    """The snapshot's queries, qrels and documents. Nothing is downloaded, copied or cached."""
    library = require("ir_datasets", extra="ir-datasets")
    return library.Dataset(_Handler(snapshot, library))


class SnapshotDoc(NamedTuple):
    """A text that the document lacks is empty. `details` holds its other fields."""

    doc_id: str
    title: str
    abstract: str
    full_text: str
    details: Json

    def default_text(self) -> str:
        """The title and the abstract, or the full text of a document that has neither."""
        return " ".join(filter(None, (self.title, self.abstract))) or self.full_text


def _to_doc(document: Json) -> SnapshotDoc:
    return SnapshotDoc._make([*(text or "" for text in _take_texts(document)), document])


class _Handler:
    """What ir_datasets' base classes for queries, qrels and documents ask for.

    `has_docs()` and its like ask whether there is a `*_handler`. The other methods stay when the
    data is absent, so that calling them says why it is.
    """

    def __init__(self, snapshot: "Snapshot", library: Any) -> None:
        self._snapshot, self._library, formats = snapshot, library, library.formats
        present = {"queries": True, "qrels": snapshot.has_qrels, "docs": snapshot.has_documents}
        kinds = {"queries": formats.GenericQuery, "qrels": formats.TrecQrel, "docs": SnapshotDoc}
        # What its methods of these names always answer.
        fixed: Json = {f"{part}_cls": kind for part, kind in kinds.items()}
        fixed |= {f"{part}_handler": self for part in present if present[part]}
        fixed |= dict.fromkeys(("queries_namespace", "queries_lang", "docs_namespace", "docs_lang"))
        vars(self).update({name: partial(fixed.get, name) for name in fixed})

    def queries_iter(self) -> Iterator[Any]:
        return map(self._library.formats.GenericQuery._make, self._snapshot.queries.items())

    def queries_count(self) -> int:
        return len(self._snapshot.queries)

    def qrels_iter(self) -> Iterator[Any]:
        return (self._library.formats.TrecQrel(*row, "0") for row in triples(self._snapshot.qrels))

    def qrels_dict(self) -> dict[str, dict[str, int]]:
        return {query_id: dict(grades) for query_id, grades in self._snapshot.qrels.items()}

    def qrels_count(self) -> int:
        return pairs(self._snapshot.qrels)

    def qrels_defs(self) -> dict[int, str]:
        how = "judged, or estimated" if self._snapshot.has_judgments else "estimated"
        how = "judged" if self._snapshot.is_judged else f"{how} from clicks"
        return {grade: f"grade {grade}, {how}" for grade in tally(self._snapshot.qrels)}

    def qrels_path(self) -> Path:
        return self._snapshot.qrels_path

    def docs_iter(self) -> "_DocsIterator":
        return _DocsIterator(self._snapshot, range(self.docs_count()))

    def docs_count(self) -> int:
        return self._snapshot.document_count

    def docs_store(self) -> Any:
        store = self._library.indices.Docstore(SnapshotDoc)
        store.get_many_iter = self._lookup  # the one method that `Docstore` leaves open
        return store

    def _lookup(self, doc_ids: Iterable[str]) -> Iterator[SnapshotDoc]:
        return map(_to_doc, self._snapshot.lookup(doc_ids).values())


class _DocsIterator(Iterator[SnapshotDoc]):
    """In ir_datasets, `docs_iter()` can be sliced."""

    def __init__(self, snapshot: "Snapshot", places: range) -> None:
        self._snapshot, self._places = snapshot, places
        self._documents = islice(snapshot.documents(), places.start, places.stop, places.step)

    def __next__(self) -> SnapshotDoc:
        return _to_doc(next(self._documents))

    def __getitem__(self, key: int | slice) -> "SnapshotDoc | _DocsIterator":
        if isinstance(key, slice):
            return _DocsIterator(self._snapshot, self._places[key])
        return next(_DocsIterator(self._snapshot, range(place := self._places[key], place + 1)))
