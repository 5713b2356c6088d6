"""A snapshot's three kinds of relevance, and the qrels that they add up to."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeVar

from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.terminal import notice

T = TypeVar("T")
_Of = Mapping[str, Mapping[str, T]]  # by query and document
Grades = _Of[int]
ModelGrades = _Of[float]
Scale = Mapping[int, int] | str  # a judgment's grade in the qrels, such as "0=0,1=0,2=1,3=2"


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

    def within(self, queries: Container[str], documents: Container[str]) -> "Grading":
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
    ) -> "Grading":
        """With these grades over its own. They add no query, and only `documents` if given."""
        judged = _over(self.judgments, self._fitting("judgments", judgments or {}, documents))
        graded = self._fitting("model grades", model_grades or {}, documents)
        mapping = self.scale if scale is None else read_scale(scale)
        if unmapped := [grade for grade in tally(judged) if grade not in mapping]:
            raise InputError(
                f"The judgments have the grades {some(tally(judged), 12)}, and the click labels "
                f"{some(tally(self.click_labels), 12)}. Two scales are not mixed without a "
                f"mapping: say with --judgment-scale what {some(unmapped, 12)} should become in "
                "the qrels, such as 0=0,1=0,2=1,3=2."
            )
        return Grading(self.click_labels, judged, mapping, _over(self.model_grades, graded))

    def _fitting(self, what: str, grades: _Of[T], documents: Container[str] | None) -> _Of[T]:
        total = pairs(grades)
        for lacking, allowed in (("query", None), ("document", documents)):
            before, grades = pairs(grades), _within(grades, self.qrels, allowed)
            if lost := before - pairs(grades):
                why = f"as the snapshot lacks their {lacking}"
                notice(f"Left out {lost:,} of {total:,} {what}, {why}.")
        return grades


def triples(grades: _Of[T]) -> Iterator[tuple[str, str, T]]:
    return ((query, doc, grade) for query, each in grades.items() for doc, grade in each.items())


def pairs(grades: _Of[object]) -> int:
    return sum(map(len, grades.values()))


def tally(grades: Grades) -> dict[int, int]:
    """The number of pairs with each grade, lowest grade first."""
    counts = Counter(chain.from_iterable(each.values() for each in grades.values()))
    return dict(sorted(counts.items()))


def documents_of(*kinds: _Of[object]) -> set[str]:
    return set().union(*(each for grades in kinds for each in grades.values()))


def read_scale(scale: Scale) -> dict[int, int]:
    text = scale if isinstance(scale, str) else ",".join(f"{a}={b}" for a, b in scale.items())
    parts = [re.fullmatch(r"\s*([0-9]{1,9})\s*=\s*([0-9]{1,9})\s*", p) for p in text.split(",")]
    mapping = dict(sorted((int(part[1]), int(part[2])) for part in parts if part))
    if len(mapping) != len(parts) or sorted(mapping.values()) != list(mapping.values()):
        raise InputError(
            f"--judgment-scale is {shorten(text)}. Give each of the assessors' grades once, with "
            "its grade in the qrels, and no higher judgment below a lower one: 0=0,1=0,2=1,3=2."
        )
    return mapping


def _within(grades: _Of[T], queries: Container[str], documents: Container[str] | None) -> _Of[T]:
    return {
        query: kept
        for query, each in grades.items()
        if query in queries
        and (kept := {d: g for d, g in each.items() if documents is None or d in documents})
    }


def _over(old: _Of[T], new: _Of[T]) -> _Of[T]:
    return {**old, **{query: {**old.get(query, {}), **each} for query, each in new.items()}}
