"""Arithmetic on numpy arrays, mostly of groups of rows one after the other. It needs no Arrow."""

import math
import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Ints = NDArray[Any]
Reals = NDArray[np.float64]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]


class cached(cached_property[T]):
    """Without Python 3.11's lock, which costs as much as one measure of a short ranking."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value


def array_of(values: Iterable[object], kind: str, count: int) -> NDArray[Any]:
    """Read-only doubles (`d`) or integers (`q`). This is twice as fast as numpy's own ways."""
    return np.frombuffer(struct.Struct(f"{count}{kind}").pack(*values), kind)


def places_within(sizes: Ints) -> Ints:
    """Count from 0 within each group: sizes 2, 3 give 0, 1, 0, 1, 2."""
    return spans(0, sizes)


def spans(starts: Ints | int, sizes: Ints) -> Ints:
    """The ranges `[start, start + size)`, joined."""
    indices: Ints = (starts + sizes - sizes.cumsum()).repeat(sizes)
    indices += np.arange(len(indices))
    return indices


def changes(*columns: NDArray[Any]) -> Flags:
    """Marks the first row, and each that differs in some column from the row before it."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def divide(above: NDArray[Any], below: NDArray[Any]) -> Reals:
    """The quotients, with 0 where the divisor is 0."""
    if np.count_nonzero(below) == len(below):
        quotients: Reals = above / below
    else:
        quotients = np.divide(above, below, out=np.zeros(len(above)), where=below != 0)
    return quotients


def log2(values: NDArray[Any]) -> Reals:
    """C's log2, since numpy's may differ in the last bit from one processor to another."""
    return np.fromiter(map(math.log2, values.tolist()), np.float64, len(values))


def inverse(order: Ints) -> Ints:
    """Where each row goes when the rows are taken in `order`."""
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def run_sums(values: NDArray[Any], starts: Ints) -> Ints:
    """The sum of each run that begins at one of `starts`, in the type of the values."""
    if values.dtype.kind == "f":
        sums: Ints = np.add.reduceat(values, starts)
        return sums
    # Quicker for short runs. A running total may wrap around, and its differences stay exact.
    totals = np.cumsum(values, dtype=values.dtype)
    return np.diff(np.append(totals[starts[1:] - 1], totals[-1:]), prepend=values.dtype.type(0))


def total_by(groups: Ints, values: NDArray[Any], size: int) -> Ints:
    """Integer sums per group. They are exact below 2**53."""
    return np.bincount(groups, values, size).astype(np.int64)


def wilson(hits: NDArray[Any], tries: NDArray[Any], z: float) -> tuple[Reals, Reals]:
    """The ends of Wilson's interval for each share, `z` standard errors to either side."""
    centre, reach = hits + z**2 / 2, z * np.sqrt(hits * (1 - hits / tries) + z**2 / 4)
    return (centre - reach) / (tries + z**2), (centre + reach) / (tries + z**2)
