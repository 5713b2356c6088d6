"""The sheet that assessors fill in, as a table or as a page that is graded in a browser.

Spreadsheets turn ids into numbers or dates, and round probabilities. So each row has a key that
they leave alone, which holds both exactly, and tells how many rows there were.
"""

import base64
import gzip
import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote

from longeval_cli.indexing.analysis import ENGLISH
from longeval_cli.judging.design import Pair
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import fingerprint, is_gzip, write_text
from longeval_cli.support.sheets import from_text, read_sheet, sheet_line
from longeval_cli.support.terminal import notice

CANNOT_JUDGE = "?"  # in a sheet's grade column


class Grade(NamedTuple):
    name: str
    meaning: str


GRADES = (  # that assessors and model judges are offered; files may use any other scale
    Grade("Not relevant", "It does not help with what the searcher wants."),
    Grade("Marginal", "It touches on the subject, but the searcher would keep looking."),
    Grade("Relevant", "It gives much of what the searcher wants."),
    Grade("Perfect", "It is just what the searcher wants."),
)


_KEY = "sample_key"
_HEADER = re.compile(rb"(?im)^(?!#)(?=.*\bgrade\b).*\b(sample[ _-]key|probability)\b")
_GRADE = re.compile(r"\+?([0-9]{1,9})(?:[.,]00?)?")
_PASS = re.compile(
    rf"(?i){re.escape(CANNOT_JUDGE)}+|#?n[/.]?a\.?|can(?: ?not|['\u2019]?t)[ _-]*judge\.?"
)
_SAFE_ID = re.compile(r"[1-9][0-9]{0,10}|[^\W\d].*")  # as opposed to 007, 1E5 or 1-2
_FIRST_ROUND, _LATER_ROUND = "s", "r"  # how a sample's name starts
_AS_JUDGMENTS = "`compare SNAPSHOT RUN... --judgments SHEET`"

_Judged = TypeVar("_Judged")


class Mark(NamedTuple):
    """What an assessor answered. No grade means "cannot judge", unless the row is blank."""

    query: str
    document: str
    grade: int | None
    is_blank: bool = False
    snapshot: str = ""  # the name of the one that the pair was drawn for, if known


@dataclass(frozen=True)
class _Key:
    sample: str
    snapshot: str
    topics: int  # in the sample
    rows: int  # of the pair's topic
    pair: Pair

    def __str__(self) -> str:
        pair = self.pair
        counts = (self.topics, self.rows, pair.stratum, pair.drawn, pair.size)
        names = (pair.topic, pair.document, *filter(None, [self.snapshot]))
        body = "/".join([self.sample, *map(str, counts), *(quote(n, safe="") for n in names)])
        return f"{body}/{_checksum(body)}"


class _Row(NamedTuple):
    line: int
    key: _Key
    cells: dict[str, str]


def _checksum(body: str) -> str:
    return f"{zlib.crc32(body.encode()):08x}"


def lay_out(
    pairs: Sequence[Pair],
    *,
    columns: Sequence[str] = (),
    texts: Callable[[Pair], Sequence[str]] = lambda _: (),
    grades: Mapping[Pair, int] | None = None,
    snapshot: str = "",
    later_round: bool = False,
) -> tuple[list[str], list[list[object]]]:
    """A header and rows: by query, and within one by a hash, which tells nothing of ranks."""
    rows = Counter(pair.topic for pair in pairs)
    kind = _LATER_ROUND if later_round else _FIRST_ROUND
    sample = kind + fingerprint(sorted(map(repr, pairs)))[:8]
    return ["query_id", "doc_id", *columns, "grade", "probability", _KEY], [
        [
            *(pair.topic, pair.document, *texts(pair)),
            grades[pair] if grades else "",
            pair.probability,
            str(_Key(sample, snapshot, len(rows), rows[pair.topic], pair)),
        ]
        for pair in sorted(pairs, key=lambda p: (p.topic, fingerprint(p.topic, p.document)))
    ]


def is_sheet(path: Path) -> bool:
    """Whether it is meant as a sheet. A pipe is not looked at, as that would use it up."""
    if not path.is_file():
        return False
    if path.suffix.lower() in (".xlsx", ".html"):
        return True
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rb") as stream:
            return bool(_HEADER.search(stream.read(2**14).replace(b"\r", b"\n")))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False  # the reader of qrels explains it


def read_pairs(path: Path) -> dict[Pair, dict[str, str]]:
    """Each row's cells by column, graded or not. The ids are exact, as they come from the key."""
    return {
        key.pair: {name: from_text(cell) for name, cell in cells.items()}
        | {"query_id": key.pair.topic, "doc_id": key.pair.document}
        for _, key, cells in _read_rows(path)
    }


def read_marks(path: Path) -> list[Mark]:
    """Every row's answer. Rows may be missing, blank, repeated, or of several samples."""
    return [_mark(path, row) for row in _read_rows(path)]


def combine(answers: Mapping[_Judged, Sequence[int | None]]) -> dict[_Judged, int | None]:
    """The median of each pair's grades, or the lower of the middle two. None if it has none."""
    given = {pair: [g for g in found if g is not None] for pair, found in answers.items()}
    if disputed := sum(len(set(grades)) > 1 for grades in given.values()):
        notice(
            f"The grades differ for {disputed:,} of the "
            f"{sum(len(grades) > 1 for grades in given.values()):,} pairs that have several. "
            "Each gets the median, or the lower of the middle two."
        )
    return {pair: median_low(grades) if grades else None for pair, grades in given.items()}


def read_grades(*paths: Path) -> dict[Pair, int]:
    """The grades of one whole sample or pool, from its sheet or those of its assessors.

    A query must have all its rows and answers, or no rows at all. Where a pair cannot be judged,
    the other draws of its stratum stand for it.
    """
    sheets = {path: _read_rows(path) for path in {p.resolve(): p for p in paths}.values()}
    _check_sample(sheets)
    answers: dict[Pair, list[int | None]] = defaultdict(list)
    for path, rows in sheets.items():
        if blank := [row.line for row in rows if not row.cells["grade"]]:
            raise InputError(
                f"{path} has no grade in {len(blank):,} of its {len(rows):,} rows (line "
                f"{some(blank)}). Grade each, with 0 for not relevant or {CANNOT_JUDGE} for cannot "
                "judge. To leave a query out, delete all its rows. A sheet that is partly filled "
                f"can go to {_AS_JUDGMENTS}."
            )
        for row in rows:
            answers[row.key.pair].append(_mark(path, row).grade)
    if not (grades := _without_passed(combine(answers))):
        raise InputError(f'Every row of {paths[0]} says "cannot judge", so there is no grade.')
    return grades


def drawn_for(path: Path) -> str:
    """The name of the snapshot that the sheet was drawn for, if it records one."""
    return _read_rows(path)[0].key.snapshot


def _without_passed(answers: Mapping[Pair, int | None]) -> dict[Pair, int]:
    passed = Counter((p.topic, p.stratum) for p, grade in answers.items() if grade is None)
    if passed:
        lost = sum(passed[pair.topic, pair.stratum] == pair.drawn for pair in answers)
        notice(
            f'Pairs marked "cannot judge": {passed.total():,}. Other draws of their strata stand '
            f"for {passed.total() - lost:,}. The other {lost:,} have no such draw, and count as "
            "unjudged, which scores as not relevant."
        )
    return {
        replace(pair, drawn=pair.drawn - passed[pair.topic, pair.stratum]): grade
        for pair, grade in answers.items()
        if grade is not None
    }


def _read_rows(path: Path) -> list[_Row]:
    if path.suffix.lower() == ".html":
        raise InputError(
            f"{path} is a judging page, which holds no grades. Name the sheet that it saves."
        )
    cells = dict(read_sheet(path, ("grade", _KEY)))
    if not cells:
        raise InputError(f"{path} holds no pairs.")
    keys = {line: _read_key(row[_KEY], f"{path}, line {line}") for line, row in cells.items()}
    _check_ids(path, cells, "query_id", {line: key.pair.topic for line, key in keys.items()})
    _check_ids(path, cells, "doc_id", {line: key.pair.document for line, key in keys.items()})
    return [_Row(line, key, cells[line]) for line, key in keys.items()]


def _read_key(cell: str, place: str) -> _Key:
    body, _, checksum = cell.rpartition("/")
    if not body or checksum != _checksum(body):
        raise InputError(
            f"{place}: the {_KEY} {shorten(cell)} is not one that `sample` wrote. "
            "Restore it, or delete the row if it was added."
        )
    sample, *parts = body.split("/")
    topics, rows, *stratum = map(int, parts[:5])
    topic, document, *snapshot = map(unquote, parts[5:])
    return _Key(sample, "".join(snapshot), topics, rows, Pair(topic, document, *stratum))


def _mark(path: Path, row: _Row) -> Mark:
    cell, pair = row.cells["grade"], row.key.pair
    answer = cell.removeprefix("'")
    number = _GRADE.fullmatch(answer)
    if cell and not number and not _PASS.fullmatch(answer):
        raise InputError(
            f"{path}, line {row.line}: {shorten(cell)} is not a grade. Write a whole number, "
            f"such as 0 or 1, or {CANNOT_JUDGE} for cannot judge."
        )
    grade = int(number[1]) if number else None
    return Mark(pair.topic, pair.document, grade, not cell, row.key.snapshot)


def _check_sample(sheets: Mapping[Path, Sequence[_Row]]) -> None:
    """Weights hold only for all the rows of one draw from all the results."""
    start, first = next((path, rows[0]) for path, rows in sheets.items())
    keys: dict[Pair, _Key] = {}
    for path, rows in sheets.items():
        seen: dict[Pair, int] = {}
        for line, key, _ in rows:
            if key.sample.startswith(_LATER_ROUND):
                raise InputError(
                    f"{path} skips pairs that were judged before, so it is no sample or pool by "
                    f"itself. Use {_AS_JUDGMENTS}, with --judgments for every round."
                )
            if (key.sample, key.snapshot) != (first.key.sample, first.key.snapshot):
                raise InputError(
                    f"{start}, line {first.line} and {path}, line {line} are from different "
                    f"samples, whose probabilities do not combine. Use {_AS_JUDGMENTS}."
                )
            if (earlier := seen.setdefault(key.pair, line)) != line:
                raise InputError(
                    f"{path}, lines {earlier} and {line}: the same pair twice. Keep one."
                )
            keys[key.pair] = key
    name, found = " with ".join(map(str, sheets)), Counter(pair.topic for pair in keys)
    for key in keys.values():
        if (count := found[key.pair.topic]) != key.rows:
            raise InputError(
                f"{name} has {count:,} of the {key.rows:,} rows drawn for query "
                f"{shorten(key.pair.topic)}, which would bias its scores. Restore the others, "
                "or delete all its rows to leave the query out. If several assessors shared the "
                "work, join their sheets with `sample-qrels`."
            )
    if len(found) < first.key.topics:
        notice(
            f"{name} has rows for {len(found):,} of the {first.key.topics:,} queries that were "
            "sampled. The others are left out."
        )


def _check_ids(
    path: Path, rows: Mapping[int, Mapping[str, str]], column: str, ids: Mapping[int, str]
) -> None:
    """Sorting only some of the columns gives grades to the keys of other rows."""
    known = set(ids.values())
    for line, name in ids.items():
        shown = from_text(rows[line].get(column, name))
        if shown.casefold() != name.casefold() and shown in known and _SAFE_ID.fullmatch(name):
            raise InputError(
                f"{path}, line {line}: the {column} is {shorten(shown)}, but the {_KEY} is that of "
                f"{shorten(name)}. Were some columns sorted without the others? Undo that."
            )


def write_page(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Show each row's `query`, `doc_id` and other `doc_` columns, and ask for its `grade`.

    The page saves what `write_sheet` would write for the same rows with their grades.
    """
    fields = [name for name in header if name.startswith("doc_") and name != "doc_id"]
    sheet = {
        # Browsers give all local files one store. The name keeps apart two assessors' equal sheets.
        "key": f"longeval-cli/{fingerprint(path.name, header, rows)}",
        "file": f"{path.stem}.tsv",
        "header": sheet_line(header),
        "fields": [name.removeprefix("doc_") for name in fields],
        "unmarked": sorted(ENGLISH),
        "pairs": [_pair(header, row, fields) for row in rows],
    }
    from jinja2 import Environment, StrictUndefined  # those who only read sheets need none

    style, script = _template("page.css"), _template("page.js")
    page = Environment(autoescape=True, undefined=StrictUndefined, keep_trailing_newline=True)
    with write_text(path) as stream:
        stream.writelines(
            page.from_string(_template("page.html")).generate(
                name=path.stem,
                sheet=sheet,
                grades=GRADES,
                cannot_judge=CANNOT_JUDGE,
                style=style,
                script=script,
                digest=_digest,
            )
        )


def _pair(header: Sequence[str], row: Sequence[object], fields: list[str]) -> dict[str, object]:
    cells = {
        name: "" if cell is None else str(cell) for name, cell in zip(header, row, strict=True)
    }
    at = header.index("grade")
    return {
        "query": cells.get("query") or f"Query {cells['query_id']}",
        "document": cells["doc_id"],
        "texts": [cells[name] for name in fields],
        "grade": cells["grade"],
        # The saved line on each side of the grade, so that the script needs no rules of quoting.
        "before": sheet_line([*row[:at], 0]).removesuffix("0\n"),
        "after": sheet_line([0, *row[at + 1 :]]).removeprefix("0"),
    }


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _digest(code: str) -> str:
    """How a content security policy names the one script or style that it allows."""
    return f"sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}"
