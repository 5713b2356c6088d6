"""Confidence intervals of means, by the percentile bootstrap over topics."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Reals
from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.measures.measure import geometric_mean, total
from longeval_cli.evaluation.result import Interval, Result
from longeval_cli.support.hashing import mix

MAX_SAMPLES = 1_000_000
MAX_SEED = 2**64 - 1
_STEP = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's n-th value is mix(seed + n * step)
_DRAWS_AT_ONCE = 1 << 16
_MEANS_AT_ONCE = 1 << 22


@dataclass
class Bootstrap:
    """Resamples topics with te-rust's generator and percentiles.

    `alpha` 0.05 gives 95% intervals; it is kept within 0.0001 and 0.9999. Without a `seed`, a
    random one is chosen and kept. Every row of every result is resampled afresh from that seed.
    """

    alpha: float = 0.05
    samples: int = 1000
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.seed is None:
            self.seed = int.from_bytes(os.urandom(4))
        for name, most in (("alpha", 1), ("samples", MAX_SAMPLES), ("seed", MAX_SEED)):
            if not 0 <= (value := getattr(self, name)) <= most:
                raise ParameterError(
                    f"The bootstrap's {name} must be from 0 to {most:,}, not {value}."
                )
        self.alpha = min(max(self.alpha, 0.0001), 0.9999)

    def intervals(self, result: Result) -> dict[str, Interval]:
        """By row name, for each mean in `result`. Counts have none."""
        rows = [
            r for r in result.rows if r.name in result.mean and r.measure.aggregate is not total
        ]
        if len(result.topics) == 1 or not self.samples:
            return {r.name: Interval(result.mean[r.name], result.mean[r.name]) for r in rows}
        lower = math.floor(self.samples * (self.alpha / 2))
        upper = min(self.samples - 1, math.ceil(self.samples * (1 - self.alpha / 2)))
        intervals = {}
        step = _MEANS_AT_ONCE // self.samples
        for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
            terms = np.array([result.terms(row) for row in batch], np.float64)
            for row, means in zip(batch, self._means(terms), strict=True):
                # Sorting would hide an undefined mean at one end.
                ends = np.sort(means)[[lower, upper]] + (np.nan if np.isnan(means).any() else 0)
                if row.measure.aggregate is geometric_mean:
                    with np.errstate(over="ignore"):
                        ends = np.exp(ends)
                intervals[row.name] = Interval(*ends.tolist())
        return intervals

    def _means(self, terms: Reals) -> Reals:
        """Each row's mean in each resample, added up in the order drawn."""
        topics = terms.shape[1]
        sums = np.empty((len(terms), self.samples))
        for start, drawn in self._resamples(topics):
            for row, values in zip(sums, terms, strict=True):
                row[start : start + len(drawn)] = values.take(drawn).cumsum(axis=1)[:, -1]
        sums /= topics
        return sums

    def _resamples(self, topics: int) -> Iterator[tuple[int, Ints]]:
        """Blocks of resamples, each a row of topic indices, with the number of the first."""
        seed, step = np.array(self.seed, np.uint64), max(1, _DRAWS_AT_ONCE // topics)
        for start in range(0, self.samples, step):
            end = min(start + step, self.samples)
            counts = np.arange(start * topics + 1, end * topics + 1, dtype=np.uint64)
            drawn = mix(counts * _STEP + seed) % np.uint64(topics)
            yield start, drawn.astype(np.intp).reshape(-1, topics)
