"""A Bayesian regression of grades on features, with a level of its own for each topic.

A pair climbs from one grade to the next with the chance logistic(step + features . coefficients +
topic). That is the continuation-ratio model: it suits any scale, and is a plain logistic
regression with a row for each step that a pair has faced. Priors are normal, and the posterior is
Laplace's approximation.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.sparse import csr_array, diags_array, hstack
from scipy.special import expit

from longeval_cli.evaluation.arrays import Ints, Reals, places

_STEP_DEVIATION = 2.5
_ROUNDS = 50


class Prior(NamedTuple):
    means: Reals  # of the coefficients
    deviations: Reals
    topic_deviation: float


class Parameters(NamedTuple):
    """Each has a column for every draw."""

    steps: Reals
    coefficients: Reals
    topics: Reals


@dataclass(frozen=True, eq=False)
class Posterior:
    steps: int
    shared: Reals  # the steps, and then the coefficients
    topics: Reals
    factor: Reals  # Cholesky's upper one, of the precision of `shared`
    coupling: csr_array  # how far each topic's level falls as `shared` rises
    topic_precision: Reals

    @classmethod
    def fit(
        cls, features: csr_array, topic: Ints, grade: Ints, prior: Prior, *, steps: int, topics: int
    ) -> Self:
        """`grade` is from 0 to `steps`, for each row of `features`."""
        faced = np.minimum(grade + 1, steps)
        rows, step = np.repeat(np.arange(len(grade)), faced), places(faced)
        design = hstack((indicators(step, steps), features[rows]), "csr")
        members, climbed = indicators(topic[rows], topics), grade[rows] > step
        means = np.append(np.zeros(steps), prior.means)
        precision = np.append(np.full(steps, _STEP_DEVIATION), prior.deviations) ** -2.0
        shared, levels, level_precision = means.copy(), np.zeros(topics), prior.topic_deviation**-2
        for _ in range(_ROUNDS):  # Newton's method, with the topics' diagonal block solved apart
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
        return cls(steps, shared, levels, np.triu(factor[0]), coupling, own)

    @property
    def coefficients(self) -> Reals:
        return self.shared[self.steps :]

    def mode(self) -> Parameters:
        return self._moved(np.zeros((len(self.shared), 1)), np.zeros((len(self.topics), 1)))

    def draw(self, count: int, random: np.random.Generator) -> Parameters:
        """An even number of draws, in mirrored pairs, which steadies their mean."""
        shared = solve_triangular(self.factor, random.normal(size=(len(self.shared), count // 2)))
        topics = random.normal(size=(len(self.topics), count // 2))
        topics = topics / np.sqrt(self.topic_precision)[:, None] - self.coupling @ shared
        return self._moved(np.hstack((shared, -shared)), np.hstack((topics, -topics)))

    def _moved(self, shared: Reals, topics: Reals) -> Parameters:
        steps, coefficients = np.split(self.shared[:, None] + shared, [self.steps])
        return Parameters(steps, coefficients, self.topics[:, None] + topics)


def indicators(codes: Ints, count: int) -> csr_array:
    return csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), count))
