"""Rank-biased overlap of two runs (Webber, Moffat and Zobel, 2010)."""

import numpy as np

from longeval_cli.evaluation.matching import Matcher
from longeval_cli.evaluation.ordering import ranks_of
from longeval_cli.evaluation.trec.table import Table

PERSISTENCE = 0.95
DEPTH = 1000

_POWERS = PERSISTENCE ** np.arange(DEPTH + 1)
# At d, the sums of p^i and of p^i / i for i from 1 to d.
_SUMS = np.append(0, np.cumsum(_POWERS[1:]))
_WEIGHTS = np.append(0, np.cumsum(_POWERS[1:] / np.arange(1, DEPTH + 1)))


def rank_biased_overlap(first: Table, second: Table) -> dict[str, float]:
    """By topic of either run, and 0 for one that the other lacks.

    It is extrapolated past the rankings' ends, so equal rankings score 1 however short they are.
    """
    matcher, topics = Matcher(first), len(first.topics.names)
    codes = matcher.topics(second)
    lengths = np.zeros((2, topics), np.intp)
    lengths[0] = np.bincount(first.topics.codes, minlength=topics)
    lengths[1, codes[codes >= 0]] = np.bincount(second.topics.codes)[codes >= 0]
    short, long = np.sort(lengths.clip(1, DEPTH), axis=0)

    in_second, in_first = matcher.match(second)
    joins = np.maximum(ranks_of(first, in_first), ranks_of(second, in_second))
    topic, joins = first.topics.codes[in_first][joins <= DEPTH], joins[joins <= DEPTH]
    common = np.bincount(topic, minlength=topics)
    early = np.bincount(topic[joins <= short[topic]], minlength=topics)

    seen = np.bincount(topic, _WEIGHTS[long[topic]] - _WEIGHTS[joins - 1], minlength=topics)
    # Past its end, the shorter ranking is taken to agree at the rate that it reached.
    rate = early / short
    assumed = rate * (_SUMS[long] - _SUMS[short] - short * (_WEIGHTS[long] - _WEIGHTS[short]))
    tail = ((common - early) / long + rate) * _POWERS[long]
    overlap = ((1 - PERSISTENCE) / PERSISTENCE * (seen + assumed) + tail).clip(0, 1)
    by_topic = dict(zip(first.topics.names, overlap.tolist(), strict=True))
    return dict.fromkeys(second.topics.names, 0.0) | by_topic
