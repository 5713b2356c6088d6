"""Finding the rows of a run that the qrels judge."""

import numpy as np

from longeval_cli.evaluation.arrays import Ints
from longeval_cli.evaluation.trec.table import Table


class Matcher:
    """An index of qrels by the hash of (topic, document), made once for any number of runs."""

    def __init__(self, qrels: Table) -> None:
        self._qrels = qrels
        self._topics = {name: code for code, name in enumerate(qrels.topics.names)}
        self._order = np.argsort(qrels.keys)
        self._keys = qrels.keys[self._order]
        # Most retrieved documents are not judged. A sparse table of bits spares them the search.
        self._shift = np.uint64(64 - min(len(qrels).bit_length() + 4, 26))
        self._present = np.zeros(1 << 64 - int(self._shift), bool)
        self._present[self._keys >> self._shift] = True

    def topics(self, run: Table) -> Ints:
        """The qrels' code for each of the run's topics, or -1."""
        return np.array([self._topics.get(name, -1) for name in run.topics.names], np.intp)

    def match(self, run: Table) -> tuple[Ints, Ints]:
        """The rows of the run and of the qrels that hold the same topic and document."""
        qrels, topics = self._qrels, self.topics(run)
        rows = np.flatnonzero(self._present[(run.keys >> self._shift).view(np.intp)])
        order = np.argsort(run.keys[rows])  # searching in order is several times faster
        at = np.empty_like(rows)
        at[order] = np.searchsorted(self._keys, run.keys[rows[order]])
        found, partners = [rows[:0]], [rows[:0]]
        while len(
            rows
        ):  # goes round again where qrels rows share a hash, as those of several groups do
            hit = (at < len(qrels)) & (self._keys.take(at, mode="clip") == run.keys[rows])
            rows, at = rows[hit], at[hit]
            judged = self._order[at]
            same = run.documents.same(rows, qrels.documents, judged)
            same &= topics[run.topics.codes[rows]] == qrels.topics.codes[judged]
            found.append(rows[same])
            partners.append(judged[same])
            at += 1
        return np.concatenate(found), np.concatenate(partners)
