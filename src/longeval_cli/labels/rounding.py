"""From posteriors over grades to labels that favour no rank.

Plain rounding gives 0 to nearly every result far down the list, since few of them are examined
often enough to prove themselves. Such qrels flatter systems that resemble the logging ranker.
"""

import numpy as np

from longeval_cli.support.columns import Floats, Ints, run_starts

UNJUDGED = -1  # the pair is left out of the qrels

_DOUBT = 1 / 3  # above this expected grade, a label of 0 would be a guess


def round_by_quota(posterior: Floats, group: Ints, clicks: Ints) -> Ints:
    """Give each grade to as many pairs of a group as are expected to have it, best pairs first.

    `posterior` is grades by pairs. A label is the expected grade rounded up or down, but at most
    the pair's clicks. Equal pairs of a group get equal labels.
    """
    at_least = posterior[:0:-1].cumsum(axis=0)
    expected = at_least.sum(axis=0)
    place = _places(expected, group)
    earned = sum(place < np.bincount(group, chance)[group] for chance in at_least)
    rounded = np.clip(earned, np.floor(expected), np.ceil(expected))
    # Far down the list, the slight chances of many unclicked pairs add up to a quota of top
    # grades. These would go to whichever pairs one person happened to click.
    labels: Ints = np.minimum(rounded, clicks).astype(np.int64)
    return np.where((labels == 0) & (expected > _DOUBT), UNJUDGED, labels)


def rising_with_clicks(labels: Ints, clicks: Ints, *alike: Ints | Floats) -> Ints:
    """Lift each pair to the highest grade of those that are `alike`, but have fewer clicks."""
    rows = np.flatnonzero(clicks)
    rows = rows[np.lexsort([each[rows] for each in (labels, clicks, *alike)])]
    offset = np.cumsum(run_starts(*(each[rows] for each in alike))) * (labels.max() + 2)
    highest = np.maximum.accumulate(labels[rows] + offset) - offset
    lifted = labels.copy()
    lifted[rows] = np.where(highest > 0, highest, labels[rows])
    return lifted


def _places(values: Floats, group: Ints) -> Floats:
    """How many of its group have a higher value, plus half of those with the same."""
    order = np.lexsort((-values, group))
    ordered = group[order]
    starts = np.flatnonzero(run_starts(ordered, values[order]))
    ties = np.diff(starts, append=len(order))
    places = np.empty(len(order))
    places[order] = np.repeat(starts + ties / 2 - np.searchsorted(ordered, ordered[starts]), ties)
    return places
