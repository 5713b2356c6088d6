"""All the checks, in the order of the report."""

from collections.abc import Collection, Mapping

import numpy as np

from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.trec.blocks import FilePath
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.validation import coverage
from longeval_cli.evaluation.validation.findings import COVERAGE, RANKS, WARNINGS, Tally
from longeval_cli.evaluation.validation.rankings import Rankings
from longeval_cli.evaluation.validation.report import FileSummary, Report
from longeval_cli.evaluation.validation.rows import Checked, check_file
from longeval_cli.support.errors import shorten

_ABSENT = Checked(FileSummary(), None, np.zeros(0))


def validate(
    qrels: FilePath | None = None,
    run: FilePath | None = None,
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

    `queries` and `documents` are a snapshot's ids, which the run must keep to. If `queries` maps
    them to texts, those match the queries of a Quepid or Workbench export. `limit` is the most
    findings to list for one code and file; all are counted.

    The evaluator accepts any pair whose report is `ok`, unless `allow_float_grades` let a
    `non_integer_relevance` pass.
    """
    if qrels is None and run is None:
        raise ParameterError("Name the qrels, a run or both: --qrels FILE, --run FILE.")
    if qrels == run == "-":
        raise ParameterError("Only one of the files can be standard input.")
    if run is None and (queries is not None or documents is not None or strict_ranks):
        raise ParameterError("--snapshot and --strict-ranks check a run. Name one with --run.")
    if require_judged and None in (qrels, run):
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
    judged = _ABSENT if qrels is None else check_file(qrels, QRELS, tally, texts)
    ranked = _ABSENT if run is None else check_file(run, RUN, tally)
    if ranked.table is not None:
        relevant = np.zeros(len(ranked.table), bool)
        if judged.table is not None:
            relevant = coverage.check_pair(judged.table, ranked.table, tally)
        if queries is not None:
            coverage.check_snapshot_queries(ranked.table, queries, tally)
        if documents is not None:
            coverage.check_snapshot_documents(ranked.table, documents, tally)
        rankings = Rankings(ranked.table, tally)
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
