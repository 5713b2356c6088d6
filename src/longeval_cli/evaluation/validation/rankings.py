"""The checks on each topic's ranks and scores."""

from collections.abc import Callable

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.evaluation.validation.findings import Tally


class Rankings:
    """A run's rows, topic after topic in the order in which the file first names them."""

    def __init__(self, run: Table, tally: Tally) -> None:
        self._run, self._tally = run, tally
        codes = run.topics.codes
        heads = np.flatnonzero(changes(codes))
        firsts = heads[np.unique(codes[heads], return_index=True)[1]]
        turns = np.argsort(np.argsort(firsts)).astype(np.min_scalar_type(len(firsts)))[codes]
        self._rows = np.argsort(turns, kind="stable")
        self._turns = turns[self._rows]
        self._follows = ~changes(self._turns)[1:]  # whether place i + 1 is in the topic of place i

    def check_ranks(self, ranks: Reals) -> None:
        """The rank column by itself, in one section of the report."""
        given = ranks[self._rows]
        rising = ranks[self._sorted(ranks)]
        steps = np.diff(rising)
        again = self._follows & (steps == 0)
        self._list(
            "duplicate_rank",
            np.flatnonzero(again & changes(again)),
            lambda at: f"Several documents have the rank {rising[at]:.0f}.",
        )
        starts = np.flatnonzero(np.append(True, ~self._follows))
        unusual = rising[starts] > 1
        self._list(
            "unusual_rank_base",
            starts[unusual],
            lambda at: f"The ranks start at {rising[at]:.0f}, not at 0 or 1.",
        )
        gaps = self._first_of_topics(steps > 1)
        self._list(
            "non_contiguous_ranks",
            gaps[~unusual[self._turns[gaps]]],
            lambda at: f"The ranks jump from {rising[at]:.0f} to {rising[at + 1]:.0f}.",
        )
        self._list(
            "out_of_order_ranks",
            self._first_of_topics(given[1:] < given[:-1]),
            lambda at: f"The file lists rank {given[at]:.0f} before rank {given[at + 1]:.0f}.",
        )
        self._tally.end_section()

    def check_scores(self, ranks: Reals, relevant: Mask) -> None:
        """Where the order by score is not the one that was meant, or not that of every tool."""
        run = self._run
        rows = self._sorted(-run.values, ranks)
        scores, given = run.values[rows], ranks[rows]

        def names(at: int) -> str:
            return f"lines {run.lines[rows[at]]} and {run.lines[rows[at + 1]]}"

        self._list(
            "rank_score_mismatch",
            self._first_of_topics(given[1:] < given[:-1]),
            lambda at: (
                f"Rank {given[at]:.0f} scores {scores[at]}, but rank {given[at + 1]:.0f} only "
                f"{scores[at + 1]} ({names(at)}). Evaluators go by falling score, not by rank."
            ),
        )
        level = self._follows & (scores[1:] == scores[:-1])
        edges = np.flatnonzero(np.concatenate(([True], ~level, [True])))
        starts = np.flatnonzero(np.append(True, ~self._follows))
        ends = np.append(starts[1:], len(rows)) - 1
        self._list(
            "equal_scores",
            starts[(ends - starts > 1) & (scores[starts] == scores[ends])],
            lambda at: f"All documents score {scores[at]}. Evaluators order them by id, not rank.",
        )
        places = np.flatnonzero(relevant[rows])
        ties, firsts = np.unique(edges.searchsorted(places, "right") - 1, return_index=True)
        sizes = edges[ties + 1] - edges[ties]
        places, sizes = places[firsts][sizes > 1], sizes[sizes > 1]
        self._list(
            "score_tie",
            places,
            lambda at: (
                f"This relevant document is one of {sizes[places.searchsorted(at)]:,} that score "
                f"{scores[at]}. Their ids, descending, decide their order."
            ),
            documents=rows,
        )
        with np.errstate(over="ignore"):
            single = scores.astype(np.float32)
        self._list(
            "single_precision_tie",
            self._first_of_topics((single[1:] == single[:-1]) & ~level),
            lambda at: (
                f"The scores {scores[at]} and {scores[at + 1]} ({names(at)}) differ only past "
                "single precision. `eval` tells them apart; trec_eval 9 and pytrec_eval tie them."
            ),
        )
        self._tally.end_section()

    def _sorted(self, key: Reals, then: Reals | None = None) -> Ints:
        """The rows, by rising keys within each topic. Topics that are in order are not sorted."""
        keys = [column[self._rows] for column in (then, key) if column is not None]
        falls = keys[-1][1:] < keys[-1][:-1]
        if then is not None:
            falls |= (keys[1][1:] == keys[1][:-1]) & (keys[0][1:] < keys[0][:-1])
        places = np.flatnonzero(np.isin(self._turns, self._turns[self._first_of_topics(falls)]))
        if not len(places):
            return self._rows
        rows = self._rows.copy()
        rows[places] = rows[places[np.lexsort([by[places] for by in (*keys, self._turns)])]]
        return rows

    def _first_of_topics(self, pairs: Mask) -> Ints:
        """In each topic, the first place that is marked as a pair with the next."""
        places = np.flatnonzero(pairs & self._follows)
        return places[changes(self._turns[places])]

    def _list(
        self, code: str, places: Ints, describe: Callable[[int], str], documents: Ints | None = None
    ) -> None:
        run = self._run
        for at in self._tally.admit(code, places).tolist():
            self._tally.add(
                code,
                describe(at),
                query=run.topics.names[run.topics.codes[self._rows[at]]],
                document=None if documents is None else run.documents.texts(documents[[at]])[0],
                stage=int(self._turns[at]),
            )
