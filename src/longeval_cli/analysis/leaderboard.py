"""A campaign's submissions in their places, by snapshot and over time, by the rule of `compare`."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from longeval_cli.analysis.comparison import Comparison, all_contrasts, compare_scores
from longeval_cli.analysis.evidence import Evidence, score_snapshots
from longeval_cli.analysis.scores import Basis, Holes, Scores, mean_rows
from longeval_cli.analysis.settings import new_queries
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.arrays import Reals
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.judging.submissions import Submission, open_campaign
from longeval_cli.snapshot.reader import open_release
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    import pyarrow as pa

MEASURES = ("ndcg_cut.10",)


@dataclass(frozen=True)
class Ranking:
    """A submission's places run from below all that have a star over it, to above all that it has
    a star over. `places` is ordered by `measure`, and the first is the comparison's baseline."""

    measure: str
    places: dict[str, tuple[int, int]]
    comparison: Comparison


@dataclass(frozen=True)
class Board:
    snapshots: list[str]  # several count equally
    all: Ranking
    new: Ranking | None  # on the queries without earlier public labels, if there are any


@dataclass(frozen=True)
class Leaderboard:
    collection: str | None
    submissions: list[Submission]
    snapshots: dict[str, Board]  # earliest first
    over_time: Board | None

    def to_table(self) -> "pa.Table":
        """The rows of the CSV: by snapshot, kind of queries, submission and measure."""
        from longeval_cli.analysis.report.leaderboard import as_rows  # which imports this module

        return arrow_table(*as_rows(self))


def leaderboard(
    release: str | Path,
    submissions: str | Path,
    measures: Iterable[str] = MEASURES,
    *,
    snapshots: Iterable[str] = (),
    withheld: str | Path | None = None,
    significance: Significance | None = None,
    level: int = 1,
    **evidence: Unpack[Evidence],
) -> Leaderboard:
    """Validate each folder or zip in `submissions`, and rank what passes by the first measure.

    The place over time needs a run of each of `snapshots`: by default those whose qrels are
    withheld, or else all that anyone submitted. `judgments` and the rest are as for `compare`.
    """
    measures = [measures] if isinstance(measures, str) else list(measures)
    first = mean_rows(measures[:1])[0].name
    everything = open_release(release, withheld)
    named = {snapshots} if isinstance(snapshots, str) else set(snapshots)
    known = [snapshot.name for snapshot in everything]
    for name in sorted(named.difference(known)):
        raise InputError(f"{release} has no snapshot {name!r}. {one_of(name, known)}")
    required = [s for s in everything if (s.name in named if named else s.is_withheld)]
    with open_campaign(submissions, everything, required) as campaign:
        runs = {s: each for s, each in campaign.runs.items() if each and s.has_qrels}
        for snapshot in (s for s, each in campaign.runs.items() if each and s not in runs):
            notice(f"{snapshot.name} is not ranked, as its qrels are withheld. See --withheld.")
        scores = score_snapshots(runs, measures, level, evidence) if runs else {}
    whole = {name: _settled_by(part, submissions) for name, part in scores.items()}
    new = {s.name: whole[s.name].on(new_queries(s, everything)) for s in runs}

    def board(names: list[str], systems: list[str]) -> Board:
        def ranking(parts: list[Scores]) -> Ranking:
            joined = parts[0] if len(names) == 1 else _mean_of(parts, systems)
            return _ranking(joined, first, significance or Significance())

        everywhere = ranking([whole[name] for name in names])
        if all(new[name].topics == whole[name].topics for name in names):
            return Board(names, everywhere, everywhere)
        parts = [new[name] for name in names if new[name].topics]
        return Board(names, everywhere, ranking(parts) if parts else None)

    boards = {name: board([name], part.systems) for name, part in whole.items()}
    counted = [snapshot.name for snapshot in campaign.required]
    complete = [each.name for each in campaign.submissions if {*counted} <= {*each.passed}]
    over_time = None
    if len(boards) > 1 and complete and {*counted} <= boards.keys():
        over_time = boards[counted[0]] if len(counted) == 1 else board(counted, complete)
    return Leaderboard(everything[-1].facts.collection, campaign.submissions, boards, over_time)


def _settled_by(scores: Scores, submissions: str | Path) -> Scores:
    """The `sample` command takes the folder, as runs from a zip are gone by then."""
    if not (command := scores.basis.settle):
        return scores
    options = command[command.rindex(" --snapshot ") :]
    settle = f"longeval-cli sample {shlex.quote(str(submissions))}{options}"
    return replace(scores, basis=replace(scores.basis, settle=settle))


def _ranking(scores: Scores, plain: str, significance: Significance) -> Ranking:
    """Each submission is the baseline once, so a star here is a star in `compare --baseline`."""
    estimates = {name: of for name, of in scores.basis.estimates.items() if of == plain}
    measure = next(iter(estimates), plain)
    means = scores.means(measure)
    order = sorted(means, key=lambda name: (-means[name], name))
    deciding = replace(
        scores,
        values={name: scores.values[name] for name in (plain, measure)},
        basis=replace(scores.basis, estimates=estimates),
    )
    above, below, is_open = dict.fromkeys(order, 0), dict.fromkeys(order, 0), False
    for place, name in enumerate(order[:-1]):
        contrasts = all_contrasts(deciding, name, significance)[measure]
        for other in order[place + 1 :]:
            above[other] += contrasts[other].significant
            below[name] += contrasts[other].significant
            is_open |= contrasts[other].open
    comparison = replace(
        compare_scores(scores, order[0], significance),
        measures=list(dict.fromkeys([measure, *scores.values])),
        ordered_by=measure if estimates else None,
        settle=scores.basis.settle if is_open else None,
    )
    for system in comparison.systems.values():  # tables take their columns' order from here
        for name in comparison.measures:
            system.measures[name] = system.measures.pop(name)
    places = {name: (1 + above[name], len(order) - below[name]) for name in order}
    return Ranking(measure, places, comparison)


@dataclass(frozen=True)
class _Parts:
    """Several snapshots' scores of the same systems, weighted so that each counts equally.

    A query that recurs is one topic, since its scores in two months are not independent.
    """

    parts: Sequence[Scores]
    rows: Sequence[Sequence[int]]  # of the systems, in each part
    topics: Mapping[str, int]

    def mean(self, values: Sequence[NDArray[Any]], weighted: bool = True) -> NDArray[Any]:
        """Each of `values` has its part's topics on the second axis."""
        total = np.zeros((len(values[0]), len(self.topics), *values[0].shape[2:]), values[0].dtype)
        for part, each in zip(self.parts, values, strict=True):
            weight = len(self.topics) / len(part.topics) / len(self.parts) if weighted else 1
            total[:, [self.topics[topic] for topic in part.topics]] += weight * each
        return total

    def of(self, arrays: Iterable[NDArray[Any]], weighted: bool = True) -> NDArray[Any]:
        return self.mean([a[rows] for a, rows in zip(arrays, self.rows, strict=True)], weighted)

    def best_leads(self, run: int, rival: int, measure: str) -> Iterator[Reals]:
        """As `Holes` gives them."""
        by_part = [
            cast(Holes, part.holes).best_leads(rows[run], rows[rival], measure)
            for part, rows in zip(self.parts, self.rows, strict=True)
        ]
        for leads in zip(*by_part, strict=True):
            yield self.mean([lead[None] for lead in leads])[0]


def _mean_of(parts: Sequence[Scores], systems: list[str]) -> Scores:
    """It is provisional until every part has judgments."""
    topics = sorted({topic for part in parts for topic in part.topics})
    rows = [[part.systems.index(system) for system in systems] for part in parts]
    joined = _Parts(parts, rows, {topic: place for place, topic in enumerate(topics)})
    judged = all(part.basis.judgments for part in parts)
    draws = {}
    for name in parts[0].draws if judged else ():
        count = min(part.draws[name].shape[2] for part in parts)
        draws[name] = joined.of(part.draws[name][:, :, :count] for part in parts)
    return Scores(
        systems,
        topics,
        {name: joined.of(part.values[name] for part in parts) for name in parts[0].values},
        joined.of((part.retrieved for part in parts), weighted=False),
        joined.of((part.judged for part in parts), weighted=False),
        cast(Holes, joined) if all(part.holes for part in parts) else None,
        draws,
        Basis(
            parts[0].basis.clicks,
            sum(part.basis.judgments for part in parts) if judged else 0,
            parts[0].basis.estimates,
            parts[0].basis.unestimated,
        ),
    )
