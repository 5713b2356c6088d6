"""All the checks, in the order of the report."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes
from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.findings import FileSummary, Finding, Report, Tally
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.trec.reader import Source, is_path
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.evaluation.validation import coverage
from longeval_cli.evaluation.validation.rows import Checked, check_source
from longeval_cli.support.errors import shorten

_COVERAGE = ("unknown_query", "missing_query", "missing_snapshot_query")
_RANKS = ("duplicate_rank", "unusual_rank_base", "non_contiguous_ranks", "out_of_order_ranks")
_MESSAGES = {  # of a row, and the next one
    "duplicate_rank": "Several documents have the rank {rank}.",
    "unusual_rank_base": "The ranks start at {rank}, not at 0 or 1.",
    "non_contiguous_ranks": "The ranks jump from {rank} to {next_rank}.",
    "out_of_order_ranks": "The file lists rank {rank} before rank {next_rank}.",
    "rank_score_mismatch": "Rank {rank} scores {score}, but rank {next_rank} only {next_score} "
    "({lines}). Evaluators go by falling score, not by rank.",
    "equal_scores": "All documents score {score}. Evaluators order them by id, not rank.",
    "score_tie": "This relevant document is one of {size:,} that score {score}. "
    "Their ids, descending, decide their order.",
    "single_precision_tie": "The scores {score} and {next_score} ({lines}) differ only past "
    "single precision. `eval` tells them apart; trec_eval 9 and pytrec_eval tie them.",
}
_WARNINGS = {  # by default; every other code is an error
    *_COVERAGE,
    *_MESSAGES,
    *("unjudged_document", "no_judged_document", "id_mismatch", "no_relevant_document"),
    *("model_grades", "relevant_document_outside_snapshot", "snapshot_without_documents"),
}


class _Order:
    """A run's rows, topic after topic in the order in which the file first names them.

    Each check is a section of the report, in that order too.
    """

    def __init__(self, run: Table, ranks: Reals, tally: Tally) -> None:
        self._run, self._ranks, self._tally, codes = run, ranks, tally, run.topics.codes
        heads = np.flatnonzero(changes(codes))
        firsts = heads[np.unique(codes[heads], return_index=True)[1]]
        turns = np.argsort(np.argsort(firsts)).astype(np.min_scalar_type(len(firsts)))
        self._turn_of: dict[str, int] = dict(zip(run.topics.names, turns.tolist(), strict=True))
        self._rows = np.argsort(turns[codes], kind="stable")
        self._turns = turns[codes[self._rows]]
        self._follows = ~changes(self._turns)[1:]  # whether place i + 1 is in the topic of place i
        self._starts = np.flatnonzero(changes(self._turns))

    def turn(self, finding: Finding) -> int:
        return self._turn_of[finding.query_id or ""]

    def check_ranks(self) -> None:
        """The rank column by itself."""
        given, rows = self._ranks[self._rows], self._sorted(self._ranks)
        rising = self._ranks[rows]
        again = self._follows & (rising[1:] == rising[:-1])
        self._list("duplicate_rank", rows, np.flatnonzero(again & changes(again)))
        unusual, gaps = rising[self._starts] > 1, self._first_of_topics(np.diff(rising) > 1)
        self._list("unusual_rank_base", rows, self._starts[unusual])
        self._list("non_contiguous_ranks", rows, gaps[~unusual[self._turns[gaps]]])
        self._list("out_of_order_ranks", self._rows, self._first_of_topics(given[1:] < given[:-1]))

    def check_scores(self, relevant: Mask) -> None:
        """Where the order by score is not the one that was meant, or not that of every tool."""
        rows = self._sorted(1j * self._ranks - self._run.values)  # by the real part first
        scores, given = self._run.values[rows], self._ranks[rows]
        self._list("rank_score_mismatch", rows, self._first_of_topics(given[1:] < given[:-1]))
        starts, ends = self._starts, np.append(self._starts[1:], len(rows)) - 1
        flat = (ends - starts > 1) & (scores[starts] == scores[ends])
        self._list("equal_scores", rows, starts[flat])
        edges = np.append(np.flatnonzero(changes(self._turns, scores)), len(rows))
        places = np.flatnonzero(relevant[rows])
        ties, firsts = np.unique(edges.searchsorted(places, "right") - 1, return_index=True)
        sizes = edges[ties + 1] - edges[ties]
        self._list("score_tie", rows, places[firsts][sizes > 1], sizes[sizes > 1])
        with np.errstate(over="ignore"):
            blurred = changes(scores) & ~changes(scores.astype(np.float32))
        self._list("single_precision_tie", rows, self._first_of_topics(blurred[1:]))

    def _sorted(self, keys: NDArray[Any]) -> Ints:
        """The rows, by rising keys within each topic. Topics that are in order are not sorted."""
        keys, turns, rows = keys[self._rows], self._turns, self._rows
        places = np.flatnonzero(np.isin(turns, turns[self._first_of_topics(keys[1:] < keys[:-1])]))
        rows = rows.copy() if len(places) else rows
        rows[places] = rows[places[np.lexsort((keys[places], turns[places]))]]
        return rows

    def _first_of_topics(self, pairs: Mask) -> Ints:
        """In each topic, the first place that is marked as a pair with the next."""
        places = np.flatnonzero(pairs & self._follows)
        return places[changes(self._turns[places])]

    def _list(self, code: str, rows: Ints, places: Ints, sizes: Ints | None = None) -> None:
        """Report these places of `rows`. With the `sizes` of their ties, name the documents."""
        run = self._run
        for number, at in enumerate(self._tally.admit(code, places)):
            row, following = pair = rows.take([at, at + 1], mode="clip")
            message = _MESSAGES[code].format(
                rank=int(self._ranks[row]),
                next_rank=int(self._ranks[following]),
                score=run.values[row],
                next_score=run.values[following],
                lines=f"{run.unit}s {run.lines[row]} and {run.lines[following]}",
                size=None if sizes is None else sizes[number],
            )
            document = None if sizes is None else run.documents.texts(pair)[0]
            self._tally.add(code, message, None, None, run.topics.at(row), document)


def validate(
    qrels: Source | None = None,
    run: Source | None = None,
    *,
    queries: Collection[str] | None = None,
    documents: Collection[str] | None = None,
    require_query_coverage: bool = False,
    require_judged: bool = False,
    strict_ranks: bool = False,
    allow_float_grades: bool = False,
    expected_task: str | None = None,
    limit: int | None = None,
) -> Report:
    """Check qrels, a run or both. Whatever is wrong with them is a finding, not an exception.

    Dicts and data frames are checked as `evaluate` reads them, so without ranks, and up to their
    first bad id or number.

    `queries` and `documents` are a snapshot's ids, which the run must keep to. If `queries` maps
    them to texts, those match the queries of a Quepid or Workbench export. `limit` is the most
    findings to list for one code and file; all are counted.

    The evaluator accepts any pair whose report is `ok`, unless `allow_float_grades` let a
    `non_integer_relevance` pass.
    """
    if qrels is None and run is None:
        raise ParameterError("Name the qrels, a run or both: --qrels FILE, --run FILE.")
    if is_path(qrels) and is_path(run) and qrels == run == "-":
        raise ParameterError("Only one of the files can be standard input.")
    if run is None and (queries is not None or documents is not None or strict_ranks):
        raise ParameterError("--snapshot and --strict-ranks check a run. Name one with --run.")
    if require_judged and (qrels is None or run is None):
        raise ParameterError("--require-judged needs both --qrels and --run.")
    if require_query_coverage and (run is None or (qrels is None and queries is None)):
        raise ParameterError("--require-query-coverage needs --run, and --qrels or --snapshot.")
    warnings = _WARNINGS.difference(
        _COVERAGE * require_query_coverage,
        _RANKS * strict_ranks,
        ["unjudged_document"] * require_judged,
    )
    tally = Tally(warnings.union(["non_integer_relevance"] * allow_float_grades), limit)

    texts = queries if isinstance(queries, Mapping) else None
    judged = Checked() if qrels is None else check_source(qrels, QRELS, tally, texts)
    ranked = Checked() if run is None else check_source(run, RUN, tally)
    if ranked.table:
        relevant = np.zeros(len(ranked.table), bool)
        if judged.table:
            relevant = coverage.check_pair(judged.table, ranked.table, tally)
        coverage.check_snapshot(ranked.table, queries, documents, tally)
        order = _Order(ranked.table, ranked.ranks, tally)
        if is_path(run):
            with tally.section(order.turn):
                order.check_ranks()
        with tally.section(order.turn):
            order.check_scores(relevant)
    if judged.table:
        coverage.check_qrels(judged.table, documents, tally)
    _check_tasks(judged.summary, ranked.summary, expected_task, tally)
    counts = dict(+tally.counts)
    severities = {code: tally.severity(code) for code in counts}
    return Report(judged.summary, ranked.summary, tally.findings, counts, severities)


def _check_tasks(qrels: FileSummary, run: FileSummary, expected: str | None, tally: Tally) -> None:
    tasks = qrels.metadata.get("task"), run.metadata.get("task")
    if None not in tasks and tasks[0] != tasks[1]:
        message = f"The task is {shorten(tasks[0])} in the qrels, {shorten(tasks[1])} in the run."
        tally.add("task_mismatch", message)
    for name, file, task in zip(("qrels", "run"), (qrels, run), tasks, strict=True):
        if expected is None or file.path is None:
            continue
        if task is None:
            message = f"No task is named in the {name}. Add the line '# task: {expected}'."
            tally.add("missing_task_metadata", message)
        elif task != expected:
            message = f"The task in the {name} is {shorten(task)}, not {shorten(expected)}."
            tally.add("unexpected_task", message)
