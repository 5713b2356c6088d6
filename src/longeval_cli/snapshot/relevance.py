"""A snapshot's three kinds of relevance, and the qrels that they add up to."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.terminal import notice

Grades = Mapping[str, Mapping[str, int]]  # by query and document
ModelGrades = Mapping[str, Mapping[str, float]]
Scale = Mapping[int, int] | str  # a judgment's grade in the qrels, such as "0=0,1=0,2=1,3=2"

T = TypeVar("T")


@dataclass(frozen=True)
class Grading:
    click_labels: Grades
    judgments: Grades = field(default_factory=dict)  # on the assessors' scale
    scale: Mapping[int, int] = field(default_factory=dict)
    model_grades: ModelGrades = field(default_factory=dict)

    @cached_property
    def qrels(self) -> Grades:
        """A judgment replaces a click label. A model's grade never enters."""
        mapped = {
            query: {doc: self.scale[grade] for doc, grade in sorted(grades.items())}
            for query, grades in self.judgments.items()
        }
        return _over(self.click_labels, mapped)

    def within(self, queries: Container[str], documents: Container[str] | None) -> "Grading":
        return Grading(
            _within(self.click_labels, queries, documents),
            _within(self.judgments, queries, documents),
            self.scale,
            _within(self.model_grades, queries, documents),
        )

    def extended(
        self,
        judgments: Grades | None,
        scale: Scale | None,
        model_grades: ModelGrades | None,
        documents: Container[str] | None,
        *,
        drop_missing: bool,
    ) -> "Grading":
        """With these grades over its own. They add no query, and only `documents` if given."""
        judgments = _within(judgments or {}, judgments or {}, None)
        if documents is not None and not drop_missing:
            judged = {d for query in self.qrels for d in judgments.get(query, ())}
            if missing := sorted(doc for doc in judged if doc not in documents):
                raise InputError(
                    f"The collection lacks {len(missing):,} judged documents: {some(missing)}. "
                    "Select and fetch them, or pass --drop-missing-documents."
                )
        judged_pairs = _over(self.judgments, self._fitting("judgments", judgments, documents))
        graded = self._fitting("model grades", model_grades or {}, documents)
        mapping = self.scale if scale is None else read_scale(scale)
        _check_covers(mapping, judged_pairs, self.click_labels)
        return replace(
            self,
            judgments=judged_pairs,
            scale=mapping,
            model_grades=_over(self.model_grades, graded),
        )

    def _fitting(
        self, what: str, grades: Mapping[str, Mapping[str, T]], documents: Container[str] | None
    ) -> dict[str, dict[str, T]]:
        of_queries = _within(grades, self.qrels, None)
        kept = _within(of_queries, self.qrels, documents)
        for before, after, lacking in (
            (grades, of_queries, "query"),
            (of_queries, kept, "document"),
        ):
            if lost := pairs(before) - pairs(after):
                notice(
                    f"Left out {lost:,} of {pairs(grades):,} {what}, as the snapshot lacks their "
                    f"{lacking}."
                )
        return kept


def pairs(grades: Mapping[str, Mapping[str, object]]) -> int:
    return sum(map(len, grades.values()))


def read_scale(scale: Scale) -> dict[int, int]:
    text = scale if isinstance(scale, str) else ",".join(f"{a}={b}" for a, b in scale.items())
    parts = [re.fullmatch(r"\s*([0-9]{1,9})\s*=\s*([0-9]{1,9})\s*", p) for p in text.split(",")]
    mapping = dict(sorted((int(part[1]), int(part[2])) for part in parts if part))
    if len(mapping) != len(parts):
        raise InputError(
            f"--judgment-scale is {shorten(text)}. Give each of the assessors' grades once, with "
            "its grade in the qrels, such as 0=0,1=0,2=1,3=2."
        )
    if sorted(mapping.values()) != list(mapping.values()):
        raise InputError(
            f"--judgment-scale is {shorten(text)}, which puts a higher judgment below a lower one."
        )
    return mapping


def _check_covers(scale: Mapping[int, int], judgments: Grades, click_labels: Grades) -> None:
    used, labels = (
        sorted({grade for each in grades.values() for grade in each.values()})
        for grades in (judgments, click_labels)
    )
    if unmapped := [grade for grade in used if grade not in scale]:
        raise InputError(
            f"The judgments have the grades {some(used, 12)}, and the click labels "
            f"{some(labels, 12)}. Two scales are not mixed without a mapping: say with "
            f"--judgment-scale what {some(unmapped, 12)} should become in the qrels, "
            "such as 0=0,1=0,2=1,3=2."
        )


def _within(
    grades: Mapping[str, Mapping[str, T]], queries: Container[str], documents: Container[str] | None
) -> dict[str, dict[str, T]]:
    return {
        query: kept
        for query, each in grades.items()
        if query in queries
        and (kept := {d: g for d, g in each.items() if documents is None or d in documents})
    }


def _over(
    old: Mapping[str, Mapping[str, T]], new: Mapping[str, Mapping[str, T]]
) -> dict[str, Mapping[str, T]]:
    return {**old, **{query: {**old.get(query, {}), **each} for query, each in new.items()}}
