"""Built-in classifiers of a query's or a document's text."""

import re
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from longeval_cli.selection.classifiers import base
from longeval_cli.selection.classifiers.base import Classification, RowClassifier
from longeval_cli.selection.counts import Counts
from longeval_cli.support.arrays import total_by, wilson
from longeval_cli.support.columns import numbers, rows, run_starts
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json

_BOOLEAN = re.compile(r"""(?<![\w-])(?:AND|OR|NOT)(?![\w-])|["”]\s*(?:and|or)\s*["“]""")


class IsBooleanClassifier(RowClassifier):
    """1 for the word AND, OR or NOT in capitals, or and/or between two quoted phrases; else 0."""

    name = "is-boolean"
    level = "queries"
    labels = ("0", "1")

    def classify(self, row: base.QueryView) -> Classification:
        return Classification.flag(_BOOLEAN.search(row.text))

    def judge(self, rows: pa.Table) -> pa.Table:
        if type(self) is not IsBooleanClassifier:
            return super().judge(rows)
        maybe = pc.match_substring_regex(rows["text"], 'AND|OR|NOT|["”]')  # few need Python's look
        plain = rows["id"].filter(pc.invert(maybe))
        zeros = base.counted(plain, pa.repeat(0, len(plain)))
        return pa.concat_tables([zeros, super().judge(rows.filter(maybe))])


class WordCountClassifier(RowClassifier):
    """The number of words, as label and value."""

    name = "word-count"
    level = "queries"

    def classify(self, row: base.QueryView) -> Classification:
        words = len(row.text.split())
        return Classification(str(words), value=words)


@dataclass(eq=False)
class AbstractLengthClassifier(base.Configured, RowClassifier):
    """`short` for an abstract below `min_chars` and else `long`, with its length as the value."""

    name: str = "abstract-length"
    min_chars: int = field(default=100, kw_only=True)
    level = "documents"

    def classify(self, row: base.DocumentView) -> Classification:
        length = len((row.abstract or "").strip())
        return Classification("short" if length < self.min_chars else "long", value=length)


_APOSTROPHE = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")
_WORD = re.compile(r"\w+")


def _plain(text: str) -> str:
    """Words in lower case, with one space between them and no punctuation."""
    return " ".join(_WORD.findall(_APOSTROPHE.sub("", text.casefold())))


def _cue(phrases: str) -> re.Pattern[str]:
    """Finds any of these comma-separated expressions, as whole words of a `_plain` text."""
    return re.compile(rf"(?<!\S)(?:{'|'.join(map(str.strip, phrases.split(',')))})(?!\S)")


def _verdict(label: str, confidence: float) -> Classification:
    """With the confidence as the value, which `min` and `max` test."""
    return Classification(label, confidence, confidence)


# Whether a query seeks a site, an action or information: Broder's three intents.

NAVIGATIONAL, TRANSACTIONAL, INFORMATIONAL = "navigational", "transactional", "informational"

_ADDRESS = re.compile(
    r"https?:|\bwww\b|\w\.(?:com|org|net|gov|edu|mil|io|co|tv|info|uk|ca|au|us|de|fr)\b"
    r"|\s(?:com|org|gov|edu)$"
)
_ASKS = _cue(
    "^how, ^what, ^whats, ^why, ^who, ^when, ^which, ^where, ^is, ^are, ^does, ^do, ^did, ^can,"
    "^should, how to, what is, meaning, definition, define, symptoms?, causes?, vs, versus,"
    "difference, history, examples?, facts, side effects, tutorial, reviews?"
)
_ENTRANCE = _cue(
    "log ?in, log ?on, sign ?in, sign on, home ?page, web ?site, site$, official (?:site|page),"
    "portal, my account, account$, web ?mail, e?mail$, inbox, intranet, dashboard, online banking"
)
_ACTION = _cue(
    "download(?:s|er)?, install(?:er)?, buy, purchase, order$, ^order, for sale, for rent, cheap,"
    "coupons?, promo codes?, discounts?, deals, tickets, booking, ^book a, ^rent, rentals?, ^shop,"
    "^pay, bill pay, ^apply, sign ?up, ^register, subscribe, ^renew, ^watch, ^listen, ^play,"
    "stream(?:ing)?, torrent, mp3, pdf, apk, apps?, software, drivers?$, templates?, printable,"
    "wallpapers?, clip ?art, fonts?, images, pictures, photos, videos?, games, calculator,"
    "converter, ^convert, translat(?:e|or), generator$, maker$, editor$, ^free, free$, online$"
)
_ORGANISATION = _cue(
    "inc, llc, ltd, corp, corporation, company$, bank$, ^bank of, credit union, airlines?$,"
    "airways, university$, ^university of, college$, schools$, school district, academy$,"
    "institute$, hospital$, library$, museum$, association$, department of, ministry of, ^city of,"
    "office of, customer service, careers$, official, ^my"
)
_INTENT_CUES = (  # the first that matches decides
    (_ASKS, _verdict(INFORMATIONAL, 0.9)),
    (_ENTRANCE, _verdict(NAVIGATIONAL, 0.9)),
    (_ACTION, _verdict(TRANSACTIONAL, 0.7)),
    (_ORGANISATION, _verdict(NAVIGATIONAL, 0.6)),
    (re.compile(""), _verdict(INFORMATIONAL, 0.5)),
)
_WEAK = 0.6  # clicks overrule a verdict up to this confidence
_STANDARD_ERRORS = 2
_ODDS_BEYOND_POSITION = 3


def intent_of(text: str) -> Classification:
    """The intent of an English web query. The confidence is its cue's strength, not a chance."""
    words = _plain(text)
    if _ADDRESS.search(text.lower().strip()) and not (_ASKS.search(words) and text.split()[1:]):
        return _verdict(NAVIGATIONAL, 0.9)
    return next(verdict for pattern, verdict in _INTENT_CUES if pattern.search(words))


@dataclass(eq=False)
class IntentClassifier(base.Configured, base.SummaryClassifier):
    """`intent_of` the text. With `min_clicks`, how the clicks fall settles the doubtful ones."""

    name: str = "intent"
    min_clicks: int = field(default=20, kw_only=True)
    labels = (NAVIGATIONAL, TRANSACTIONAL, INFORMATIONAL)

    def verdicts(self, scope: base.Scope) -> base.Verdicts:
        summary = scope.summary()
        clicks, on_favourite, by_position = _favourites(summary.counts, len(summary.queries))
        low, high = wilson(on_favourite, np.maximum(clicks, 1), _STANDARD_ERRORS)
        enough = clicks >= max(self.min_clicks, 1)
        beyond = low * (1 - by_position) > _ODDS_BEYOND_POSITION * by_position * (1 - low)
        one_target, spread = enough & (low > 2 / 3) & beyond, enough & (high < 1 / 2)
        for n, (query_id, text) in enumerate(rows(summary.queries.select(["query_id", "query"]))):
            verdict = intent_of(text)
            if (verdict.confidence or 0) <= _WEAK and (one_target[n] or spread[n]):
                verdict = _verdict(NAVIGATIONAL if one_target[n] else INFORMATIONAL, 0.8)
            yield query_id, verdict


def _favourites(counts: Counts, queries: int) -> NDArray[np.float64]:
    """Per query: its clicks, those on its most clicked document, and that document's due share.

    That is the share it would draw if each result were clicked at the site's rate for its rank.
    """
    pair, rank, shown, clicked = (
        numbers(counts.cells[name]) for name in ("pair", "rank", "impressions", "clicks")
    )
    query = numbers(counts.pairs["query"])
    rate = np.bincount(rank, clicked) / np.maximum(np.bincount(rank, shown), 1)
    due = np.bincount(pair, shown * rate[rank], len(query))
    clicks = total_by(pair, clicked, len(query))
    order = np.flatnonzero(clicks)
    order = order[np.lexsort((-clicks[order], query[order]))]
    favourite = order[run_starts(query[order])]
    found = np.zeros((3, queries))
    found[0] = total_by(query, clicks, queries)
    found[1, query[favourite]] = clicks[favourite]
    found[2, query[favourite]] = due[favourite] / np.bincount(query, due)[query[favourite]]
    return found


# Which time a query asks about, seen from the day it was searched.

PAST, RECENT, FUTURE, ATEMPORAL = "past", "recent", "future", "atemporal"

_MONTH_NAMES = (
    "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? "
    "sep(?:t|tember)? oct(?:ober)? nov(?:ember)? dec(?:ember)?"
)
_MONTH = re.compile(rf"\b(?:({_MONTH_NAMES.replace(' ', ')|(')}))(?= (?:\d\d?\w* )?\d{{4}}\b)")
_YEAR = re.compile(r"\b(1[5-9]\d\d|20\d\d|2100)s?\b")

_AHEAD = _cue(
    "^will (?:it|the|there|an?|i|we|you), (?:who|what|when|where|how|why) (?:[^ ]+ )?will, will be,"
    "future, upcoming, forthcoming, next, tomorrows?, tonight, this weekend, soon, going to,"
    "forecasts?, predict(?:ed|ions?)?, projected, projections, outlook for, expected, release date,"
    "coming, countdown, when is, when does, schedules?, calendar, deadlines?, rumou?rs"
)
_BEHIND = _cue(
    "was, were, did, history, historic(?:al)?, ancient, medieval, century, ago, yesterdays?,"
    "last (?:year|month|season), origins?, biography, born, died, death of, invented, inventor,"
    "discovered, founded, founder, former, past, previous, timeline, (?:civil|world|cold) war,"
    "battle of, empire, dynasty, revolution, who (?:wrote|won|killed|made|built), [1-9]0s"
)
_NOW = _cue(
    "now, todays?, current(?:ly)?, latest, recent(?:ly)?, newest, news, breaking, live, updates?,"
    "this (?:week|month|year|season), last night, so far, of the day, trending, status"
)
_TIMELESS = _cue("how to, definition, define, meaning, difference between, recipes?")
_CHANGING = _cue(
    "weather, temperature, traffic, prices?, cost, rates?, stocks?, scores?, results, standings,"
    "rankings?, time in, what time, hours, open, near me, jobs, for sale, deals, coupons?, cheap,"
    "best, top, ^new, how old, net worth"
)
_TIME_CUES = (  # the first that matches decides
    (_AHEAD, _verdict(FUTURE, 0.7)),
    (_NOW, _verdict(RECENT, 0.7)),
    (_BEHIND, _verdict(PAST, 0.7)),
    (_TIMELESS, _verdict(ATEMPORAL, 0.7)),
    (_CHANGING, _verdict(RECENT, 0.6)),
    (re.compile(""), _verdict(ATEMPORAL, 0.5)),
)


def recency_of(text: str, searched: date) -> Classification:
    """The time that an English web query asks about. A date in it outweighs its words."""
    words = _plain(text)
    by_words = next(verdict for pattern, verdict in _TIME_CUES if pattern.search(words))
    if not (years := _YEAR.findall(words)):
        return by_words
    ahead = max(map(int, years)) - searched.year
    if not ahead and (month := _MONTH.search(words)):
        ahead = (month.lastindex or 0) - searched.month
    if ahead:
        return _verdict(FUTURE if ahead > 0 else PAST, 0.9)
    return _verdict(RECENT, 0.6) if by_words.label == ATEMPORAL else by_words


class RecencyClassifier(base.SummaryClassifier):
    """`recency_of` the text, on the day of the query's middle search in the snapshot."""

    name = "recency"
    labels = (PAST, RECENT, FUTURE, ATEMPORAL)

    def parameters(self) -> Json:
        return {"judged_on": "median day"}

    def verdicts(self, scope: base.Scope) -> base.Verdicts:
        summary = scope.summary()
        queries, volume = summary.queries, summary.counts.volume
        query, day, searches = (numbers(volume[name]) for name in ("query", "day", "sessions"))
        if not len(day):
            raise InputError(f"{scope.filter.source} selects no search with results to date it by.")
        totals = total_by(query, searches, len(queries))
        middle = np.searchsorted(np.cumsum(searches), np.cumsum(totals) - totals // 2)
        # A query that never showed a result has no days of its own.
        days = np.full(len(queries), np.median(day), np.int64)
        days[totals > 0] = day[middle[totals > 0]]
        texts, dates = queries["query"].to_pylist(), days.astype("datetime64[D]").tolist()
        return zip(queries["query_id"].to_pylist(), map(recency_of, texts, dates), strict=True)
