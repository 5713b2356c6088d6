"""A model's grades or scores: evidence for an estimate, and never a judgment.

The table that `judge` writes is neither qrels nor a judging sheet, so no reader of those takes it.
Spreadsheets turn ids into numbers or dates, so each row ends in a key that holds both exactly.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from longeval_cli.evaluation.trec.blocks import blocks
from longeval_cli.evaluation.trec.layouts import QRELS, RUN, Layout
from longeval_cli.evaluation.trec.reading import Source, read
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.sheets import read_sheet, write_sheet

_GRADE, _KEY = "model_grade", "pair_key"
_COLUMNS = ["query_id", "doc_id", _GRADE, "model", _KEY]
_MARK = "model-labelled"
_FRACTIONAL_QRELS = replace(QRELS, whole=False)
_FIRST_ROW = re.compile(rb"(?m)^[ \t]*[^#\s].*")


def write_model_grades(path: Path, model: str, grades: Mapping[tuple[str, str], float]) -> None:
    """`grades` are by query id and document id."""
    write_sheet(
        path,
        _COLUMNS,
        (
            [*ids, grade, model, "/".join([_MARK, *(quote(name, safe="") for name in ids)])]
            for ids, grade in sorted(grades.items())
        ),
    )


def is_model_labelled(path: Path) -> bool:
    """Whether `judge` wrote it. A pipe is not looked at, as that would use it up."""
    try:
        return path.is_file() and next(read_sheet(path, (_GRADE, _KEY)), None) is not None
    except InputError:
        return False


def is_replaceable(path: Path) -> bool:
    """Whether `judge` wrote it, and nobody has added a column of their own."""
    return is_model_labelled(path) and list(next(read_sheet(path, (_KEY,)))[1]) == _COLUMNS


def read_model_grades(
    source: Source, queries: Mapping[str, str] | None = None
) -> dict[str, dict[str, float]]:
    """By query and document, from `judge`'s output, TREC qrels, a TREC run's scores or a dict.

    `queries` are texts by id, for an export that names its queries by text.
    """
    if isinstance(source, Mapping):
        table = read(source, _FRACTIONAL_QRELS)
    elif is_model_labelled(path := Path(source)):
        return _read_labelled(path)
    else:
        table = read(source, _layout_of(path), queries)
    grades: dict[str, dict[str, float]] = {}
    documents = table.documents.texts(np.arange(len(table)))
    rows = zip(
        table.topics.codes.tolist(),
        documents,
        (table.values / table.origin.scale).tolist(),
        strict=True,
    )
    for topic, document, grade in rows:
        grades.setdefault(table.topics.names[topic], {})[document] = grade
    return grades


def _layout_of(path: Path) -> Layout:
    """By the width of the first row. A pipe is taken for qrels."""
    first = _FIRST_ROW.search(next(blocks(path), b"")) if path.is_file() else None
    return RUN if first and len(first[0].split()) == len(RUN.columns) else _FRACTIONAL_QRELS


def _read_labelled(path: Path) -> dict[str, dict[str, float]]:
    grades: dict[str, dict[str, float]] = {}
    for line, row in read_sheet(path, (_GRADE, _KEY)):
        place = f"{path}, line {line}"
        mark, *ids = map(unquote, row[_KEY].split("/"))
        if mark != _MARK or len(ids) != 2:
            raise InputError(
                f"{place}: the {_KEY} {shorten(row[_KEY])} is not one that `judge` wrote. "
                "Restore it, or delete the row."
            )
        grade = _number(row[_GRADE], place)
        if grades.setdefault(ids[0], {}).setdefault(ids[1], grade) != grade:
            raise InputError(f"{place}: an earlier row gives this pair another grade. Keep one.")
    return grades


def _number(cell: str, place: str) -> float:
    try:
        number = float(cell.removeprefix("'").replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{place}: the {_GRADE} {shorten(cell)} is not a number. Restore it, or delete the row."
        )
    return number
