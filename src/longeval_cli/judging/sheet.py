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
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, TypeGuard, TypeVar
from urllib.parse import quote, unquote

from longeval_cli.evaluation.trec.fields import FilePath
from longeval_cli.evaluation.trec.loader import Source, is_path
from longeval_cli.indexing.analysis import ENGLISH
from longeval_cli.judging.design import Pair
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, fingerprint, is_gzip, write_text
from longeval_cli.support.sheets import from_text, read_sheet, sheet_line
from longeval_cli.support.terminal import notice

CANNOT_JUDGE = "?"  # in a sheet's grade column
BLANK = -1  # as an answer, where None is "cannot judge"

GRADES = {  # from 0, as assessors and model judges are offered them; files may use another scale
    "Not relevant": "It does not help with what the searcher wants.",
    "Marginal": "It touches on the subject, but the searcher would keep looking.",
    "Relevant": "It gives much of what the searcher wants.",
    "Perfect": "It is just what the searcher wants.",
}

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


class SheetRow(NamedTuple):
    """A row's `cells` by column, and what its key says."""

    path: Path
    line: int
    cells: dict[str, str]
    pair: Pair
    sample: str
    snapshot: str  # the name of the one that the pair was drawn for, if known
    topics: int  # in the sample
    rows: int  # of the pair's topic

    def answer(self) -> int | None:
        """The grade, `BLANK`, or None for "cannot judge"."""
        cell = self.cells["grade"]
        if number := _GRADE.fullmatch(cell.removeprefix("'")):
            return int(number[1])
        if cell and not _PASS.fullmatch(cell.removeprefix("'")):
            raise InputError(
                f"{self.path}, line {self.line}: {shorten(cell)} is not a grade. Write a whole "
                f"number, such as 0 or 1, or {CANNOT_JUDGE} for cannot judge."
            )
        return None if cell else BLANK


def lay_out(
    pairs: Sequence[Pair],
    *,
    texts: Callable[[Pair], Mapping[str, str]] | None = None,
    grades: Mapping[Pair, int] | None = None,
    snapshot: str = "",
    later_round: bool = False,
) -> tuple[list[str], list[list[object]]]:
    """A header and rows: by query, and within one by a hash, which tells nothing of ranks."""
    sizes, rows = Counter(pair.topic for pair in pairs), []
    kind = _LATER_ROUND if later_round else _FIRST_ROUND
    sample = kind + fingerprint(sorted(map(repr, pairs)))[:8]
    for pair in sorted(pairs, key=lambda p: (p.topic, fingerprint(p.topic, p.document))):
        counts = (len(sizes), sizes[pair.topic], pair.stratum, pair.drawn, pair.size)
        names = (pair.topic, pair.document, *filter(None, [snapshot]))
        key = "/".join([sample, *map(str, counts), *(quote(name, safe="") for name in names)])
        row: Json = {"query_id": pair.topic, "doc_id": pair.document}
        row |= texts(pair) if texts else {}
        row |= {"grade": grades[pair] if grades else "", "probability": pair.probability}
        rows.append([*row.values(), _sealed(key)])
    return [*row, _KEY], rows


def _sealed(key: str) -> str:
    return f"{key}/{zlib.crc32(key.encode()):08x}"


def fields_in(columns: Iterable[str]) -> list[str]:
    """The documents' fields that a sheet shows."""
    return [c.removeprefix("doc_") for c in columns if c.startswith("doc_") and c != "doc_id"]


def is_sheet(source: Source) -> TypeGuard[FilePath]:
    """Whether it is meant as a sheet. A pipe is not looked at, as that would use it up."""
    if not (is_path(source) and (path := Path(source)).is_file()):
        return False
    if path.suffix.lower() in (".xlsx", ".html"):
        return True
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rb") as stream:
            return bool(_HEADER.search(stream.read(2**14).replace(b"\r", b"\n")))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False  # the reader of qrels explains it


def read_rows(path: Path) -> list[SheetRow]:
    """Rows may be missing, blank, repeated, or of several samples."""
    if path.suffix.lower() == ".html":
        raise InputError(f"{path} is a judging page, without grades. Name the sheet that it saves.")
    rows = []
    for line, cells in read_sheet(path, ("grade", _KEY)):
        key = cells[_KEY].rpartition("/")[0]
        if not key or cells[_KEY] != _sealed(key):
            raise InputError(
                f"{path}, line {line}: the {_KEY} {shorten(cells[_KEY])} is not one that `sample` "
                "wrote. Restore it, or delete the row if it was added."
            )
        sample, *parts = key.split("/")
        topics, size, *stratum = map(int, parts[:5])
        topic, document, *snapshot = map(unquote, parts[5:])
        pair = Pair(topic, document, *stratum)
        rows.append(SheetRow(path, line, cells, pair, sample, "".join(snapshot), topics, size))
    if not rows:
        raise InputError(f"{path} holds no pairs.")
    # Sorting only some of the columns gives grades to the keys of other rows.
    for column, part in (("query_id", "topic"), ("doc_id", "document")):
        known = {getattr(row.pair, part) for row in rows}
        for row in rows:
            name = getattr(row.pair, part)
            shown = from_text(row.cells.get(column, name))
            if shown.casefold() != name.casefold() and shown in known and _SAFE_ID.fullmatch(name):
                raise InputError(
                    f"{path}, line {row.line}: the {column} is {shorten(shown)}, but the {_KEY} "
                    f"has {shorten(name)}. Were some columns sorted without the others? Undo that."
                )
    return rows


def read_pairs(path: Path) -> dict[Pair, dict[str, str]]:
    """Each row's cells by column, graded or not. The ids are exact, as they come from the key."""
    return {
        row.pair: {name: from_text(cell) for name, cell in row.cells.items()}
        | {"query_id": row.pair.topic, "doc_id": row.pair.document}
        for row in read_rows(path)
    }


def combine(answers: Iterable[tuple[_Judged, int | None]]) -> dict[_Judged, int | None]:
    """The median of each pair's grades, or the lower of the middle two. None if it has none."""
    given: dict[_Judged, list[int]] = defaultdict(list)
    for pair, grade in answers:
        given[pair] += [] if grade is None else [grade]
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
    sheets = {path: read_rows(path) for path in {p.resolve(): p for p in paths}.values()}
    _check_sample(everything := [row for rows in sheets.values() for row in rows])
    for path, rows in sheets.items():
        if blank := [row.line for row in rows if not row.cells["grade"]]:
            raise InputError(
                f"{path} has no grade in {len(blank):,} of its {len(rows):,} rows (line "
                f"{some(blank)}). Grade each, with 0 for not relevant or {CANNOT_JUDGE} for cannot "
                "judge. To leave a query out, delete all its rows. A sheet that is partly filled "
                f"can go to {_AS_JUDGMENTS}."
            )
    answers = combine((row.pair, row.answer()) for row in everything)
    if all(grade is None for grade in answers.values()):
        raise InputError(f'Every row of {paths[0]} says "cannot judge", so there is no grade.')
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


def _check_sample(rows: Sequence[SheetRow]) -> None:
    """Weights hold only for all the rows of one draw from all the results."""
    first, lines = rows[0], dict[tuple[Path, Pair], int]()
    for row in rows:
        if row.sample.startswith(_LATER_ROUND):
            raise InputError(
                f"{row.path} skips pairs that were judged before, so it is no sample or pool by "
                f"itself. Use {_AS_JUDGMENTS}, with --judgments for every round."
            )
        if (row.sample, row.snapshot) != (first.sample, first.snapshot):
            raise InputError(
                f"{first.path}, line {first.line} and {row.path}, line {row.line} are from "
                f"different samples, whose probabilities do not combine. Use {_AS_JUDGMENTS}."
            )
        if (earlier := lines.setdefault((row.path, row.pair), row.line)) != row.line:
            place = f"{row.path}, lines {earlier} and {row.line}"
            raise InputError(f"{place}: the same pair twice. Keep one.")
    name = " with ".join(dict.fromkeys(str(row.path) for row in rows))
    found = Counter(pair.topic for pair in {row.pair for row in rows})
    if short := next((row for row in rows if found[row.pair.topic] != row.rows), None):
        raise InputError(
            f"{name} has {found[short.pair.topic]:,} of the {short.rows:,} rows drawn for query "
            f"{shorten(short.pair.topic)}, which would bias its scores. Restore the others, "
            "or delete all its rows to leave the query out. If several assessors shared the "
            "work, join their sheets with `sample-qrels`."
        )
    if len(found) < first.topics:
        notice(
            f"{name} has rows for {len(found):,} of the {first.topics:,} queries that were "
            "sampled. The others are left out."
        )


def write_page(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Show each row's `query`, `doc_id` and other `doc_` columns, and ask for its `grade`.

    The page saves what `write_sheet` would write for the same rows with their grades.
    """
    from jinja2 import StrictUndefined, Template  # those who only read sheets need none

    fields, at = fields_in(header), header.index("grade")

    def shown(row: Sequence[object]) -> Json:
        cells = dict(zip(header, map(str, row), strict=True))
        return {
            "query": cells["query"] or f"Query {cells['query_id']}",
            "document": cells["doc_id"],
            "texts": [cells[f"doc_{name}"] for name in fields],
            "grade": cells["grade"],
            # The saved line on each side of the grade, so that the script needs no rules of quoting
            "before": sheet_line([*row[:at], 0]).removesuffix("0\n"),
            "after": sheet_line([0, *row[at + 1 :]]).removeprefix("0"),
        }

    sheet = {
        # Browsers give all local files one store. The name keeps apart two assessors' equal sheets.
        "key": f"longeval-cli/{fingerprint(path.name, header, rows)}",
        "file": f"{path.stem}.tsv",
        "header": sheet_line(header),
        "fields": fields,
        "unmarked": sorted(ENGLISH),
        "pairs": [*map(shown, rows)],
    }
    html, style, script = (
        (files(__package__) / "templates" / f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    page = Template(html, autoescape=True, undefined=StrictUndefined, keep_trailing_newline=True)
    parts = {"style": style, "script": script, "digest": _digest, "cannot_judge": CANNOT_JUDGE}
    with write_text(path) as stream:
        stream.writelines(page.generate(name=path.stem, sheet=sheet, grades=GRADES, **parts))


def _digest(code: str) -> str:
    """How a content security policy names the one script or style that it allows."""
    return f"sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}"
