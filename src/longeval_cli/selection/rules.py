"""A filter's rules, each with the verdicts that it tests or the classifiers that give them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import Filter, Rule, label_key
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.support.columns import Column, Flags, among
from longeval_cli.support.files import Json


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
