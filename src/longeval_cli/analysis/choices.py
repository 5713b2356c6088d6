"""What a comparison can be told, and which queries it then uses."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from longeval_cli.analysis.run_scores import MEASURES, RunScores, requested
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.trec.loader import Source, Sources, listed
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.query_ids import query_id
from longeval_cli.support.terminal import notice

QUERIES = ("all", "shared", "new")
HOLES = ("estimate", "zero")


class Extras(TypedDict, total=False):
    """What a comparison may know beyond its qrels, and whether to count `holes` as `zero`."""

    judgments: list[Source]
    model_grades: list[Source]
    holes: str


@dataclass(kw_only=True)
class Choices:
    """The keywords of `compare` and its kin. Each is the command's option of that name."""

    measures: Iterable[str] = MEASURES
    baseline: str | os.PathLike[str] | None = None
    significance: Significance | None = None
    level: int = 1
    withheld: str | Path | None = None
    queries: str = "all"
    judgments: Sources = ()
    model_grades: Sources = ()
    holes: str = "estimate"
    per_query: bool = False
    output: str | Path | None = None
    fail_if_worse: bool = False
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        judgments, grades = listed(self.judgments), listed(self.model_grades)
        self.evidence = Extras(judgments=judgments, model_grades=grades, holes=self.holes)
        self.named = self.measures is not MEASURES  # else a sample and a gate have their own
        self.requests = requested(self.measures)
        self.testing = self.significance or Significance()
        for name, choices in (("queries", QUERIES), ("holes", HOLES)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"The {name} cannot be {value!r}. {one_of(value, choices)}")
        if self.holes == "zero" and (judgments or grades):
            raise InputError("Judgments and model grades serve the estimates. Drop --holes zero.")
        if not 0 <= self.tolerance < math.inf:
            raise InputError(
                f"The tolerance cannot be {self.tolerance}. It is the loss that may pass, in the "
                "measure's own units, such as 0.01."
            )
        if self.tolerance and not self.fail_if_worse:
            raise InputError("--tolerance needs --fail-if-worse.")
        if self.output and Path(self.output).suffix.lower() not in (".html", ".htm"):
            raise InputError(
                f"--output writes a web page, so {self.output} should end in .html. "
                "For a table in a file, redirect what `compare --format` prints."
            )


def on_new_queries(scores: RunScores, release: Sequence[Snapshot]) -> RunScores:
    """Those that no earlier snapshot has public labels for, under the same id or the same text."""
    snapshot, known = scores.snapshot, set[str]()
    assert snapshot
    for other in release:
        if other.start < snapshot.start and other.has_qrels and not other.is_withheld:
            texts = (text for key, text in other.queries.items() if key in other.qrels)
            known.update(other.qrels, map(query_id, texts))
    return scores.on({k for k, text in snapshot.queries.items() if not known & {k, query_id(text)}})


def on_queries(
    scores: Mapping[str, RunScores], queries: str, release: Sequence[Snapshot]
) -> Mapping[str, RunScores]:
    """All of each snapshot's scores, those of the queries that all share, or of its new ones."""
    if queries == "all":
        return scores
    if queries == "shared":
        if not (shared := set.intersection(*(set(part.topics) for part in scores.values()))):
            raise InputError(
                f"No query is judged in all of {', '.join(scores)}. Compare with --queries all."
            )
        return {name: part.on(shared) for name, part in scores.items()}
    new = {name: part for name in scores if (part := on_new_queries(scores[name], release)).topics}
    if old := ", ".join(name for name in scores if name not in new):
        message = f"Every judged query of {old} has public labels in an earlier snapshot"
        if not new:
            raise InputError(f"{message}. Compare with --queries all.")
        notice(f"{message}, so that is left out.")
    return new
