"""Systems against a baseline: the stars, the gate's verdicts, and the change in each query."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from longeval_cli.analysis.scores import Scores
from longeval_cli.analysis.significance import (
    TIE,
    Significance,
    defined,
    interval,
    standard_error,
    without_noise,
)
from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.arrays import Floats, Mask, Reals
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.snapshot.contents import FREQUENCY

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


class Contest:
    """Arrays have a row for each system but the baseline, and a column for each topic.

    One measure's tests are one family.
    """

    def __init__(self, scores: Scores, baseline: str, significance: Significance) -> None:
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
        leads, drawn, errors = self._leads(measure)
        raw = self.significance.p_values(leads, errors)
        corrected, found = self.significance.corrected(raw), {}
        for n, (name, lead) in enumerate(zip(self.systems, leads, strict=True)):
            passes = bool(corrected[n] <= self.alpha)
            if drawn is None:
                is_open = self._could_turn(measure, self.rows[n])
            else:
                is_open = not passes and self._could_pass(drawn[n])
            found[name] = Contrast(
                difference=defined(float(without_noise(mean(lead)))),
                interval=interval(lead, 1 - self.alpha, None if errors is None else errors[n]),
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

    def verdicts(self, measure: str, tolerance: float) -> list[Verdict]:
        """Worse by more than `tolerance` in every plausible case, in none, or else open."""

        def large(leads: Reals | Floats) -> Mask:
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

    def changes(self, measure: str) -> list[QueryChange]:
        """For each system, every topic, the worst loss first."""
        (leads, drawn, _), snapshot = self._leads(measure), self.scores.snapshot
        cases = np.stack(self._cases(measure, leads), axis=2) if drawn is None else drawn
        turned = np.sign(without_noise(cases)) != np.sign(leads)[:, :, None]
        is_open = (turned.mean(axis=2) > (0 if drawn is None else self.alpha)).tolist()
        texts = snapshot.queries if snapshot else {}
        traffic = snapshot.query_labels.get(FREQUENCY, {}) if snapshot else {}
        values, changes = self.scores.values[measure].tolist(), []
        for n, (name, row) in enumerate(zip(self.systems, self.rows, strict=True)):
            for at in np.argsort(leads[n], kind="stable").tolist():
                topic = self.scores.topics[at]
                figures = values[self.base][at], values[row][at], float(leads[n, at])
                about = name, topic, texts.get(topic), traffic.get(topic), measure
                changes.append(QueryChange(*about, *figures, is_open[n][at]))
        return changes

    def _cases(self, measure: str, leads: Reals) -> list[Reals]:
        """The leads as they are, if the holes favour each system, and if the baseline."""
        if (holes := self.scores.holes) is None:
            return [leads]
        best = zip(*(holes.best_leads(row, self.base, measure) for row in self.rows), strict=True)
        worst = zip(*(holes.best_leads(self.base, row, measure) for row in self.rows), strict=True)
        return [leads, *map(without_noise, best), *(-without_noise(case) for case in worst)]


def _loses(leads: Reals, test: Significance, errors: Reals | None = None) -> Mask:
    """Significantly. The same loss on every topic leaves t undefined, and is its limit, p = 0."""
    p, losing = test.p_values(leads, errors), leads.mean(axis=1) < -TIE
    p = np.where(np.isnan(p) & losing & (leads.shape[1] > 1), 0.0, p)
    return np.asarray(losing & (test.corrected(p) <= test.alpha))
