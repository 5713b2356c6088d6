"""Tables as plain text, Markdown, LaTeX and CSV. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from longeval_cli.support import terminal
from longeval_cli.support.sheets import as_text
from longeval_cli.support.terminal import printable

UNDEFINED = "undefined"

# An underscore inside a word is no markup. The dot and the colon would make links.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=\S)", re.I)
_LIGATURE = re.compile(r"([-',`])(?=\1)|[!?](?=`)")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True)
class Table:
    """The first `names` columns hold names, and the others figures."""

    title: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1
    notes: Sequence[str] = ()
    after: Sequence[str] = ()  # advice for the terminal

    @property
    def caption(self) -> str:
        return " ".join((self.title, *self.notes))


def text(table: Table) -> str:
    rows = [list(map(printable, row)) for row in table.rows]
    caption = map(printable, (table.title, *table.notes))
    header = list(map(printable, table.header))
    after = map(printable, ["", *table.after] if table.after else [])
    return "\n".join([*caption, "", terminal.table(header, rows, left=table.names), *after])


def markdown(table: Table) -> str:
    def escaped(cell: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", printable(cell))

    names = table.names
    lines = [
        list(map(escaped, table.header)),
        ["---"] * names + ["---:"] * (len(table.header) - names),
        *([*map(escaped, row[:names]), *map(str.strip, row[names:])] for row in table.rows),
    ]
    return "\n".join([escaped(table.caption), "", *(f"| {' | '.join(line)} |" for line in lines)])


def latex(table: Table) -> str:
    def escaped(cell: str) -> str:
        return _LIGATURE.sub(r"\g<0>{}", printable(cell).translate(_LATEX))

    def figure(cell: str) -> str:
        signed = cell.strip().replace("-", "$-$").replace("<", "$<$")
        return re.sub(r" ([*?])", r"\\rlap{$^\1$}", signed)

    def line(cells: Iterable[str]) -> str:
        # The braces keep a leading [ or * from being an argument of the line before.
        return re.sub(r"^(?=\s*[\[*])", "{}", " & ".join(cells)) + r" \\"

    names = table.names
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(table.caption)}}}",
            rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(table.header) - names)}}}",
            r"\hline",
            line(map(escaped, table.header)),
            r"\hline",
            *(line([*map(escaped, row[:names]), *map(figure, row[names:])]) for row in table.rows),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def comma_separated(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Figures are not rounded."""

    def cell(value: object) -> object:
        if value is None:
            return UNDEFINED
        return as_text(printable(value)) if isinstance(value, str) else value

    stream = io.StringIO()
    # Quoted, a name stays one cell even where the spreadsheet splits at semicolons too.
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row) for row in (header, *rows))
    return stream.getvalue().removesuffix("\n")
