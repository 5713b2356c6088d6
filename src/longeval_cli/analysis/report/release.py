"""What a report may know: the public part of a release, and runs on it."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol, TypeVar

from longeval_cli.analysis.comparison import compare_scores
from longeval_cli.analysis.evidence import PREFIX, Evidence, score_snapshots
from longeval_cli.analysis.persistence import require_own
from longeval_cli.analysis.scores import Scores
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.trec.reader import listed
from longeval_cli.judging.pool import find_runs
from longeval_cli.snapshot.manifest import MANIFEST, Step
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import sha256

MEASURE = "ndcg_cut_10"
ESTIMATE = PREFIX + MEASURE

Runs = Mapping[str, Mapping[str, Path]]  # by snapshot and system
T = TypeVar("T")


@dataclass(frozen=True)
class Score:
    mean: float  # the estimate
    plain: float
    interval: tuple[float, float] | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return self.interval or (self.mean, self.mean)


@dataclass(frozen=True)
class Standing:
    """Where systems stand on a snapshot, by the rule of `compare`. `build` shows it too."""

    scores: dict[str, Score]  # the highest estimate first
    judgments: int = 0  # without any, the estimates are provisional
    best: str | None = None  # only if its lead over every other earns a star
    open: tuple[str, ...] = ()  # whose difference from the first the holes could change
    next_round: tuple[str, ...] = ()  # the size and output of the sample that would settle it
    estimated: bool = True  # not so on an imported collection's judgments

    def settle(self, runs: Path, name: str, folder: Path) -> str | None:
        """The `sample` command, for `runs` as `build` lays them out: by name, not by version."""
        if not self.next_round:
            return None
        earlier = ("--judgments", "SHEET") if self.judgments else ()
        options = shlex.join(("--snapshot", str(folder), *earlier, *self.next_round))
        models = shlex.quote(str(runs / name / "runs"))
        return f"longeval-cli sample {models}/*/run.txt {options}"


@dataclass(frozen=True)
class Scored:
    systems: list[str]
    scores: Scores | None  # of the systems that retrieved anything

    def standing(self, places: list[int] | None = None) -> Standing:
        """On the topics at these places, or on all. Intervals are cut to the measure's range."""
        nothing = dict.fromkeys(sorted(self.systems), Score(0.0, 0.0))
        if self.scores is None:
            return Standing(nothing)
        scores = self.scores if places is None else self.scores.at(places)
        leading = ESTIMATE if ESTIMATE in scores.values else MEASURE  # others' qrels have none
        means = scores.means(leading)
        first, *others = sorted(means, key=lambda name: (-means[name], name))
        result = compare_scores(scores, first, Significance())
        found, behind, undecided = {}, [], []
        for name in (first, *others):
            measures = result.systems[name].measures
            estimate, ends = measures[leading], measures[leading].interval
            cut = ends and (max(ends.lower, 0.0), min(ends.upper, 1.0))
            found[name] = Score(estimate.mean or 0.0, measures[MEASURE].mean or 0.0, cut)
            if (contrast := estimate.against_baseline) and contrast.significant:
                behind.append(name)
            elif contrast and contrast.open:
                undecided.append(name)
        return Standing(
            found | {name: zero for name, zero in nothing.items() if name not in found},
            result.judgments,
            first if others and behind == others else None,
            tuple(undecided),
            tuple(shlex.split(result.settle)[-4:]) if result.settle else (),
            leading == ESTIMATE,
        )


def score(
    runs: Mapping[Snapshot, Mapping[str, Path]],
    evidence: Evidence,
    qrels: Path | None = None,
    release: Iterable[Snapshot] = (),
) -> dict[str, Scored]:
    """By snapshot. A run of another snapshot in the `release` is refused."""
    # A baseline that finds nothing leaves an empty file, which the evaluator refuses.
    filled = {
        snapshot: kept
        for snapshot, each in runs.items()
        if (kept := {name: path for name, path in sorted(each.items()) if path.stat().st_size})
    }
    found = {}
    if filled:
        check = partial(require_own, release)
        found = score_snapshots(filled, [MEASURE], 1, evidence, qrels=qrels, on_read=check)
    return {each.name: Scored(list(runs[each]), found.get(each.name)) for each in runs}


class Remember(Protocol):
    """Gives what `compute` gave for these inputs, perhaps without calling it again."""

    def __call__(self, name: str, inputs: object, kind: type[T], compute: Callable[[], T]) -> T: ...


class Part(Snapshot):
    """A snapshot that is never told where withheld qrels are."""

    @property
    def last(self) -> datetime:
        """The last moment of its span."""
        return self.end - timedelta(microseconds=1)

    @property
    def labels(self) -> int:
        return sum(self.facts.counts.grades.values())

    @cached_property
    def document_ids(self) -> set[str]:
        return {each["id"] for each in self.documents()} if self.has_documents else set()

    @property
    def kept(self) -> Step:
        """What passed the filter and the privacy gate."""
        return self.facts.funnel[-1]


@dataclass(frozen=True)
class Release:
    snapshots: list[Part]  # earliest first
    scored: Mapping[str, Scored]  # of those with public labels and runs
    remember: Remember | None = None

    @classmethod
    def open(
        cls,
        root: Path,
        runs: Path | str | Runs | None,
        evidence: Evidence,
        known: Mapping[str, Scored],
        remember: Remember | None,
    ) -> "Release":
        snapshots = [Part(snapshot.folder) for snapshot in open_release(root)]
        if isinstance(runs, Path | str):
            runs = find_runs(runs, [each.name for each in snapshots])
        release, runs = cls(snapshots, {}, remember), runs or {}
        public = [each for each in release.labelled if runs.get(each.name)]
        given = evidence.get("judgments", ()), evidence.get("model_grades", ())
        if not public and any(map(listed, given)):
            raise InputError(
                "Judgments and model grades serve to score runs. Name runs with --runs, for a "
                "snapshot whose labels are public."
            )
        unscored = [each for each in public if each.name not in known]
        new = score({each: runs[each.name] for each in unscored}, evidence, release=snapshots)
        return replace(release, scored={s.name: {**known, **new}[s.name] for s in public})

    def figures(self, kind: type[T], compute: Callable[..., T], *parts: Part) -> T:
        """`compute(*parts)`, for figures that depend on these snapshots alone."""
        if not self.remember:
            return compute(*parts)
        name = f"{parts[-1].name}: {compute.__name__}"
        manifests = [sha256(each.folder / MANIFEST) for each in parts]
        return self.remember(name, manifests, kind, lambda: compute(*parts))

    @property
    def labelled(self) -> list[Part]:
        """The snapshots whose labels are public."""
        return [each for each in self.snapshots if not each.is_withheld]

    @property
    def withheld(self) -> list[Part]:
        return [each for each in self.snapshots if each.is_withheld]

    @property
    def distinct_queries(self) -> int:
        return len({query for each in self.snapshots for query in each.queries})
