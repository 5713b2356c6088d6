"""Where systems stand on a snapshot, by the rule of `compare`. The report and `build` show it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.analysis.comparing import compare_scores
from longeval_cli.analysis.evidence import PREFIX, Evidence, score_snapshots
from longeval_cli.analysis.scoring import Scores
from longeval_cli.analysis.significance import Significance
from longeval_cli.snapshot.reader import Snapshot

MEASURE = "ndcg_cut_10"
ESTIMATE = PREFIX + MEASURE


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
    runs: Mapping[Snapshot, Mapping[str, Path]], evidence: Evidence, qrels: Path | None = None
) -> dict[str, Scored]:
    """By snapshot."""
    # A baseline that finds nothing leaves an empty file, which the evaluator refuses.
    filled = {
        snapshot: kept
        for snapshot, each in runs.items()
        if (kept := {name: path for name, path in sorted(each.items()) if path.stat().st_size})
    }
    found = score_snapshots(filled, [MEASURE], 1, evidence, qrels=qrels) if filled else {}
    return {each.name: Scored(list(runs[each]), found.get(each.name)) for each in runs}
