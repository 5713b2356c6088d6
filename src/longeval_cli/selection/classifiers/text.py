"""Built-in classifiers of a query's or a document's text."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.selection.classifiers.base import Classification, RowClassifier, verdict_table
from longeval_cli.selection.classifiers.rows import DocumentView, QueryView
from longeval_cli.support.files import Json

_BOOLEAN = re.compile(r"""(?<![\w-])(?:AND|OR|NOT)(?![\w-])|["”]\s*(?:and|or)\s*["“]""")


class IsBooleanClassifier(RowClassifier):
    """1 for the word AND, OR or NOT in capitals, or and/or between two quoted phrases; else 0."""

    name = "is-boolean"
    level = "queries"
    labels = ("0", "1")

    def classify(self, row: QueryView) -> Classification:
        return Classification.flag(_BOOLEAN.search(row.text))

    def judge(self, rows: pa.Table) -> Iterator[pa.Table]:
        if type(self) is IsBooleanClassifier:  # few queries need a look from Python
            maybe = pc.match_substring_regex(rows["text"], 'AND|OR|NOT|["”]')
            plain, rows = rows["id"].filter(pc.invert(maybe)), rows.filter(maybe)
            yield verdict_table(plain, pa.repeat("0", len(plain)), pa.repeat(0, len(plain)))
        yield from super().judge(rows)


class WordCountClassifier(RowClassifier):
    """The number of words, as label and value."""

    name = "word-count"
    level = "queries"

    def classify(self, row: QueryView) -> Classification:
        words = len(row.text.split())
        return Classification(str(words), value=words)


class AbstractLengthClassifier(RowClassifier):
    """`short` for an abstract below `min_chars` and else `long`, with its length as the value."""

    name = "abstract-length"
    level = "documents"

    def __init__(self, name: str = "abstract-length", *, min_chars: int = 100) -> None:
        self.name, self.min_chars = name, min_chars

    def parameters(self) -> Json:
        return {"min_chars": self.min_chars}

    def classify(self, row: DocumentView) -> Classification:
        length = len((row.abstract or "").strip())
        return Classification("short" if length < self.min_chars else "long", value=length)
