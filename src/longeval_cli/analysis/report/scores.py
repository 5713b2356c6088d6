"""The section about runs: nDCG@10 per snapshot, with intervals."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from longeval_cli.analysis.report.charts import Axis, Chart, Point
from longeval_cli.analysis.report.release import Part, Release
from longeval_cli.analysis.report.text import day
from longeval_cli.analysis.scoring import TIE, interval, kendall_tau, score_runs
from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.arrays import Reals
from longeval_cli.files import Json

_MEASURE = "ndcg_cut_10"
_PANELS = 12


@dataclass(frozen=True)
class Score:
    mean: float
    interval: Interval | None

    @classmethod
    def of(cls, values: Reals) -> "Score":
        """The interval is cut to the measure's range."""
        ends = interval(values)
        return cls(float(values.mean()), ends and Interval(max(ends.lower, 0), min(ends.upper, 1)))

    @property
    def ends(self) -> tuple[float, float]:
        return (
            (self.interval.lower, self.interval.upper) if self.interval else (self.mean, self.mean)
        )


Table = dict[Part, dict[str, Score]]  # each snapshot's systems, the best first


def scores(release: Release) -> Json:
    table = {
        snapshot: _score(snapshot, runs)
        for snapshot in release.labelled
        if (runs := release.runs.get(snapshot.name))
    }
    if not table:
        return {"scored": {}}
    first, last = table[next(iter(table))], table[next(reversed(table))]
    means = [{system: score.mean for system, score in each.items()} for each in (first, last)]
    systems = list(dict.fromkeys(system for each in reversed(table.values()) for system in each))
    best = max(means[1].values())
    return {
        "scored": table,
        "leaders": [system for system, mean in means[1].items() if best - mean <= TIE],
        "scale": _axis(last.values()),
        "tau": kendall_tau(*means) if len(table) > 1 else None,
        "systems": systems,
        "panels": _panels(table, systems[:_PANELS]) if len(table) > 1 else {},
    }


def per_query(snapshot: Part, runs: Mapping[str, Path]) -> tuple[list[str], dict[str, Reals]]:
    """The queries, and each system's scores for them."""
    # A baseline that finds nothing leaves an empty file, which the evaluator refuses.
    topics, found = list(snapshot.queries), {}
    if filled := {system: path for system, path in runs.items() if path.stat().st_size}:
        scored = score_runs(snapshot.qrels_path, filled, [_MEASURE])
        topics, found = scored.topics, {system: scored.of(system, _MEASURE) for system in filled}
    return topics, {system: found.get(system, np.zeros(len(topics))) for system in runs}


def _score(snapshot: Part, runs: Mapping[str, Path]) -> dict[str, Score]:
    found = {system: Score.of(values) for system, values in per_query(snapshot, runs)[1].items()}
    return dict(sorted(found.items(), key=lambda each: (-each[1].mean, each[0])))


def _axis(shown: Iterable[Score]) -> Axis:
    ends = [end for score in shown for end in score.ends]
    return Axis.over([min(*ends, 0.99), *ends], least_step=0.01)  # so that it cannot pass 1


def _panels(table: Table, systems: list[str]) -> dict[str, Chart]:
    """A chart per system on shared axes, so that no line needs a colour to be told apart."""
    first, *_, last = table
    x = {
        s: round(4 + 92 * ((s.start - first.start) / (last.start - first.start)), 2) for s in table
    }
    series = {name: {x[s]: of[name] for s, of in table.items() if name in of} for name in systems}
    y = _axis(score for each in series.values() for score in each.values())
    lines: dict[str, list[Point]] = {
        name: [(at, y.at(score.mean)) for at, score in each.items()]
        for name, each in series.items()
    }
    return {
        name: Chart(
            y,
            [(0, day(first.start)), (100, day(last.start))],
            line=lines[name],
            behind=[line for other, line in lines.items() if other != name],
            whiskers=[(at, y.at(s.ends[0]), y.at(s.ends[1])) for at, s in each.items()],
        )
        for name, each in series.items()
    }
