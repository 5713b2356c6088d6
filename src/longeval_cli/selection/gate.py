"""Applying the query rules and the privacy gate to the totals per query. Pure."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, Filter
from longeval_cli.selection.funnel import Step, funnel_table
from longeval_cli.selection.personal_data import personal
from longeval_cli.selection.rules import Check
from longeval_cli.selection.screening import LEFT_OUT
from longeval_cli.support.columns import Flags, first_of_each, numbers
from longeval_cli.support.errors import EmptySelectionError

DATES = "dates"
_MIN_USERS = "privacy: min_users"
_PERSONAL_DATA = "privacy: personal_data"


def narrow(
    totals: pa.Table, snapshot_filter: Filter, checks: Sequence[Check]
) -> tuple[list[Step], Flags]:
    """The funnel, and which queries reach its end.

    `totals` has query_id, query, users, and the sums of `Screened.tallies`.
    """
    funnel = []
    for place, name in enumerate([DATES, *map(str, snapshot_filter.rules_at(*SEARCH_LEVELS))]):
        searches, clicks = (numbers(totals[f"{kind}_{place}"]) for kind in ("searches", "clicks"))
        keep = searches > 0
        funnel.append(step(name, keep, searches, clicks))
    for check in checks:
        keep &= check.passes(totals["query_id"])
        funnel.append(step(str(check.rule), keep, searches, clicks))
    privacy = snapshot_filter.privacy
    keep &= numbers(totals["users"]) >= privacy.min_users
    funnel.append(step(f"{_MIN_USERS} {privacy.min_users}", keep, searches, clicks))
    if privacy.personal_data == "drop":
        keep[np.flatnonzero(keep)] = ~personal(totals["query"].filter(keep))
        funnel.append(step(f"{_PERSONAL_DATA} drop", keep, searches, clicks))
    return funnel, keep


def review(queries: pa.Table, checks: Sequence[Check]) -> tuple[list[Step], Flags]:
    """The steps after the gate, and which of the `final_totals` that passed it pass those too."""
    steps, keep = [], np.ones(queries.num_rows, bool)
    searches, clicks = numbers(queries["searches"]), numbers(queries["clicks"])
    for check in checks:
        keep &= check.passes(queries["query_id"])
        steps.append(step(str(check.rule), keep, searches, clicks))
    return steps, keep


def aliases(searches: pa.Table) -> pa.Table:
    """user_id and known_as. Browsers count as one user where events tell that they share one."""
    named = searches.select(["user_id", "known_as"]).drop_null()
    return first_of_each(named, ["user_id"], ["known_as"])


def step(name: str, keep: Flags, searches: np.ndarray, clicks: np.ndarray) -> Step:
    return Step(name, int(keep.sum()), int(searches[keep].sum()), int(clicks[keep].sum()))


def final_totals(totals: pa.Table, snapshot_filter: Filter) -> pa.Table:
    """The columns of `Summary.queries`, and those of what is left out."""
    last = len(snapshot_filter.rules_at(*SEARCH_LEVELS))
    names = ["query_id", "query", f"searches_{last}", "users", f"clicks_{last}", *LEFT_OUT]
    return totals.select(names).rename_columns([name.removesuffix(f"_{last}") for name in names])


def require_some(funnel: Sequence[Step], snapshot_filter: Filter, what: str = "queries") -> None:
    """Refuse a selection without queries, or without clicks, naming the setting to change."""
    culprit = next((step.step for step in funnel if not getattr(step, what)), None)
    if culprit is None:
        return
    if culprit == DATES and what == "clicks":
        advice = "Import the clicks with `longeval-cli import`, and check `click_types`."
    elif culprit == DATES:
        advice = "Check `from` and `to`: `longeval-cli database-status` shows the log's dates."
    elif culprit.startswith(_MIN_USERS):
        advice = (
            "Too few users share a query. Widen the dates or, if these queries may be published "
            "all the same, lower `min_users` under `privacy:`. All searches without a user id "
            "count as one user; `count_by: session` is for logs that have none."
        )
    elif culprit.startswith(_PERSONAL_DATA):
        advice = "What is left holds personal data; `personal_data: keep` would release it."
    else:
        advice = f"Loosen or remove the rule `{culprit}`."
    raise EmptySelectionError(
        f"{snapshot_filter.source} selects no {what}.\n\n{funnel_table(funnel)}\n\n{advice}"
    )
