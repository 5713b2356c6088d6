"""Confidence intervals by the percentile bootstrap over topics, and trec_eval's z-scores."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from longeval_cli.evaluation.failures import FormatError, ParameterError, ZScoreFileError
from longeval_cli.evaluation.measures.measure import total
from longeval_cli.evaluation.result import Interval, Result
from longeval_cli.evaluation.trec.fields import MAX_LINE_BYTES, FilePath, blocks, name_of
from longeval_cli.evaluation.trec.table import decode, real
from longeval_cli.support.arrays import Reals
from longeval_cli.support.errors import shorten, some
from longeval_cli.support.hashes import mix
from longeval_cli.support.terminal import notice

MAX_SAMPLES = 1_000_000
MAX_SEED = 2**64 - 1
UNDEFINED = -1_000_000.0  # trec_eval's mark for a z-score that cannot be computed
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
                raise ParameterError(f"The intervals' {name} is {value}, not from 0 to {most:,}.")
        self.alpha = min(max(self.alpha, 0.0001), 0.9999)

    def intervals(self, result: Result) -> dict[str, Interval]:
        """By row name, for each mean in `result`. Counts have none."""
        rows = [r for r in result.rows if r.measure.summary and r.measure.aggregate is not total]
        if len(result.topics) == 1 or not self.samples:
            return {r.name: Interval(result.mean[r.name], result.mean[r.name]) for r in rows}
        lower = math.floor(self.samples * (self.alpha / 2))
        upper = min(self.samples - 1, math.ceil(self.samples * (1 - self.alpha / 2)))
        intervals, step = {}, _MEANS_AT_ONCE // self.samples
        for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
            terms = np.array([result.terms(row) for row in batch], np.float64)
            for row, means in zip(batch, self._means(terms), strict=True):
                # Sorting would hide an undefined mean at one end.
                ends = np.sort(means)[[lower, upper]] + (np.nan if np.isnan(means).any() else 0)
                intervals[row.name] = Interval(*map(row.measure.aggregate, ends[:, None]))
        return intervals

    def _means(self, terms: Reals) -> Reals:
        """Each row's mean in each resample, added up in the order drawn."""
        topics, sums = terms.shape[1], np.empty((len(terms), self.samples))
        for start in range(0, self.samples, step := max(1, _DRAWS_AT_ONCE // topics)):
            end = min(start + step, self.samples)
            counts = np.arange(start * topics + 1, end * topics + 1, dtype=np.uint64)
            drawn = mix(counts * _STEP + np.array(self.seed, np.uint64)) % np.uint64(topics)
            resamples = drawn.astype(np.intp).reshape(-1, topics)
            for row, values in zip(sums, terms, strict=True):
                row[start:end] = values.take(resamples).cumsum(axis=1)[:, -1]
        return np.divide(sums, topics, out=sums)


class ZScores:
    """trec_eval's `-Z`: scores as standard deviations from a given mean for each topic.

    Reads rows of `topic measure mean deviation` once, to standardise any number of results.
    """

    def __init__(self, path: FilePath) -> None:
        self._source = name_of(path)
        self._norms: dict[tuple[str, ...], tuple[float, ...]] = {}
        try:
            lines = (line for block in blocks(path) for line in block.splitlines())
            for number, line in enumerate(lines, 1):
                self._add(line, f"{self._source}, line {number}")
        except FormatError as error:
            raise ZScoreFileError(str(error)) from error
        if not self._norms:
            raise ZScoreFileError(f"{self._source} holds no means and deviations.")

    def _add(self, line: bytes, place: str) -> None:
        if len(line) > MAX_LINE_BYTES:
            raise FormatError(f"{place}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        if not (cells := line.split()) or cells[0].startswith(b"#"):
            return
        key, norm = tuple(map(decode, cells[:2])), tuple(map(real, cells[2:]))
        if len(norm) != 2 or not all(map(math.isfinite, norm)) or norm[1] < 0:
            raise FormatError(
                f"{place}: {shorten(decode(line))} is not a topic, a measure, a mean and a "
                "deviation of 0 or more. Separate them with spaces or tabs, use decimal points, "
                "and start a header row with '#'."
            )
        if self._norms.setdefault(key, norm) != norm:
            raise FormatError(f"{place}: {some(key)} has other numbers above. Keep one.")

    def standardise(self, result: Result) -> Result:
        """Each value as (value - mean) / deviation, and the summaries of those.

        A geometric mean standardises its logarithms. A value is `UNDEFINED` if it has no row in
        the file, or differs from a mean whose deviation is 0.
        """
        values, undefined = dict(result.values), {}
        for row in (row for row in result.rows if row.name in values and row.measure.summary):
            norms = [self._norms.get((topic, row.name), (math.nan, 0.0)) for topic in result.topics]
            centres, deviations = np.array(norms).T
            distances = result.terms(row) - centres
            scores = values[row.name] = np.where(distances == 0, 0.0, UNDEFINED)
            with np.errstate(over="ignore"):
                np.divide(distances, deviations, out=scores, where=deviations != 0)
            if count := int((scores == UNDEFINED).sum()):
                undefined[row.name] = count
        if undefined:
            notice(
                f"{self._source} has no row, or a deviation of 0, for {sum(undefined.values()):,} "
                f"of the values ({some(undefined)}). Each counts as {UNDEFINED:.0f}."
            )
        return replace(result, values=values, standardised=True)
