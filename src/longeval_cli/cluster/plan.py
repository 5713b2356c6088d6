"""Which of a filter's rules run on the cluster, and the refusal of those that cannot."""

from collections.abc import Sequence
from dataclasses import dataclass

from longeval_cli.config.filters import SEARCH_LEVELS, Filter, Rule
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier
from longeval_cli.selection.classifiers.behaviour import ClicksClassifier, SearchBurstClassifier
from longeval_cli.selection.classifiers.registry import built_ins_for
from longeval_cli.selection.phases import with_query_rules
from longeval_cli.selection.select import require_click_types
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json

_DISTRIBUTED = (RowClassifier, ClicksClassifier, SearchBurstClassifier)


@dataclass(frozen=True)
class Plan:
    """`filter` has the rules before the gate, and `classifiers` what each of them tests."""

    filter: Filter
    classifiers: dict[Rule, Classifier]
    later: tuple[Rule, ...]

    @property
    def parameters(self) -> dict[str, Json]:
        return {each.name: each.parameters() for each in self.classifiers.values()}


def plan_for(snapshot_filter: Filter, given: Sequence[Classifier]) -> Plan:
    """A query rule whose classifier is not at hand, or does not read the log, is left for later."""
    require_click_types(snapshot_filter)
    available = [*given, *built_ins_for(snapshot_filter, given)]
    chosen, later = {}, []
    for rule in snapshot_filter.rules_at(*SEARCH_LEVELS, "queries"):
        needs = f"{snapshot_filter.source}: the rule `{rule}` needs {rule.classifier!r}"
        named = [each for each in available if each.name == rule.classifier]
        readers = [each for each in named if each.level == rule.level and "log" in each.inputs]
        if named and all(each.level != rule.level for each in named):
            level = named[0].level
            raise InputError(f"{needs}, which classifies {level}. Move the rule under `{level}:`.")
        if len(readers) > 1:
            raise InputError(f"{needs}, and two classifiers have that name. Rename one.")
        if not readers and rule.level == "queries":
            later.append(rule)
        elif not readers:
            raise InputError(f"{needs}, which is not a built-in one. Add --classifier FILE.")
        elif all(type(readers[0]).verdicts is not kind.verdicts for kind in _DISTRIBUTED):
            raise InputError(
                f"{needs}, which cannot be distributed: it looks at the whole log in one process. "
                "Write it as a RowClassifier, or use `import` and `classify` on one machine."
            )
        else:
            chosen[rule] = readers[0]
    return Plan(with_query_rules(snapshot_filter, list(chosen)), chosen, tuple(later))
