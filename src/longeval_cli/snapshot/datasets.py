"""A snapshot as an `ir_datasets` dataset. The handlers follow that package's base classes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.files import Json
from longeval_cli.support.plugins import require


def _ir_datasets() -> Any:
    return require("ir_datasets", extra="ir-datasets")


def as_ir_dataset(snapshot: Snapshot) -> Any:
    """The snapshot's queries, qrels and documents. Nothing is downloaded, copied or cached."""
    return _ir_datasets().Dataset(_Queries(snapshot), _Qrels(snapshot), _Docs(snapshot))


class SnapshotDoc(NamedTuple):
    """A text that the document lacks is empty. `details` holds its other fields."""

    doc_id: str
    title: str
    abstract: str
    full_text: str
    details: Json

    def default_text(self) -> str:
        """What the baselines index, or the full text of a document that has nothing else."""
        return " ".join(filter(None, (self.title, self.abstract))) or self.full_text


def _to_doc(document: Json) -> SnapshotDoc:
    title, abstract, full_text = (
        document.pop(name, None) or "" for name in ("title", "abstract", "fullText")
    )
    return SnapshotDoc(document.pop("id"), title, abstract, full_text, document)


class _Handler:
    """`has_docs()` and its like ask whether there is a `*_handler`.

    The other methods stay when the data is absent, so that calling them says why it is.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot


class _Queries(_Handler):
    def queries_handler(self) -> "_Queries":
        return self

    def queries_iter(self) -> Iterator[Any]:
        return map(self.queries_cls()._make, self._snapshot.queries.items())

    def queries_count(self) -> int:
        return len(self._snapshot.queries)

    def queries_cls(self) -> Any:
        return _ir_datasets().formats.GenericQuery

    def queries_namespace(self) -> None:
        return None

    def queries_lang(self) -> None:
        return None


class _Qrels(_Handler):
    @property
    def qrels_handler(self) -> Any:
        if not self._snapshot.has_qrels:
            raise AttributeError("qrels_handler")
        return lambda: self

    def qrels_iter(self) -> Iterator[Any]:
        qrel = self.qrels_cls()
        return (
            qrel(query_id, doc_id, grade, "0")
            for query_id, grades in self._snapshot.qrels.items()
            for doc_id, grade in grades.items()
        )

    def qrels_dict(self) -> dict[str, dict[str, int]]:
        return {query_id: dict(grades) for query_id, grades in self._snapshot.qrels.items()}

    def qrels_count(self) -> int:
        return sum(map(len, self._snapshot.qrels.values()))

    def qrels_defs(self) -> dict[int, str]:
        used = {grade for grades in self._snapshot.qrels.values() for grade in grades.values()}
        how = "judged, or estimated" if self._snapshot.has_judgments else "estimated"
        how = "judged" if self._snapshot.is_imported else f"{how} from clicks"
        return {grade: f"grade {grade}, {how}" for grade in sorted(used)}

    def qrels_path(self) -> Path:
        return self._snapshot.qrels_path

    def qrels_cls(self) -> Any:
        return _ir_datasets().formats.TrecQrel


class _Docs(_Handler):
    @property
    def docs_handler(self) -> Any:
        if not self._snapshot.has_documents:
            raise AttributeError("docs_handler")
        return lambda: self

    def docs_iter(self) -> "_DocsIterator":
        return _DocsIterator(self._snapshot, range(self.docs_count()))

    def docs_count(self) -> int:
        return self._snapshot.document_count

    def docs_store(self) -> Any:
        store = _ir_datasets().indices.Docstore(SnapshotDoc)
        store.get_many_iter = self._lookup  # the one method that `Docstore` leaves open
        return store

    def _lookup(self, doc_ids: Iterable[str]) -> Iterator[SnapshotDoc]:
        return map(_to_doc, self._snapshot.lookup(doc_ids).values())

    def docs_cls(self) -> type[SnapshotDoc]:
        return SnapshotDoc

    def docs_namespace(self) -> None:
        return None

    def docs_lang(self) -> None:
        return None


class _DocsIterator:
    """In ir_datasets, `docs_iter()` can be sliced."""

    def __init__(self, snapshot: Snapshot, places: range) -> None:
        self._snapshot, self._places = snapshot, places
        chosen = islice(snapshot.documents(), places.start, places.stop, places.step)
        self._docs = map(_to_doc, chosen)

    def __iter__(self) -> "_DocsIterator":
        return self

    def __next__(self) -> SnapshotDoc:
        return next(self._docs)

    def __getitem__(self, key: int | slice) -> "SnapshotDoc | _DocsIterator":
        if isinstance(key, slice):
            return _DocsIterator(self._snapshot, self._places[key])
        place = self._places[key]
        return next(_DocsIterator(self._snapshot, range(place, place + 1)))
