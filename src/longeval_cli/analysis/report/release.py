"""What a report may know: the public part of a release, and runs on it."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from longeval_cli.analysis.choices import Extras
from longeval_cli.analysis.comparison import compare_scores
from longeval_cli.analysis.evidence import PREFIX, score_snapshots
from longeval_cli.analysis.persistence import require_own
from longeval_cli.analysis.run_scores import RunScores
from longeval_cli.analysis.significance import Significance
from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.files import sha256

MEASURE = "ndcg_cut_10"
ESTIMATE = PREFIX + MEASURE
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
        earlier = ("--judgments", "SHEET") if self.judgments else ()
        options = shlex.join(("--snapshot", str(folder), *earlier, *self.next_round))
        models = shlex.quote(str(runs / name / "runs"))
        return f"longeval-cli sample {models}/*/run.txt {options}" if self.next_round else None


@dataclass(frozen=True)
class Scored:
    systems: list[str]
    scores: RunScores | None  # of the systems that retrieved anything

    def standing(self, places: list[int] | None = None) -> Standing:
        """On the topics at these places, or on all. Intervals are cut to the measure's range."""
        nothing = dict.fromkeys(sorted(self.systems), Score(0.0, 0.0))
        if self.scores is None:
            return Standing(nothing)
        scores = self.scores if places is None else self.scores.at(places)
        leading = scores.estimates.get(MEASURE, MEASURE)  # others' qrels have no estimate
        first, *others = means = scores.means(leading)
        result, plain = compare_scores(scores, first, Significance()), scores.means(MEASURE)
        found, contrasts = {}, {}
        for name, mean in means.items():
            estimate = result.systems[name].measures[leading]
            cut = (ends := estimate.interval) and (max(ends.lower, 0.0), min(ends.upper, 1.0))
            found[name], contrasts[name] = Score(mean, plain[name], cut), estimate.against_baseline
        behind = [name for name, each in contrasts.items() if each and each.significant]
        return Standing(
            found | {name: zero for name, zero in nothing.items() if name not in found},
            scores.judgments,
            first if others and behind == others else None,
            tuple(name for name, each in contrasts.items() if each and each.open),
            tuple(scores.next_round[-4:] if result.settle else ()),
            leading == ESTIMATE,
        )


def score(
    runs: Mapping[Snapshot, Mapping[str, Path]],
    evidence: Extras,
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
    check = partial(require_own, release)
    found = score_snapshots(filled, [MEASURE], 1, evidence, qrels, check) if filled else {}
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


class Release:
    """`snapshots` are earliest first, and `scored` has those with public labels and runs."""

    def __init__(
        self, snapshots: list[Part], scored: Mapping[Part, Scored], remember: Remember | None
    ) -> None:
        self.snapshots, self.scored, self._remember = snapshots, scored, remember
        self.labelled = [each for each in snapshots if not each.is_withheld]
        self.withheld = [each for each in snapshots if each.is_withheld]
        self.distinct_queries = len({query for each in snapshots for query in each.queries})
        self.searches = sum(step.searches for each in snapshots for step in each.facts.funnel[-1:])

    def figures(self, kind: type[T], compute: Callable[..., T], *parts: Part) -> T:
        """`compute(*parts)`, for figures that depend on these snapshots alone."""
        if not self._remember:
            return compute(*parts)
        name = f"{parts[-1].name}: {compute.__name__}"
        manifests = [sha256(each.folder / MANIFEST) for each in parts]
        return self._remember(name, manifests, kind, lambda: compute(*parts))
