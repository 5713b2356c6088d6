"""Labels from a review sheet."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from longeval_cli.classify.base import Classification, Classifier
from longeval_cli.classify.scope import Scope
from longeval_cli.config.filters import label_key
from longeval_cli.errors import InputError, shorten, some
from longeval_cli.ingest.records import query_id
from longeval_cli.progress import notice
from longeval_cli.sheets import column_key, from_text, read_sheet


class ManualLabelsClassifier(Classifier):
    """Each query's cell in `label_column`. A blank gives no verdict, and erases none.

    Rows are joined on `query_id`, since spreadsheets alter texts such as 007 and 1-2. A row
    without an id is joined on its `query`.
    """

    level = "queries"
    reads = ()
    accumulates = True

    def __init__(
        self,
        path: Path | str,
        *,
        name: str = "manual",
        label_column: str = "manual_label",
        delimiter: str | None = None,
    ) -> None:
        self.path, self.name = Path(path), name
        self.label_column, self.delimiter = label_column, delimiter

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        known = set(scope.log.queries["query_id"].to_pylist())
        labels: dict[str, tuple[int, str]] = {}
        unknown = []
        for line, row in read_sheet(self.path, [self.label_column], self.delimiter):
            if not (label := " ".join(row[column_key(self.label_column)].split())):
                continue
            if not label.isprintable():
                raise InputError(
                    f"{self.path}, line {line}: {shorten(label)} has hidden characters."
                )
            subject = self._subject(line, row, known)
            first_line, first = labels.setdefault(subject, (line, label))
            if label_key(first) != label_key(label):
                raise InputError(
                    f"{self.path}, line {line}: this query is labelled {label!r} here, "
                    f"and {first!r} on line {first_line}. Keep one."
                )
            if subject not in known:
                unknown.append(line)
        if not labels:
            notice(f"{self.path}: the column {self.label_column} is empty.")
        if unknown:
            notice(
                f"{self.path}: {len(unknown):,} queries are not in the log: line {some(unknown)}."
            )
        return self._tables(
            (subject, Classification(label)) for subject, (_, label) in labels.items()
        )

    def _subject(self, line: int, row: dict[str, str], known: set[str]) -> str:
        given, text = row.get("query_id", "").lower(), from_text(row.get("query", ""))
        if re.fullmatch("[0-9a-f]{64}", given):
            return given
        # A label that reaches no query would let a removed one be released.
        if query_id(text) in known:
            return query_id(text)
        raise InputError(
            f"{self.path}, line {line}: no query has the id {shorten(given)} or the text "
            f"{shorten(text)}. Keep the `query_id` column as `export queries` wrote it."
        )
