"""Strong signals: what people did after a click reorders the scores, and raises grades.

The chance that a clicker gives a signal is a power of the pair's click score, times a factor for
its query, times a factor of its own. The log decides the power and how much the factors vary, so
the fewer signals there are, the closer the order stays to that of the clicks.
"""

from dataclasses import replace

import numpy as np

from longeval_cli.labels.models.base import Fit
from longeval_cli.labels.scores import CLICK_SCORE, RAISED
from longeval_cli.labels.shrinkage import fit_factors
from longeval_cli.selection.summary import Summary
from longeval_cli.selection.visitors import SIGNALS
from longeval_cli.support.columns import Floats, Ints, numbers
from longeval_cli.support.progress import notice

# All equally likely beforehand. None is near 0: clicks tell of relevance even where they do not
# predict the signal.
_POWERS = np.linspace(1 / 3, 1, 21)
_LEAST_USERS = 2  # on a pair, for its grade to rise


def with_strong_signals(fit: Fit, summary: Summary) -> Fit:
    """Labels come from `CLICK_SCORE` and `RAISED`, since one person can move `score`."""
    pairs, least = summary.counts.pairs, summary.min_users
    named = {name: each for name, each in SIGNALS.items() if each[0] in pairs.column_names}
    if not named:
        return fit
    score, raised = fit.score, np.zeros(len(pairs), bool)
    for signal, columns in named.items():
        tried, gave, on_query = (numbers(pairs[name]) for name in columns)
        if not gave.any():
            notice(f"No selected click meets `strong: {signal}`, so that changes nothing.")
            continue
        share = gave.sum() / tried.sum()
        raised |= (on_query >= least) & (gave >= min(least, _LEAST_USERS)) & (gave > share * tried)
        chance = _chance(score, tried, gave, numbers(pairs["query"]))
        # The same values in a new order, so they keep the scale of the click model.
        score = np.interp(chance, np.sort(chance), np.sort(score))
    evidence = {**fit.evidence, CLICK_SCORE: fit.score, RAISED: raised}
    # Manifests publish the parameters, so the site's conversion rate is not among them.
    parameters = fit.parameters | {"raised_pairs": int(raised.sum())}
    return replace(fit, score=score, evidence=evidence, parameters=parameters)


def _chance(score: Floats, tried: Ints, gave: Ints, query: Ints) -> Floats:
    """The posterior mean of each pair's chance."""
    some = tried > 0
    score = np.maximum(score, 1e-9)
    logs, total = np.log(score[some]), gave.sum()
    exposure = np.array([(tried[some] * np.exp(power * logs)).sum() for power in _POWERS])
    likelihood = _POWERS * (gave[some] * logs).sum() - total * np.log(exposure)
    power = float(np.average(_POWERS, weights=np.exp(likelihood - likelihood.max())))
    typical = score**power * total / (tried * score**power).sum()
    factors = fit_factors(gave[some], (typical * tried)[some], tried[some], query[some])
    of_query = np.ones(query.max() + 1)
    of_query[query[some]] = factors.query
    prior, shape = typical * of_query[query], 1 / factors.pair_variance
    chance: Floats = prior * (shape + gave) / (shape + prior * tried)
    return chance
