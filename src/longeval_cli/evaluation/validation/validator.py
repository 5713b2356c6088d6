"""All the checks, in the order of the report."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask, Reals, changes
from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.trec.reader import Source, is_path
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.evaluation.validation import coverage
from longeval_cli.evaluation.validation.findings import (
    COVERAGE,
    RANKS,
    WARNINGS,
    FileSummary,
    Report,
    Tally,
)
from longeval_cli.evaluation.validation.rows import Checked, check_source
from longeval_cli.support.errors import shorten


class _Order:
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
            return f"{run.unit}s {run.lines[rows[at]]} and {run.lines[rows[at + 1]]}"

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


_ABSENT = Checked(FileSummary(), None, np.zeros(0))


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
    warnings = WARNINGS.difference(
        COVERAGE * require_query_coverage,
        RANKS * strict_ranks,
        ["unjudged_document"] * require_judged,
    ).union(["non_integer_relevance"] * allow_float_grades)
    tally = Tally(warnings, limit)

    texts = queries if isinstance(queries, Mapping) else None
    judged = _ABSENT if qrels is None else check_source(qrels, QRELS, tally, texts)
    ranked = _ABSENT if run is None else check_source(run, RUN, tally)
    if ranked.table is not None:
        relevant = np.zeros(len(ranked.table), bool)
        if judged.table is not None:
            relevant = coverage.check_pair(judged.table, ranked.table, tally)
        if queries is not None:
            coverage.check_snapshot_queries(ranked.table, queries, tally)
        if documents is not None:
            coverage.check_snapshot_documents(ranked.table, documents, tally)
        rankings = _Order(ranked.table, tally)
        if is_path(run):
            rankings.check_ranks(ranked.ranks)
        rankings.check_scores(ranked.ranks, relevant)
    if judged.table is not None:
        coverage.check_relevant(judged.table, tally)
        if documents:
            coverage.check_snapshot_qrels(judged.table, documents, tally)
    _check_tasks(judged.summary, ranked.summary, expected_task, tally)
    severities = {code: tally.severity(code) for code in tally.counts}
    return Report(judged.summary, ranked.summary, tally.findings, dict(tally.counts), severities)


def _check_tasks(qrels: FileSummary, run: FileSummary, expected: str | None, tally: Tally) -> None:
    tasks = qrels.metadata.get("task"), run.metadata.get("task")
    if None not in tasks and tasks[0] != tasks[1]:
        message = f"The task is {shorten(tasks[0])} in the qrels, {shorten(tasks[1])} in the run."
        tally.one("task_mismatch", message)
    for name, file, task in zip(("qrels", "run"), (qrels, run), tasks, strict=True):
        if expected is None or file.path is None:
            continue
        if task is None:
            message = f"No task is named in the {name}. Add the line '# task: {expected}'."
            tally.one("missing_task_metadata", message)
        elif task != expected:
            message = f"The task in the {name} is {shorten(task)}, not {shorten(expected)}."
            tally.one("unexpected_task", message)
    tally.end_section()
