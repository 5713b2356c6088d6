"""Which system is better on one set of topics: the stars, the gate, and each query's change."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from longeval_cli.analysis.choices import Choices, on_queries
from longeval_cli.analysis.evidence import score_labels
from longeval_cli.analysis.formats import Rows, Tabular, defined
from longeval_cli.analysis.run_scores import MEASURES, RunScores, estimable
from longeval_cli.analysis.significance import TIE, Significance, standard_error, without_noise
from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.evaluation.trec.loader import Source, is_path
from longeval_cli.judging.pool import Named, Runs, name_runs
from longeval_cli.snapshot.contents import FREQUENCY
from longeval_cli.snapshot.reader import open_release
from longeval_cli.support.arrays import Flags, Floats, Reals
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.terminal import notice

COLUMNS = (
    *("system", "measure", "topics", "missing_topics", "judged", "mean", "lower", "upper"),
    *("baseline", "difference", "difference_lower", "difference_upper"),
    *("wins", "ties", "losses", "p", "corrected_p", "significant", "open"),
)
OUTCOMES = {  # the gravest first
    "worse": "The loss is significant, and larger than any tolerance that was set.",
    "open": "Results that nobody has judged decide whether it is worse.",
    "untestable": "There are too few queries for the test.",
    "passes": "There is no significant loss, or none larger than the tolerance.",
}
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
    open: bool  # whether judging more results could change the verdict


@dataclass(frozen=True)
class Verdict:
    system: str
    measure: str
    difference: float | None
    outcome: str  # a key of `OUTCOMES`


@dataclass(frozen=True)
class QueryChange:
    system: str
    query_id: str
    query: str | None  # None outside a snapshot
    traffic: str | None  # head, torso or tail, if the snapshot releases that
    measure: str
    baseline_score: float
    score: float
    difference: float
    open: bool  # whether judging its holes could undo it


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

    def records(self, names: Iterable[str]) -> Iterator[dict[str, Any]]:
        """With `COLUMNS`, by system and measure. A system that is not here has no figures."""
        for name, measure in product(names, self.measures):
            record = vars(self) | {"system": name, "measure": measure}
            if system := self.systems.get(name):
                record |= vars(system) | vars(estimate := system.measures[measure])
                record["lower"], record["upper"] = estimate.interval or (None, None)
                if contrast := estimate.against_baseline:
                    record |= vars(contrast)
                    ends = contrast.interval or (None, None)
                    record["difference_lower"], record["difference_upper"] = ends
            yield record


class Contest:
    """Arrays have a row for each system but the baseline, and a column for each topic.

    One measure's tests are one family.
    """

    def __init__(self, scores: RunScores, baseline: str, significance: Significance) -> None:
        self.scores, self.significance, self.alpha = scores, significance, significance.alpha
        self.base = scores.systems.index(baseline)
        self.rows = [row for row in range(len(scores.systems)) if row != self.base]
        self.systems = [scores.systems[row] for row in self.rows]
        self._tested = cache(self._test)

    def _leads(self, measure: str) -> tuple[Reals, Floats | None, Reals | None]:
        """The leads and, given judgments, those under each plausible grading, and their errors."""
        values = self.scores.values[measure]
        leads = without_noise(values[self.rows] - values[self.base])
        if (draws := self.scores.draws.get(measure)) is None:
            return leads, None, None
        drawn = draws[self.rows]
        drawn -= draws[self.base]
        return leads, drawn, np.array([*map(standard_error, leads, drawn)])

    def contrasts(self, measure: str) -> dict[str, Contrast]:
        """By system. A star needs the estimate, and without judgments the labels too."""
        found, estimates = self._tested(measure).copy(), self.scores.estimates
        if measure in estimates:
            for name, estimated in self._tested(estimates[measure]).items():
                agreed = (estimated.difference or 0) * (found[name].difference or 0) > 0
                if found[name].significant and not (agreed and estimated.significant):
                    found[name] = replace(found[name], significant=False, open=True)
        elif measure in estimates.values() and not self.scores.judgments:
            plain = {estimate: plain for plain, estimate in estimates.items()}[measure]
            for name, by in self.contrasts(plain).items():
                ours = replace(found[name], interval=None, significant=by.significant, open=by.open)
                found[name] = replace(ours, p=None, corrected_p=None) if by.open else ours
        return found

    def _test(self, measure: str) -> dict[str, Contrast]:
        (leads, drawn, errors), test = self._leads(measure), self.significance
        raw = test.p_values(leads, errors)
        corrected, found = test.corrected(raw), {}
        for n, (name, lead) in enumerate(zip(self.systems, leads, strict=True)):
            passes = bool(corrected[n] <= self.alpha)
            if drawn is None:
                is_open = self._could_turn(measure, self.rows[n])
            else:
                is_open = not passes and self._could_pass(drawn[n])
            found[name] = Contrast(
                difference=defined(float(without_noise(mean(lead)))),
                interval=test.interval(lead, standard_error(lead) if errors is None else errors[n]),
                wins=int((lead > 0).sum()),
                ties=int((lead == 0).sum()),
                losses=int((lead < 0).sum()),
                p=defined(raw[n]),
                corrected_p=defined(corrected[n]),
                significant=passes and not is_open,
                open=is_open,
            )
        return found

    def _could_pass(self, drawn: Floats) -> bool:
        """Whether more than a share alpha of the plausible gradings give a significant lead."""
        passed = Significance().p_values(drawn.T.astype(np.float64)) <= self.alpha
        return bool(passed.mean() > self.alpha and np.ptp(drawn, axis=1).any())

    def _could_turn(self, measure: str, row: int) -> bool:
        """Whether its holes could plausibly lift a run that is not ahead to the other's level."""
        scores = self.scores
        if scores.holes is None or measure in scores.estimates.values():
            return False
        for run, rival in ((row, self.base), (self.base, row)):
            lead = mean(scores.values[measure][run] - scores.values[measure][rival])
            more_holes = (scores.judged_share(rival) or 0) - (scores.judged_share(run) or 0)
            if lead <= TIE and (scores.clicks or more_holes >= _MANY_MORE_HOLES - TIE):
                cases = map(mean, scores.holes.best_leads(run, rival, measure))
                if any(best >= -TIE and best > lead + TIE for best in cases):
                    return True
        return False

    def add_details(self, result: Comparison, chosen: Choices) -> None:
        """The gate is on each measure if they were named, and else on nDCG."""
        scores = self.scores
        instead = scores.estimates if scores.judgments else {}  # which give estimates a scale
        plain = (measure for measure in scores.values if measure not in scores.estimates.values())
        measures = sorted({instead.get(m, m): None for m in plain}, key=lambda m: "ndcg" not in m)
        measures = measures if chosen.named else measures[:1]
        if chosen.fail_if_worse:
            result.verdicts = tuple(v for m in measures for v in self.verdicts(m, chosen.tolerance))
        if chosen.per_query or chosen.output:
            gravest = (v.measure for kind in OUTCOMES for v in result.verdicts if v.outcome == kind)
            result.per_query = tuple(self.changes(next(gravest, measures[0])))
        if scores.holes and any(verdict.outcome == "open" for verdict in result.verdicts):
            without = (m for m, row in scores.holes.rows.items() if not estimable(row))
            result.unestimated = result.unestimated or tuple(m for m in without if m in measures)
            result.settle = scores.settle

    def verdicts(self, measure: str, tolerance: float) -> list[Verdict]:
        """Worse by more than `tolerance` in every plausible case, in none, or else open."""

        def large(leads: Reals | Floats) -> Flags:
            return np.asarray(leads.mean(axis=1, dtype=np.float64) < -tolerance - TIE)

        (leads, drawn, errors), test = self._leads(measure), self.significance
        if drawn is None:
            cases = [large(case) & _loses(case, test) for case in self._cases(measure, leads)]
            surely, maybe = np.all(cases, axis=0), np.any(cases, axis=0)
            if estimate := self.scores.estimates.get(measure):  # must bear it out, as for a star
                surely &= _loses(self._leads(estimate)[0], test)
        else:
            maybe = large(leads) & _loses(leads, test, errors)
            surely = maybe & (large(drawn).mean(axis=1) >= 1 - self.alpha)
            quick = replace(test, test="t")
            cases = [large(case) & _loses(case, quick) for case in np.moveaxis(drawn, 2, 0)]
            maybe |= (np.mean(cases, axis=0) > self.alpha) & np.ptp(drawn, axis=2).any(axis=1)
        means = leads.mean(axis=1)
        # With so few topics that a loss on each would pass, a pass says nothing.
        blind = large(leads) & ~_loses(-np.ones_like(leads), test) | np.isnan(means)
        outcomes = np.select([surely, blind, maybe], ["worse", "untestable", "open"], "passes")
        found = zip(self.systems, map(defined, means), outcomes.tolist(), strict=True)
        return [Verdict(name, measure, lead, outcome) for name, lead, outcome in found]

    def changes(self, measure: str) -> Iterator[QueryChange]:
        """For each system, every topic, the worst loss first."""
        (leads, drawn, _), snapshot = self._leads(measure), self.scores.snapshot
        cases = np.stack(self._cases(measure, leads), axis=2) if drawn is None else drawn
        turned = np.sign(without_noise(cases)) != np.sign(leads)[:, :, None]
        is_open = (turned.mean(axis=2) > (0 if drawn is None else self.alpha)).tolist()
        texts = snapshot.queries if snapshot else {}
        traffic = snapshot.query_labels.get(FREQUENCY, {}) if snapshot else {}
        values = self.scores.values[measure].tolist()
        for n, (name, row) in enumerate(zip(self.systems, self.rows, strict=True)):
            for at in np.argsort(leads[n], kind="stable").tolist():
                topic = self.scores.topics[at]
                figures = values[self.base][at], values[row][at], float(leads[n, at])
                about = name, topic, texts.get(topic), traffic.get(topic), measure
                yield QueryChange(*about, *figures, is_open[n][at])

    def _cases(self, measure: str, leads: Reals) -> list[Reals]:
        """The leads as they are, if the holes favour each system, and if the baseline."""
        if (holes := self.scores.holes) is None:
            return [leads]
        best = zip(*(holes.best_leads(row, self.base, measure) for row in self.rows), strict=True)
        worst = zip(*(holes.best_leads(self.base, row, measure) for row in self.rows), strict=True)
        return [leads, *map(without_noise, best), *(-without_noise(case) for case in worst)]


def _loses(leads: Reals, test: Significance, errors: Reals | None = None) -> Flags:
    """Significantly. The same loss on every topic leaves t undefined, and is its limit, p = 0."""
    p, losing = test.p_values(leads, errors), leads.mean(axis=1) < -TIE
    p = np.where(np.isnan(p) & losing & (leads.shape[1] > 1), 0.0, p)
    return np.asarray(losing & (test.corrected(p) <= test.alpha))


def compare(
    qrels: Source, runs: Runs, measures: Iterable[str] = MEASURES, **settings: Any
) -> Comparison:
    """Score runs on every judged topic, and test each against the baseline. See `Choices`.

    `runs` is a list, or a dict by name. Runs and qrels take any form that `evaluate` does, and a
    snapshot's folder or a filled sheet of `sample` can stand for `qrels`. `baseline` is a run's
    name or path, by default the first. Click labels get estimates, which `judgments` and
    `model_grades` improve.
    """
    chosen = Choices(measures=measures, **settings)
    scores, baseline = score_chosen(qrels, runs, chosen)
    name = scores.snapshot.name if scores.snapshot else ""
    return compare_each({name: scores}, baseline, chosen)[name]


def score_chosen(qrels: Source, runs: Runs, chosen: Choices) -> tuple[RunScores, str]:
    """The scores of the chosen queries, and the baseline's name."""
    if not (named := name_runs(runs)):
        raise InputError("Name at least one run.")
    baseline = baseline_among([named], chosen.baseline or next(iter(named)))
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


def baseline_among(runs: Iterable[Named], chosen: str | os.PathLike[str]) -> str:
    """The name of the system that was chosen, by its name or a run's path."""
    pairs, wanted = [pair for each in runs for pair in each.items()], os.fspath(chosen)
    if wanted in (names := dict(pairs)):
        return wanted
    for name, run in pairs:
        if is_path(run) and os.path.abspath(run) == os.path.abspath(wanted):
            return name
    hint = one_of(wanted, names)
    raise InputError(f"The baseline {shorten(wanted)} is not among the runs. {hint}")


def compare_each(
    scores: Mapping[str, RunScores], baseline: str, chosen: Choices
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
        Contest(scores[name], baseline, chosen.testing).add_details(results[name], chosen)
    if chosen.output:
        from longeval_cli.analysis.report.page import write_comparison  # loads Jinja

        write_comparison(results, scores, Path(chosen.output), chosen.tolerance)
    return results if chosen.per_query else {n: replace(results[n], per_query=()) for n in results}


def compare_scores(scores: RunScores, baseline: str, significance: Significance) -> Comparison:
    """The table for scores of at least one topic, wherever they come from."""
    contest = Contest(scores, baseline, significance) if baseline in scores.systems else None
    contrasts = {m: contest.contrasts(m) if contest else {} for m in scores.values}
    estimates = list(scores.estimates.values())
    provisional = [] if scores.judgments else estimates

    def system(row: int, name: str) -> System:
        measures = {}
        for measure, values in scores.values.items():
            draws = scores.draws[measure][row] if measure in scores.draws else None
            ends = significance.interval(values[row], standard_error(values[row], draws))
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
