"""Finding what is wrong with a run or qrels before it is scored, in the order of the report."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from longeval_cli.evaluation.coverage import check_pair, check_qrels, check_snapshot
from longeval_cli.evaluation.failures import FormatError, NoCommonTopicError, ParameterError
from longeval_cli.evaluation.findings import Finding, Report
from longeval_cli.evaluation.trec.fields import Rows, name_of
from longeval_cli.evaluation.trec.layouts import QRELS, RUN, Layout, is_whole
from longeval_cli.evaluation.trec.loader import Scanner, Source, is_path, repeats
from longeval_cli.evaluation.trec.table import Table, decode, in_memory
from longeval_cli.support.arrays import Flags, Ints, Reals, changes
from longeval_cli.support.errors import shorten

__all__ = ["Finding", "Report", "validate"]

_METADATA = re.compile(rb"^[ \t]*#[ \t]*([\w.-]+)[ \t]*:[ \t]*(\S.*)", re.MULTILINE)
_COVERAGE = ("unknown_query", "missing_query", "missing_snapshot_query")
_RANKS = ("duplicate_rank", "unusual_rank_base", "non_contiguous_ranks", "out_of_order_ranks")
_MESSAGES = {  # of a row, and the next one
    "duplicate_rank": "Several documents have the rank {ranks[0]}.",
    "unusual_rank_base": "The ranks start at {ranks[0]}, not at 0 or 1.",
    "non_contiguous_ranks": "The ranks jump from {ranks[0]} to {ranks[1]}.",
    "out_of_order_ranks": "The file lists rank {ranks[0]} before rank {ranks[1]}.",
    "rank_score_mismatch": "Rank {ranks[0]} scores {scores[0]}, but rank {ranks[1]} only "
    "{scores[1]} ({lines}). Evaluators go by falling score, not by rank.",
    "equal_scores": "All documents score {scores[0]}. Evaluators order them by id, not rank.",
    "score_tie": "This relevant document is one of {tied:,} that score {scores[0]}. "
    "Their ids, descending, decide their order.",
    "single_precision_tie": "The scores {scores[0]} and {scores[1]} ({lines}) differ only past "
    "single precision. `eval` tells them apart; trec_eval 9 and pytrec_eval tie them.",
}
_WARNINGS = {  # by default; every other code is an error
    *_COVERAGE,
    *_MESSAGES,
    *("unjudged_document", "no_judged_document", "id_mismatch", "no_relevant_document"),
    *("model_grades", "relevant_document_outside_snapshot", "snapshot_without_documents"),
}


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
    lenient = _WARNINGS.union(["non_integer_relevance"] * allow_float_grades)
    strict = _COVERAGE * require_query_coverage + _RANKS * strict_ranks
    report = Report(lenient.difference(strict, ["unjudged_document"] * require_judged), limit)

    texts = queries if isinstance(queries, Mapping) else None
    judged = None if qrels is None else _Inspector(qrels, QRELS, report).check(texts)
    if run is not None and (ranked := (inspector := _Inspector(run, RUN, report)).check()):
        relevant = check_pair(judged, ranked, report) if judged else np.zeros(0, int)
        check_snapshot(ranked, queries, documents, report)
        order = _Order(ranked, inspector.ranks, report)
        if is_path(run):
            order.check_ranks()
        order.check_scores(relevant)
    if judged:
        check_qrels(judged, documents, report)

    files = {"qrels": report.qrels, "run": report.run}
    tasks = {name: file.metadata.get("task") for name, file in files.items() if file.path}
    if len({*tasks.values()} - {None}) > 1:
        ours, theirs = map(shorten, tasks.values())
        report.add("task_mismatch", f"The task is {ours} in the qrels, {theirs} in the run.")
    for name, task in () if expected_task is None else tasks.items():
        if task is None:
            message = f"No task is named in the {name}. Add the line '# task: {expected_task}'."
            report.add("missing_task_metadata", message)
        elif task != expected_task:
            message = f"The task in the {name} is {shorten(task)}, not {shorten(expected_task)}."
            report.add("unexpected_task", message)
    return report


class _Inspector(Scanner):
    """Reports each row that `eval` refuses, and those with a bad rank or spare columns too."""

    def __init__(self, source: Source, layout: Layout, report: Report) -> None:
        name = name_of(source) if is_path(source) else f"the {layout.name}"
        super().__init__(name, layout, report)
        self._source, self._ranks, self._all_utf8 = source, bytearray(), True
        self._file = report.run if layout is RUN else report.qrels
        self._file.path = name

    def check(self, queries: Mapping[str, str] | None = None) -> Table | None:
        """The sound rows without repeats, if there are any. It sets their `ranks`."""
        source, layout, report, table = self._source, self.layout, self.report, None
        # By line: first the findings on a row's shape, then on its values, then on the whole.
        with report.section(lambda found: (not found.line, bool(found.query_id), found.line or 0)):
            try:
                table = self.read(source, queries) if is_path(source) else self._in_memory(source)
            except NoCommonTopicError as error:
                report.add("no_common_query", str(error), self.name)
            except FormatError as error:
                code = "file_read_error" if is_path(source) else "malformed_row"
                report.add(code, str(error), self.name)
            if not self.has_rows and (is_path(source) or table is not None):
                message = f"There is no {layout.name} row: {' '.join(layout.columns)}."
                report.add(f"empty_{layout.name}", message, self.name)
            if not table:
                return None
            if table.origin.graded_by == "model":
                message = "These are a model's grades, not a person's judgments."
                report.add("model_grades", message, self.name)
            again, first = repeats(table)
            code = "duplicate_run_document" if layout is RUN else "duplicate_judgement"
            rows = report.admit(code, again)
            for row, earlier, pair in zip(rows, first, table.pairs(rows), strict=False):
                message = (
                    f"{table.unit.capitalize()} {table.lines[earlier]} has this pair already, "
                    f"with the {layout.value} {table.values[earlier]:.15g}. Keep one."
                )
                report.add(code, message, self.name, int(table.lines[row]), *pair)
        ranks = np.frombuffer(self._ranks) if self._ranks else np.zeros(len(table))
        if len(again):
            table, ranks = table.without(again), np.delete(ranks, again)
        self._file.queries, self._file.rows, self.ranks = len(table.topics.names), len(table), ranks
        return table

    def _in_memory(self, source: Source) -> Table:
        if isinstance(source, Mapping):
            source = {topic: rows for topic, rows in source.items() if rows != {}}
        table = in_memory(source, replace(self.layout, whole=False))
        for value in table.values[~self.layout.accepts(table.values)].tolist():
            code = "non_integer_relevance" if is_whole(np.trunc(value)) else "invalid_relevance"
            self.report.add(code, f"The {self.layout.refusal(value)}", self.name)
        self.has_rows = len(table) > 0
        return table

    def add(self, block: bytes) -> None:
        line, at = self.next_line, 0
        for match in _METADATA.finditer(block) if b"#" in block else ():
            line, at = line + block.count(b"\n", at, match.start()), match.start()
            key, value = match[1].decode().lower(), decode(match[2].strip())
            if (earlier := self._file.metadata.get(key, value)) != value:
                message = f"{shorten(key)} is {shorten(value)} here, but {shorten(earlier)} above."
                self.report.add("conflicting_metadata", message, self.name, line)
            self._file.metadata[key] = value
        try:
            if self._all_utf8:
                block.decode()
        except UnicodeDecodeError as error:
            self._all_utf8, line = False, self.next_line + block.count(b"\n", 0, error.start)
            message = f"The byte {block[error.start]:#x} is not UTF-8. Save the file as UTF-8."
            self.report.add("file_read_error", message, self.name, line)
        super().add(block)

    def malformed(self, rows: Rows) -> Flags:
        return np.not_equal(rows.widths, len(self.layout.columns))

    def sound(self, rows: Rows, values: Reals) -> Flags:
        if self.layout is not RUN:
            sound = is_whole(np.trunc(values))
            self.flag("invalid_relevance", rows, ~sound, "grade")
            self.flag("non_integer_relevance", rows, sound & ~is_whole(values), "grade")
            return sound
        ranks = self.column(rows, "rank").naturals()
        ranked, scored = ~np.isnan(ranks), np.isfinite(values)
        self.flag("invalid_rank", rows, ~ranked, "rank")
        self.flag("invalid_score", rows, ranked & ~scored, "score")
        self._ranks += ranks[ranked & scored].data
        return ranked & scored


class _Order:
    """A run's rows in three orders, each with the topics as the file first names them."""

    def __init__(self, run: Table, ranks: Reals, report: Report) -> None:
        self._run, self._ranks, self._report, codes = run, ranks, report, run.topics.codes
        firsts = np.unique(codes, return_index=True)[1].astype(np.int32)
        turns = dict(zip(run.topics.names, firsts.tolist(), strict=True))
        self._section = partial(report.section, lambda found: turns[found.query_id])
        self._listed = firsts[codes].argsort(kind="stable")
        self._topics = firsts[codes[self._listed]]
        self._starts = np.flatnonzero(changes(self._topics))
        self._by_rank = self._sorted(self._listed, ranks)
        self._by_score = self._sorted(self._by_rank, -run.values)

    def check_ranks(self) -> None:
        """The rank column by itself."""
        rows, topics, listed = self._by_rank, self._topics, self._listed
        ranks = self._ranks[rows]
        again = ~changes(topics, ranks)[1:]
        unusual, gaps = self._starts[ranks[self._starts] > 1], self._first(np.diff(ranks) > 1)
        with self._section():
            self._list("duplicate_rank", rows, np.flatnonzero(again & changes(again)))
            self._list("unusual_rank_base", rows, unusual)
            self._list("non_contiguous_ranks", rows, gaps[~np.isin(topics[gaps], topics[unusual])])
            self._list("out_of_order_ranks", listed, self._first(np.diff(self._ranks[listed]) < 0))

    def check_scores(self, relevant: Ints) -> None:
        """Where the order by score is not the one that was meant, or not that of every tool."""
        rows, starts = self._by_score, self._starts
        scores, ends = self._run.values[rows], np.append(starts[1:], len(rows)) - 1
        flat = (ends - starts > 1) & (scores[starts] == scores[ends])
        edges = np.append(np.flatnonzero(changes(self._topics, scores)), len(rows))
        places = np.flatnonzero(np.isin(rows, relevant, kind="table"))
        ties, firsts = np.unique(edges.searchsorted(places, "right") - 1, return_index=True)
        sizes = edges[ties + 1] - edges[ties]
        with self._section(), np.errstate(over="ignore"):
            self._list("rank_score_mismatch", rows, self._first(np.diff(self._ranks[rows]) < 0))
            self._list("equal_scores", rows, starts[flat])
            self._list("score_tie", rows, places[firsts][sizes > 1], sizes[sizes > 1])
            blurred = changes(scores) & ~changes(scores.astype(np.float32))
            self._list("single_precision_tie", rows, self._first(blurred[1:]))

    def _sorted(self, rows: Ints, keys: Reals) -> Ints:
        """By rising keys within each topic. Most runs stand so already."""
        in_order = not len(self._first(np.diff(keys[rows]) < 0))
        return rows if in_order else rows[np.lexsort((keys[rows], self._topics))]

    def _first(self, pairs: Flags) -> Ints:
        """In each topic, the first place that is marked as a pair with the topic's next."""
        places = np.flatnonzero(pairs & ~changes(self._topics)[1:])
        return places[changes(self._topics[places])]

    def _list(self, code: str, rows: Ints, places: Ints, sizes: Ints | None = None) -> None:
        """Report these places of `rows`. With the `sizes` of their ties, name the documents."""
        run, places = self._run, self._report.admit(code, places)
        for number, (topic, document) in enumerate(run.pairs(rows[places])):
            pair = rows.take(places[number] + np.arange(2), mode="clip")
            message = _MESSAGES[code].format(
                ranks=self._ranks[pair].astype(int),
                scores=run.values[pair],
                lines=f"{run.unit}s {run.lines[pair[0]]} and {run.lines[pair[1]]}",
                tied=None if sizes is None else sizes[number],
            )
            self._report.add(code, message, None, None, topic, None if sizes is None else document)
