"""Values as words, and results as text, Markdown, LaTeX, CSV, JSON or Arrow. Names stay text."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

from longeval_cli.evaluation.result import arrow_table
from longeval_cli.support import terminal
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.sheets import as_text
from longeval_cli.support.terminal import printable

if TYPE_CHECKING:
    import pyarrow as pa

FORMATS = ("text", "json", "csv", "markdown", "latex")
UNDEFINED = "undefined"

Rows = tuple[Sequence[str], Iterable[dict[str, Any]]]  # what a record lacks is undefined

# An underscore inside a word is no markup. The dot and the colon would make links.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=\S)", re.I)
_LIGATURE = re.compile(r"([-',`])(?=\1)|[!?](?=`)")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# Control characters, those that reorder the text after them, and what UTF-8 cannot hold.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Tabular:
    """A result that is also one table, so that a spreadsheet can sort it."""

    def rows(self) -> Rows:
        raise NotImplementedError

    def to_table(self) -> "pa.Table":
        """The rows of its CSV, the cells of its confusion matrix, or its changes."""
        header, records = self.rows()
        return arrow_table(header, ([*map(record.get, header)] for record in records))


@dataclass(frozen=True)
class Grid:
    """The first `names` columns hold names, and the others figures."""

    title: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1
    notes: Sequence[str] = ()
    after: Sequence[str] = ()  # advice for the terminal


def formatted(result: Tabular, format: str, tables: Iterable[Grid]) -> str:
    """`tables` are what the formats for reading show of the result."""
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. {one_of(format, FORMATS)}")
    if format == "json":
        return json.dumps(result, indent=2, allow_nan=False, default=asdict)
    if format == "csv":
        (header, records), stream = result.rows(), io.StringIO()
        # Quoted, a name stays one cell even where the spreadsheet splits at semicolons too.
        writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([header, *(map(_cell, map(each.get, header)) for each in records)])
        return stream.getvalue().removesuffix("\n")
    style = {"text": text, "markdown": _markdown, "latex": _latex}[format]
    return "\n\n".join(style(table) for table in tables if table.rows)


def defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def figure(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.4f}"


def clipped(value: object, longest: int = 160) -> str:
    return whole if len(whole := str(value)) <= longest else f"{whole[: longest - 1]}…"


def visible(text: str) -> str:
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def day(when: date) -> str:
    return f"{when.day}\xa0{_MONTHS[when.month - 1]}\xa0{when.year}"


def number(value: float | None, digits: int = 0) -> str:
    return "–" if value is None else f"{value:,.{digits}f}"


def percent(share: float | None) -> str:
    """Never rounded to all or none."""
    if share is None:
        return "–"
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def text(table: Grid) -> str:
    caption, after, header, *rows = (
        list(map(printable, line))
        for line in ([table.title, *table.notes], table.after, table.header, *table.rows)
    )
    body = terminal.table(header, rows, left=table.names)
    return "\n\n".join(filter(None, ("\n".join(caption), body, "\n".join(after))))


def _markdown(table: Grid) -> str:
    def escaped(cell: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(cell))

    names, caption = table.names, escaped(" ".join((table.title, *table.notes)))
    lines = [
        list(map(escaped, table.header)),
        ["---"] * names + ["---:"] * (len(table.header) - names),
        *([*map(escaped, row[:names]), *map(str.strip, row[names:])] for row in table.rows),
    ]
    return "\n".join([caption, "", *(f"| {' | '.join(line)} |" for line in lines)])


def _latex(table: Grid) -> str:
    def escaped(cell: str) -> str:
        return _LIGATURE.sub(r"\g<0>{}", printable(cell).translate(_LATEX))

    def signed(cell: str) -> str:
        return re.sub(r" ([*?])", r"\\rlap{$^\1$}", re.sub("[-<]", r"$\g<0>$", cell.strip()))

    def line(cells: list[str], names: int) -> str:
        # The braces keep a leading [ or * from being an argument of the line before.
        joined = " & ".join([*map(escaped, cells[:names]), *map(signed, cells[names:])])
        return re.sub(r"^(?=\s*[\[*])", "{}", joined) + r" \\"

    names, width = table.names, len(table.header)
    caption, rule = escaped(" ".join((table.title, *table.notes))), r"\hline"
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{{'l' * names}{'r' * (width - names)}}}", rule]
    lines += [line(table.header, width), rule, *(line(row, names) for row in table.rows), rule]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}"])


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_text(printable(value))
    return UNDEFINED if value is None else value
