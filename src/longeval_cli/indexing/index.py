"""An inverted index in a folder: flat arrays that are memory-mapped, and a manifest.

Each batch of documents is inverted into a file of its own, and those are merged in bounded memory.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from longeval_cli.indexing.analysis import Analysis, Analyzer, Occurrences
from longeval_cli.support import terminal
from longeval_cli.support.columns import Ints, inverse, numbers, places_within, run_starts
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import Json, read_json, write_folder, write_json
from longeval_cli.support.hashing import Hashes

FORMAT = "longeval-index"
FORMAT_VERSION = 2  # raise it when the files, the analysis or the hash of terms change
SEGMENT_SIZE = 32_000_000
_BLOCK = 2**22  # postings
_TERM = np.dtype([("hash", "<u8"), ("df", "<u4")])
_POSTING = np.dtype([("document", "<u4"), ("tf", "<u4")])
# Terms are merged by ranges of these buckets, which are the first bits of their hashes.
_BITS = 10
_BUCKET_STARTS = np.arange(2**_BITS, dtype=np.uint64) << np.uint64(64 - _BITS)

Records = NDArray[Any]


@dataclass(frozen=True)
class _Segment:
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


def _write_segment(path: Path, found: Occurrences, first_document: int) -> _Segment:
    documents = np.repeat(np.arange(len(found.lengths)) + first_document, found.lengths)
    pairs, tf = np.unique(found.terms << 32 | documents, return_counts=True)
    with open(path, "wb") as stream:
        np.rec.fromarrays([found.hashes, np.bincount(pairs >> 32)], _TERM).tofile(stream)
        np.rec.fromarrays([pairs & 0xFFFFFFFF, tf], _POSTING).tofile(stream)
    bounds = np.append(np.searchsorted(found.hashes, _BUCKET_STARTS), len(found.hashes))
    return _Segment(path, bounds, np.searchsorted(pairs, bounds << 32), int(tf.max(initial=0)))


def _merge(segments: Sequence[_Segment], step: int) -> Iterator[dict[str, Records]]:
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


class Index:
    """An open index. Documents are numbered in the order in which they were given."""

    def __init__(self, folder: Path) -> None:
        manifest = own_manifest(folder, FORMAT)
        if manifest.get("format_version") != FORMAT_VERSION or not all(
            (folder / name).is_file() and (folder / name).stat().st_size == size
            for name, size in manifest["sizes"].items()
        ):
            raise InputError(f"{folder} holds no whole index of this version. Build it again.")
        self.source: str | None = manifest["source"]
        self.analysis = msgspec.convert(manifest["analysis"], Analysis)
        self.documents: int = manifest["documents"]
        self.tokens: int = manifest["tokens"]
        arrays = {name: _mapped(folder / name, dtype) for name, dtype in manifest["arrays"].items()}
        self._hashes, self._starts = arrays["hashes"], arrays["starts"]  # by term
        self._holders, self._tf = arrays["documents"], arrays["tf"]  # by posting
        self.lengths = arrays["lengths"]
        self.id_places = arrays["id_places"]  # each document's place in `sorted_ids`
        ids = pa.ipc.open_file(pa.memory_map(str(folder / "ids.arrow")))
        self.sorted_ids: pa.Array = ids.get_batch(0)["id"]

    def postings(self, term: np.uint64) -> tuple[Ints, Ints]:
        """The documents that hold the term with this hash, and how often each does."""
        place = self._hashes.searchsorted(term)
        known = place < len(self._hashes) and self._hashes[place] == term
        span = slice(*self._starts[place : place + 2]) if known else slice(0)
        return self._holders[span], self._tf[span]

    def contents(self, documents: Ints, largest_df: float) -> tuple[Ints, Hashes, Ints]:
        """The postings of these documents, by document: each one's document, term and count.

        It takes a pass over the index, so ask for many at once.
        """
        holders, starts = self._holders, self._starts
        wanted = np.zeros(self.documents, bool)
        wanted[documents] = True
        blocks = range(0, len(holders) + 1, _BLOCK)
        places = np.concatenate(
            [np.flatnonzero(wanted[holders[start : start + _BLOCK]]) + start for start in blocks]
        )
        terms = starts.searchsorted(places, "right") - 1
        kept = np.flatnonzero(starts[terms + 1] - starts[terms] <= largest_df)
        kept = kept[np.argsort(holders[places[kept]], kind="stable")]
        places, terms = places[kept], terms[kept]
        return holders[places], self._hashes[terms], self._tf[places]


def build_index(
    folder: Path,
    documents: Iterable[tuple[str, str]],
    analysis: Analysis | None = None,
    *,
    source: str | None = None,
    fields: Mapping[str, int] | None = None,
    segment_size: int = SEGMENT_SIZE,
) -> Index:
    """Index (id, text) pairs. An earlier index in `folder` is replaced; other files are refused.

    `source` is kept as `Index.source`, for the caller to recognise what was indexed.
    So is `fields`, in the manifest, as it stands once the documents are read.
    `segment_size`, in characters of ASCII text, bounds the memory and has no effect on the result.
    """
    analysis = analysis or Analysis()
    with write_folder(folder, replace=bool(own_manifest(folder, FORMAT))) as partial:
        segments, ids, lengths = _invert(partial, documents, Analyzer(analysis), segment_size)
        types: dict[str, str] = {}
        for columns in _merge(segments, max(1, segment_size // 16)):
            types |= _append(partial, columns)
        for segment in segments:
            segment.path.unlink()
        end = np.array([sum(segment.posting_bounds[-1] for segment in segments)], np.int64)
        places = _write_ids(partial / "ids.arrow", ids)
        types |= _append(partial, {"starts": end, "lengths": lengths, "id_places": places})
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "source": source,
            "documents": len(ids),
            "fields": fields or {},
            "tokens": int(lengths.sum()),
            "arrays": types,
            "sizes": {path.name: path.stat().st_size for path in sorted(partial.iterdir())},
            "analysis": analysis.settings(),
        }
        write_json(partial / "manifest.json", manifest)
    return Index(folder)


def own_manifest(folder: Path, kind: str) -> Json:
    """The folder's manifest if its format is `kind`, or else an empty one."""
    try:
        manifest = read_json(folder / "manifest.json")
    except (FileNotFoundError, NotADirectoryError, InputError):
        return {}
    return manifest if manifest.get("format") == kind else {}


def _invert(
    folder: Path, documents: Iterable[tuple[str, str]], analyzer: Analyzer, size: int
) -> tuple[list[_Segment], pa.Array, Ints]:
    segments: list[_Segment] = []
    ids, lengths, count = [], [], 0
    with terminal.bar("Indexing", "documents") as bar:
        for batch in _batches(documents, size):
            names, texts = zip(*batch, strict=True)
            found = analyzer.occurrences(texts)
            segments.append(_write_segment(folder / f"segment-{len(segments)}", found, count))
            ids.append(pa.array(names, pa.large_string()))
            lengths.append(found.lengths.astype(np.uint32))
            count += len(batch)
            bar.update(len(batch))
    if not count:
        raise InputError("There are no documents to index.")
    return segments, pa.concat_arrays(ids), np.concatenate(lengths)


def _batches(documents: Iterable[tuple[str, str]], size: int) -> Iterator[list[tuple[str, str]]]:
    batch, filled = [], 0
    for name, text in documents:
        batch.append((name, text))
        # Other scripts weigh more: one Han character yields two terms.
        extra = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
        filled += len(name) + len(text) + 8 * extra
        if filled >= size:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch


def _write_ids(path: Path, ids: pa.Array) -> Ints:
    """Store the ids in byte order, and return each document's place among them."""
    order = numbers(pc.sort_indices(ids))
    ordered = ids.take(order)
    if len(repeated := ordered.filter(~run_starts(ordered))):
        raise InputError(f"Document ids occur twice: {some(repeated.unique().to_pylist())}.")
    batch = pa.record_batch({"id": ordered})
    with pa.ipc.new_file(str(path), batch.schema) as writer:
        writer.write_batch(batch)
    return inverse(order)


def _append(folder: Path, columns: dict[str, NDArray[Any]]) -> dict[str, str]:
    for name, values in columns.items():
        with open(folder / name, "ab") as stream:
            stream.write(values.tobytes())
    return {name: values.dtype.str for name, values in columns.items()}


def _mapped(path: Path, dtype: str) -> NDArray[Any]:
    """An empty file cannot be mapped."""
    return np.asarray(np.memmap(path, dtype, "r") if path.stat().st_size else [], dtype)
