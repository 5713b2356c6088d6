"""The funnel: how much of the log remains after the dates and after each rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from longeval_cli.config.filters import Filter
from longeval_cli.support import terminal
from longeval_cli.support.errors import EmptySelectionError

DATES = "dates"
CONTEXT = "context"
CAP = "max_searches_per_user"
MIN_USERS = "privacy: min_users"
PERSONAL_DATA = "privacy: personal_data"

_COUNTED = ("queries", "searches", "clicks")


@dataclass(frozen=True)
class Remaining:
    """What is left after one step of the funnel."""

    step: str
    queries: int
    searches: int
    clicks: int  # repeated clicks on one result count once


def from_losses(names: Sequence[str], losses: pa.Table) -> tuple[Remaining, ...]:
    """`losses` counts the queries, searches and clicks by the last step that they `passed`."""
    rows = losses.to_pylist()
    return tuple(
        Remaining(
            name, *(sum(row[what] for row in rows if row["passed"] >= n) for what in _COUNTED)
        )
        for n, name in enumerate(names)
    )


def funnel_table(funnel: Sequence[Remaining]) -> str:
    rows = (vars(step).values() for step in funnel)
    return terminal.table(("remaining after", *_COUNTED), map(list, rows))


def require_some(
    funnel: Sequence[Remaining], snapshot_filter: Filter, what: str = "queries"
) -> None:
    """Refuse a selection without queries, or without clicks, naming the setting to change."""
    culprit = next((step.step for step in funnel if not getattr(step, what)), None)
    if culprit is None:
        return
    if culprit == DATES and what == "clicks":
        advice = "Import the clicks with `longeval-cli import`, and check `click_types`."
    elif culprit == DATES:
        advice = "Check `from` and `to`: `longeval-cli database-status` shows the log's dates."
    elif culprit.startswith(CONTEXT):
        advice = "Check `context`: `longeval-cli database-status` shows the fields and values."
    elif culprit.startswith(MIN_USERS):
        advice = (
            "Too few users share a query. Widen the dates or, if these queries may be published "
            "all the same, lower `min_users` under `privacy:`. All searches without a user id "
            "count as one user; `count_by: session` is for logs that have none."
        )
    elif culprit.startswith(PERSONAL_DATA):
        advice = "What is left holds personal data; `personal_data: keep` would release it."
    else:
        advice = f"Loosen or remove the rule `{culprit}`."
    raise EmptySelectionError(
        f"{snapshot_filter.source} selects no {what}.\n\n{funnel_table(funnel)}\n\n{advice}"
    )
