"""What changed from one snapshot to another: queries, documents and labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from longeval_cli.analysis.agreement import Confusion, Grade, confusion, count_cells, paired
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.snapshot.relevance import ModelGrades
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import bar

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Queries:
    """Texts by id. A changed query has one id and two spellings, A's and B's."""

    added: dict[str, str]
    removed: dict[str, str]
    changed: dict[str, tuple[str, str]]
    unchanged: int


@dataclass(frozen=True)
class Documents:
    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]]  # by id, the fields that differ
    unchanged: int
    fields: dict[str, int]  # in how many documents each field changed, most first


@dataclass(frozen=True)
class Move:
    query_id: str
    query: str
    document: str
    a: Grade
    b: Grade


@dataclass(frozen=True)
class Labels:
    """Those of the queries that both snapshots have. The others' labels come and go with them."""

    added: list[Move]
    removed: list[Move]
    changed: list[Move]  # the largest moves first
    unchanged: int
    confusion: Confusion


@dataclass(frozen=True)
class Changes:
    """Numbers of pairs, of the queries that both snapshots have."""

    added: int
    removed: int
    changed: int
    unchanged: int


@dataclass(frozen=True)
class Diff:
    a: str
    b: str
    queries: Queries
    documents: Documents | None
    labels: Labels | None  # of the qrels
    kinds: dict[str, Changes]  # click labels, judgments and model grades, where there are several
    not_compared: dict[str, str]  # for each part that is None, the reason

    def to_table(self) -> "pa.Table":
        """A row for each query, document and label that was added, removed or changed."""
        rows: list[tuple[object, ...]] = []
        for change in ("added", "removed", "changed"):
            queries = getattr(self.queries, change)
            rows += [("query", change, query, None, None, None) for query in queries]
            documents = getattr(self.documents, change, ())
            rows += [("document", change, None, document, None, None) for document in documents]
            moves = getattr(self.labels, change, ())
            rows += [("label", change, m.query_id, m.document, m.a, m.b) for m in moves]
        return arrow_table(["part", "change", "query_id", "doc_id", "grade_a", "grade_b"], rows)


def diff(
    snapshot_a: str | Path | Snapshot,
    snapshot_b: str | Path | Snapshot,
    *,
    withheld: str | Path | None = None,
) -> Diff:
    """Compare two snapshots. `withheld` holds the withheld qrels of those given by path."""
    a, b = (
        given if isinstance(given, Snapshot) else open_snapshot(given, withheld)
        for given in (snapshot_a, snapshot_b)
    )
    skipped = {}
    if bare := [snapshot.name for snapshot in (a, b) if not snapshot.has_documents]:
        skipped["documents"] = f"there are none in {' and '.join(bare)}"
    if hidden := [snapshot.name for snapshot in (a, b) if not snapshot.has_qrels]:
        skipped["labels"] = f"the qrels of {' and '.join(hidden)} are withheld"
    queries = _queries(a.queries, b.queries)
    labels = None if hidden else _labels(a, b)  # before the slow part, in case a file is missing
    kinds = {} if hidden else _kinds(a, b)
    names = (folder_name(each.name, each.version) for each in (a, b))
    documents = None if bare else _documents(a, b)
    return Diff(next(names), next(names), queries, documents, labels, kinds, skipped)


def _kinds(a: Snapshot, b: Snapshot) -> dict[str, Changes]:
    shared = a.queries.keys() & b.queries.keys()

    def changes(*sides: ModelGrades) -> Changes:
        old, new = (
            {(query, doc): grade for query in shared for doc, grade in side.get(query, {}).items()}
            for side in sides
        )
        both, same = len(old.keys() & new.keys()), len(old.items() & new.items())
        return Changes(len(new) - both, len(old) - both, both - same, same)

    kinds = {}
    if (a.has_judgments or b.has_judgments) and not (a.is_imported and b.is_imported):
        kinds["click labels"] = changes(a.click_labels, b.click_labels)
        kinds["judgments"] = changes(a.judgments, b.judgments)
    if a.model_grades or b.model_grades:
        kinds["model grades"] = changes(a.model_grades, b.model_grades)
    return kinds


def _queries(a: dict[str, str], b: dict[str, str]) -> Queries:
    shared = sorted(a.keys() & b.keys())
    changed = {query: (a[query], b[query]) for query in shared if a[query] != b[query]}
    return Queries(
        {query: b[query] for query in sorted(b.keys() - a.keys())},
        {query: a[query] for query in sorted(a.keys() - b.keys())},
        changed,
        len(shared) - len(changed),
    )


def _documents(a: Snapshot, b: Snapshot) -> Documents:
    """Merge the two sorted streams, so that no more than a few documents are in memory."""
    added: list[str] = []
    removed: list[str] = []
    changed, unchanged = {}, 0
    with bar("Comparing", "documents", a.document_count + b.document_count) as progress:
        for doc_id, group in groupby(merge(_in_order(a, 0), _in_order(b, 1)), lambda row: row[0]):
            versions = {side: document for _, side, document in group}
            progress.update(len(versions))
            if len(versions) == 1:
                (removed if 0 in versions else added).append(doc_id)
            elif fields := _changed_fields(versions[0], versions[1]):
                changed[doc_id] = fields
            else:
                unchanged += 1
    counts = Counter(field for fields in changed.values() for field in fields)
    return Documents(added, removed, changed, unchanged, dict(counts.most_common()))


def _in_order(snapshot: Snapshot, side: int) -> Iterator[tuple[str, int, Json]]:
    last = ""
    for document in snapshot.documents():
        if document["id"] < last:
            raise InputError(
                f"The documents of {snapshot.folder} are not sorted by id: "
                f"{shorten(document['id'])} follows {shorten(last)}. Export the snapshot again."
            )
        last = document["id"]
        yield last, side, document


def _changed_fields(a: Json, b: Json) -> list[str]:
    """A field that is absent equals one that is null."""
    return sorted(field for field in a.keys() | b.keys() if a.get(field) != b.get(field))


def _labels(a: Snapshot, b: Snapshot) -> Labels:
    shared = a.queries.keys() & b.queries.keys()
    added: list[Move] = []
    removed: list[Move] = []
    changed: list[Move] = []
    unchanged = 0
    for query, document, before, after in paired(a.qrels, b.qrels, shared):
        if before == after:
            unchanged += 1
            continue
        move = Move(query, b.queries[query], document, before, after)
        (added if before is None else removed if after is None else changed).append(move)
    for moves in (added, removed, changed):
        moves.sort(key=lambda m: (-abs((m.a or 0) - (m.b or 0)), m.query_id, m.document))
    matrix = confusion(count_cells(a.qrels, b.qrels, shared))
    return Labels(added, removed, changed, unchanged, matrix)
