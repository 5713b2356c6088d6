"""The funnel: how much of the log remains after the dates and after each rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from longeval_cli.support import layout


@dataclass(frozen=True)
class Step:
    step: str
    queries: int
    searches: int
    clicks: int  # repeated clicks on one result count once


def funnel_table(funnel: Sequence[Step]) -> str:
    rows = (vars(step).values() for step in funnel)
    return layout.table(("remaining after", "queries", "searches", "clicks"), map(list, rows))
