"""Runs and qrels as plain dicts, read with the evaluator's checks."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from longeval_cli.evaluation.failures import FormatError
from longeval_cli.evaluation.rankings import ranks_of
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.evaluation.trec.fields import MAX_LINE_BYTES, FilePath, blocks, name_of
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.trec.loader import Source, read
from longeval_cli.evaluation.trec.table import GradedBy, Table
from longeval_cli.support.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


class Qrels(dict[str, dict[str, int]]):
    """The grade of each judged document, by topic. Topics are in byte order."""

    graded_by: GradedBy = None  # "model" or "clicks", where an export says so
    scale: int = 1  # 1000 where an export's fractional ratings became thousandths

    def to_table(self) -> "pa.Table":
        rows = ((topic, *judged) for topic, grades in self.items() for judged in grades.items())
        return arrow_table(["query_id", "doc_id", "relevance"], rows)


def read_qrels(path: Source, queries: Mapping[str, str] | None = None) -> Qrels:
    """Read TREC's or BEIR's qrels, or an export of Quepid or the Search Relevance Workbench.

    An export's queries are matched by text with `queries`, which are texts by id. Without those,
    a topic is the id that a snapshot would give the text.
    """
    return as_qrels(read(path, QRELS, queries))


def as_qrels(qrels: Table) -> Qrels:
    result = Qrels(qrels.nested(qrels.values.astype(np.intp)))
    result.graded_by, result.scale = qrels.origin.graded_by, qrels.origin.scale
    return result


def read_topics(path: FilePath) -> dict[str, str]:
    """The texts in a file of `id<tab>text` lines, by id."""
    from longeval_cli.support.files import decoded, lines_within  # `eval` starts without it

    name, data = name_of(path), bytearray()
    for block in blocks(path):
        data += block
        if not block.endswith(b"\n"):  # the last, or a line that must not fill the memory
            break
    try:
        lines = list(lines_within(decoded(io.BytesIO(data), name), name, MAX_LINE_BYTES // 4))
    except InputError as error:
        raise FormatError(str(error)) from None
    texts: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        topic, _, text = (part.strip() for part in line.partition("\t"))
        if line.strip() and not (topic and text and texts.setdefault(topic, text) == text):
            raise FormatError(f"{name}, line {number}: expected a new id, a tab and its text.")
    return texts


def read_rankings(path: Source) -> dict[str, list[str]]:
    """Each topic's documents by falling score, ties by falling id. Topics are in byte order."""
    run = read(path, RUN)
    order = np.lexsort((ranks_of(run, np.arange(len(run))), run.topics.codes))
    rankings = np.split(order, run.topics.sizes.cumsum())[:-1]
    return dict(zip(run.topics.names, map(run.documents.texts, rankings), strict=True))
