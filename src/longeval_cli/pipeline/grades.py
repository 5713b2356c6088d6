"""A collection's judgments and model grades, for one snapshot."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import cast

from longeval_cli.judging.judgments import read_judgments
from longeval_cli.judging.model_grades import read_model_grades
from longeval_cli.pipeline.collection import Collection
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.files import fingerprint


@dataclass(frozen=True)
class Grades:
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
