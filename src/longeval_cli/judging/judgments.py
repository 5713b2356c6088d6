"""People's judgments from any number of sheets and qrels, as one grade a pair, and model grades.

A model's grades or scores are evidence for an estimate, and never a judgment. The table that
`judge` writes is neither qrels nor a judging sheet, so no reader of those takes it. Spreadsheets
turn ids into numbers or dates, so each of its rows ends in a key that holds both exactly.
"""

import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from urllib.parse import quote, unquote

from longeval_cli.evaluation import read_qrels
from longeval_cli.evaluation.failures import NoCommonTopicError
from longeval_cli.evaluation.trec.fields import blocks
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.trec.loader import Source, Sources, is_path, listed, read
from longeval_cli.evaluation.trec.table import column_names
from longeval_cli.judging.pool import Marks
from longeval_cli.judging.sheet import BLANK, combine, is_sheet, read_rows
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.sheets import read_sheet, write_sheet
from longeval_cli.support.terminal import notice

_NEEDED = _GRADE, _KEY = "model_grade", "pair_key"
_COLUMNS = ["query_id", "doc_id", _GRADE, "model", _KEY]
_MARK = "model-labelled"
_FIRST_ROW = re.compile(rb"(?m)^[ \t]*[^#\s].*")
# How seldom two files on one scale would differ so much in their highest grades
_SUSPICIOUS, _EVIDENT = 0.05, 1e-4

_Marks = list[tuple[tuple[str, str], int | None]]  # query and document, and `Row.answer`


def write_model_grades(path: Path, model: str, grades: Mapping[tuple[str, str], float]) -> None:
    """`grades` are by query id and document id."""
    keys = {ids: "/".join([_MARK, *(quote(name, safe="") for name in ids)]) for ids in grades}
    write_sheet(path, _COLUMNS, ([*ids, grades[ids], model, keys[ids]] for ids in sorted(grades)))


def is_model_labelled(source: Source) -> bool:
    """Whether `judge` wrote it. A pipe is not looked at, as that would use it up."""
    try:
        return is_path(source) and Path(source).is_file() and any(read_sheet(Path(source), _NEEDED))
    except InputError:
        return False


def check_replaceable(path: Path) -> None:
    """A file is, if `judge` wrote it, and nobody has added a column of their own."""
    columns = next(read_sheet(path, _NEEDED))[1] if is_model_labelled(path) else ()
    if path.exists() and list(columns) != _COLUMNS:
        raise InputError(f"{path} exists, and is not as `judge` wrote it. Choose another --output.")


def read_model_grades(
    source: Source, queries: Mapping[str, str] | None = None
) -> dict[str, dict[str, float]]:
    """By query and document, from `judge`'s output, or from qrels or a run in any form.

    `queries` are texts by id, for an export that names its queries by text.
    """
    if not is_path(source):
        is_run, queries = "score" in column_names(source), None
    elif is_model_labelled(path := Path(source)):
        return _read_labelled(path)
    else:  # by the width of the first row. A pipe is taken for qrels.
        first = _FIRST_ROW.search(next(blocks(path), b"")) if path.is_file() else None
        is_run = bool(first and len(first[0].split()) == len(RUN.columns))
    table = read(source, RUN if is_run else replace(QRELS, whole=False), queries)
    nested = table.nested(table.values / table.origin.scale)
    return {topic: grades for topic, grades in nested.items() if grades}


def _read_labelled(path: Path) -> dict[str, dict[str, float]]:
    grades: dict[str, dict[str, float]] = {}
    for line, row in read_sheet(path, _NEEDED):
        place, remedy = f"{path}, line {line}", "Restore it, or delete the row."
        mark, *ids = map(unquote, row[_KEY].split("/"))
        if mark != _MARK or len(ids) != 2:
            raise InputError(f"{place}: `judge` wrote no {_KEY} {shorten(row[_KEY])}. {remedy}")
        grade = math.nan
        with suppress(ValueError):
            grade = float(row[_GRADE].removeprefix("'").replace(",", "."))
        if not math.isfinite(grade):
            raise InputError(f"{place}: the {_GRADE} {shorten(row[_GRADE])} is no number. {remedy}")
        if grades.setdefault(ids[0], {}).setdefault(ids[1], grade) != grade:
            raise InputError(f"{place}: an earlier row gives this pair another grade. Keep one.")
    return grades


@dataclass(frozen=True)
class Judgments:
    grades: dict[str, dict[str, int]]  # by query and document
    seen: dict[str, set[str]]  # the pairs that need no assessor, as with a grade or "cannot judge"
    used: tuple[str, ...]  # the `source_name` of each source with a row for the snapshot


def source_name(source: Source) -> str:
    return os.fspath(source) if is_path(source) else "the judgments"


def identity(source: Source) -> object:
    return Path(source).resolve() if is_path(source) else id(source)


def lists_only_relevant(qrels: Marks) -> bool:
    return all(grade > 0 for grades in qrels.values() for grade in grades.values())


def read_judgments(sources: Sources, snapshot: Snapshot | str | None = None) -> Judgments:
    """Read filled sheets, or qrels in any form, all on one scale.

    A pair with several grades gets their median, or the lower of the middle two. Blank and negative
    grades are no judgments. Given a `snapshot`, only its queries count, and no sheet of another.
    One that is not written yet is given by its name.
    """
    keyed = [(identity(each), each) for each in listed(sources)]
    files = {key: (source_name(each), _marks(each, snapshot)) for key, each in dict(keyed).items()}
    _check_scales(files.values())
    for name, marks in files.values():
        if blank := sum(grade == BLANK for _, grade in marks):
            notice(f"{name} has no grade in {blank:,} of {len(marks):,} rows. They stay unjudged.")
    answers = (mark for _, marks in files.values() for mark in marks if mark[1] != BLANK)
    used = dict.fromkeys(source_name(each) for key, each in keyed if files[key][1])
    judgments = Judgments({}, {}, tuple(used))
    for (query, document), grade in sorted(combine(answers).items()):
        judgments.seen.setdefault(query, set()).add(document)
        if grade is not None:
            judgments.grades.setdefault(query, {})[document] = grade
    return judgments


def known_judgments(sources: list[Source], release: list[Snapshot]) -> dict[Snapshot, Judgments]:
    """`read_judgments`, with those that each snapshot releases for the pairs that they lack."""
    known = {snapshot: read_judgments(sources, snapshot) for snapshot in release}
    used = {name for found in known.values() for name in found.used}
    if unused := [name for name in map(source_name, sources) if name not in used]:
        raise InputError(
            f"{unused[0]} has no judgment for {' or '.join(each.name for each in release)}: it "
            "was drawn for another snapshot, or has other queries. Leave it out."
        )
    for snapshot, found in known.items():
        released = snapshot.judgments if snapshot.has_qrels else {}
        for query, grades in released.items():
            found.seen.setdefault(query, set()).update(grades)
        # A list of only relevant documents is no sample, so it stays apart.
        if released and not (snapshot.is_judged and lists_only_relevant(released)):
            both = {f"the judgments in {snapshot.name}": released, some(found.used): found.grades}
            _check_scales((name, _as_marks(grades)) for name, grades in both.items())
            found.grades.update({q: released[q] | found.grades.get(q, {}) for q in released})
    return known


def _marks(source: Source, snapshot: Snapshot | str | None) -> _Marks:
    name, released = source_name(source), snapshot if isinstance(snapshot, Snapshot) else None
    by_model = InputError(
        f"{name} is model-labelled, and a model's grades are no judgments. "
        "Give it to `compare` with --model-grades."
    )
    if is_model_labelled(source):
        raise by_model
    if is_sheet(source):
        own = released.name if released else snapshot
        rows = [row for row in read_rows(Path(source)) if not own or row.snapshot in ("", own)]
        marks = [((row.pair.topic, row.pair.document), row.answer()) for row in rows]
    else:
        try:
            qrels = read_qrels(source, released.queries if released else None)
        except NoCommonTopicError:
            return []  # an export may fit another snapshot of the release
        if qrels.graded_by == "model":
            raise by_model
        if qrels.graded_by == "clicks":
            raise InputError(f"{name} holds labels from clicks, not judgments. Leave it out.")
        marks = _as_marks(qrels)
    kept = [mark for mark in marks if not released or mark[0][0] in released.queries]
    if released and 0 < len(kept) < len(marks):
        notice(
            f"{len(marks) - len(kept):,} of the {len(marks):,} rows of {name} are left out, as "
            f"{released.name} lacks their queries."
        )
    return kept


def _as_marks(qrels: Mapping[str, Mapping[str, int]]) -> _Marks:
    return [((q, d), grade) for q in qrels for d, grade in qrels[q].items() if grade >= 0]


def _check_scales(files: Iterable[tuple[str, _Marks]]) -> None:
    """A small file may lack the top grade by chance, so weigh how likely that is."""
    relevant = [(name, [g for _, g in marks if g and g != BLANK]) for name, marks in files]
    for (name, grades), (other, others) in permutations([f for f in relevant if f[1]], 2):
        top, total = max(grades), len(grades) + len(others)
        higher = sum(grade > top for grade in others)
        chance = math.prod((len(others) - n) / (total - n) for n in range(higher))
        message = f"The grades of {name} reach {top}, and those of {other} reach {max(others)}."
        if chance < _EVIDENT:
            raise InputError(
                f"{message} Two scales cannot be mixed: regrade one file, or leave it out. "
                "If they do share a scale, put their rows in one file."
            )
        if chance < _SUSPICIOUS:
            notice(f"{message} They are read as one scale. If they are two, regrade one file.")
