"""What a collection now asks of a snapshot, and its files do not give."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.grades import Grades, read_grades
from longeval_cli.pipeline.record import Basis
from longeval_cli.pipeline.reviews import removed_queries
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import some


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
    removed = removed_queries(collection.snapshots, classifiers, snapshot.name) - basis.kept
    grades = read_grades(collection, snapshot.name, queries)
    return Corrections(
        {key: text for key, text in queries.items() if key in removed},
        set(forgotten) - basis.forgotten,
        grades,
        grades.digest(queries) not in ("", basis.grades),
        snapshot.is_withheld and not collection.withholds(snapshot.name),
    )
