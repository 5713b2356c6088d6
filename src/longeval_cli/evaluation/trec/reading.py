"""Reading a run or qrels, and refusing one that would be scored wrongly."""

from collections.abc import Mapping

import numpy as np

from longeval_cli.evaluation.arrays import Ints, changes
from longeval_cli.evaluation.errors import DuplicateError, FormatError
from longeval_cli.evaluation.trec.blocks import FilePath
from longeval_cli.evaluation.trec.layouts import QRELS_JG, Layout
from longeval_cli.evaluation.trec.scanning import scan
from longeval_cli.evaluation.trec.table import Nested, Table, from_nested
from longeval_cli.support.errors import shorten
from longeval_cli.support.progress import notice

Source = FilePath | Nested


def read(source: Source, layout: Layout, queries: Mapping[str, str] | None = None) -> Table:
    """The table of a file or of nested dicts, in which no document repeats."""
    if isinstance(source, Mapping):
        return from_nested(source, layout)
    table, faults = scan(source, layout, queries)
    for fault in sorted(faults, key=lambda fault: not fault.fatal):
        message = f"{table.source}, line {fault.line}: {fault.message}{_in_all(fault.count)}"
        if fault.fatal:
            raise FormatError(message)
        notice(message)
    if not len(table):
        raise FormatError(f"{table.source} holds no {layout.name} rows.")
    return _without_repeats(table, layout)


def repeats(table: Table) -> tuple[Ints, Ints]:
    """The rows that repeat an earlier row's labels and document, and those earlier rows."""
    keys = np.sort(table.keys)
    shared = keys[~changes(keys)]
    if not len(shared):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    rows = np.flatnonzero(shared.take(shared.searchsorted(table.keys), mode="clip") == table.keys)
    groups = np.zeros(len(rows), np.intp)
    for labels in table.labels.values():
        groups = groups * len(labels.names) + labels.codes[rows]
    ranks = table.documents.ranks(rows, groups)
    _, firsts, places = np.unique(ranks, return_index=True, return_inverse=True)
    earlier = rows[firsts[places]]
    return rows[rows != earlier], earlier[rows != earlier]


def _without_repeats(table: Table, layout: Layout) -> Table:
    again, first = repeats(table)
    if not len(again):
        return table
    if not layout.may_repeat:
        raise DuplicateError(f"{_repeat(table, again, first)}. Keep one.{_in_all(len(again))}")
    differs = table.values[again] != table.values[first]
    if differs.any():
        again, first = again[differs], first[differs]
        error = FormatError if layout is QRELS_JG else DuplicateError  # for trec_eval's statuses
        raise error(
            f"{_repeat(table, again, first)}, with the {layout.value}s {table.values[first[0]]:g} "
            f"and {table.values[again[0]]:g}. Keep one.{_in_all(len(again))}"
        )
    notice(
        f"{_repeat(table, again, first)}, with the same {layout.value}. "
        f"It counts once.{_in_all(len(again))}"
    )
    return table.take(np.delete(np.arange(len(table)), again))


def _repeat(table: Table, again: Ints, first: Ints) -> str:
    topic = table.topics.names[table.topics.codes[again[0]]]
    return (
        f"{table.source}, lines {table.lines[first[0]]} and {table.lines[again[0]]}: topic "
        f"{shorten(topic)} has the document {shorten(table.documents.texts(again[:1])[0])} twice"
    )


def _in_all(count: int) -> str:
    return f" ({count:,} such lines in all)" if count > 1 else ""
