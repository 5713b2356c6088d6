"""The checks on one file's lines, made while the evaluator's scanner reads them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longeval_cli.evaluation.arrays import Mask, Reals
from longeval_cli.evaluation.errors import FormatError, NoCommonTopicError
from longeval_cli.evaluation.findings import FileSummary, Tally
from longeval_cli.evaluation.trec.fields import FilePath, Rows
from longeval_cli.evaluation.trec.layouts import RUN, Layout, is_whole
from longeval_cli.evaluation.trec.reader import Scanner, Source, is_path, repeats
from longeval_cli.evaluation.trec.table import Table, decode, in_memory
from longeval_cli.support.errors import shorten

_METADATA = re.compile(rb"^[ \t]*#[ \t]*([\w.-]+)[ \t]*:[ \t]*(\S.*)", re.MULTILINE)


class Checked(NamedTuple):
    """A file's sound rows, without repeats. `table` is None if it has none."""

    summary: FileSummary = FileSummary()
    table: Table | None = None
    ranks: Reals = np.zeros(0)  # of a run's rows


def check_source(
    source: Source, layout: Layout, tally: Tally, queries: Mapping[str, str] | None = None
) -> Checked:
    """The findings come by line: first on a row's shape, then on its values, then on the whole."""
    with tally.section(lambda found: (not found.line, bool(found.query_id), found.line or 0)):
        if is_path(source):
            summary, table, ranks = _Inspector(source, layout, tally).check(queries)
        else:
            summary, table, ranks = _check_in_memory(source, layout, tally)
        if not table:
            return Checked(summary)
        again, first = repeats(table)
        code = "duplicate_run_document" if layout is RUN else "duplicate_judgement"
        rows = tally.admit(code, again)
        for row, earlier, document in zip(rows, first, table.documents.texts(rows), strict=False):
            message = (
                f"{table.unit.capitalize()} {table.lines[earlier]} has this pair already, with the "
                f"{layout.value} {table.values[earlier]:.15g}. Keep one."
            )
            line = int(table.lines[row])
            tally.add(code, message, table.source, line, table.topics.at(row), document)
    if len(again):
        kept = np.delete(np.arange(len(table)), again)
        table, ranks = table.take(kept), ranks[kept] if layout is RUN else ranks
    return Checked(replace(summary, queries=len(table.topics.names), rows=len(table)), table, ranks)


def _check_in_memory(source: Source, layout: Layout, tally: Tally) -> Checked:
    name = f"the {layout.name}"
    if isinstance(source, Mapping):
        source = {topic: rows for topic, rows in source.items() if rows != {}}
    try:
        table = in_memory(source, replace(layout, whole=False))
    except FormatError as error:
        tally.add("malformed_row", str(error), name)
        return Checked(FileSummary(name))
    if not table:
        tally.add(f"empty_{layout.name}", "There is no row.", name)
    for value in table.values[~layout.accepts(table.values)].tolist():
        code = "non_integer_relevance" if is_whole(np.trunc(value)) else "invalid_relevance"
        tally.add(code, f"The {layout.refusal(value)}", name)
    return Checked(FileSummary(name), table, np.zeros(len(table)))


class _Inspector(Scanner):
    """Reports each row that `eval` refuses, and those with a bad rank or spare columns too."""

    def __init__(self, path: FilePath, layout: Layout, tally: Tally) -> None:
        super().__init__(path, layout, tally)
        self._metadata: dict[str, str] = {}
        self._ranks, self._all_utf8 = bytearray(), True

    def check(self, queries: Mapping[str, str] | None) -> Checked:
        layout, source, table = self.layout, self.source, None
        try:
            table = self.read(queries)
        except (FormatError, NoCommonTopicError) as error:
            code = "file_read_error" if isinstance(error, FormatError) else "no_common_query"
            self.tally.add(code, str(error), source)
        if table and table.origin.graded_by == "model":
            message = "These are a model's grades, not a person's judgments."
            self.tally.add("model_grades", message, source)
        if not self.has_rows:
            message = f"The file has no {layout.name} row: {' '.join(layout.columns)}."
            self.tally.add(f"empty_{layout.name}", message, source)
        summary = FileSummary(source, metadata=self._metadata)
        return Checked(summary, table, np.frombuffer(self._ranks))

    def add(self, block: bytes) -> None:
        line, at = self.next_line, 0
        for match in _METADATA.finditer(block) if b"#" in block else ():
            line, at = line + block.count(b"\n", at, match.start()), match.start()
            key, value = match[1].decode().lower(), decode(match[2].strip())
            if (earlier := self._metadata.get(key, value)) != value:
                message = f"{shorten(key)} is {shorten(value)} here, but {shorten(earlier)} above."
                self.tally.add("conflicting_metadata", message, self.source, line)
            self._metadata[key] = value
        try:
            if self._all_utf8:
                block.decode()
        except UnicodeDecodeError as error:
            self._all_utf8, line = False, self.next_line + block.count(b"\n", 0, error.start)
            message = f"The byte {block[error.start]:#x} is not UTF-8. Save the file as UTF-8."
            self.tally.add("file_read_error", message, self.source, line)
        super().add(block)

    def malformed(self, rows: Rows) -> Mask:
        return np.not_equal(rows.widths, len(self.layout.columns))

    def sound(self, rows: Rows, values: Reals) -> Mask:
        layout = self.layout
        if layout is not RUN:
            sound = is_whole(np.trunc(values))
            self.report("invalid_relevance", rows, ~sound, layout.bad_value, "grade")
            fractional = sound & ~is_whole(values)
            self.report("non_integer_relevance", rows, fractional, _fractional, "grade")
            return sound
        ranks = self.column(rows, "rank").naturals()
        ranked, scored = ~np.isnan(ranks), np.isfinite(values)
        self.report("invalid_rank", rows, ~ranked, layout.bad_rank, "rank")
        self.report("invalid_score", rows, ranked & ~scored, layout.bad_value, "score")
        self._ranks += ranks[ranked & scored].data
        return ranked & scored


def _fractional(value: str, _first: bool) -> str:
    return (
        f"The grade {shorten(value)} is fractional: `eval` refuses the file, and trec_eval drops "
        "the fraction without a word. Round the grades, or scale them to whole numbers."
    )
