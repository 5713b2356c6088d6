"""A run's expected score, given click labels, judgments, model grades and the other runs.

docs/judging.md has the method. The priors are in logits, for features of deviation 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.sparse import csr_array, diags_array, hstack
from scipy.special import expit

from longeval_cli.indexing.analysis import Analysis, Analyzer
from longeval_cli.judging.pool import Marks, Pool
from longeval_cli.support.arrays import Floats, Ints, Reals, places_within

_PAIRS_AT_ONCE, _TEXTS_AT_ONCE, _CELLS_AT_ONCE = 20_000, 20_000, 1_000_000
_DRAWS, _FEWEST_DRAWS = 1000, 40
_DRAWN_SCORES = 20_000_000  # for a measure; past that, there are fewer draws
_MOST_STEPS, _MOST_ROUNDS = 10, 50
_LABEL_SHARE = 0.5  # of a labelled pair's relevance, while no judgment tells what labels are worth
_RUN_DEVIATION, _TOPIC_DEVIATION, _STEP_DEVIATION = 0.7, 0.8, 2.5

Cut = tuple[str, int]  # ndcg_cut, P or recip_rank_cut, and a cutoff
# By run and topic and, if there are judgments, again with an axis of plausible values
Estimates = dict[Cut, tuple[Reals, Floats | None]]


@dataclass(frozen=True)
class Evidence:
    labels: Marks
    judgments: Marks
    model_grades: Sequence[Marks]
    queries: Mapping[str, str]
    texts: Mapping[str, str]  # by document
    certain: bool = False  # whether a labelled pair is known to be relevant, if not how much
    language: str = "english"


def estimate(pool: Pool, evidence: Evidence, measures: list[Cut], level: int) -> Estimates:
    """Each of `measures` has its cutoff within the pool's depth."""
    runs, topics, _ = pool.slots.shape
    (pool, copies), random = pool.distinct(), np.random.default_rng(0)
    ample = int(np.clip(_DRAWN_SCORES // (runs * topics), _FEWEST_DRAWS, _DRAWS)) // 2 * 2
    count = ample if (judged := bool(evidence.judgments)) else _FEWEST_DRAWS
    belief = _Belief(pool, evidence, count, random)
    values = np.zeros((len(measures), runs, topics))
    draws = [np.zeros((runs, topics, count), "f") if judged else None for _ in measures]
    for block, pairs in pool.blocks(max(_CELLS_AT_ONCE // count, 1)):
        slots, chances = pool.slots[copies, block], belief.reaching(pairs)
        slots = np.where(slots < 0, -1, slots - pairs.start)
        luck = random.random((len(chances[0]), count), np.float32)
        reached = [luck < chance for chance in chances]
        means = [chance.mean(axis=1, keepdims=True, dtype=np.float64) for chance in chances]
        drawn, expected = belief.worth(reached, level), belief.worth(means, level)
        members = _one_hot(pool.topic[pairs] - block.start, slots.shape[1]).T.astype(np.int32)
        for (name, cutoff), value, draw in zip(measures, values, draws, strict=True):
            top, divisors = slots[:, :, :cutoff], np.ones((slots.shape[1], 1))
            if name == "ndcg_cut":
                sums = np.append(0, np.cumsum(1 / np.log2(np.arange(cutoff) + 2)))
                ideal = (sums[np.minimum(members @ each, cutoff)] for each in reached)
                divisors = np.sum([*map(np.multiply, belief.rises, ideal)], axis=0)
            # In the draws where nothing is relevant, the ratio is 0.
            factor = _ratio((divisors > 0).mean(axis=1), divisors.mean(axis=1))
            value[:, block] = _scores(name, *expected, top)[:, :, 0] * factor
            if draw is not None:
                draw[:, block] = _ratio(_scores(name, *drawn, top), divisors)
    return {measure: (values[n], draws[n]) for n, measure in enumerate(measures)}


def _scores(measure: str, gain: Any, relevant: Any, top: Ints) -> Any:
    """By run, topic and draw. For nDCG, only the DCG."""
    ranks = top.transpose(2, 0, 1)
    if measure == "ndcg_cut":
        discounts = (1 / np.log2(np.arange(len(ranks)) + 2)).tolist()
        return sum(weight * gain[pairs] for weight, pairs in zip(discounts, ranks, strict=True))
    if measure == "P":
        return sum(relevant[pairs] for pairs in ranks) / len(ranks)
    later: Any = 0.0
    for rank in range(len(ranks), 0, -1):
        later = later + relevant[ranks[rank - 1]] * (1 / rank - later)
    return later


def _ratio(above: Any, below: Any) -> Any:
    return above / np.where(below > 0, below, np.inf)


class Prior(NamedTuple):
    means: ArrayLike  # of the coefficients
    deviations: ArrayLike
    topic_deviation: float = _TOPIC_DEVIATION


class Posterior:
    """A Bayesian regression of grades on features, with a level of its own for each topic.

    A pair climbs from one grade to the next with the chance logistic(step + features . coefficients
    + topic). That is the continuation-ratio model: it suits any scale, and is a plain logistic
    regression with a row for each step that a pair has faced. Priors are normal, and the posterior
    is Laplace's approximation. `grade` is from 0 to `steps`, for each row of `features`.
    """

    def __init__(
        self, features: csr_array, topic: Ints, grade: Ints, prior: Prior, steps: int, topics: int
    ) -> None:
        faced = np.minimum(grade + 1, steps)
        rows, step = np.repeat(np.arange(len(grade)), faced), places_within(faced)
        design = hstack((_one_hot(step, steps), features[rows]), "csr")
        members, climbed = _one_hot(topic[rows], topics), grade[rows] > step
        means = np.append(np.zeros(steps), prior.means)
        precision = np.append(np.full(steps, _STEP_DEVIATION), prior.deviations) ** -2.0
        shared, levels, level_precision = means.copy(), np.zeros(topics), prior.topic_deviation**-2
        for _ in range(_MOST_ROUNDS):  # Newton's method; the topics' diagonal block is solved apart
            chance = expit(design @ shared + members @ levels)
            errors, weights = climbed - chance, chance * (1 - chance)
            weighted = diags_array(weights) @ design
            own, mixed = members.T @ weights + level_precision, members.T @ weighted
            coupling = diags_array(1 / own) @ mixed
            curvature = (design.T @ weighted - mixed.T @ coupling).toarray() + np.diag(precision)
            pull = members.T @ errors - level_precision * levels
            slope = design.T @ errors - precision * (shared - means) - coupling.T @ pull
            move = cho_solve(factor := cho_factor(curvature), slope)
            level_move = pull / own - coupling @ move
            size = np.abs(design @ move + members @ level_move).max(initial=0)
            share = 2 / max(size, 2)  # a longer step can overshoot
            shared, levels = shared + share * move, levels + share * level_move
            if size < 1e-6:
                break
        self.steps, self.coefficients, self.levels = shared[:steps], shared[steps:], levels
        # Cholesky's factor of the precision of `shared`, how far each topic's level falls as that
        # rises, and the levels' own precision
        self._factor, self._coupling, self._own = np.triu(factor[0]), coupling, own

    def mode(self) -> list[Reals]:
        """The steps, the coefficients and the topics' levels, each as one column."""
        return [each[:, None] for each in (self.steps, self.coefficients, self.levels)]

    def draw(self, count: int, random: Generator) -> list[Reals]:
        """As `mode`, with an even number of columns: mirrored pairs, which steadies their mean."""
        shared = solve_triangular(self._factor, random.normal(size=(len(self._factor), count // 2)))
        levels = random.normal(size=(len(self.levels), count // 2)) / np.sqrt(self._own)[:, None]
        moves = *np.split(shared, [len(self.steps)]), levels - self._coupling @ shared
        return [np.hstack((at + by, at - by)) for at, by in zip(self.mode(), moves, strict=True)]


def _one_hot(codes: Ints, count: int) -> csr_array:
    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), count))


class _Belief:
    """In each pair's place on a `scale` from 0 up: by its own grade, or else by the regression."""

    def __init__(self, pool: Pool, evidence: Evidence, draws: int, random: Generator) -> None:
        labels, judged = pool.values(evidence.labels), bool(evidence.judgments)
        labels[labels < 0] = np.nan
        grades = pool.values(evidence.judgments) if judged else labels
        self.pool, self.graded = pool, ~np.isnan(grades)
        scale = np.union1d([0, grades[self.graded].max(initial=1)], grades[self.graded])
        if len(scale) > _MOST_STEPS + 1:
            scale = np.linspace(0, scale[-1], _MOST_STEPS + 1)
        self.scale, self.rises = scale, np.diff(scale).tolist()
        self.known = np.searchsorted((scale[1:] + scale[:-1]) / 2, np.nan_to_num(grades))
        self.trust = ((1 if judged else _LABEL_SHARE) * self.graded).astype(np.float32)[:, None]
        self.relevant = ~np.isnan(labels) & (judged and evidence.certain)
        self.shares = labels / np.nanmax(labels, initial=1)  # from 0 to 1, or NaN
        found = _features(pool, self.shares, evidence)
        models = [_standardised(pool.values(each)) for each in evidence.model_grades]
        self.features, prior = (self._for_judgments if judged else self._for_labels)(found, models)
        posterior = self._fit(self.features, prior)
        self.parameters = posterior.draw(draws, random) if judged else posterior.mode()

    def reaching(self, pairs: slice) -> list[Floats]:
        """For each grade above 0: the chance of at least that grade, by pair and draw."""
        steps, coefficients, levels = self.parameters
        logits = self.features[pairs] @ coefficients + levels[self.pool.topic[pairs]]
        odds_against = np.exp(-logits.clip(-30, 30).astype(np.float32))
        own, chance, chances = self.trust[pairs], np.ones((1, 1), np.float32), []
        for below, step in enumerate(np.exp(-steps).astype(np.float32)):
            chance = chance / (1 + odds_against * step)
            if not below:
                chance[self.relevant[pairs]] = 1
            chances.append(chance * (1 - own) + own * (self.known[pairs, None] > below))
        return chances

    def worth(self, reaching: Sequence[Any], level: int) -> tuple[Any, Any]:
        """Gain and relevance by pair and draw, from whether it reaches each grade, or may."""
        (size, draws), kind = reaching[0].shape, np.result_type(reaching[0], np.float32)
        gain, relevant = np.zeros((2, size + 1, draws), kind)  # the last is for an empty rank
        for rise, reached in zip(self.rises, reaching, strict=True):
            gain[:-1] += kind.type(rise) * reached
        # Every pair reaches 0, and none a level above the scale.
        relevant[:-1] = [1, *reaching, 0][np.searchsorted(self.scale, level)]
        return gain, relevant

    def _fit(self, features: csr_array, prior: Prior) -> Posterior:
        data = features[self.graded], self.pool.topic[self.graded], self.known[self.graded]
        return Posterior(*data, prior, len(self.rises), len(self.pool.topics))

    def _for_judgments(self, found: list[Reals], models: list[Reals]) -> tuple[csr_array, Prior]:
        shares, labelled, voices = self.shares, ~np.isnan(self.shares), self.pool.voices
        label = np.nan_to_num(shares - (shares[labelled].mean() if labelled.any() else 0))
        # A coefficient for each run lets its results be better or worse than all else suggests.
        by_run = (diags_array(np.sqrt(voices)) @ self.pool.exposure).T
        by_run = diags_array((0.25 + by_run.power(2).sum(axis=1)) ** -0.5) @ by_run
        blocks = [csr_array(np.column_stack((*found, label, labelled))), by_run]
        # Of votes, two likenesses, match, the label, whether there is one, and the runs
        means = np.array([0.5, 0.25, 0.25, 0, 1.5, 0] + [0] * len(voices))
        deviations = np.array([0.5, 0.5, 0.5, 0.5, 1, 0.7] + [_RUN_DEVIATION] * len(voices))
        if models:  # the better they predict the judgments, the less is left for the rest
            own = Prior([0.5] * len(models), [1] * len(models))
            blocks.append(csr_array(columns := np.column_stack(models)))
            left = 1 / np.sqrt(1 + (columns @ self._fit(blocks[-1], own).coefficients).var())
            means = np.append(means * left, own.means)
            deviations = np.append(deviations * left, own.deviations)
        return hstack(blocks, "csr"), Prior(means, deviations)

    def _for_labels(self, found: list[Reals], models: list[Reals]) -> tuple[csr_array, Prior]:
        """Labels cover one engine's best results, which is too narrow a view to learn slopes from.

        So they set only the level, and how much a model counts beside the runs' consensus.
        """
        votes, like_clicked, like_voted, _ = found
        score = _standardised(2 * votes + like_clicked + like_voted)
        if models:
            columns = np.column_stack((score, *models))
            prior = Prior([0.25] + [0.5] * len(models), [0.25] * (len(models) + 1), 0.5)
            weights = self._fit(csr_array(columns), prior).coefficients
            score = _standardised(columns @ np.maximum(weights, 0.01))
        return csr_array(score[:, None]), Prior([0.7], [1e-3], 1e-3)


def _features(pool: Pool, labels: Reals, evidence: Evidence) -> list[Reals]:
    """What speaks for each pair's relevance, with mean 0 and deviation 1, or all 0.

    The runs rank it high (votes); it resembles the query's documents with high labels, and those
    that the runs rank high; it holds the query's words (match). A missing text says nothing.

    Runs and texts agree partly for a shallow reason: they share the query's words. That part is
    taken out of the votes and the likenesses, or the most literal system would always seem best.
    """
    documents = [evidence.texts.get(name, "") for name in pool.documents]
    queries = [evidence.queries.get(name, "") for name in pool.topics]
    vectors = _vectors(documents + queries, Analyzer(Analysis(evidence.language)))
    weights = np.column_stack((np.nan_to_num(labels), pool.votes))
    raw = [_cosines(pool, vectors, pairs, weights) for _, pairs in pool.blocks(_PAIRS_AT_ONCE)]
    known, sizes = np.diff(vectors.indptr)[pool.document] > 0, np.bincount(pool.topic)[pool.topic]
    share = np.maximum(np.bincount(pool.topic, known)[pool.topic] / sizes, 1e-9)

    def mean(values: Reals) -> Reals:
        """Over the pairs of each one's topic that have a text."""
        return np.asarray(np.bincount(pool.topic, values * known)[pool.topic] / sizes / share)

    centred = [known * (values - mean(values)) for values in np.concatenate(raw).T]
    *likeness, match = (values / (np.sqrt(mean(values**2)) + 1e-6) for values in centred)
    votes = np.log(pool.votes + 0.02)
    if match.any():
        votes -= match * (votes @ match) / (match @ match)
    return [_standardised(votes), *likeness, match]


def _standardised(values: Reals) -> Reals:
    """NaN becomes 0, the mean."""
    known = values[~np.isnan(values)]
    if not len(known) or np.ptp(known) <= 1e-9 * np.abs(known).max():
        return np.zeros(len(values))
    return np.asarray(np.nan_to_num((values - known.mean()) / known.std()))


def _vectors(texts: list[str], analyzer: Analyzer) -> csr_array:
    """Tf-idf, of length 1."""
    parts = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        found = analyzer.occurrences(texts[start : start + _TEXTS_AT_ONCE])
        rows = np.repeat(np.arange(len(found.lengths)), found.lengths)
        shape = len(found.lengths), max(len(found.hashes), 1)
        counts = csr_array((np.ones(len(rows), np.float32), (rows, found.terms)), shape)
        parts.append((found.hashes, counts))
    vocabulary = np.unique(np.concatenate([hashes for hashes, _ in parts]))
    terms = np.hstack([vocabulary.searchsorted(h).astype(np.int32)[c.indices] for h, c in parts])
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
        return np.asarray(rest @ (rest.T @ values) - own * values)

    typical = others(np.ones((len(topic), 1))) / np.maximum(np.bincount(local) - 1, 1)[local, None]
    # A pair's own weight is left out, and counts as a typical cosine.
    return np.column_stack((others(weights) + typical * weights, documents @ query))
