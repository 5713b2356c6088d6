"""A campaign's submissions in their places, by snapshot and over time, by the rule of `compare`."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from longeval_cli.analysis.choices import Choices, on_new_queries
from longeval_cli.analysis.comparison import COLUMNS, Comparison, Contest, compare_scores
from longeval_cli.analysis.evidence import score_snapshots
from longeval_cli.analysis.formats import Rows, Tabular
from longeval_cli.analysis.run_scores import Holes, RunScores, mean_rows, requested
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.trec.loader import Sources
from longeval_cli.judging.submissions import Submission, open_campaign
from longeval_cli.snapshot.reader import open_release
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.terminal import notice

MEASURES = ("ndcg_cut.10",)


@dataclass(frozen=True)
class Standings:
    """A submission's places run from below all that have a star over it, to above all that it has
    a star over. `places` is ordered by `measure`, and the first is the comparison's baseline."""

    measure: str
    places: dict[str, tuple[int, int]]
    comparison: Comparison


@dataclass(frozen=True)
class Board:
    snapshots: list[str]  # several count equally
    all: Standings
    new: Standings | None  # on the queries without earlier public labels, if there are any


@dataclass(frozen=True)
class Leaderboard(Tabular):
    collection: str | None
    submissions: list[Submission]
    snapshots: dict[str, Board]  # earliest first
    over_time: Board | None

    @property
    def boards(self) -> list[tuple[str, Board]]:
        over_time = [("Over time", self.over_time)] if self.over_time else []
        return [*self.snapshots.items(), *over_time]

    def rows(self) -> Rows:
        places = ("snapshot", "queries", "best_place", "worst_place")
        return (*places, *COLUMNS), [
            row | dict(zip(places, (name, queries, *ranking.places[row["system"]]), strict=True))
            for name, board in self.boards
            for queries, ranking in (("all", board.all), ("new", board.new))
            if ranking
            for row in ranking.comparison.records(ranking.places)
        ]


def leaderboard(
    release: str | Path,
    submissions: str | Path,
    measures: Iterable[str] = MEASURES,
    *,
    snapshots: Iterable[str] = (),
    withheld: str | Path | None = None,
    significance: Significance | None = None,
    level: int = 1,
    judgments: Sources = (),
    model_grades: Sources = (),
    holes: str = "estimate",
) -> Leaderboard:
    """Validate each folder or zip in `submissions`, and rank what passes by the first measure.

    The place over time needs a run of each of `snapshots`: by default those whose qrels are
    withheld, or else all that anyone submitted. `judgments` and the rest are as for `compare`.
    """
    evidence = Choices(judgments=judgments, model_grades=model_grades, holes=holes).evidence
    measures, named = requested(measures), requested(snapshots)
    first, everything = mean_rows(measures[:1])[0].name, open_release(release, withheld)
    known, testing = [snapshot.name for snapshot in everything], significance or Significance()
    if wrong := min({*named} - {*known}, default=None):
        raise InputError(f"{release} has no snapshot {wrong!r}. {one_of(wrong, known)}")
    required = [s for s in everything if (s.name in named if named else s.is_withheld)]
    with open_campaign(submissions, everything, required) as campaign:
        runs = {s: each for s, each in campaign.runs.items() if each and s.has_qrels}
        for snapshot in (s for s, each in campaign.runs.items() if each and s not in runs):
            notice(f"{snapshot.name} is not ranked, as its qrels are withheld. See --withheld.")
        whole = score_snapshots(runs, measures, level, evidence) if runs else {}
    for scores in whole.values():  # `sample` takes the folder, as runs from a zip are gone by now
        scores.runs = shlex.quote(str(submissions))
    new = {name: on_new_queries(scores, everything) for name, scores in whole.items()}

    def board(names: list[str], systems: list[str]) -> Board:
        def ranking(parts: list[RunScores]) -> Standings:
            joined = _Mean(parts, systems).scores() if names[1:] else parts[0]
            return _ranking(joined, first, testing)

        everywhere = ranking([whole[name] for name in names])
        if all(new[name].topics == whole[name].topics for name in names):
            return Board(names, everywhere, everywhere)
        parts = [new[name] for name in names if new[name].topics]
        return Board(names, everywhere, ranking(parts) if parts else None)

    boards = {name: board([name], scores.systems) for name, scores in whole.items()}
    counted = [snapshot.name for snapshot in campaign.required]
    complete = [each.name for each in campaign.submissions if {*counted} <= {*each.passed}]
    over_time = None
    if len(boards) > 1 and complete and {*counted} <= boards.keys():
        over_time = board(counted, complete) if counted[1:] else boards[counted[0]]
    return Leaderboard(everything[-1].facts.collection, campaign.submissions, boards, over_time)


def _ranking(scores: RunScores, plain: str, significance: Significance) -> Standings:
    """Each submission is the baseline once, so a star here is a star in `compare --baseline`."""
    measure = scores.estimates.get(plain, plain)
    order = list(scores.means(measure))
    best, worst, is_open = dict.fromkeys(order, 1), dict.fromkeys(order, len(order)), False
    for place, name in enumerate(order[:-1]):
        contrasts = Contest(scores, name, significance).contrasts(measure)
        for other in order[place + 1 :]:
            best[other] += contrasts[other].significant
            worst[name] -= contrasts[other].significant
            is_open |= contrasts[other].open
    leading = replace(scores, values={measure: scores.values[measure]} | scores.values)
    comparison = compare_scores(leading, order[0], significance)
    comparison.ordered_by = scores.estimates.get(plain)
    comparison.settle = scores.settle if is_open else None
    return Standings(measure, {name: (best[name], worst[name]) for name in order}, comparison)


class _Mean:
    """Several snapshots' scores of the same systems, weighted so that each counts equally.

    A query that recurs is one topic, since its scores in two months are not independent.
    """

    def __init__(self, parts: Sequence[RunScores], systems: list[str]) -> None:
        self.systems, self.topics = systems, sorted({t for part in parts for t in part.topics})
        self.parts = {part: [*map(part.systems.index, systems)] for part in parts}  # their rows
        self.places = {topic: place for place, topic in enumerate(self.topics)}

    def _sum(self, arrays: Sequence[NDArray[Any]], weighted: bool = True) -> NDArray[Any]:
        """Each of `arrays` has its part's topics on the second axis."""
        total = np.zeros((len(arrays[0]), len(self.topics), *arrays[0].shape[2:]), arrays[0].dtype)
        for part, each in zip(self.parts, arrays, strict=True):
            weight = len(self.topics) / len(part.topics) / len(self.parts) if weighted else 1
            total[:, [self.places[topic] for topic in part.topics]] += weight * each
        return total

    def best_leads(self, run: int, rival: int, measure: str) -> Iterator[NDArray[Any]]:
        """As `Holes` gives them."""
        holes = ((part.holes, rows) for part, rows in self.parts.items() if part.holes)
        cases = (each.best_leads(rows[run], rows[rival], measure) for each, rows in holes)
        return (self._sum([lead[None] for lead in case])[0] for case in zip(*cases, strict=True))

    def scores(self) -> RunScores:
        """They are provisional until every part has judgments."""
        parts, first = self.parts.items(), next(iter(self.parts))
        judged, draws = all(part.judgments for part in self.parts), {}
        for name in first.draws if judged else ():
            count = min(part.draws[name].shape[2] for part in self.parts)
            draws[name] = self._sum([part.draws[name][rows, :, :count] for part, rows in parts])
        return replace(
            first,
            systems=self.systems,
            topics=self.topics,
            values={m: self._sum([p.values[m][rows] for p, rows in parts]) for m in first.values},
            retrieved=self._sum([part.retrieved[rows] for part, rows in parts], weighted=False),
            judged=self._sum([part.judged[rows] for part, rows in parts], weighted=False),
            holes=cast(Holes, self) if all(part.holes for part in self.parts) else None,
            draws=draws,
            judgments=sum(part.judgments for part in self.parts) if judged else 0,
            next_round=(),
        )
