"""Which system is better, on one set of topics."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from longeval_cli.analysis.evidence import score_labels, without_estimate
from longeval_cli.analysis.gate import STATUSES, Gate, QueryChange, Verdict, deciding, gravest
from longeval_cli.analysis.scores import (
    MEASURES,
    TIE,
    Scores,
    interval,
    standard_error,
    without_noise,
)
from longeval_cli.analysis.settings import Settings, on_queries
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.arrays import Floats, Reals
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.evaluation.trec.reader import Source, is_path
from longeval_cli.judging.pool import Runs, name_runs
from longeval_cli.snapshot.reader import open_release
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    import pyarrow as pa

_MANY_MORE_HOLES = 0.1  # as a share of the top 10


@dataclass(frozen=True)
class Contrast:
    """A system against the baseline, topic by topic. A win is a higher score."""

    difference: float | None
    interval: Interval | None
    wins: int
    ties: int
    losses: int
    p: float | None
    corrected_p: float | None
    significant: bool
    open: bool = False  # whether judging more results could change the verdict


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    interval: Interval | None
    against_baseline: Contrast | None


@dataclass(frozen=True)
class System:
    measures: dict[str, Estimate]
    judged: float | None  # the share of the documents in its top 10s
    missing_topics: int


@dataclass(frozen=True)
class Comparison:
    """None stands for an undefined value."""

    topics: int
    measures: list[str]
    baseline: str | None
    significance: Significance
    systems: dict[str, System]
    ordered_by: str | None = None  # the estimate that says which system is better
    judgments: int = 0  # that the estimates use
    provisional: bool = False  # whether they have none
    unestimated: tuple[str, ...] = ()  # the measures that should have an estimate, but cannot
    settle: str | None = None  # the command that draws pairs to judge, if a difference is open
    queries: str = "all"  # which of the snapshot's
    verdicts: tuple[Verdict, ...] = ()  # with `fail_if_worse`
    per_query: tuple[QueryChange, ...] = ()  # by system, the worst loss first

    @property
    def status(self) -> int:
        """The exit status of `--fail-if-worse`."""
        return status_of([self])

    def to_table(self) -> "pa.Table":
        """The rows of the CSV: by system and measure or, with `per_query`, by system and query."""
        from longeval_cli.analysis.tables import as_rows  # which imports this module

        return arrow_table(*as_rows(self))

    def ranking(self) -> list[str]:
        """The best system first, if there is an estimate to go by."""
        if (measure := self.ordered_by) is None:
            return list(self.systems)
        return sorted(
            self.systems, key=lambda name: -(self.systems[name].measures[measure].mean or 0)
        )


def compare(
    qrels: Source, runs: Runs, measures: Iterable[str] = MEASURES, **settings: Any
) -> Comparison:
    """Score runs on every judged topic, and test each against the baseline. See `Settings`.

    `runs` is a list, or a dict by name. Runs and qrels take any form that `evaluate` does, and a
    snapshot's folder or a filled sheet of `sample` can stand for `qrels`. `baseline` is a run's
    name or path, by default the first. Click labels get estimates, which `judgments` and
    `model_grades` improve.
    """
    chosen = Settings(**settings)
    scores, baseline = score_chosen(qrels, runs, measures, chosen)
    name = scores.basis.snapshot.name if scores.basis.snapshot else ""
    result = compare_scores(scores, baseline, chosen.testing)
    return with_details({name: result}, {name: scores}, measures is not MEASURES, chosen)[name]


def with_details(
    results: Mapping[str, Comparison], scores: Mapping[str, Scores], named: bool, chosen: Settings
) -> dict[str, Comparison]:
    """Add the verdicts and the queries, by snapshot, and write the page, as far as `chosen` asks.

    The gate is on each measure if they were `named`, and else on the leading one.
    """
    results = {name: replace(each, queries=chosen.queries) for name, each in results.items()}
    if not (chosen.fail_if_worse or chosen.per_query or chosen.output):
        return results
    gates = {
        name: Gate(scores[name], result.baseline, chosen.testing, chosen.tolerance)
        for name, result in results.items()
        if result.baseline is not None and len(result.systems) > 1
    }
    unmatched = {s for each in results.values() if each.baseline is None for s in each.systems}
    if not gates or (chosen.fail_if_worse and unmatched):
        lonely = some(name for name in results if name not in gates and name)
        raise InputError(
            f"There is nothing to compare{lonely and ' in ' + lonely}. Give a run of the baseline, "
            "and of at least one other system."
        )
    for name, gate in gates.items():
        measures = deciding(gate.scores)[: None if named else 1]
        verdicts = [v for each in measures if chosen.fail_if_worse for v in gate.verdicts(each)]
        grave = gravest(verdicts)
        listed = chosen.per_query or chosen.output
        changes = gate.changes(grave.measure if grave else measures[0]) if listed else ()
        result = replace(results[name], verdicts=tuple(verdicts), per_query=tuple(changes))
        if any(verdict.outcome == "open" for verdict in verdicts):
            scored = gate.scores
            unestimated = without_estimate(scored.holes.rows) if scored.holes else ()
            plain = tuple(measure for measure in unestimated if measure in measures)
            result = replace(
                result, settle=scored.basis.settle, unestimated=result.unestimated or plain
            )
        results[name] = result
    if chosen.output:
        from longeval_cli.analysis.report.rankings import write_comparison  # loads Jinja

        compared = {name: (result, scores[name]) for name, result in results.items()}
        write_comparison(compared, Path(chosen.output), chosen.tolerance)
    if chosen.per_query:
        return results
    return {name: replace(result, per_query=()) for name, result in results.items()}


def status_of(results: Iterable[Comparison]) -> int:
    grave = gravest(verdict for result in results for verdict in result.verdicts)
    return STATUSES[grave.outcome] if grave else 0


def score_chosen(
    qrels: Source, runs: Runs, measures: Iterable[str], chosen: Settings
) -> tuple[Scores, str]:
    """The scores of the chosen queries, and the baseline's name."""
    named = name_runs(runs)
    baseline = None if chosen.baseline is None else name_of(os.fspath(chosen.baseline), named)
    scores = score_labels(qrels, named, measures, chosen.level, chosen.withheld, chosen.evidence)
    if chosen.queries != "all":
        if (snapshot := scores.basis.snapshot) is None or chosen.queries == "shared":
            raise InputError(
                f"--queries {chosen.queries} needs a release: compare RELEASE RUNS_DIR."
                + " A snapshot that lies in its release does too." * (chosen.queries == "new")
            )
        beside = open_release(os.path.dirname(os.path.abspath(snapshot.folder)))
        earlier = [
            other
            for other in beside
            if other.start < snapshot.start and other.facts.collection == snapshot.facts.collection
        ]
        if not earlier:
            notice(f"No earlier snapshot lies beside {snapshot.folder}, so every query is new.")
        (scores,) = on_queries(
            {snapshot.name: scores}, chosen.queries, [*earlier, snapshot]
        ).values()
    return scores, baseline or scores.systems[0]


def name_of(baseline: str, runs: Mapping[str, Source]) -> str:
    if baseline in runs:
        return baseline
    for name, run in runs.items():
        if is_path(run) and os.path.abspath(run) == os.path.abspath(baseline):
            return name
    raise no_such_baseline(baseline, runs)


def no_such_baseline(baseline: str, systems: Iterable[str]) -> InputError:
    return InputError(
        f"The baseline {shorten(baseline)} is not among the runs. {one_of(baseline, systems)}"
    )


def compare_scores(scores: Scores, baseline: str | None, significance: Significance) -> Comparison:
    """The table for scores of at least one topic, wherever they come from."""
    basis = scores.basis
    provisional = () if basis.judgments else basis.estimates
    contrasts = {} if baseline is None else all_contrasts(scores, baseline, significance)
    systems = {}
    for row, name in enumerate(scores.systems):
        estimates = {}
        for measure, values in scores.values.items():
            draws = scores.draws[measure][row] if measure in scores.draws else None
            estimates[measure] = Estimate(
                defined(mean(values[row])),
                None
                if measure in provisional
                else interval(values[row], 1 - significance.alpha, draws),
                contrasts.get(measure, {}).get(name),
            )
        systems[name] = System(
            estimates, _judged(scores, row), int((scores.retrieved[row] == 0).sum())
        )
    deciding = basis.estimates or contrasts
    is_open = any(c.open for measure in deciding for c in contrasts.get(measure, {}).values())
    return Comparison(
        len(scores.topics),
        list(scores.values),
        baseline,
        significance,
        systems,
        min(basis.estimates, key=lambda name: "ndcg" not in name, default=None),
        basis.judgments,
        bool(provisional),
        basis.unestimated,
        basis.settle if is_open else None,
    )


def _judged(scores: Scores, row: int) -> float | None:
    retrieved = scores.retrieved[row].sum()
    return float(scores.judged[row].sum() / retrieved) if retrieved else None


def all_contrasts(
    scores: Scores, baseline: str, significance: Significance
) -> dict[str, dict[str, Contrast]]:
    """By measure and system. A star needs the estimate, and without judgments the labels too."""
    found = {
        measure: _contrasts(scores, measure, baseline, significance) for measure in scores.values
    }
    for estimated, measure in scores.basis.estimates.items():
        for name, plain in found[measure].items():
            ours = found[estimated][name]
            agreed = (ours.difference or 0) * (plain.difference or 0) > 0
            if plain.significant and not (agreed and ours.significant):
                found[measure][name] = plain = replace(plain, significant=False, open=True)
            if not scores.basis.judgments:
                if plain.open:
                    ours = replace(ours, p=None, corrected_p=None)
                found[estimated][name] = replace(
                    ours, interval=None, significant=plain.significant, open=plain.open
                )
    return found


def _contrasts(
    scores: Scores, measure: str, baseline: str, significance: Significance
) -> dict[str, Contrast]:
    """One measure's tests are one family."""
    base, confidence = scores.systems.index(baseline), 1 - significance.alpha
    others = [row for row in range(len(scores.systems)) if row != base]
    differences = without_noise(scores.values[measure][others] - scores.values[measure][base])
    draws, errors = scores.draws.get(measure), None
    if draws is not None:
        doubts = (draws[row] - draws[base] for row in others)
        errors = np.array([*map(standard_error, differences, doubts)])
    raw = significance.p_values(differences, errors)
    contrasts = {}
    for row, by_topic, p, corrected in zip(
        others, differences, raw, significance.corrected(raw), strict=True
    ):
        drawn = None if draws is None else draws[row] - draws[base]
        passes = bool(corrected <= significance.alpha)
        if drawn is not None:
            is_open = not passes and _could_pass(drawn, significance.alpha)
        else:
            is_open = measure not in scores.basis.estimates and _could_turn(
                scores, measure, row, base
            )
        contrasts[scores.systems[row]] = Contrast(
            difference=defined(float(without_noise(mean(by_topic)))),
            interval=interval(by_topic, confidence, drawn),
            wins=int((by_topic > 0).sum()),
            ties=int((by_topic == 0).sum()),
            losses=int((by_topic < 0).sum()),
            p=defined(p),
            corrected_p=defined(corrected),
            significant=passes and not is_open,
            open=is_open,
        )
    return contrasts


def _could_pass(drawn: Floats, alpha: float) -> bool:
    """Whether more than a share `alpha` of the plausible gradings give a significant difference."""
    if not np.ptp(drawn, axis=1).any():
        return False
    passed = Significance(alpha=alpha).p_values(drawn.T.astype(np.float64)) <= alpha
    return bool(passed.mean() > alpha)


def _could_turn(scores: Scores, measure: str, first: int, second: int) -> bool:
    """Whether its holes could plausibly lift a run that is not ahead to the other's level."""
    if scores.holes is None:
        return False
    for run, rival in ((first, second), (second, first)):
        lead: Reals = scores.values[measure][run] - scores.values[measure][rival]
        more_holes = (_judged(scores, rival) or 0) - (_judged(scores, run) or 0)
        if mean(lead) <= TIE and (scores.basis.clicks or more_holes >= _MANY_MORE_HOLES - TIE):
            cases = map(mean, scores.holes.best_leads(run, rival, measure))
            if any(best >= -TIE and best > mean(lead) + TIE for best in cases):
                return True
    return False


def defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
