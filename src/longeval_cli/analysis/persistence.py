"""Whether a system's quality, and its lead over the baseline, last from snapshot to snapshot."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from longeval_cli.analysis.choices import Choices, on_queries
from longeval_cli.analysis.comparison import COLUMNS, Comparison, baseline_among, compare_each
from longeval_cli.analysis.evidence import score_snapshots
from longeval_cli.analysis.formats import Rows, Tabular, defined
from longeval_cli.analysis.run_scores import MEASURES, Order, RunScores, kendall_tau, ranks_among
from longeval_cli.analysis.significance import TIE, without_noise
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.pool import find_runs
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.terminal import notice

PIVOT = "BM25"
PERSISTENCE, DEPTH = 0.95, 1000  # of rank-biased overlap
CHANGES = ("relative_drop", "effect_ratio", "delta_ri", "rmse", "rbo")

Overlaps = Mapping[tuple[str, str], Mapping[str, float]]  # by later snapshot and system, by topic


@dataclass(frozen=True)
class Change:
    """One system from the first snapshot to a later one. `rmse` and `rbo` use shared topics."""

    snapshot: str
    system: str
    measure: str
    shared_topics: int
    relative_drop: float | None = None
    effect_ratio: float | None = None
    delta_ri: float | None = None
    rmse: float | None = None
    rbo: float | None = None


@dataclass(frozen=True)
class Correlation:
    """How alike two snapshots order the systems that both have."""

    earlier: str
    later: str
    measure: str
    systems: int
    tau: float | None


@dataclass(frozen=True)
class ReleaseComparison(Tabular):
    """None stands for an undefined value."""

    queries: str
    baseline: str
    snapshots: dict[str, Comparison]  # earliest first
    changes: list[Change]
    correlations: list[Correlation]

    @property
    def status(self) -> int:
        """The exit status of `--fail-if-worse`: the gravest of any snapshot."""
        return min({each.status for each in self.snapshots.values()} - {0}, default=0)

    @property
    def systems(self) -> list[str]:
        return sorted({name for each in self.snapshots.values() for name in each.systems})

    def rows(self) -> Rows:
        listed = {name: each.rows()[1] for name, each in self.snapshots.items() if each.per_query}
        if records := [{"snapshot": name, **row} for name in listed for row in listed[name]]:
            return list(records[0]), records
        first = next(iter(self.snapshots))
        changes = {(c.snapshot, c.system, c.measure): vars(c) for c in self.changes}
        taus = {(c.later, c.measure): c.tau for c in self.correlations if c.earlier == first}
        for name, comparison in self.snapshots.items():
            for row in comparison.records(self.systems):
                row |= changes.get((name, row["system"], row["measure"]), {})
                records.append(row | {"snapshot": name, "tau": taus.get((name, row["measure"]))})
        return ("snapshot", *COLUMNS, "shared_topics", *CHANGES, "tau"), records


def compare_release(
    release: str | Path, runs: str | Path, measures: Iterable[str] = MEASURES, **settings: Any
) -> ReleaseComparison:
    """Compare the systems in `runs/SNAPSHOT/runs/SYSTEM/run.txt`, in each snapshot and over time.

    `baseline` is by default BM25, or else the first system. `queries` is `all`, `shared` for those
    judged in every snapshot, or `new` for those without earlier public labels. See `Choices`.
    """
    chosen = Choices(measures=measures, **settings)
    scores, baseline, overlaps = score_release(open_release(release, chosen.withheld), runs, chosen)
    results = compare_each(scores, baseline, chosen)
    result = ReleaseComparison(chosen.queries, baseline, results, [], [])
    first, *later = scores
    for name in later:
        result.changes.extend(_changes(result, name, scores[first], scores[name], overlaps))
    for measure, (a, b) in product(scores[first].values, combinations(scores, 2)):
        old, new = scores[a].means(measure), scores[b].means(measure)
        both = len(old.keys() & new.keys())
        result.correlations.append(Correlation(a, b, measure, both, kendall_tau(old, new)))
    return result


def score_release(
    release: list[Snapshot], runs: str | Path, chosen: Choices
) -> tuple[Mapping[str, RunScores], str, Overlaps]:
    """The scores of the chosen queries by snapshot, the baseline's name, and the runs' overlaps."""
    found = find_runs(runs, [snapshot.name for snapshot in release])
    given = {snapshot: found[snapshot.name] for snapshot in release if found[snapshot.name]}
    # If all are withheld, opening the first one's qrels says so.
    usable = {snapshot: each for snapshot, each in given.items() if snapshot.has_qrels} or given
    for snapshot in (each for each in release if each not in usable):
        why = "its qrels are withheld. See --withheld" if snapshot in given else "it has no runs"
        notice(f"{snapshot.name} is left out, because {why}.")
    systems = sorted({system for each in usable.values() for system in each})
    default = PIVOT if PIVOT in systems else systems[0]
    baseline = baseline_among(usable.values(), chosen.baseline or default)
    for system, snapshot in product(systems, usable):
        if system not in usable[snapshot]:
            notice(f"{snapshot.name} has no run of {system}, so its figures are undefined.")
    first, earliest, overlaps = next(iter(usable)), {}, {}

    def on_read(snapshot: Snapshot, system: str, run: Table, order: Order) -> None:
        require_own(release, snapshot, system, run, order)
        order = order if order.depth >= DEPTH else Order(run, DEPTH)
        if snapshot is first:
            earliest[system] = order
        elif system in earliest:
            overlaps[snapshot.name, system] = rank_biased_overlap(earliest[system], order)

    whole = score_snapshots(usable, chosen.requests, chosen.level, chosen.evidence, None, on_read)
    scores = on_queries(whole, chosen.queries, release)
    return scores, baseline, overlaps if first.name in scores else {}  # they are with its runs


def require_own(
    release: Iterable[Snapshot], snapshot: Snapshot, system: str, run: Table, order: Order
) -> None:
    """Snapshots share queries, so another one's run would get plausible but wrong scores."""
    if foreign := [topic for topic in run.topics.names if topic not in snapshot.queries]:
        homes = [other.name for other in release if other.queries.keys() >= {*run.topics.names}]
        hint = f" It fits {' and '.join(homes)}." if homes else ""
        raise InputError(
            f"{run.source} is not a run of {snapshot.name}, which lacks {len(foreign):,} of its "
            f"{len(run.topics.names):,} queries ({some(foreign, 2, 20)}).{hint} "
            f"Put a run of {snapshot.name}'s queries there."
        )


def rank_biased_overlap(first: Order, second: Order) -> dict[str, float]:
    """Webber, Moffat and Zobel (2010). By topic of either run, and 0 if the other lacks it.

    It is extrapolated past the rankings' ends, so equal rankings score 1 however short they are.
    """
    powers = PERSISTENCE ** np.arange(DEPTH + 1)
    # At d, the sums of p^i and of p^i / i for i from 1 to d.
    sums = np.append(0, np.cumsum(powers[1:]))
    weights = np.append(0, np.cumsum(powers[1:] / np.arange(1, DEPTH + 1)))

    count = len(topics := [name for name in first.topics if name in second.topics])
    keys, topic, ours = first.top(topics, DEPTH)
    theirs = ranks_among(keys, other := second.top(topics, DEPTH))
    short, long = np.sort([np.bincount(t, minlength=count) for t in (topic, other[1])], axis=0)
    topic, joins = topic[theirs > 0], np.maximum(ours, theirs)[theirs > 0]
    common = np.bincount(topic, minlength=count)
    early = np.bincount(topic[joins <= short[topic]], minlength=count)

    seen = np.bincount(topic, weights[long[topic]] - weights[joins - 1], minlength=count)
    # Past its end, the shorter ranking is taken to agree at the rate that it reached.
    rate = early / short
    assumed = rate * (sums[long] - sums[short] - short * (weights[long] - weights[short]))
    tail = ((common - early) / long + rate) * powers[long]
    overlap = ((1 - PERSISTENCE) / PERSISTENCE * (seen + assumed) + tail).clip(0, 1)
    found = dict(zip(topics, overlap.tolist(), strict=True))
    return dict.fromkeys(first.topics | second.topics, 0.0) | found


def _changes(
    result: ReleaseComparison, name: str, before: RunScores, after: RunScores, overlaps: Overlaps
) -> Iterator[Change]:
    both = before.on({*after.topics}), after.on({*before.topics})
    shared = both[0].topics
    for measure in before.values:
        old, new = before.means(measure), after.means(measure)
        # NaN for an absent baseline makes whatever rests on it undefined.
        old_pivot, new_pivot = (means.get(result.baseline, math.nan) for means in (old, new))
        for system in result.systems:
            about = name, system, measure, len(shared)
            if system not in old or system not in new:
                yield Change(*about)
                continue
            leads = old[system] - old_pivot, new[system] - new_pivot, old[system] - new[system]
            old_lead, new_lead, drop = without_noise(leads).tolist()
            errors = np.subtract(*(s.values[measure][s.systems.index(system)] for s in both))
            by_topic = overlaps.get((name, system), {})
            overlap = [by_topic[topic] for topic in shared if topic in by_topic]
            yield Change(
                *about,
                relative_drop=defined(_relative(drop, old[system])),
                effect_ratio=defined(new_lead / old_lead + 0.0) if old_lead else None,  # not -0
                delta_ri=defined(_relative(old_lead, old_pivot) - _relative(new_lead, new_pivot)),
                rmse=defined(math.sqrt((errors**2).mean())) if shared else None,
                rbo=fmean(overlap) if overlap else None,
            )


def _relative(difference: float, score: float) -> float:
    """A negative score, as `utility` can be, would turn the sign round."""
    return difference / score if score > TIE else math.nan
