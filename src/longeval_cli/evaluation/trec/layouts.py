"""The columns of each kind of file, and what is wrong with a row that does not fit them."""

import re
from dataclasses import dataclass, replace

import numpy as np

from longeval_cli.support.arrays import Flags, Reals
from longeval_cli.support.errors import shorten

MAX_GRADE = 10**9
_FRACTION = "`eval` refuses the file, and trec_eval drops the fraction without a word."


@dataclass(frozen=True)
class Layout:
    """A file with one `document` and one number a row."""

    name: str
    columns: tuple[str, ...]
    value: str  # the column of the number
    whole: bool = False  # whether that must be a whole number
    measures: str = "official"  # the group that suits such judgments

    def accepts(self, values: Reals) -> Flags:
        sound = is_whole(values) if self.whole else np.isfinite(values)
        return sound & (values >= 0) if self.value == "level" else sound

    def refusal(self, value: object) -> str:
        kind = f"a whole number within ±{MAX_GRADE:,}" if self.whole else "a finite number"
        sign = " of 0 or more" if self.value == "level" else ""
        return f"{self.value} {shorten(value)} is not {kind}{sign}."

    def fault(self, code: str, text: str, first: bool) -> str:
        """What is wrong with this line or cell, which may be of the file's `first` row."""
        if code == "malformed_row":
            return self._bad_width(text, first)
        if code == "spare_columns":
            return f"Ignored what follows the tag in {shorten(text)}. Does an id hold a space?"
        fault, advice = f"The {self.refusal(text)}", "Correct the row, or remove it."
        if code == "non_integer_relevance":
            fault = f"The grade {shorten(text)} is fractional: {_FRACTION}"
        if code == "invalid_rank":
            fault = f"The rank {shorten(text)} is not an integer of 0 or more (15 digits at most)."
            advice = "Write it in digits. If it is part of an id, remove the space from the id."
        elif "," in text:
            advice = "Write numbers with a decimal point, and no commas."
        elif self.whole:
            advice = "Round the grades, or scale them to whole numbers."
        word = text.replace("_", "").replace("-", "").lower()
        if first and word.isalpha() and word not in ("nan", "inf", "infinity", "none"):
            advice = "If this is a header row, remove it or start it with '#'."
        elif text.startswith('"'):
            advice = "Save the file without quotes around its cells."
        return f"{fault} {advice}"

    def _bad_width(self, line: str, first: bool) -> str:
        width, expected = len(re.split(r"(?a)\s+", line)), len(self.columns)
        other = QRELS if self is RUN else RUN
        if width < expected and max(line.count(","), line.count(";")) >= 2:
            advice = "Separate the columns with spaces or tabs, not commas or semicolons."
        elif width < expected and "\N{NO-BREAK SPACE}" in line:
            advice = "Replace its no-break spaces with plain ones."
        elif first and width == len(other.columns):
            advice = f"Is this a {other.name} file, and are the two swapped? The qrels go first."
        elif first and self is QRELS and width == len(PREFS.columns):
            advice = "Is there a space inside an id? If these are preferences, add -R prefs."
        elif first and self is QRELS and width == 3:
            advice = "Three-column qrels need a 0 after the topic, or BEIR's header."
        elif width > expected:
            advice = "Is there a space inside an id?"
        else:
            advice = "Is a column missing, or the file cut short?"
        if first and not any(map(str.isdigit, line)):
            advice += " If this is a title or a header, remove it or start it with '#'."
        return (
            f"Found {width} column{'s' * (width != 1)} in {shorten(line)}, but a {self.name} file "
            f"has {expected}: {' '.join(self.columns)}. {advice}"
        )


def is_whole(values: Reals) -> Flags:
    whole: Flags = (values == np.floor(values)) & (np.abs(values) <= MAX_GRADE)
    return whole


RUN = Layout("run", ("topic", "Q0", "document", "rank", "score", "tag"), "score")
QRELS = Layout("qrels", ("topic", "iteration", "document", "grade"), "grade", whole=True)
QRELS_JG = Layout("qrels_jg", ("topic", "group", "document", "grade"), "grade", True, "qrels_jg")
PREFS = Layout(
    "prefs", ("topic", "group", "subgroup", "document", "level"), "level", measures="prefs"
)
QRELS_PREFS = replace(PREFS, name="qrels_prefs", columns=("topic", "group", "document", "level"))
QRELS_FORMATS = {layout.name: layout for layout in (QRELS, QRELS_JG, PREFS, QRELS_PREFS)}
