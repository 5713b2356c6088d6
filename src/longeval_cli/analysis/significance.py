"""Intervals, two-sided paired tests, and corrections for many of those. NaN means undefined."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from longeval_cli.evaluation import Interval
from longeval_cli.evaluation.measures.measure import mean
from longeval_cli.support.arrays import Floats, Reals
from longeval_cli.support.errors import InputError, one_of

TIE = 1e-12  # scores this close differ only by rounding
TESTS = ("t", "permutation")
CORRECTIONS = ("holm", "bonferroni", "none")
MAX_PERMUTATIONS = 1_000_000
_SIGNS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Significance:
    """How differences are tested. `alpha` 0.05 also gives 95% intervals."""

    test: str = "t"
    correction: str = "holm"
    alpha: float = 0.05
    permutations: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("test", TESTS), ("correction", CORRECTIONS)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"There is no {name} {value!r}. {one_of(value, choices)}")
        if not 0 < self.alpha <= 0.5:
            raise InputError(
                f"alpha must be above 0 and at most 0.5, not {self.alpha}. "
                "For 95% intervals it is 0.05."
            )
        if not 1 <= self.permutations <= MAX_PERMUTATIONS:
            raise InputError(
                f"Choose from 1 to {MAX_PERMUTATIONS:,} permutations, not {self.permutations:,}."
            )
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, not {self.seed}.")

    def p_values(self, differences: Reals, errors: Reals | None = None) -> Reals:
        """One for each row of per-topic differences.

        `errors` are standard errors that include a doubt about the differences themselves. Swapping
        cannot see that, so the permutation test then gives at least the t test's p.
        """
        if self.test == "t":
            return _t_test(differences, errors)
        p = _permutation_test(differences, self.permutations, self.seed)
        return p if errors is None else np.fmax(p, _t_test(differences, errors))

    def interval(self, values: Reals, error: float) -> Interval | None:
        """Student's confidence interval of the mean, whose `standard_error` is given."""
        from scipy.special import stdtrit

        reach = float(stdtrit(len(values) - 1, (1 + (1 - self.alpha)) / 2) * error)
        return None if math.isnan(reach) else Interval(mean(values) - reach, mean(values) + reach)

    def corrected(self, p: Reals) -> Reals:
        """For one family of tests. An undefined one stays so, and counts towards the size."""
        if self.correction == "none":
            return p
        if self.correction == "bonferroni":
            return np.minimum(p * len(p), 1)
        order = np.argsort(p)  # NaN comes last
        holm = np.empty_like(p)
        holm[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
        return np.minimum(holm, 1)


def _t_test(differences: Reals, errors: Reals | None) -> Reals:
    """t divides by the differences' spread, so it is undefined if they are all the same."""
    from scipy.special import stdtr

    if (topics := differences.shape[1]) < 2:
        return np.full(len(differences), np.nan)
    if errors is None:
        with np.errstate(invalid="ignore"):  # an infinite score has no spread
            errors = differences.std(axis=1, ddof=1) / np.sqrt(topics)
    t = differences.mean(axis=1) / np.where(errors > TIE, errors, np.nan)
    return np.asarray(2 * stdtr(topics - 1, -np.abs(t)))


def _permutation_test(differences: Reals, permutations: int, seed: int) -> Reals:
    """Every row meets the same swaps, so that no p-value depends on the other rows."""
    topics = differences.shape[1]
    exact = topics < permutations.bit_length()
    count = 2**topics if exact else permutations
    # Sums that are equal on paper must count as equal, in whatever order they were added.
    observed = np.abs(differences.sum(axis=1)) - TIE * np.abs(differences).sum(axis=1)
    generator = np.random.PCG64(seed)  # numpy keeps its raw bits the same in every version
    step, words = max(1, _SIGNS_AT_ONCE // topics), (topics + 63) // 64
    extreme = np.zeros(len(differences))
    for start in range(0, count, step):
        rows = min(step, count - start)
        bits = np.arange(start, start + rows) if exact else generator.random_raw(rows * words)
        packed = bits.astype("<u8").view(np.uint8).reshape(rows, -1)
        signs = 1.0 - 2.0 * np.unpackbits(packed, axis=1, count=topics, bitorder="little")
        extreme += (np.abs(signs @ differences.T) >= observed).sum(axis=0)
    # In a sample, the observed assignment counts too: p is never 0.
    p = extreme / count if exact else (extreme + 1) / (count + 1)
    return np.where(np.isfinite(observed), p, np.nan)


def standard_error(values: Reals, draws: Floats | None = None) -> float:
    """Of the mean over topics. `draws` add the doubt about unjudged results, by Rubin's rules."""
    if len(values) < 2 or not np.isfinite(values).all():
        return math.nan
    if draws is None:
        return float(values.std(ddof=1)) / math.sqrt(len(values))
    within = draws.var(axis=0, ddof=1, dtype=np.float64).mean() / len(values)
    between = draws.mean(axis=0, dtype=np.float64).var(ddof=1) * (1 + 1 / draws.shape[1])
    return math.sqrt(within + between)


def without_noise(differences: ArrayLike) -> Reals:
    """Differences of scores, with 0 for those that rounding alone explains."""
    return np.where(np.abs(differences) <= TIE, 0.0, differences)
