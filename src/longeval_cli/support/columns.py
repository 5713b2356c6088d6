"""Small bridges between Arrow columns and numpy arrays."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from longeval_cli.support.arrays import Flags, Ints, inverse
from longeval_cli.support.hashes import Hashes, hash_spans, words_of

Column: TypeAlias = pa.Array | pa.ChunkedArray

ROWS_AT_ONCE = 10_000  # as Python objects


def whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers(column: Column) -> NDArray[Any]:
    array: NDArray[Any] = whole(column).to_numpy(zero_copy_only=False)
    return array


def encode(column: Column) -> tuple[Ints, pa.Array]:
    """Number the distinct values in order of appearance: (a code per row, the values)."""
    encoded = whole(column).dictionary_encode()
    return numbers(encoded.indices), encoded.dictionary


def encode_sorted(column: Column) -> tuple[Ints, pa.Array]:
    """`encode`, with the values in byte order."""
    codes, values = encode(column)
    order = numbers(pc.sort_indices(values))
    return inverse(order)[codes], values.take(order)


def among(column: Column, values: Column | Sequence[str]) -> Flags:
    wanted = whole(values) if isinstance(values, Column) else pa.array(values, pa.string())
    return numbers(pc.is_in(column, value_set=wanted))


def is_empty(texts: Column) -> Flags:
    empty: Flags = numbers(pc.binary_length(texts)) == 0
    return empty


def text_bytes(column: Column) -> tuple[NDArray[np.uint8], Ints]:
    """The bytes of a string column, end to end, and each value's offset in them."""
    array = whole(column).cast(pa.large_string())
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def hash_text(column: Column) -> Hashes:
    data, bounds = text_bytes(column)
    words = words_of(np.concatenate([data, np.zeros(8, np.uint8)]))
    return hash_spans(words, bounds[:-1], np.diff(bounds))


def run_starts(*keys: Column | NDArray[Any]) -> Flags:
    """For rows sorted by `keys`: which rows start a run of equal keys."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        if isinstance(key, np.ndarray):
            starts[1:] |= key[1:] != key[:-1]
        elif len(key) > 1:
            starts[1:] |= numbers(pc.not_equal(key[1:], key[:-1]))
    return starts


def first_of_each(table: pa.Table, key: str) -> pa.Table:
    """The first row with each value of `key`, in the order of those."""
    ordered = table.sort_by(key)
    return ordered.filter(run_starts(ordered[key]))


def rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """The table's rows as tuples, converted a batch at a time."""
    for batch in table.to_batches(ROWS_AT_ONCE):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def to_bytes(table: pa.Table) -> pa.Buffer:
    """Arrow's own stream format, compressed."""
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def from_bytes(data: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class Lookup:
    """Finds strings among many distinct ones. Unlike `index_in`, it is built only once."""

    def __init__(self, keys: Column) -> None:
        self._keys = whole(keys)

    @cached_property
    def _index(self) -> tuple[Ints, Hashes]:
        hashes = hash_text(self._keys)
        order = np.argsort(hashes)
        return order, hashes[order]

    def find(self, column: Column) -> Ints:
        """Each value's position among the keys, or -1."""
        if len(self._keys) <= len(column):
            return self._find_directly(column)
        (order, known), hashes = self._index, hash_text(column)
        by_hash = np.argsort(hashes)  # a search for sorted values stays in the CPU's cache
        places = np.searchsorted(known[:-1], hashes[by_hash])[inverse(by_hash)]
        found = order[places]
        same_text = numbers(pc.equal(self._keys.take(found), column))
        if ((known[places] == hashes) & ~same_text).any():  # two strings share a hash
            return self._find_directly(column)
        return np.where(same_text, found, -1)

    def _find_directly(self, column: Column) -> Ints:
        return numbers(pc.index_in(column, value_set=self._keys).fill_null(-1))
