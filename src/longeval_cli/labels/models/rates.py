"""Click rates: the textbook quantities, with no shrinkage."""

import numpy as np

from longeval_cli.labels.models.base import Browsing, Fit, Showings
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import wilson

_Z = 1.6448536269514722  # of a two-sided 90% interval


def fit_dctr(counts: Counts) -> Fit:
    """Clicks over impressions, with no regard to position.

    The interval is Wilson's. To predict, one impression at the log's rate is added to each pair.
    """
    totals = Showings.of(counts).totals()
    clicks, shown = totals["clicks"], totals["query_sessions"].astype(np.float64)
    score = clicks / shown
    low, high = wilson(clicks, shown, _Z)
    evidence = totals | {
        "examinations": shown,
        "score_low": np.clip(low, 0, score),
        "score_high": np.clip(high, score, 1),
    }
    return Fit(score, evidence, {}, Browsing((clicks + clicks.sum() / shown.sum()) / (shown + 1)))


def fit_coec(counts: Counts) -> Fit:
    """Clicks over those expected at the same ranks. 1 is average, and there is no upper limit.

    The interval is the score interval of a Poisson count. To predict, one expected click is added.
    """
    showings = Showings.of(counts)
    totals, place = showings.totals(), showings.rank - 1
    rank_clicks = np.bincount(place, showings.clicks)
    rank_shown = np.maximum(np.bincount(place, showings.impressions), 1)
    expected = showings.per_pair(showings.impressions * (rank_clicks / rank_shown)[place])
    rate = np.maximum(rank_clicks, 0.5) / rank_shown  # no rank is beyond being clicked
    smoothed = showings.per_pair(showings.impressions * rate[place])
    clicks, expected = totals["clicks"], np.where(expected > 0, expected, smoothed)
    top = rate[place.min()]
    curve = np.minimum(rate / top, 1)
    centre, reach = clicks + _Z**2 / 2, _Z * np.sqrt(clicks + _Z**2 / 4)
    evidence = totals | {
        "examinations": showings.per_pair(showings.impressions * curve[place]),
        "score_low": np.clip(centre - reach, 0, clicks) / expected,
        "score_high": (centre + reach) / expected,
    }
    parameters = {"examination": {"curve": curve.tolist(), "source": "click rates"}}
    return Fit(
        clicks / expected, evidence, parameters, Browsing((clicks + 1) / (smoothed + 1), rate)
    )
