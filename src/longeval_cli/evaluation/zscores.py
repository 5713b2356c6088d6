"""trec_eval's `-Z`: scores as standard deviations from a given mean for each topic."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from longeval_cli.evaluation.arrays import Reals
from longeval_cli.evaluation.errors import FormatError
from longeval_cli.evaluation.measures.measure import Row, geometric_mean, mean, total
from longeval_cli.evaluation.result import Result
from longeval_cli.evaluation.trec.blocks import MAX_LINE_BYTES, FilePath, blocks, name_of
from longeval_cli.evaluation.trec.ids import decode
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.progress import notice

UNDEFINED = -1_000_000.0  # trec_eval's mark for a z-score that cannot be computed


class ZScoreFileError(InputError):
    """The file of means and deviations cannot be read, or is malformed."""

    exit_code = 255


class ZScores:
    """Reads rows of `topic measure mean deviation` once, to standardise any number of results."""

    def __init__(self, path: FilePath) -> None:
        self._source = name_of(path)
        self._norms: dict[tuple[str, str], tuple[float, float]] = {}
        try:
            for number, line in _lines(path):
                self._add(line, f"{self._source}, line {number}")
        except FormatError as error:
            raise ZScoreFileError(str(error)) from error
        if not self._norms:
            raise ZScoreFileError(f"{self._source} holds no means and deviations.")

    def _add(self, line: bytes, place: str) -> None:
        if len(line) > MAX_LINE_BYTES:
            raise FormatError(f"{place}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        try:
            topic, name, *numbers = line.split()
            centre, deviation = map(float, numbers)
        except ValueError:
            centre = deviation = math.nan
        if not (math.isfinite(centre) and 0 <= deviation < math.inf):
            raise FormatError(
                f"{place}: {shorten(decode(line))} is not a topic, a measure, a mean and a "
                "deviation of 0 or more. Separate them with spaces or tabs, use decimal points, "
                "and start a header row with '#'."
            )
        key = decode(topic), decode(name)
        if self._norms.setdefault(key, (centre, deviation)) != (centre, deviation):
            raise FormatError(
                f"{place}: topic {shorten(key[0])} has other numbers for {shorten(key[1])} on an "
                "earlier line. Keep one."
            )

    def standardise(self, result: Result) -> Result:
        """Each value as (value - mean) / deviation, and the summaries of those.

        A geometric mean standardises its logarithms. A value is `UNDEFINED` if it has no row in
        the file, or differs from a mean whose deviation is 0.
        """
        values, means = dict(result.values), dict(result.mean)
        undefined = {}
        for row in result.rows:
            if row.name == "num_q":
                means[row.name] = float(means[row.name])
            elif row.name in means:
                scores = values[row.name] = self._scores(result, row)
                means[row.name] = _summary(row, scores)
                if count := int((scores == UNDEFINED).sum()):
                    undefined[row.name] = count
        if undefined:
            notice(
                f"{self._source} has no row, or a deviation of 0, for {sum(undefined.values()):,} "
                f"of the values ({some(undefined)}). Each counts as {UNDEFINED:.0f}."
            )
        return replace(result, values=values, mean=means, standardised=True)

    def _scores(self, result: Result, row: Row) -> Reals:
        norms = [self._norms.get((topic, row.name), (math.nan, 0.0)) for topic in result.topics]
        centres, deviations = np.array(norms).T
        distances = result.terms(row) - centres
        scores = np.where(distances == 0, 0.0, UNDEFINED)
        with np.errstate(over="ignore"):
            np.divide(distances, deviations, out=scores, where=deviations != 0)
        return scores


def _summary(row: Row, scores: Reals) -> float:
    if row.measure.aggregate is total:
        return float(np.cumsum(scores)[-1])
    if row.measure.aggregate is geometric_mean:
        with np.errstate(over="ignore"):
            return float(np.exp(mean(scores)))
    return mean(scores)


def _lines(path: FilePath) -> Iterator[tuple[int, bytes]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = (line for block in blocks(path) for line in block.splitlines())
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES or line.lstrip()[:1] not in (b"", b"#"):
            yield number, line
