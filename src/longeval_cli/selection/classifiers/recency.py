"""Which time a query asks about, seen from the day it was searched."""

import re
from collections.abc import Iterator
from datetime import date

import numpy as np
import pyarrow as pa

from longeval_cli.selection.classifiers.base import Classification, SummaryClassifier
from longeval_cli.selection.classifiers.cues import cue, plain
from longeval_cli.selection.classifiers.scope import Scope
from longeval_cli.support.columns import numbers, total_by
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json

PAST, RECENT, FUTURE, ATEMPORAL = "past", "recent", "future", "atemporal"

_MONTH_NAMES = (
    "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? "
    "sep(?:t|tember)? oct(?:ober)? nov(?:ember)? dec(?:ember)?"
)
_MONTH = re.compile(rf"\b(?:({_MONTH_NAMES.replace(' ', ')|(')}))(?= (?:\d\d?\w* )?\d{{4}}\b)")
_YEAR = re.compile(r"\b(1[5-9]\d\d|20\d\d|2100)s?\b")

_AHEAD = cue(
    "^will (?:it|the|there|an?|i|we|you), (?:who|what|when|where|how|why) (?:[^ ]+ )?will, will be,"
    "future, upcoming, forthcoming, next, tomorrows?, tonight, this weekend, soon, going to,"
    "forecasts?, predict(?:ed|ions?)?, projected, projections, outlook for, expected, release date,"
    "coming, countdown, when is, when does, schedules?, calendar, deadlines?, rumou?rs"
)
_BEHIND = cue(
    "was, were, did, history, historic(?:al)?, ancient, medieval, century, ago, yesterdays?,"
    "last (?:year|month|season), origins?, biography, born, died, death of, invented, inventor,"
    "discovered, founded, founder, former, past, previous, timeline, (?:civil|world|cold) war,"
    "battle of, empire, dynasty, revolution, who (?:wrote|won|killed|made|built), [1-9]0s"
)
_NOW = cue(
    "now, todays?, current(?:ly)?, latest, recent(?:ly)?, newest, news, breaking, live, updates?,"
    "this (?:week|month|year|season), last night, so far, of the day, trending, status"
)
_TIMELESS = cue("how to, definition, define, meaning, difference between, recipes?")
_CHANGING = cue(
    "weather, temperature, traffic, prices?, cost, rates?, stocks?, scores?, results, standings,"
    "rankings?, time in, what time, hours, open, near me, jobs, for sale, deals, coupons?, cheap,"
    "best, top, ^new, how old, net worth"
)
_CUES = (  # the first that matches decides
    (_AHEAD, Classification(FUTURE, 0.7)),
    (_NOW, Classification(RECENT, 0.7)),
    (_BEHIND, Classification(PAST, 0.7)),
    (_TIMELESS, Classification(ATEMPORAL, 0.7)),
    (_CHANGING, Classification(RECENT, 0.6)),
)
_NO_CUE = Classification(ATEMPORAL, 0.5)


def recency_of(text: str, searched: date) -> Classification:
    """The time that an English web query asks about. A date in it outweighs its words."""
    words = plain(text)
    by_words = next((verdict for pattern, verdict in _CUES if pattern.search(words)), _NO_CUE)
    if not (years := _YEAR.findall(words)):
        return by_words
    ahead = max(map(int, years)) - searched.year
    if not ahead and (month := _MONTH.search(words)):
        ahead = (month.lastindex or 0) - searched.month
    if ahead:
        return Classification(FUTURE if ahead > 0 else PAST, 0.9)
    return Classification(RECENT, 0.6) if by_words.label == ATEMPORAL else by_words


class RecencyClassifier(SummaryClassifier):
    """`recency_of` the text, on the day of the query's middle search in the snapshot."""

    name = "recency"
    labels = (PAST, RECENT, FUTURE, ATEMPORAL)

    def parameters(self) -> Json:
        return {"judged_on": "median day"}

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        queries = scope.summary.queries
        verdicts = map(recency_of, queries["query"].to_pylist(), _median_days(scope))
        return self._by_confidence(queries, verdicts)


def _median_days(scope: Scope) -> list[date]:
    volume, size = scope.summary.counts.volume, scope.summary.queries.num_rows
    query, day, searches = (numbers(volume[name]) for name in ("query", "day", "sessions"))
    if not len(day):
        raise InputError(f"{scope.filter.source} selects no search with results to date it by.")
    totals = total_by(query, searches, size)
    middle = np.searchsorted(np.cumsum(searches), np.cumsum(totals) - totals // 2)
    # A query that never showed a result has no days of its own.
    days = np.full(size, np.median(day), np.int64)
    days[totals > 0] = day[middle[totals > 0]]
    dates: list[date] = days.astype("datetime64[D]").tolist()
    return dates
