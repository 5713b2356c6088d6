"""How far the results that have no label, the holes, could plausibly move a difference."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from longeval_cli.evaluation import Qrels
from longeval_cli.evaluation.arrays import Ints, Mask, Reals
from longeval_cli.evaluation.measures.measure import Row
from longeval_cli.evaluation.measures.rankings import Ranked, Rankings
from longeval_cli.judging.pool import TOP, Pool, Tops

DEEPEST = 100


def depth_of(row: Row) -> int:
    """How deep a measure's holes are looked at: to its cutoff, or else the top 10."""
    cutoff = row.arguments[0] if row.arguments else None
    return int(np.clip(cutoff, TOP, DEEPEST)) if isinstance(cutoff, int) else TOP


@dataclass(eq=False)
class Holes:
    """The runs in the order of `tops` and `rankings`.

    The best plausible case for a run is that each hole which it ranks above its rival is as good as
    the relevant labels are, and that no other hole is relevant.
    """

    tops: Tops
    rankings: Sequence[Rankings]
    qrels: Qrels
    rows: Sequence[Row]
    kept: Ints  # the topics to answer for
    _pools: dict[int, tuple[Pool, Mask]] = field(default_factory=dict)
    _leads: dict[tuple[int, int], dict[str, Reals]] = field(default_factory=dict)

    def best_lead(self, run: int, rival: int, measure: str) -> Reals:
        """By topic: the run's score less its rival's, in the best plausible case for the run."""
        if (run, rival) not in self._leads:
            filled = {d: self._filled(run, rival, d) for d in set(map(depth_of, self.rows))}
            self._leads[run, rival] = {
                row.name: np.subtract(*(_score(row, each) for each in filled[depth_of(row)]))
                for row in self.rows
            }
        return self._leads[run, rival][measure][self.kept]

    def _filled(self, run: int, rival: int, depth: int) -> list[Rankings]:
        if depth not in self._pools:
            pool = self.tops.pool(depth)
            self._pools[depth] = pool, ~(pool.values(self.qrels) >= 0)
        pool, is_hole = self._pools[depth]
        ours, theirs = pool.ranks(run), pool.ranks(rival)
        pairs = np.flatnonzero(is_hole & (ours > 0) & ((ours < theirs) | (theirs == 0)))
        grades = self._relevant_grades(len(pairs))
        return [
            self.rankings[each].with_relevant(
                Ranked(len(pool.topics), pool.topic[pairs], ranks[pairs], grades)
            )
            for each, ranks in ((run, ours), (rival, theirs))
        ]

    def _relevant_grades(self, count: int) -> Ints:
        """In the shares that the qrels have, evenly mixed, and the highest first."""
        ideal, level = self.rankings[0].ideal, max(self.rankings[0].level, 1)
        grades = np.sort(ideal.grade[ideal.grade >= level])[::-1]
        if not len(grades):
            return np.full(count, level)
        golden = (np.sqrt(5) - 1) / 2
        mixed: Ints = grades[(np.arange(count) * golden % 1 * len(grades)).astype(np.intp)]
        return mixed


def _score(row: Row, rankings: Rankings) -> Reals:
    assert row.measure.function is not None  # only `runid` has none, and it is no mean
    return row.measure.function(rankings, *row.arguments)
