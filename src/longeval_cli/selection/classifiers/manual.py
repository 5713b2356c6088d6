"""Labels from a review sheet, and what they mean under a filter. None is ignored in silence."""

import re
from collections.abc import Collection, Iterable, Iterator, Set
from itertools import combinations
from pathlib import Path
from typing import get_args

from longeval_cli.config.filters import Filter, Rule, label_key
from longeval_cli.selection.classifiers.base import Classification, Classifier, Scope, Verdicts
from longeval_cli.store.database import Database
from longeval_cli.store.results import read_verdicts, sets_for
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.query_ids import Merge, merged_id, query_id
from longeval_cli.support.sheets import column_key, from_text, read_sheet
from longeval_cli.support.terminal import notice

KEEP, REMOVE = "keep", "remove"


def rules_on(snapshot_filter: Filter, sheet: str) -> list[Rule]:
    return [rule for rule in snapshot_filter.rules_at("queries") if rule.classifier == sheet]


def drops(rules: Iterable[Rule], label: str) -> bool:
    return any((label_key(label) in rule.labels) == (rule.kind == "exclude") for rule in rules)


def check_labels(
    snapshot_filter: Filter, sheet: str, labels: Iterable[str], *, describes: bool
) -> None:
    """Refuse a label that would release its query, though neither `keep` nor a rule says so.

    A sheet that no rule uses is in order if it `describes` queries, unless it says `remove`.
    """
    rules, used = rules_on(snapshot_filter, sheet), set(map(label_key, labels))
    if not rules and (REMOVE in used or not describes):
        raise InputError(
            f"{snapshot_filter.source}: no rule uses the review sheet's labels "
            f"({some(sorted(used)) or 'none yet'}), so no query would be removed. "
            f"Add the rule `queries: {{exclude: {{{sheet}: {REMOVE}}}}}`."
        )
    named = {KEEP, *(label for rule in rules for label in rule.labels)}
    if rules and (unknown := sorted(x for x in used - named if not drops(rules, x))):
        raise InputError(
            f"{snapshot_filter.source}: `{rules[0]}` would let queries labelled {some(unknown)} "
            f"through. In the review sheet, write `{KEEP}` for them, or a label that the rule "
            "names; or add their labels to the rule."
        )


def check_stored_reviews(
    db: Database, snapshot_filter: Filter, query_labels: Collection[str] | None = None
) -> None:
    """Until a release names its `query_labels`, any sheet may turn out to be one of them."""
    for found in sets_for(db, snapshot_filter.snapshot, level="queries"):
        if not found.basis:
            labels = read_verdicts(db, found, "label")["label"].unique().to_pylist()
            describes = query_labels is None or found.name in query_labels
            check_labels(snapshot_filter, found.name, labels, describes=describes)


_MERGES = [ways for n in (1, 2, 3) for ways in combinations(get_args(Merge), n)]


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

    def verdicts(self, scope: Scope) -> Verdicts:
        known = scope.known_queries() if self.read() else set()
        labels = self.read(known)
        if not labels:
            notice(f"{self.path}: the column {self.label_column} is empty.")
        found = {line for subject, (line, _) in labels.items() if subject in known}
        if lost := sorted({line for line, _ in labels.values()} - found):
            notice(f"{self.path}: {len(lost):,} queries are not in the log: line {some(lost)}.")
        return ((query, Classification(label)) for query, (_, label) in labels.items())

    def read(self, known: set[str] | None = None) -> dict[str, tuple[int, str]]:
        """By query id, the line and the label. A text without an id must be among any `known`."""
        labels: dict[str, tuple[int, str]] = {}
        unmerged = {}  # so that a label still holds if `merge_queries` is changed
        for line, given, text, label in self.rows():
            if not label:
                continue
            place = f"{self.path}, line {line}"
            if not label.isprintable():
                raise InputError(f"{place}: {shorten(label)} has hidden characters.")
            subject = given if (has_id := re.fullmatch("[0-9a-f]{64}", given)) else query_id(text)
            # A label that reaches no query would let a removed one be released.
            if not has_id and not (text and (known is None or subject in known)):
                raise InputError(
                    f"{place}: no query has the id {shorten(given)} or the text {shorten(text)}. "
                    "Keep the `query_id` column as `export queries` wrote it."
                )
            first_line, first = labels.setdefault(subject, (line, label))
            if label_key(first) != label_key(label):
                raise InputError(
                    f"{place}: this query is labelled {label!r} here, and {first!r} on line "
                    f"{first_line}. Keep one."
                )
            if query_id(text) != subject and any(merged_id(text, w) == subject for w in _MERGES):
                unmerged[query_id(text)] = line, label
        return unmerged | labels

    def rows(self) -> Iterator[tuple[int, str, str, str]]:
        """The line, id, text and label of each. A cell that is missing is empty."""
        for line, row in read_sheet(self.path, [self.label_column], self.delimiter):
            label = " ".join(row[column_key(self.label_column)].split())
            yield line, row.get("query_id", "").lower(), from_text(row.get("query", "")), label


def check_reviews(
    filters: Iterable[Filter], classifiers: Iterable[Classifier], query_labels: Collection[str] = ()
) -> None:
    """Refuse a sheet that a filter does not use, and a label that it would pass over."""
    sheets = _sheet_labels(classifiers)
    for snapshot_filter in filters:
        for name, labels in sheets.items():
            check_labels(snapshot_filter, name, labels.values(), describes=name in query_labels)


def removed_queries(snapshot_filter: Filter, classifiers: Iterable[Classifier]) -> set[str]:
    """The ids of the queries whose label in a sheet fails the filter's rules, or is `remove`."""
    return {
        query
        for name, labels in _sheet_labels(classifiers).items()
        for query, label in labels.items()
        if label_key(label) == REMOVE or drops(rules_on(snapshot_filter, name), label)
    }


def merged_ids(ids: Set[str], classifiers: Iterable[Classifier], ways: Collection[str]) -> set[str]:
    """The ids that these queries of the sheets have in a snapshot that merges in these `ways`."""
    sheets = (each for each in classifiers if isinstance(each, ManualLabelsClassifier))
    texts = (text for sheet in sheets for _, _, text, _ in sheet.rows())
    return {merged_id(text, ways) for text in texts if query_id(text) in ids}


def _sheet_labels(classifiers: Iterable[Classifier]) -> dict[str, dict[str, str]]:
    """By name and query id. Of two sheets with one name, the later has the last word."""
    sheets: dict[str, dict[str, str]] = {}
    for sheet in classifiers:
        if isinstance(sheet, ManualLabelsClassifier):
            labels = {query: label for query, (_, label) in sheet.read().items()}
            sheets.setdefault(sheet.name, {}).update(labels)
    return sheets
