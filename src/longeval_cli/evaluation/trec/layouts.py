"""The columns of each kind of file, and what is wrong with a row that does not fit them."""

from dataclasses import dataclass

import numpy as np

from longeval_cli.evaluation.arrays import Mask, Reals
from longeval_cli.support.errors import shorten

MAX_GRADE = 10**9


@dataclass(frozen=True)
class Layout:
    """A file with one `document` and one number a row."""

    name: str
    columns: tuple[str, ...]
    value: str  # the column of the number
    whole: bool = False  # whether that must be a whole number
    labels: tuple[str, ...] = ("topic",)  # the columns within which a document comes once
    may_repeat: bool = False  # whether a document may come again with the same number
    signed: bool = True  # whether the number may be negative

    def place(self, column: str) -> int:
        return self.columns.index(column)

    def accepts(self, values: Reals) -> Mask:
        sound = is_whole(values) if self.whole else np.isfinite(values)
        return sound if self.signed else sound & (values >= 0)

    def bad_value(self, value: object) -> str:
        kind = f"a whole number within ±{MAX_GRADE:,}" if self.whole else "a finite number"
        return (
            f"the {self.value} {shorten(value)} is not {kind}{' of 0 or more' * (not self.signed)}."
        )

    def value_advice(self, value: str, first_row: bool) -> str:
        word = value.replace("_", "").replace("-", "").lower()
        if first_row and word.isalpha() and word not in ("nan", "inf", "infinity", "none"):
            return "If this is a header row, remove it or start it with '#'."
        if "," in value:
            return "Write numbers with a decimal point, and no commas."
        if self.whole:
            return "Round the grades, or scale them to whole numbers."
        return "Correct the row, or remove it."

    def bad_width(self, line: str, width: int) -> str:
        return (
            f"found {width} column{'s' * (width != 1)} in {shorten(line)}, but a {self.name} file "
            f"has {len(self.columns)}: {' '.join(self.columns)}."
        )

    def width_advice(self, line: str, width: int, first_row: bool) -> str:
        expected = len(self.columns)
        other = QRELS if self is RUN else RUN
        if width < expected and max(line.count(","), line.count(";")) >= 2:
            return "Separate the columns with spaces or tabs, not commas or semicolons."
        if width < expected and "\N{NO-BREAK SPACE}" in line:
            return "Replace its no-break spaces with plain ones."
        if first_row and width == len(other.columns):
            return f"It looks like a {other.name} file. Are the files swapped? The qrels go first."
        if first_row and self is QRELS and width == len(PREFS.columns):
            return "Is there a space inside an id? If these are preferences, add -R prefs."
        if first_row and self is QRELS and width == 3:
            return "Three-column qrels need a 0 after the topic, or BEIR's header."
        if width > expected:
            return "Is there a space inside an id?"
        return "Is a column missing, or the file cut short?"


def is_whole(values: Reals) -> Mask:
    whole: Mask = (values == np.floor(values)) & (np.abs(values) <= MAX_GRADE)
    return whole


RUN = Layout("run", ("topic", "Q0", "document", "rank", "score", "tag"), "score")
QRELS = Layout(
    "qrels", ("topic", "iteration", "document", "grade"), "grade", whole=True, may_repeat=True
)
QRELS_JG = Layout(
    "qrels_jg",
    ("topic", "group", "document", "grade"),
    "grade",
    whole=True,
    labels=("topic", "group"),
    may_repeat=True,
)
PREFS = Layout(
    "prefs",
    ("topic", "group", "subgroup", "document", "level"),
    "level",
    labels=("topic", "group", "subgroup"),
    may_repeat=True,
    signed=False,
)
QRELS_PREFS = Layout(
    "qrels_prefs",
    ("topic", "group", "document", "level"),
    "level",
    labels=("topic", "group"),
    may_repeat=True,
    signed=False,
)
QRELS_FORMATS = {layout.name: layout for layout in (QRELS, QRELS_JG, PREFS, QRELS_PREFS)}
