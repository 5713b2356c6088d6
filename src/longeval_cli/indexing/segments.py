"""Inverting a batch of documents into a file, and merging such files in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longeval_cli.indexing.analysis import Occurrences
from longeval_cli.support.columns import Ints, places_within, run_starts

_TERM = np.dtype([("hash", "<u8"), ("df", "<u4")])
_POSTING = np.dtype([("document", "<u4"), ("tf", "<u4")])
# Terms are merged by ranges of these buckets, which are the first bits of their hashes.
_BITS = 10
_BUCKET_STARTS = np.arange(2**_BITS, dtype=np.uint64) << np.uint64(64 - _BITS)

Records = NDArray[Any]


@dataclass(frozen=True)
class Segment:
    """A file of terms in the order of their hashes, followed by their postings."""

    path: Path
    term_bounds: Ints  # of the buckets
    posting_bounds: Ints
    largest_tf: int

    def read(self, first: int, last: int) -> tuple[Records, Records]:
        """The terms and postings of the buckets in `[first, last)`."""

        def part(dtype: np.dtype[Any], bounds: Ints, base: int) -> Records:
            offset = base + bounds[first] * dtype.itemsize
            return np.fromfile(self.path, dtype, bounds[last] - bounds[first], offset=offset)

        base = self.term_bounds[-1] * _TERM.itemsize
        return part(_TERM, self.term_bounds, 0), part(_POSTING, self.posting_bounds, base)


def write_segment(path: Path, found: Occurrences, first_document: int) -> Segment:
    documents = np.repeat(np.arange(len(found.lengths)) + first_document, found.lengths)
    pairs, tf = np.unique(found.terms << 32 | documents, return_counts=True)
    postings = np.empty(len(pairs), _POSTING)
    postings["document"], postings["tf"] = pairs & 0xFFFFFFFF, tf
    terms = np.empty(len(found.hashes), _TERM)
    terms["hash"], terms["df"] = found.hashes, np.bincount(pairs >> 32)
    with open(path, "wb") as stream:
        stream.write(terms.tobytes())
        stream.write(postings.tobytes())
    bounds = np.append(np.searchsorted(found.hashes, _BUCKET_STARTS), len(terms))
    return Segment(path, bounds, np.searchsorted(pairs, bounds << 32), int(tf.max(initial=0)))


def merge(segments: Sequence[Segment], step: int) -> Iterator[dict[str, Records]]:
    """The merged columns, about `step` postings at a time. A term's documents stay ascending."""
    before = np.sum([segment.posting_bounds for segment in segments], axis=0)
    firsts = np.flatnonzero(run_starts(before[:-1] // step)).tolist()
    tf_type = np.min_scalar_type(max(segment.largest_tf for segment in segments))
    written = 0
    for first, last in zip(firsts, [*firsts[1:], 2**_BITS], strict=True):
        parts = [segment.read(first, last) for segment in segments]
        terms, postings = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(terms["hash"], kind="stable")
        df = terms["df"].astype(np.int64)
        sources = (np.cumsum(df) - df)[order]
        hashes, df = terms["hash"][order], df[order]
        postings = postings.take(np.repeat(sources, df) + places_within(df))
        new = run_starts(hashes)
        yield {
            "hashes": hashes[new],
            "starts": (written + np.cumsum(df) - df)[new],
            "documents": postings["document"],
            "tf": postings["tf"].astype(tf_type),
        }
        written += len(postings)
