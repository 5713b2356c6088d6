"""A filter's rules, each with the verdicts that it tests, and its conditions on the context."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import Filter, Rule, label_key
from longeval_cli.engine.base import Engine, Step
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.support.columns import Column, Flags, among
from longeval_cli.support.errors import some
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import notice


@dataclass(frozen=True)
class Check:
    """A subject matches the rule if it is `matching`, or if one of the `classifiers` says so.

    The first comes from stored verdicts. The plan runs the second.
    """

    rule: Rule
    parameters: Json
    matching: pa.Array | None = None
    classifiers: tuple[Classifier, ...] = ()

    @classmethod
    def of(cls, rule: Rule, classifier: Classifier) -> "Check":
        return cls(rule, classifier.parameters(), classifiers=(classifier,))

    def passes(self, subjects: Column) -> Flags:
        """For the rules outside the plan: on documents, and after the privacy gate."""
        assert self.matching is not None and not self.classifiers
        matched = among(subjects, self.matching)
        return ~matched if self.rule.kind == "exclude" else matched


def matching(rule: Rule, verdicts: pa.Table) -> pa.Array:
    """The subjects whose label or value is as the rule says."""
    if rule.labels:
        labels = pc.unique(verdicts["label"]).to_pylist()
        keep = among(verdicts["label"], [x for x in labels if label_key(x) in rule.labels])
    else:
        compare = pc.greater_equal if rule.kind == "min" else pc.less_equal
        keep = compare(verdicts["value"], rule.bound).fill_null(False)
    return pc.unique(verdicts["subject"].filter(keep))


def up_to_gate(snapshot_filter: Filter, on_the_log: Iterable[str]) -> Filter:
    """Without the query rules whose classifiers are not among those that read the log.

    Such a rule, on a review sheet or on the summary, only drops queries from the gate's summary.
    """
    early = set(on_the_log)
    rules = (r for r in snapshot_filter.rules if r.level != "queries" or r.classifier in early)
    return replace(snapshot_filter, rules=tuple(rules))


# The fields that a log keeps with a search, such as its locale. No release holds their values.

_CONTEXT = "coalesce(context, '{}')"
_WANTED = pa.schema({"fields": pa.string(), "value": pa.string()})


def select_by_context(engine: Engine, name: str, field: str, values: Collection[str]) -> None:
    """Name the `dated` searches whose field has one of these values. A missing field is ''."""
    distinct = f"SELECT DISTINCT {_CONTEXT} AS fields FROM dated"
    engine.map("wanted", distinct, partial(_wanted, field, values), _WANTED)
    chosen = f"SELECT search_id AS subject FROM dated SEMI JOIN wanted ON fields = {_CONTEXT}"
    engine.run(Step(name, chosen), keep=True)
    found = engine.fetch("SELECT DISTINCT value FROM wanted")["value"].to_pylist()
    if absent := [value for value in values if value not in found]:
        notice(f"No search within the dates has {some(absent)} as its {field!r}.")


def _wanted(field: str, values: Collection[str], contexts: pa.Table) -> pa.Table:
    rows = (
        {"fields": text, "value": json.loads(text).get(field, "").lower()}
        for text in contexts["fields"].to_pylist()
    )
    return pa.Table.from_pylist([row for row in rows if row["value"] in values], _WANTED)
