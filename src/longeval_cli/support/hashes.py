"""A fast 64-bit hash of many strings at once. It is stable across runs, and not cryptographic."""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


def mix(values: Hashes) -> Hashes:
    """SplitMix64's finaliser: a bijection in which every input bit moves every output bit."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def words_of(padded: bytes | NDArray[np.uint8]) -> Hashes:
    """The little-endian word that starts at each byte. `padded` ends in eight spare bytes."""
    return np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))


def first_bytes(words: Hashes, starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> Hashes:
    """The first eight bytes of each span as a word, with zeros past the span's end."""
    return words[starts] & _LOW_BYTES[np.minimum(lengths, 8)]


def hash_spans(words: Hashes, starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> Hashes:
    """Hash the byte spans `[start, start + length)` of the buffer behind `words`."""
    hashes = mix(mix(lengths.astype(np.uint64)) ^ first_bytes(words, starts, lengths))
    rows, offset = np.flatnonzero(lengths > 8), 8
    while len(rows):
        left = lengths[rows] - offset
        hashes[rows] = mix(hashes[rows] ^ first_bytes(words, starts[rows] + offset, left))
        rows, offset = rows[left > 8], offset + 8
    return hashes
