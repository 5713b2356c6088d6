"""Whether a query seeks a site, an action or information: Broder's three intents."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from longeval_cli.selection.classifiers.base import Classification, SummaryClassifier
from longeval_cli.selection.classifiers.cues import cue, plain
from longeval_cli.selection.classifiers.scope import Scope
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import numbers, run_starts, total_by
from longeval_cli.support.files import Json

NAVIGATIONAL, TRANSACTIONAL, INFORMATIONAL = "navigational", "transactional", "informational"

_ADDRESS = re.compile(
    r"https?:|\bwww\b|\w\.(?:com|org|net|gov|edu|mil|io|co|tv|info|uk|ca|au|us|de|fr)\b"
    r"|\s(?:com|org|gov|edu)$"
)
_ASKS = cue(
    "^how, ^what, ^whats, ^why, ^who, ^when, ^which, ^where, ^is, ^are, ^does, ^do, ^did, ^can,"
    "^should, how to, what is, meaning, definition, define, symptoms?, causes?, vs, versus,"
    "difference, history, examples?, facts, side effects, tutorial, reviews?"
)
_ENTRANCE = cue(
    "log ?in, log ?on, sign ?in, sign on, home ?page, web ?site, site$, official (?:site|page),"
    "portal, my account, account$, web ?mail, e?mail$, inbox, intranet, dashboard, online banking"
)
_ACTION = cue(
    "download(?:s|er)?, install(?:er)?, buy, purchase, order$, ^order, for sale, for rent, cheap,"
    "coupons?, promo codes?, discounts?, deals, tickets, booking, ^book a, ^rent, rentals?, ^shop,"
    "^pay, bill pay, ^apply, sign ?up, ^register, subscribe, ^renew, ^watch, ^listen, ^play,"
    "stream(?:ing)?, torrent, mp3, pdf, apk, apps?, software, drivers?$, templates?, printable,"
    "wallpapers?, clip ?art, fonts?, images, pictures, photos, videos?, games, calculator,"
    "converter, ^convert, translat(?:e|or), generator$, maker$, editor$, ^free, free$, online$"
)
_ORGANISATION = cue(
    "inc, llc, ltd, corp, corporation, company$, bank$, ^bank of, credit union, airlines?$,"
    "airways, university$, ^university of, college$, schools$, school district, academy$,"
    "institute$, hospital$, library$, museum$, association$, department of, ministry of, ^city of,"
    "office of, customer service, careers$, official, ^my"
)
_CUES = (  # the first that matches decides
    (_ASKS, Classification(INFORMATIONAL, 0.9)),
    (_ENTRANCE, Classification(NAVIGATIONAL, 0.9)),
    (_ACTION, Classification(TRANSACTIONAL, 0.7)),
    (_ORGANISATION, Classification(NAVIGATIONAL, 0.6)),
)
_BY_ADDRESS, _NO_CUE = Classification(NAVIGATIONAL, 0.9), Classification(INFORMATIONAL, 0.5)
_BY_ONE_TARGET, _BY_SPREAD = Classification(NAVIGATIONAL, 0.8), Classification(INFORMATIONAL, 0.8)

_WEAK = 0.6  # clicks overrule a verdict up to this confidence
_STANDARD_ERRORS = 2
_ODDS_BEYOND_POSITION = 3


def intent_of(text: str) -> Classification:
    """The intent of an English web query. The confidence is its cue's strength, not a chance."""
    words = plain(text)
    verdict = next((verdict for pattern, verdict in _CUES if pattern.search(words)), _NO_CUE)
    asks = verdict.label == INFORMATIONAL and verdict is not _NO_CUE and len(text.split()) > 1
    return _BY_ADDRESS if not asks and _ADDRESS.search(text.lower().strip()) else verdict


class IntentClassifier(SummaryClassifier):
    """`intent_of` the text. With `min_clicks`, how the clicks fall settles the doubtful ones."""

    name = "intent"
    labels = (NAVIGATIONAL, TRANSACTIONAL, INFORMATIONAL)

    def __init__(self, name: str = "intent", *, min_clicks: int = 20) -> None:
        self.name, self.min_clicks = name, min_clicks

    def parameters(self) -> Json:
        return {"min_clicks": self.min_clicks}

    def verdicts(self, scope: Scope) -> Iterator[pa.Table]:
        queries = scope.summary.queries
        clicks, on_favourite, by_position = _favourites(scope.summary.counts, queries.num_rows)
        low, high = _wilson(on_favourite, np.maximum(clicks, 1))
        enough = clicks >= max(self.min_clicks, 1)
        beyond = low * (1 - by_position) > _ODDS_BEYOND_POSITION * by_position * (1 - low)
        one_target, spread = enough & (low > 2 / 3) & beyond, enough & (high < 1 / 2)
        texts = queries["query"].to_pylist()
        verdicts = map(_intent, texts, one_target.tolist(), spread.tolist())
        return self._by_confidence(queries, verdicts)


def _intent(text: str, one_target: bool, spread: bool) -> Classification:
    verdict = intent_of(text)
    if (verdict.confidence or 0) > _WEAK:
        return verdict
    return _BY_ONE_TARGET if one_target else _BY_SPREAD if spread else verdict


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


def _wilson(hits: NDArray[np.float64], tries: NDArray[np.float64]) -> NDArray[np.float64]:
    """The lower and upper ends of Wilson's interval for a share."""
    z = _STANDARD_ERRORS
    centre, margin = hits + z**2 / 2, z * np.sqrt(hits * (tries - hits) / tries + z**2 / 4)
    ends: NDArray[np.float64] = np.array([centre - margin, centre + margin]) / (tries + z**2)
    return ends
