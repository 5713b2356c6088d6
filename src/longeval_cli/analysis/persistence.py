"""Whether a system's quality, and its lead over the baseline, last from snapshot to snapshot."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from longeval_cli.analysis.comparison import (
    Comparison,
    compare_scores,
    defined,
    no_such_baseline,
    status_of,
    with_details,
)
from longeval_cli.analysis.evidence import Evidence, score_snapshots
from longeval_cli.analysis.scores import MEASURES, TIE, Scores, kendall_tau, without_noise
from longeval_cli.analysis.settings import Settings, on_queries
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.rankings import Matcher, ranks_of
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.reader import read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.pool import find_runs
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    import pyarrow as pa

PERSISTENCE = 0.95
DEPTH = 1000

_POWERS = PERSISTENCE ** np.arange(DEPTH + 1)
# At d, the sums of p^i and of p^i / i for i from 1 to d.
_SUMS = np.append(0, np.cumsum(_POWERS[1:]))
_WEIGHTS = np.append(0, np.cumsum(_POWERS[1:] / np.arange(1, DEPTH + 1)))


def rank_biased_overlap(first: Table, second: Table) -> dict[str, float]:
    """Webber, Moffat and Zobel (2010). By topic of either run, and 0 if the other lacks it.

    It is extrapolated past the rankings' ends, so equal rankings score 1 however short they are.
    """
    matcher, topics = Matcher(first), len(first.topics.names)
    codes = matcher.topics(second)
    lengths = np.zeros((2, topics), np.intp)
    lengths[0] = first.topics.sizes
    lengths[1, codes[codes >= 0]] = second.topics.sizes[codes >= 0]
    short, long = np.sort(lengths.clip(1, DEPTH), axis=0)

    in_second, in_first = matcher.match(second, codes)
    joins = np.maximum(ranks_of(first, in_first), ranks_of(second, in_second))
    topic, joins = first.topics.codes[in_first][joins <= DEPTH], joins[joins <= DEPTH]
    common = np.bincount(topic, minlength=topics)
    early = np.bincount(topic[joins <= short[topic]], minlength=topics)

    seen = np.bincount(topic, _WEIGHTS[long[topic]] - _WEIGHTS[joins - 1], minlength=topics)
    # Past its end, the shorter ranking is taken to agree at the rate that it reached.
    rate = early / short
    assumed = rate * (_SUMS[long] - _SUMS[short] - short * (_WEIGHTS[long] - _WEIGHTS[short]))
    tail = ((common - early) / long + rate) * _POWERS[long]
    overlap = ((1 - PERSISTENCE) / PERSISTENCE * (seen + assumed) + tail).clip(0, 1)
    by_topic = dict(zip(first.topics.names, overlap.tolist(), strict=True))
    return dict.fromkeys(second.topics.names, 0.0) | by_topic


PIVOT = "BM25"
_ROWS_HELD = 5_000_000  # of the first snapshot's runs; the others are read again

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
class ReleaseComparison:
    """None stands for an undefined value."""

    queries: str
    baseline: str
    snapshots: dict[str, Comparison]  # earliest first
    changes: list[Change]
    correlations: list[Correlation]

    @property
    def status(self) -> int:
        """The exit status of `--fail-if-worse`: the gravest of any snapshot."""
        return status_of(self.snapshots.values())

    def to_table(self) -> "pa.Table":
        """As for a `Comparison`, by snapshot, and with the changes since the first."""
        from longeval_cli.analysis.tables import as_rows  # which imports this module

        return arrow_table(*as_rows(self))


@dataclass(frozen=True)
class ScoredRelease:
    scores: dict[str, Scores]  # by snapshot, earliest first
    overlaps: Overlaps
    baseline: str


def compare_release(
    release: str | Path, runs: str | Path, measures: Iterable[str] = MEASURES, **settings: Any
) -> ReleaseComparison:
    """Compare the systems in `runs/SNAPSHOT/runs/SYSTEM/run.txt`, in each snapshot and over time.

    `baseline` is by default BM25, or else the first system. `queries` is `all`, `shared` for those
    judged in every snapshot, or `new` for those without earlier public labels. See `Settings`.
    """
    chosen = Settings(**settings)
    snapshots = open_release(release, chosen.withheld)
    scored = score_release(
        snapshots, runs, measures, chosen.baseline, chosen.level, chosen.evidence
    )
    scores = on_queries(scored.scores, chosen.queries, snapshots)
    result = compare_over_time(
        scores, scored.overlaps, scored.baseline, chosen.queries, chosen.testing
    )
    detailed = with_details(result.snapshots, scores, measures is not MEASURES, chosen)
    return replace(result, snapshots=detailed)


def score_release(
    everything: list[Snapshot],
    runs: str | Path,
    measures: Iterable[str],
    baseline: str | os.PathLike[str] | None,
    level: int,
    evidence: Evidence,
) -> ScoredRelease:
    measures = [measures] if isinstance(measures, str) else list(measures)
    found = find_runs(runs, [snapshot.name for snapshot in everything])
    snapshots = _comparable(everything, found)
    systems = sorted({system for snapshot in snapshots for system in found[snapshot.name]})
    if baseline is None:
        baseline = PIVOT if PIVOT in systems else systems[0]
    elif (baseline := os.fspath(baseline)) not in systems:
        raise no_such_baseline(baseline, systems)

    for system, snapshot in product(systems, snapshots):
        if system not in found[snapshot.name]:
            notice(f"{snapshot.name} has no run of {system}, so its figures are undefined.")
    overlaps, earliest, held = {}, found[snapshots[0].name], dict[str, Table]()

    def on_read(snapshot: Snapshot, system: str, run: Table) -> None:
        require_own(everything, snapshot, system, run)
        if snapshot is not snapshots[0] and system in earliest:
            first = held.get(system) or read(earliest[system], RUN)
            overlaps[snapshot.name, system] = rank_biased_overlap(first, run)
        elif snapshot is snapshots[0] and sum(map(len, [*held.values(), run])) <= _ROWS_HELD:
            held[system] = run

    named = {snapshot: found[snapshot.name] for snapshot in snapshots}
    scores = score_snapshots(named, measures, level, evidence, on_read=on_read)
    return ScoredRelease(scores, overlaps, baseline)


def _comparable(
    snapshots: list[Snapshot], runs: Mapping[str, Mapping[str, Path]]
) -> list[Snapshot]:
    with_runs = [snapshot for snapshot in snapshots if runs[snapshot.name]]
    # If all are withheld, opening the first one's qrels says so.
    usable = [snapshot for snapshot in with_runs if snapshot.has_qrels] or with_runs
    for snapshot in snapshots:
        if snapshot not in with_runs:
            notice(f"{snapshot.name} is left out, because it has no runs.")
        elif snapshot not in usable:
            notice(f"{snapshot.name} is left out, because its qrels are withheld. See --withheld.")
    return usable


def require_own(release: Iterable[Snapshot], snapshot: Snapshot, _: str, run: Table) -> None:
    """Snapshots share queries, so another one's run would get plausible but wrong scores."""
    if foreign := [topic for topic in run.topics.names if topic not in snapshot.queries]:
        homes = [other.name for other in release if other.queries.keys() >= {*run.topics.names}]
        hint = f" It fits {' and '.join(homes)}." if homes else ""
        raise InputError(
            f"{run.source} is not a run of {snapshot.name}, which lacks {len(foreign):,} of its "
            f"{len(run.topics.names):,} queries ({some(foreign, 2, 20)}).{hint} "
            f"Put a run of {snapshot.name}'s queries there."
        )


def compare_over_time(
    scores: Mapping[str, Scores],
    overlaps: Overlaps,
    baseline: str,
    queries: str,
    significance: Significance,
) -> ReleaseComparison:
    """The tables for scores by snapshot, earliest first, as `on_queries` left them."""
    first, *later = scores
    systems = sorted({system for part in scores.values() for system in part.systems})
    snapshots = {
        name: compare_scores(part, baseline if baseline in part.systems else None, significance)
        for name, part in scores.items()
    }
    changes = [
        change
        for name in later
        for change in _changes(scores[first], scores[name], name, systems, baseline, overlaps)
    ]
    correlations = [
        Correlation(
            a,
            b,
            measure,
            len({*scores[a].systems} & {*scores[b].systems}),
            kendall_tau(scores[a].means(measure), scores[b].means(measure)),
        )
        for measure in scores[first].values
        for a, b in combinations(scores, 2)
    ]
    return ReleaseComparison(queries, baseline, snapshots, changes, correlations)


def _changes(
    before: Scores, after: Scores, name: str, systems: list[str], baseline: str, overlaps: Overlaps
) -> Iterable[Change]:
    shared_before, shared_after = before.on(after.topics), after.on(before.topics)
    shared = shared_before.topics
    for measure in before.values:
        old, new = before.means(measure), after.means(measure)
        # NaN for an absent baseline makes whatever rests on it undefined.
        old_pivot, new_pivot = old.get(baseline, math.nan), new.get(baseline, math.nan)
        for system in systems:
            if system not in old or system not in new:
                yield Change(name, system, measure, len(shared))
                continue
            old_lead, new_lead, drop = without_noise(
                [old[system] - old_pivot, new[system] - new_pivot, old[system] - new[system]]
            ).tolist()
            errors = shared_before.of(system, measure) - shared_after.of(system, measure)
            by_topic = overlaps.get((name, system), {})
            overlap = [by_topic[topic] for topic in shared if topic in by_topic]
            yield Change(
                name,
                system,
                measure,
                len(shared),
                relative_drop=defined(_relative(drop, old[system])),
                effect_ratio=defined(new_lead / old_lead + 0.0) if old_lead else None,  # not -0
                delta_ri=defined(_relative(old_lead, old_pivot) - _relative(new_lead, new_pivot)),
                rmse=defined(math.sqrt((errors**2).mean())) if shared else None,
                rbo=fmean(overlap) if overlap else None,
            )


def _relative(difference: float, score: float) -> float:
    """A negative score, as `utility` can be, would turn the sign round."""
    return difference / score if score > TIE else math.nan
