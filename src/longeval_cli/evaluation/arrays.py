"""Small operations on arrays that hold groups of rows one after the other."""

import math
import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Ints = NDArray[np.signedinteger[Any]]
Reals = NDArray[np.float64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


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


def places(sizes: Ints) -> Ints:
    """Count from 0 within each group: sizes 2, 3 give 0, 1, 0, 1, 2."""
    return spans(0, sizes)


def spans(starts: Ints | int, sizes: Ints) -> Ints:
    """The ranges `[start, start + size)`, joined."""
    indices: Ints = (starts + sizes - sizes.cumsum()).repeat(sizes)
    indices += np.arange(len(indices))
    return indices


def changes(*columns: NDArray[Any]) -> Mask:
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
