"""What a collection now asks of a snapshot, and its files do not give."""

from collections.abc import Container, Mapping, Sequence, Set
from dataclasses import dataclass
from types import SimpleNamespace
from typing import cast

from longeval_cli.judging.judgments import read_judgments, read_model_grades
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.labels import removed_queries
from longeval_cli.pipeline.record import Basis
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.manual import merged_ids
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import some
from longeval_cli.support.files import fingerprint
from longeval_cli.support.query_ids import query_id


@dataclass(frozen=True)
class Grades:
    """A collection's judgments and model grades, for one snapshot."""

    judgments: dict[str, dict[str, int]]
    model_grades: dict[str, dict[str, float]]
    scale: dict[int, int] | None

    def digest(self, queries: Container[str]) -> str:
        """Of the grades for these queries. Empty if there are none."""
        judged, modelled = (
            {query: each[query] for query in each if query in queries}
            for each in (self.judgments, self.model_grades)
        )
        return fingerprint(judged, judged and self.scale, modelled) if judged or modelled else ""


def read_grades(collection: Collection, snapshot: str, queries: Mapping[str, str]) -> Grades:
    """`queries` are the snapshot's texts by id. Grades for others are left out."""
    outline = cast(Snapshot, SimpleNamespace(name=snapshot, queries=queries))  # it may be unbuilt
    judged = read_judgments(collection.judgments.get(snapshot, ()), outline).grades
    modelled: dict[str, dict[str, float]] = {}
    for path in collection.model_grades.get(snapshot, ()):
        for query, grades in read_model_grades(path, queries).items():
            if query in queries:
                modelled.setdefault(query, {}).update(grades)
    return Grades(judged, modelled, collection.judgment_scale)


@dataclass(frozen=True)
class Corrections:
    reviewed: dict[str, str]  # queries that a review sheet removes: their texts by id
    users: set[str]  # forgotten users who may be in it. Which queries were theirs is never noted.
    grades: Grades
    regraded: bool
    release_qrels: bool

    def describe(self) -> list[str]:
        found = {
            f"a review sheet removes {len(self.reviewed):,} of its queries: "
            f"{some(self.reviewed.values())}": self.reviewed,
            f"it may hold searches of {len(self.users):,} of the forgotten users": self.users,
            "the collection has other judgments or model grades for it": self.regraded,
            "the collection no longer withholds its qrels": self.release_qrels,
        }
        return [text for text, applies in found.items() if applies]


def corrections(
    collection: Collection,
    classifiers: Sequence[Classifier],
    snapshot: Snapshot,
    basis: Basis,
    forgotten: Set[str],
) -> Corrections:
    queries = snapshot.queries
    removed = removed_queries(collection.snapshots, classifiers, snapshot.name)
    if ways := snapshot.facts.selection and snapshot.facts.selection.merge_queries:
        # A sheet may know a merged query by any spelling, or by the id of the released one.
        removed |= merged_ids(removed, classifiers, ways)
        removed |= {key for key, text in queries.items() if query_id(text) in removed}
    removed -= basis.kept
    grades = read_grades(collection, snapshot.name, queries)
    return Corrections(
        {key: text for key, text in queries.items() if key in removed},
        set(forgotten) - basis.forgotten,
        grades,
        grades.digest(queries) not in ("", basis.grades),
        snapshot.is_withheld and not collection.withholds(snapshot.name),
    )
