"""Which rules come before the privacy gate, and which after it.

A rule on verdicts that were computed from the log comes before. The others, from a review
sheet or from the gate's summary, come after: they only drop queries from that summary.
"""

from dataclasses import replace

from longeval_cli.config.filters import SEARCH_LEVELS, Filter, Rule
from longeval_cli.selection import personal_data
from longeval_cli.selection.rules import Check, load_checks, rules_state
from longeval_cli.store import log, results
from longeval_cli.store.database import Database
from longeval_cli.store.verdicts import verdict_sets
from longeval_cli.support.files import fingerprint


def before_gate(db: Database, snapshot_filter: Filter) -> Filter:
    """The filter without the query rules that come after the gate."""
    if log.is_aggregated(db):
        _, details = results.summary_details(db, snapshot_filter.snapshot) or ("", {"funnel": []})
        applied = {step["step"] for step in details["funnel"]}
        early = [rule for rule in snapshot_filter.rules if str(rule) in applied]
    else:
        sets = [
            found
            for found in verdict_sets(db)
            if found.level == "queries" and found.snapshot in ("", snapshot_filter.snapshot)
        ]
        from_log = {found.name for found in sets if "log" in found.basis}
        # The summary cannot depend on verdicts that were computed from it.
        from_log -= {found.name for found in sets if "summary" in found.basis}
        early = [rule for rule in snapshot_filter.rules if rule.classifier in from_log]
    return with_query_rules(snapshot_filter, early)


def with_query_rules(snapshot_filter: Filter, wanted: list[Rule]) -> Filter:
    rules = (rule for rule in snapshot_filter.rules if rule.level != "queries" or rule in wanted)
    return replace(snapshot_filter, rules=tuple(rules))


def checks_after_gate(db: Database, snapshot_filter: Filter, early: Filter) -> list[Check]:
    late = [rule for rule in snapshot_filter.rules if rule not in early.rules]
    return load_checks(db, snapshot_filter, late)


def gate_basis(db: Database, early: Filter) -> str:
    """Changes with all that the gate's summary is computed from."""
    patterns = [personal_data.VERSION] if early.privacy.personal_data == "drop" else []
    if log.is_aggregated(db):
        return fingerprint(early.describe(), *patterns)
    rules = rules_state(db, early, *SEARCH_LEVELS, "queries")
    return fingerprint(log.revision(db), early.describe(), rules, *patterns)
