"""What got worse than the baseline: a verdict on each system, and the change in each query."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from longeval_cli.analysis.scores import TIE, Scores, standard_error, without_noise
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.arrays import Floats, Mask, Reals
from longeval_cli.snapshot.contents import FREQUENCY

STATUSES = {"worse": 1, "open": 3, "untestable": 3, "passes": 0}  # the gravest first


@dataclass(frozen=True)
class Verdict:
    system: str
    measure: str
    difference: float | None
    outcome: str  # a key of `STATUSES`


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


def gravest(verdicts: Iterable[Verdict]) -> Verdict | None:
    return min(verdicts, key=lambda each: list(STATUSES).index(each.outcome), default=None)


def deciding(scores: Scores) -> list[str]:
    """The measures, nDCG first. Estimates stand for them once judgments give those a scale."""
    estimates = scores.basis.estimates
    instead = {plain: name for name, plain in estimates.items() if scores.basis.judgments}
    measures = [instead.get(name, name) for name in scores.values if name not in estimates]
    return sorted(measures, key=lambda name: "ndcg" not in name)


@dataclass(frozen=True)
class Gate:
    """Arrays have a row for each system but the baseline, and a column for each topic."""

    scores: Scores
    baseline: str
    significance: Significance
    tolerance: float = 0.0

    @property
    def systems(self) -> list[str]:
        return [name for name in self.scores.systems if name != self.baseline]

    def verdicts(self, measure: str) -> list[Verdict]:
        """Worse in every plausible case, in none, or else open."""
        leads, drawn = self._leads(measure), self._drawn(measure)
        if drawn is None:
            cases = [self._worse(case) for case in (leads, *self._extremes(measure))]
            surely, maybe = np.all(cases, axis=0), np.any(cases, axis=0)
            for estimate, plain in self.scores.basis.estimates.items():
                if plain == measure:  # as for a star, the estimate must bear it out
                    surely &= self._significant(self._leads(estimate))
        else:
            alpha, errors = self.significance.alpha, np.array([*map(standard_error, leads, drawn)])
            maybe = self._worse(leads, errors)
            surely = maybe & (self._large(drawn).mean(axis=1) >= 1 - alpha)
            quick = Significance("t", self.significance.correction, alpha)
            by_grading = Gate(self.scores, self.baseline, quick, self.tolerance)._worse
            share = np.mean([*map(by_grading, np.moveaxis(drawn, 2, 0))], axis=0)
            maybe |= (share > alpha) & np.ptp(drawn, axis=2).any(axis=1)
        means = leads.mean(axis=1)
        # With so few topics that a loss on each would pass, a pass says nothing.
        blind = self._large(leads) & ~self._significant(-np.ones_like(leads)) | np.isnan(means)
        outcomes = np.select([surely, blind, maybe], ["worse", "untestable", "open"], "passes")
        return [
            Verdict(name, measure, None if np.isnan(mean) else float(mean), str(outcome))
            for name, mean, outcome in zip(self.systems, means, outcomes, strict=True)
        ]

    def changes(self, measure: str) -> list[QueryChange]:
        """For each system, every topic, the worst loss first."""
        scores, leads, drawn = self.scores, self._leads(measure), self._drawn(measure)
        cases = np.stack([leads, *self._extremes(measure)], axis=2) if drawn is None else drawn
        turned = np.sign(without_noise(cases)) != np.sign(leads)[:, :, None]
        is_open = turned.mean(axis=2) > (0 if drawn is None else self.significance.alpha)
        snapshot = scores.basis.snapshot
        texts = snapshot.queries if snapshot else {}
        traffic = snapshot.query_labels.get(FREQUENCY, {}) if snapshot else {}
        before, changes = scores.of(self.baseline, measure), []
        for row, name in enumerate(self.systems):
            after = scores.of(name, measure)
            for at in np.argsort(leads[row], kind="stable").tolist():
                topic, figures = scores.topics[at], (before[at], after[at], leads[row, at])
                about = name, topic, texts.get(topic), traffic.get(topic), measure
                old, new, lead = map(float, figures)
                changes.append(QueryChange(*about, old, new, lead, bool(is_open[row, at])))
        return changes

    def _rows(self) -> tuple[Sequence[int], int]:
        place = self.scores.systems.index
        return [*map(place, self.systems)], place(self.baseline)

    def _leads(self, measure: str) -> Reals:
        rows, base = self._rows()
        return without_noise(self.scores.values[measure][rows] - self.scores.values[measure][base])

    def _drawn(self, measure: str) -> Floats | None:
        """The leads under each plausible grading, on a third axis."""
        (rows, base), draws = self._rows(), self.scores.draws.get(measure)
        return None if draws is None else draws[rows] - draws[base]

    def _extremes(self, measure: str) -> list[Reals]:
        """The leads if the holes favour the system, and if they favour the baseline."""
        if (holes := self.scores.holes) is None:
            return []
        rows, base = self._rows()
        best = zip(*(holes.best_leads(row, base, measure) for row in rows), strict=True)
        worst = zip(*(holes.best_leads(base, row, measure) for row in rows), strict=True)
        return [*map(without_noise, best), *(-without_noise(case) for case in worst)]

    def _worse(self, leads: Reals, errors: Reals | None = None) -> Mask:
        return self._large(leads) & self._significant(leads, errors)

    def _large(self, leads: Reals | Floats) -> Mask:
        large: Mask = leads.mean(axis=1, dtype=np.float64) < -self.tolerance - TIE
        return large

    def _significant(self, leads: Reals, errors: Reals | None = None) -> Mask:
        """Of a loss. The same one on every topic leaves t undefined, and is its limit, p = 0."""
        p, losing = self.significance.p_values(leads, errors), leads.mean(axis=1) < -TIE
        p = np.where(np.isnan(p) & losing & (leads.shape[1] > 1), 0.0, p)
        found: Mask = losing & (self.significance.corrected(p) <= self.significance.alpha)
        return found
