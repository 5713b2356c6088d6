"""The funnel: how much of the log remains after the dates and after each rule."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import pyarrow as pa

from longeval_cli.support import terminal
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import EmptySelectionError

DATES = "dates"
CONTEXT = "context"
CAP = "max_searches_per_user"
MIN_USERS = "privacy: min_users"
PERSONAL_DATA = "privacy: personal_data"

# By the start of the step's name at which nothing is left.
_ADVICE = {
    DATES: "Check `from` and `to`: `longeval-cli database-status` shows the log's dates.",
    CONTEXT: "Check `context`: `longeval-cli database-status` shows the fields and values.",
    MIN_USERS: "Too few users share a query. Widen the dates or, if these queries may be published "
    "all the same, lower `min_users` under `privacy:`. All searches without a user id count as one "
    "user; `count_by: session` is for logs that have none.",
    PERSONAL_DATA: "What is left holds personal data; `personal_data: keep` would release it.",
}


@dataclass(frozen=True)
class Remaining:
    """What is left after one step of the funnel."""

    step: str
    queries: int
    searches: int
    clicks: int  # repeated clicks on one result count once


def from_losses(names: Sequence[str], losses: pa.Table) -> tuple[Remaining, ...]:
    """`losses` counts the queries, searches and clicks by the last step that they `passed`."""
    passed, *lost = map(numbers, losses.columns)
    return tuple(
        Remaining(name, *(int(each[passed >= n].sum()) for each in lost))
        for n, name in enumerate(names)
    )


def funnel_table(funnel: Sequence[Remaining]) -> str:
    header = ("remaining after", "queries", "searches", "clicks")
    return terminal.table(header, map(astuple, funnel))


def require_some(funnel: Sequence[Remaining], source: str, what: str = "queries") -> None:
    """Refuse a selection without queries, or without clicks, naming the setting to change."""
    for culprit in (step.step for step in funnel if not getattr(step, what)):
        known = (advice for start, advice in _ADVICE.items() if culprit.startswith(start))
        advice = next(known, f"Loosen or remove the rule `{culprit}`.")
        if culprit == DATES and what == "clicks":
            advice = "Import the clicks with `longeval-cli import`, and check `click_types`."
        table = funnel_table(funnel)
        raise EmptySelectionError(f"{source} selects no {what}.\n\n{table}\n\n{advice}")
