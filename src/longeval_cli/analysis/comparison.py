"""Which system is better, on one set of topics."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from longeval_cli.analysis.contest import OUTCOMES, Contest, Contrast, QueryChange, Verdict
from longeval_cli.analysis.evidence import Named, score_labels
from longeval_cli.analysis.formats import Record, Rows, Tabular
from longeval_cli.analysis.scores import MEASURES, Scores, estimable
from longeval_cli.analysis.settings import Settings, on_queries
from longeval_cli.analysis.significance import Significance, defined, interval, standard_error
from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.evaluation.trec.reader import Source, is_path
from longeval_cli.judging.pool import Runs, name_runs
from longeval_cli.snapshot.reader import open_release
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.terminal import notice

COLUMNS = (
    *("system", "measure", "topics", "missing_topics", "judged", "mean", "lower", "upper"),
    *("baseline", "difference", "difference_lower", "difference_upper"),
    *("wins", "ties", "losses", "p", "corrected_p", "significant", "open"),
)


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


@dataclass
class Comparison(Tabular):
    """None stands for an undefined value."""

    topics: int
    measures: list[str]
    baseline: str | None
    significance: Significance
    systems: dict[str, System]
    ordered_by: str | None  # the estimate that says which system is better
    judgments: int  # that the estimates use
    provisional: bool  # whether they have none
    unestimated: tuple[str, ...]  # the measures that should have an estimate, but cannot
    settle: str | None  # the command that draws pairs to judge, if a difference is open
    queries: str = "all"  # which of the snapshot's
    verdicts: tuple[Verdict, ...] = ()  # with `fail_if_worse`
    per_query: tuple[QueryChange, ...] = ()  # by system, the worst loss first

    @property
    def status(self) -> int:
        """The exit status of `--fail-if-worse`."""
        outcomes = {verdict.outcome for verdict in self.verdicts} - {"passes"}
        return 1 if "worse" in outcomes else 3 if outcomes else 0

    def ranking(self) -> list[str]:
        """The best system first, if there is an estimate to go by."""
        if (by := self.ordered_by) is None:
            return list(self.systems)
        return sorted(self.systems, key=lambda name: -(self.systems[name].measures[by].mean or 0))

    def rows(self) -> Rows:
        if changes := [{"baseline": self.baseline} | vars(each) for each in self.per_query]:
            return list(changes[0]), changes
        return COLUMNS, self.records(self.systems)

    def records(self, names: Iterable[str]) -> Iterator[Record]:
        """With `COLUMNS`, by system and measure. A system that is not here has no figures."""
        for name in names:
            for measure in self.measures:
                record = vars(self) | {"system": name, "measure": measure}
                if system := self.systems.get(name):
                    estimate = system.measures[measure]
                    record |= vars(system) | vars(estimate)
                    record["lower"], record["upper"] = estimate.interval or (None, None)
                    if contrast := estimate.against_baseline:
                        ends = contrast.interval or (None, None)
                        record["difference_lower"], record["difference_upper"] = ends
                        record |= vars(contrast)
                yield record


def compare(
    qrels: Source, runs: Runs, measures: Iterable[str] = MEASURES, **settings: Any
) -> Comparison:
    """Score runs on every judged topic, and test each against the baseline. See `Settings`.

    `runs` is a list, or a dict by name. Runs and qrels take any form that `evaluate` does, and a
    snapshot's folder or a filled sheet of `sample` can stand for `qrels`. `baseline` is a run's
    name or path, by default the first. Click labels get estimates, which `judgments` and
    `model_grades` improve.
    """
    chosen = Settings(measures=measures, **settings)
    scores, baseline = score_chosen(qrels, runs, chosen)
    name = scores.snapshot.name if scores.snapshot else ""
    return compare_each({name: scores}, baseline, chosen)[name]


def score_chosen(qrels: Source, runs: Runs, chosen: Settings) -> tuple[Scores, str]:
    """The scores of the chosen queries, and the baseline's name."""
    if not (named := name_runs(runs)):
        raise InputError("Name at least one run.")
    baseline = baseline_among([named], chosen) or next(iter(named))
    scores = score_labels(qrels, named, chosen)
    if chosen.queries == "all":
        return scores, baseline
    if (snapshot := scores.snapshot) is None or chosen.queries == "shared":
        raise InputError(
            f"--queries {chosen.queries} needs a release: compare RELEASE RUNS_DIR."
            + " A snapshot that lies in its release does too." * (chosen.queries == "new")
        )
    beside = open_release(os.path.dirname(os.path.abspath(snapshot.folder)))
    release = [other for other in beside if other.facts.collection == snapshot.facts.collection]
    if not any(other.start < snapshot.start for other in release):
        notice(f"No earlier snapshot lies beside {snapshot.folder}, so every query is new.")
    return on_queries({snapshot.name: scores}, "new", release)[snapshot.name], baseline


def baseline_among(runs: Iterable[Named], chosen: Settings) -> str | None:
    """The name of the system that was chosen, if any was, by its name or a run's path."""
    if chosen.baseline is None:
        return None
    pairs, wanted = [pair for each in runs for pair in each.items()], os.fspath(chosen.baseline)
    if wanted in (names := dict(pairs)):
        return wanted
    for name, run in pairs:
        if is_path(run) and os.path.abspath(run) == os.path.abspath(wanted):
            return name
    hint = one_of(wanted, names)
    raise InputError(f"The baseline {shorten(wanted)} is not among the runs. {hint}")


def compare_each(
    scores: Mapping[str, Scores], baseline: str, chosen: Settings
) -> dict[str, Comparison]:
    """By snapshot, with the verdicts, the queries and the page, as far as `chosen` asks."""
    results = {
        name: replace(compare_scores(each, baseline, chosen.testing), queries=chosen.queries)
        for name, each in scores.items()
    }
    if not (chosen.fail_if_worse or chosen.per_query or chosen.output):
        return results
    rivalled = [n for n, each in scores.items() if baseline in each.systems and each.systems[1:]]
    unmatched = any(baseline not in each.systems for each in scores.values())
    if not rivalled or (chosen.fail_if_worse and unmatched):
        lonely = some(name for name in scores if name and name not in rivalled)
        raise InputError(
            f"There is nothing to compare{lonely and ' in ' + lonely}. Give a run of the baseline, "
            "and of at least one other system."
        )
    for name in rivalled:
        _add_details(results[name], Contest(scores[name], baseline, chosen.testing), chosen)
    if chosen.output:
        from longeval_cli.analysis.report.rankings import write_comparison  # loads Jinja

        write_comparison(results, scores, Path(chosen.output), chosen.tolerance)
    return results if chosen.per_query else {n: replace(results[n], per_query=()) for n in results}


def _add_details(result: Comparison, contest: Contest, chosen: Settings) -> None:
    """The gate is on each measure if they were named, and else on nDCG.

    Estimates stand for the plain measures once judgments give them a scale.
    """
    scores = contest.scores
    instead = scores.estimates if scores.judgments else {}
    plain = (measure for measure in scores.values if measure not in scores.estimates.values())
    measures = sorted({instead.get(m, m): None for m in plain}, key=lambda m: "ndcg" not in m)
    measures = measures if chosen.named else measures[:1]
    if chosen.fail_if_worse:
        result.verdicts = tuple(v for m in measures for v in contest.verdicts(m, chosen.tolerance))
    if chosen.per_query or chosen.output:
        gravest = (v.measure for kind in OUTCOMES for v in result.verdicts if v.outcome == kind)
        result.per_query = tuple(contest.changes(next(gravest, measures[0])))
    if scores.holes and any(verdict.outcome == "open" for verdict in result.verdicts):
        without = (m for m, row in scores.holes.rows.items() if not estimable(row))
        result.unestimated = result.unestimated or tuple(m for m in without if m in measures)
        result.settle = scores.settle


def compare_scores(scores: Scores, baseline: str, significance: Significance) -> Comparison:
    """The table for scores of at least one topic, wherever they come from."""
    contest = Contest(scores, baseline, significance) if baseline in scores.systems else None
    contrasts = {m: contest.contrasts(m) if contest else {} for m in scores.values}
    estimates = list(scores.estimates.values())
    provisional = [] if scores.judgments else estimates

    def system(row: int, name: str) -> System:
        measures = {}
        for measure, values in scores.values.items():
            draws = scores.draws[measure][row] if measure in scores.draws else None
            ends = interval(values[row], 1 - significance.alpha, standard_error(values[row], draws))
            figures = defined(mean(values[row])), None if measure in provisional else ends
            measures[measure] = Estimate(*figures, contrasts[measure].get(name))
        return System(measures, scores.judged_share(row), int((scores.retrieved[row] == 0).sum()))

    is_open = any(c.open for m in estimates or contrasts for c in contrasts[m].values())
    return Comparison(
        len(scores.topics),
        list(scores.values),
        baseline if contest else None,
        significance,
        {name: system(row, name) for row, name in enumerate(scores.systems)},
        min(estimates, key=lambda name: "ndcg" not in name, default=None),
        scores.judgments,
        bool(provisional),
        scores.unestimated,
        scores.settle if is_open else None,
    )
