"""A run's expected score, given click labels, judgments, model grades and the other runs.

docs/judging.md has the method. The priors are in logits, for features of deviation 1.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, hstack

from longeval_cli.evaluation.arrays import Floats, Ints, Mask, Reals
from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.judging.pool import Grades, Pool
from longeval_cli.judging.regression import Parameters, Posterior, Prior

_PAIRS_AT_ONCE = 20_000
_TEXTS_AT_ONCE = 20_000
_DRAWS, _FEWEST_DRAWS = 1000, 40
_DRAWN_SCORES = 20_000_000  # for a measure; past that, there are fewer draws
_CELLS_AT_ONCE = 1_000_000
_MOST_STEPS = 10
_LABEL_SHARE = 0.5  # of a labelled pair's relevance, while no judgment tells what labels are worth
_RUN_DEVIATION = 0.7
_TOPIC_DEVIATION = 0.8


@dataclass(frozen=True)
class Features:
    """What speaks for each pair's relevance, with mean 0 and deviation 1, or all 0.

    Runs and texts agree partly for a shallow reason: they share the query's words. That part is
    taken out of the votes and the likenesses, or the most literal system would always seem best.
    """

    votes: Reals  # the runs rank it high
    like_clicked: Reals  # it resembles the query's documents with high labels
    like_voted: Reals  # it resembles those that the runs rank high
    match: Reals  # it holds the query's words

    @classmethod
    def of(
        cls, pool: Pool, labels: Reals, queries: Mapping[str, str], texts: Mapping[str, str]
    ) -> Self:
        """`labels` are from 0 to 1, or NaN. A text that is missing says nothing either way."""
        documents = [texts.get(name, "") for name in pool.documents]
        vectors = _vectors([*documents, *(queries.get(name, "") for name in pool.topics)])
        weights = np.column_stack((np.nan_to_num(labels), pool.votes))
        raw = np.concatenate(
            [_cosines(pool, vectors, pairs, weights) for _, pairs in pool.blocks(_PAIRS_AT_ONCE)]
        )
        has_text = np.diff(vectors.indptr)[pool.document] > 0
        like_clicked, like_voted, match = (_by_topic(pool, each, has_text) for each in raw.T)
        votes = np.log(pool.votes + 0.02)
        if match.any():
            votes -= match * (votes @ match) / (match @ match)
        return cls(standardised(votes), like_clicked, like_voted, match)


def standardised(values: Reals) -> Reals:
    """NaN becomes 0, the mean."""
    known = values[~np.isnan(values)]
    if not len(known) or np.ptp(known) <= 1e-9 * np.abs(known).max():
        return np.zeros(len(values))
    scaled: Reals = np.nan_to_num((values - known.mean()) / known.std())
    return scaled


def _by_topic(pool: Pool, values: Reals, known: np.ndarray) -> Reals:
    share = np.maximum(pool.topic_means(known.astype(np.float64)), 1e-9)
    centred = known * (values - pool.topic_means(values * known) / share)
    scaled: Reals = centred / (np.sqrt(pool.topic_means(centred**2) / share) + 1e-6)
    return scaled


def _vectors(texts: list[str]) -> csr_array:
    """Tf-idf, of length 1."""
    analyzer, parts = Analyzer(Analysis()), []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        found = analyzer.occurrences(texts[start : start + _TEXTS_AT_ONCE])
        rows = np.repeat(np.arange(len(found.lengths)), found.lengths)
        shape = len(found.lengths), max(len(found.hashes), 1)
        counts = csr_array((np.ones(len(rows), np.float32), (rows, found.terms)), shape)
        parts.append((found.hashes, counts))
    vocabulary = np.unique(np.concatenate([hashes for hashes, _ in parts]))
    terms = np.concatenate(
        [vocabulary.searchsorted(h).astype(np.int32)[c.indices] for h, c in parts]
    )
    rarity = np.log((len(texts) + 1) / np.maximum(np.bincount(terms), 1)).astype(np.float32)
    weights = (1 + np.log(np.concatenate([c.data for _, c in parts]))) * rarity[terms]
    ends = np.cumsum(np.concatenate([np.diff(c.indptr) for _, c in parts]))
    return _unit(csr_array((weights, terms, np.append(0, ends)), (len(texts), len(rarity) + 1)))


def _unit(vectors: csr_array) -> csr_array:
    return diags_array(1 / np.maximum(np.sqrt(vectors.power(2).sum(axis=1)), 1e-9)) @ vectors


def _cosines(pool: Pool, vectors: csr_array, pairs: slice, weights: Reals) -> Reals:
    """For whole topics: the likeness under each column of `weights`, and then the match."""
    topic, weights = pool.topic[pairs], weights[pairs]
    topics, local = np.unique(topic, return_inverse=True)
    both = vectors[np.append(pool.document[pairs], len(pool.documents) + topics)]
    # With columns of its own for each topic, one product serves all topics.
    owners = np.repeat(np.append(local, np.arange(len(topics))), np.diff(both.indptr))
    keys, columns = np.unique(owners * both.shape[1] + both.indices, return_inverse=True)
    both = csr_array((both.data, columns, both.indptr), (both.shape[0], len(keys) + 1))
    documents, query = both[: len(topic)], both[len(topic) :].sum(axis=0)
    rest = _unit(documents @ diags_array((query == 0).astype(np.float32)))
    own = rest.power(2).sum(axis=1)[:, None]

    def others(values: Reals) -> Reals:
        """The sum of the values of the topic's other documents, each times its cosine."""
        sums: Reals = rest @ (rest.T @ values) - own * values
        return sums

    typical = others(np.ones((len(topic), 1))) / np.maximum(np.bincount(local) - 1, 1)[local, None]
    # A pair's own weight is left out, and counts as a typical cosine.
    return np.column_stack((others(weights) + typical * weights, documents @ query))


@dataclass(frozen=True)
class Evidence:
    labels: Grades
    judgments: Grades
    model_grades: Sequence[Grades]
    queries: Mapping[str, str]
    texts: Mapping[str, str]  # by document
    certain: bool = False  # whether a labelled pair is known to be relevant, if not how much


@dataclass(frozen=True)
class Estimated:
    """By run and topic. `draws` adds an axis of plausible values, if there are judgments."""

    values: Reals
    draws: Floats | None


@dataclass(frozen=True, eq=False)
class _Belief:
    """A pair's grade is `known` with the chance `trust`, and else as the regression has it."""

    scale: Reals  # the grades, from 0 up
    features: csr_array
    parameters: Parameters
    known: Ints  # a place in `scale`
    trust: Reals
    relevant: Mask  # the regression only chooses among their grades above 0

    def reaching(self, pool: Pool, pairs: slice) -> Iterator[Floats]:
        """For each grade above 0, the chance of at least that grade, by pair and draw."""
        given = self.parameters
        logits = self.features[pairs] @ given.coefficients + given.topics[pool.topic[pairs]]
        odds_against = np.exp(-logits.clip(-30, 30).astype(np.float32))
        trust, chance = self.trust[pairs, None].astype(np.float32), np.ones((1, 1), np.float32)
        for below, step in enumerate(np.exp(-given.steps).astype(np.float32)):
            chance = chance / (1 + odds_against * step)
            if not below:
                chance[self.relevant[pairs]] = 1
            yield chance * (1 - trust) + trust * (self.known[pairs, None] > below)


def estimate(
    pool: Pool, evidence: Evidence, measures: Sequence[tuple[str, int]], level: int
) -> list[Estimated]:
    """Each of `measures` is one of `MEASURES`, and a cutoff within the pool's depth."""
    runs, topics, _ = pool.slots.shape
    pool, places = pool.distinct()
    count = int(np.clip(_DRAWN_SCORES // (runs * topics), _FEWEST_DRAWS, _DRAWS)) // 2 * 2
    random = np.random.default_rng(0)
    judged = bool(evidence.judgments)
    count = count if judged else _FEWEST_DRAWS
    belief = _belief(pool, evidence, count, random)
    results = [
        Estimated(
            np.zeros((runs, topics)), np.zeros((runs, topics, count), "f") if judged else None
        )
        for _ in measures
    ]
    for block, pairs in pool.blocks(max(_CELLS_AT_ONCE // count, 1)):
        slots = pool.slots[places, block]
        slots = np.where(slots < 0, -1, slots - pairs.start)
        chances = list(belief.reaching(pool, pairs))
        luck = random.random((len(chances[0]), count), np.float32)
        drawn = _Grades([luck < chance for chance in chances], belief.scale, level)
        means = [chance.mean(axis=1, keepdims=True, dtype=np.float64) for chance in chances]
        expected = _Grades(means, belief.scale, level)
        for (name, cutoff), result in zip(measures, results, strict=True):
            top, divisors = slots[:, :, :cutoff], np.ones((slots.shape[1], 1))
            if name == "ndcg_cut":
                divisors = drawn.ideal_dcg(pool.topic[pairs] - block.start, slots.shape[1], cutoff)
            # In the draws where nothing is relevant, the ratio is 0.
            scale = _ratio((divisors > 0).mean(axis=1), divisors.mean(axis=1))
            result.values[:, block] = MEASURES[name](expected, top)[:, :, 0] * scale
            if result.draws is not None:
                result.draws[:, block] = _ratio(MEASURES[name](drawn, top), divisors)
    return results


def _belief(pool: Pool, evidence: Evidence, draws: int, random: np.random.Generator) -> _Belief:
    labels = pool.values(evidence.labels)
    labels[labels < 0] = np.nan
    shares = labels / np.nanmax(labels, initial=1)
    found = Features.of(pool, shares, evidence.queries, evidence.texts)
    models = [standardised(pool.values(grades)) for grades in evidence.model_grades]
    if not evidence.judgments:
        return _from_labels(pool, labels, found, models)
    grades, labelled = pool.values(evidence.judgments), ~np.isnan(labels)
    mean_share = shares[labelled].mean() if labelled.any() else 0
    columns = [  # with each coefficient's prior mean and deviation
        (found.votes, 0.5, 0.5),
        (found.like_clicked, 0.25, 0.5),
        (found.like_voted, 0.25, 0.5),
        (found.match, 0, 0.5),
        (np.nan_to_num(shares - mean_share), 1.5, 1),
        (labelled, 0, 0.7),
    ]
    values, means, deviations = zip(*columns, strict=True)
    # A coefficient for each run lets its results be better or worse than all else suggests.
    by_run = (diags_array(np.sqrt(pool.voices)) @ pool.exposure).T
    by_run = diags_array((0.25 + by_run.power(2).sum(axis=1)) ** -0.5) @ by_run
    features = hstack((csr_array(np.column_stack(values)), by_run), "csr")
    prior = Prior(
        np.append(means, np.zeros(len(pool.voices))),
        np.append(deviations, np.full(len(pool.voices), _RUN_DEVIATION)),
        _TOPIC_DEVIATION,
    )
    if models:
        features, prior = _with_models(pool, features, prior, np.column_stack(models), grades)
    scale, known, posterior = _fit(pool, features, grades, prior)
    trust, relevant = 1.0 - np.isnan(grades), labelled & evidence.certain
    return _Belief(scale, features, posterior.draw(draws, random), known, trust, relevant)


def _with_models(
    pool: Pool, features: csr_array, prior: Prior, models: Reals, grades: Reals
) -> tuple[csr_array, Prior]:
    """The better the models predict the judgments, the less is left for the rest to explain."""
    own = Prior(np.full(models.shape[1], 0.5), np.ones(models.shape[1]), _TOPIC_DEVIATION)
    explained = models @ _fit(pool, csr_array(models), grades, own)[2].coefficients
    left = 1 / np.sqrt(1 + explained.var())
    return hstack((features, csr_array(models)), "csr"), Prior(
        np.append(prior.means * left, own.means),
        np.append(prior.deviations * left, own.deviations),
        prior.topic_deviation,
    )


def _from_labels(pool: Pool, labels: Reals, found: Features, models: list[Reals]) -> _Belief:
    """Labels cover one engine's best results, which is too narrow a view to learn slopes from.

    So they set only the level, and how much a model counts beside the runs' consensus.
    """
    score = standardised(2 * found.votes + found.like_clicked + found.like_voted)
    if models:
        columns = np.column_stack((score, *models))
        prior = Prior(np.array([0.25] + [0.5] * len(models)), np.full(len(models) + 1, 0.25), 0.5)
        weights = _fit(pool, csr_array(columns), labels, prior)[2].coefficients
        score = standardised(columns @ np.maximum(weights, 0.01))
    features = csr_array(score[:, None])
    scale, known, posterior = _fit(
        pool, features, labels, Prior(np.array([0.7]), np.array([1e-3]), 1e-3)
    )
    trust = _LABEL_SHARE * ~np.isnan(labels)
    return _Belief(scale, features, posterior.mode(), known, trust, np.zeros(len(pool), bool))


def _fit(
    pool: Pool, features: csr_array, grades: Reals, prior: Prior
) -> tuple[Reals, Ints, Posterior]:
    """The scale, each pair's place on it, and the regression on the pairs that have a grade."""
    rows = np.flatnonzero(~np.isnan(grades))
    scale = np.union1d([0, grades[rows].max(initial=1)], grades[rows])
    if len(scale) > _MOST_STEPS + 1:
        scale = np.linspace(0, scale[-1], _MOST_STEPS + 1)
    known = np.searchsorted((scale[1:] + scale[:-1]) / 2, np.nan_to_num(grades))
    sizes = {"steps": len(scale) - 1, "topics": len(pool.topics)}
    return (
        scale,
        known,
        Posterior.fit(features[rows], pool.topic[rows], known[rows], prior, **sizes),
    )


class _Grades:
    """For each grade above 0, whether each pair reaches it in each draw, or the chance of that."""

    def __init__(self, reaching: Sequence[NDArray[Any]], scale: Reals, level: int) -> None:
        self._steps = list(zip(np.diff(scale).tolist(), reaching, strict=True))
        size, draws = reaching[0].shape
        kind = np.result_type(reaching[0], np.float32)
        self.gain, self.relevant = np.zeros((2, size + 1, draws), kind)  # the last: an empty rank
        for rise, reached in self._steps:
            self.gain[:-1] += kind.type(rise) * reached
        self.relevant[:-1] = [1, *reaching, 0][np.searchsorted(scale, level)]

    def ideal_dcg(self, topic: Ints, topics: int, cutoff: int) -> Reals:
        members = csr_array(
            (np.ones(len(topic), np.int32), (topic, np.arange(len(topic)))), (topics, len(topic))
        )
        sums = np.append(0, np.cumsum(_discounts(cutoff)))
        parts = [rise * sums[np.minimum(members @ each, cutoff)] for rise, each in self._steps]
        ideal: Reals = np.sum(parts, axis=0)
        return ideal


def _discounts(cutoff: int) -> list[float]:
    discounts: list[float] = (1 / np.log2(np.arange(2, cutoff + 2))).tolist()
    return discounts


def _dcg(grades: _Grades, top: Ints) -> Any:
    discounts = _discounts(top.shape[2])
    return sum(weight * grades.gain[top[:, :, rank]] for rank, weight in enumerate(discounts))


def _precision(grades: _Grades, top: Ints) -> Any:
    return sum(grades.relevant[top[:, :, rank]] for rank in range(top.shape[2])) / top.shape[2]


def _reciprocal_rank(grades: _Grades, top: Ints) -> Any:
    later: Any = 0.0
    for rank in range(top.shape[2], 0, -1):
        later = later + grades.relevant[top[:, :, rank - 1]] * (1 / rank - later)
    return later


def _ratio(above: NDArray[Any], below: NDArray[Any]) -> Any:
    return above / np.where(below > 0, below, np.inf)


MEASURES: dict[str, Callable[[_Grades, Ints], Any]] = {
    "ndcg_cut": _dcg,
    "P": _precision,
    "recip_rank_cut": _reciprocal_rank,
}
