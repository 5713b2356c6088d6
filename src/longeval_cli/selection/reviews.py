"""What the labels of a review sheet mean under a filter. None may be passed over in silence."""

from collections.abc import Collection, Iterable

import pyarrow.compute as pc

from longeval_cli.config.filters import Filter, Rule, label_key
from longeval_cli.store.database import Database
from longeval_cli.store.verdicts import read_verdicts, verdict_sets
from longeval_cli.support.errors import InputError, some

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
    for found in verdict_sets(db):
        is_sheet = found.level == "queries" and not found.basis
        if is_sheet and found.snapshot in ("", snapshot_filter.snapshot):
            labels = pc.unique(read_verdicts(db, found, "label")["label"]).to_pylist()
            describes = query_labels is None or found.name in query_labels
            check_labels(snapshot_filter, found.name, labels, describes=describes)
