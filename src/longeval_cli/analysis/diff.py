"""What changed from one snapshot to another: queries, documents and labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import groupby
from pathlib import Path
from typing import Generic, TypeVar

from longeval_cli.analysis.agreement import Confusion, Grade, confusion, paired
from longeval_cli.analysis.formats import Rows, Tabular
from longeval_cli.judging.pool import Marks
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import bar

_KINDS = ("added", "removed", "changed")
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Changes(Generic[T, U]):
    added: T
    removed: T
    changed: U
    unchanged: int


@dataclass(frozen=True)
class DocumentChanges(Changes[list[str], dict[str, list[str]]]):
    """By id. A changed one has the fields that differ."""

    fields: dict[str, int]  # in how many documents each field changed, most first


@dataclass(frozen=True)
class Move:
    query_id: str
    query: str
    document: str
    a: Grade
    b: Grade


@dataclass(frozen=True)
class LabelChanges(Changes[list[Move], list[Move]]):
    """Of the queries that both snapshots have, the largest moves first."""

    confusion: Confusion


@dataclass(frozen=True)
class Diff(Tabular):
    a: str
    b: str
    queries: Changes[dict[str, str], dict[str, tuple[str, str]]]  # texts by id; A's, then B's
    documents: DocumentChanges | None
    labels: LabelChanges | None  # of the qrels
    kinds: dict[str, Changes[int, int]]  # click labels, judgments and model grades, if several
    not_compared: dict[str, str]  # for each part that is None, the reason

    def rows(self) -> Rows:
        """A row for each query, document and label that was added, removed or changed."""
        rows: list[tuple[object, ...]] = []
        for change in _KINDS:
            rows += [("query", change, query) for query in getattr(self.queries, change)]
            rows += [("document", change, None, d) for d in getattr(self.documents, change, ())]
            moves = getattr(self.labels, change, ())
            rows += [("label", change, m.query_id, m.document, m.a, m.b) for m in moves]
        header = ("part", "change", "query_id", "doc_id", "grade_a", "grade_b")
        return header, (dict(zip(header, row, strict=False)) for row in rows)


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
    old, new = a.queries, b.queries
    shared = sorted(old.keys() & new.keys())
    added, removed = ({q: x[q] for q in sorted(x.keys() - y)} for x, y in ((new, old), (old, new)))
    changed = {query: (old[query], new[query]) for query in shared if old[query] != new[query]}
    queries = Changes(added, removed, changed, len(shared) - len(changed))
    # The labels come before the slow part, in case a file is missing.
    labels, kinds = (None, {}) if hidden else (_labels(a, b, shared), _kinds(a, b, shared))
    names = folder_name(a.name, a.version), folder_name(b.name, b.version)
    return Diff(*names, queries, None if bare else _documents(a, b), labels, kinds, skipped)


def _change(old: object, new: object) -> str:
    return "added" if old is None else "removed" if new is None else "changed"


def _labels(a: Snapshot, b: Snapshot, shared: list[str]) -> LabelChanges:
    pairs = paired(a.qrels, b.qrels, shared)
    moves = [Move(q, b.queries[q], doc, old, new) for q, doc, old, new in pairs if old != new]
    moves.sort(key=lambda m: (-abs((m.a or 0) - (m.b or 0)), m.query_id, m.document))
    added, removed, changed = ([m for m in moves if _change(m.a, m.b) == kind] for kind in _KINDS)
    matrix = confusion(a.qrels, b.qrels, shared)
    return LabelChanges(added, removed, changed, sum(map(sum, matrix.counts)) - len(moves), matrix)


def _kinds(a: Snapshot, b: Snapshot, shared: list[str]) -> dict[str, Changes[int, int]]:
    def count(before: Marks, after: Marks) -> Changes[int, int]:
        pairs = paired(before, after, shared)
        found = Counter("same" if old == new else _change(old, new) for *_, old, new in pairs)
        return Changes(found["added"], found["removed"], found["changed"], found["same"])

    kinds = {}
    if (a.has_judgments or b.has_judgments) and not (a.is_judged and b.is_judged):
        kinds["click labels"] = count(a.click_labels, b.click_labels)
        kinds["judgments"] = count(a.judgments, b.judgments)
    if a.model_grades or b.model_grades:
        kinds["model grades"] = count(a.model_grades, b.model_grades)
    return kinds


def _documents(a: Snapshot, b: Snapshot) -> DocumentChanges:
    """Merge the two sorted streams, so that no more than a few documents are in memory."""
    added, removed, changed = list[str](), list[str](), {}
    unchanged = sum(a.shards_also_in(b).values())  # which need no reading
    rows = merge(_in_order(a, b, 0), _in_order(b, a, 1))
    total = a.document_count + b.document_count - 2 * unchanged
    with bar("Comparing", "documents", total) as progress:
        for doc_id, group in groupby(rows, lambda row: row[0]):
            versions = {side: document for _, side, document in group}
            progress.update(len(versions))
            old, new = versions.get(0), versions.get(1)
            if old is None or new is None:
                (added if old is None else removed).append(doc_id)
            elif fields := sorted(key for key in old | new if old.get(key) != new.get(key)):
                changed[doc_id] = fields  # one that is absent equals one that is null
            else:
                unchanged += 1
    counts = Counter(field for fields in changed.values() for field in fields)
    return DocumentChanges(added, removed, changed, unchanged, dict(counts.most_common()))


def _in_order(snapshot: Snapshot, other: Snapshot, side: int) -> Iterator[tuple[str, int, Json]]:
    last = ""
    for document in snapshot.documents(snapshot.shards_also_in(other)):
        if document["id"] < last:
            raise InputError(
                f"The documents of {snapshot.folder} are not sorted by id: "
                f"{shorten(document['id'])} follows {shorten(last)}. Export the snapshot again."
            )
        last = document["id"]
        yield last, side, document
