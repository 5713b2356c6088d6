"""What a comparison can be told, and which queries it then uses."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.analysis.evidence import HOLES, Evidence
from longeval_cli.analysis.scores import Scores
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.trec.reader import Sources
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.query_ids import query_id
from longeval_cli.support.terminal import notice

QUERIES = ("all", "shared", "new")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `compare` and its kin. Each is the command's option of that name."""

    baseline: str | os.PathLike[str] | None = None
    significance: Significance | None = None
    level: int = 1
    withheld: str | Path | None = None
    queries: str = "all"
    judgments: Sources = ()
    model_grades: Sources = ()
    holes: str = HOLES[0]
    per_query: bool = False
    output: str | Path | None = None
    fail_if_worse: bool = False
    tolerance: float = 0.0

    def __post_init__(self) -> None:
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

    @property
    def testing(self) -> Significance:
        return self.significance or Significance()

    @property
    def evidence(self) -> Evidence:
        return {"judgments": self.judgments, "model_grades": self.model_grades, "holes": self.holes}


def new_queries(snapshot: Snapshot, release: Sequence[Snapshot]) -> set[str]:
    """Those that no earlier snapshot has public labels for, under the same id or the same text."""
    known: set[str] = set()
    for other in release:
        if other.start < snapshot.start and other.has_qrels and not other.is_withheld:
            known.update(other.qrels)
            known.update(
                query_id(text) for key, text in other.queries.items() if key in other.qrels
            )
    return {
        key for key, text in snapshot.queries.items() if known.isdisjoint((key, query_id(text)))
    }


def on_queries(
    scores: Mapping[str, Scores], queries: str, release: Sequence[Snapshot] = ()
) -> Mapping[str, Scores]:
    """All of each snapshot's scores, those of the queries that all share, or of its new ones."""
    if queries not in QUERIES:
        raise InputError(f"There are no queries {queries!r}. {one_of(queries, QUERIES)}")
    if queries == "all":
        return scores
    if queries == "shared":
        shared = set.intersection(*(set(part.topics) for part in scores.values()))
        if not shared:
            raise InputError(
                f"No query is judged in all of {', '.join(scores)}. Compare with --queries all."
            )
        return {name: part.on(shared) for name, part in scores.items()}
    snapshots = {snapshot.name: snapshot for snapshot in release}
    new = {name: part.on(new_queries(snapshots[name], release)) for name, part in scores.items()}
    if old := ", ".join(name for name, part in new.items() if not part.topics):
        message = f"Every judged query of {old} has public labels in an earlier snapshot"
        if not any(part.topics for part in new.values()):
            raise InputError(f"{message}. Compare with --queries all.")
        notice(f"{message}, so that is left out.")
    return {name: part for name, part in new.items() if part.topics}
