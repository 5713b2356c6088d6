"""An inverted index in a folder: a manifest, and Arrow files that are memory-mapped.

Each batch of documents is inverted into a segment of its own, which bounds the memory.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.indexing.analysis import Analysis, Analyzer, Occurrences
from longeval_cli.support.arrays import Ints, inverse
from longeval_cli.support.columns import numbers, run_starts
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import Json, read_json, write_folder, write_json
from longeval_cli.support.hashes import Hashes
from longeval_cli.support.terminal import bar

FORMAT = "longeval-index"
FORMAT_VERSION = 3  # raise it when the files, the analysis or the hash of terms change
SEGMENT_SIZE = 32_000_000


class _Segment:
    """A row for each term, in the order of their hashes, with its documents and counts."""

    def __init__(self, folder: Path, first: int) -> None:
        hashes, holders, tf = _read(folder / f"segment-{first}.arrow")
        self.first = first  # its documents are numbered from here
        self.hashes, self.starts = numbers(hashes), numbers(holders.offsets)
        self.holders, self.tf = numbers(holders.values), numbers(tf.values)

    @staticmethod
    def write(folder: Path, first: int, found: Occurrences) -> None:
        documents = np.repeat(np.arange(len(found.lengths)), found.lengths)
        pairs, tf = np.unique(found.terms << 32 | documents, return_counts=True)
        starts = pairs.searchsorted(np.arange(len(found.hashes) + 1) << 32)
        columns = {"hash": found.hashes}
        for name, values in {"documents": pairs & 0xFFFFFFFF, "tf": tf}.items():
            narrow = values.astype(np.min_scalar_type(values.max(initial=0)))
            columns[name] = pa.ListArray.from_arrays(starts, narrow)
        _write(folder / f"segment-{first}.arrow", columns)


class Index:
    """An open index. Documents are numbered in the order in which they were given."""

    def __init__(self, folder: Path) -> None:
        manifest = own_manifest(folder, FORMAT)
        is_ours = manifest.get("format_version") == FORMAT_VERSION
        if not is_ours or manifest["sizes"] != _sizes(folder):
            raise InputError(f"{folder} holds no whole index of this version. Build it again.")
        self.source: str | None = manifest["source"]
        self.analysis = msgspec.convert(manifest["analysis"], Analysis)
        self._segments = [_Segment(folder, first) for first in manifest["segments"]]
        self.sorted_ids, places, lengths = _read(folder / "documents.arrow")
        self.id_places = numbers(places)  # each document's place in `sorted_ids`
        self.lengths = numbers(lengths)
        self.documents, self.tokens = len(lengths), int(self.lengths.sum())

    def postings(self, term: np.uint64) -> tuple[Ints, Ints]:
        """The documents that hold the term with this hash, and how often each does."""
        holders, tf = [np.empty(0, np.intp)], [np.empty(0, np.uint8)]
        for each in self._segments:
            place = each.hashes.searchsorted(term)
            if place < len(each.hashes) and each.hashes[place] == term:
                span = slice(each.starts[place], each.starts[place + 1])
                holders.append(each.holders[span] + np.intp(each.first))
                tf.append(each.tf[span])
        return np.concatenate(holders), np.concatenate(tf)

    def contents(self, documents: Ints, largest_df: float) -> tuple[Ints, Hashes, Ints]:
        """The postings of these documents, by document: each one's document, term and count.

        It takes a pass over the index, so ask for many at once.
        """
        wanted, parts = np.zeros(self.documents, bool), []
        wanted[documents] = True
        for each in self._segments:
            places = np.flatnonzero(wanted[each.first :][each.holders])
            hashes = each.hashes[each.starts.searchsorted(places, "right") - 1]
            parts.append((each.holders[places] + np.intp(each.first), hashes, each.tf[places]))
        holders, hashes, tf = map(np.concatenate, zip(*parts, strict=True))
        terms, codes = np.unique(hashes, return_inverse=True)
        df = np.zeros(len(terms), np.int64)
        for each in self._segments:
            df += each.starts[each.hashes.searchsorted(terms, "right")]
            df -= each.starts[each.hashes.searchsorted(terms)]
        kept = np.flatnonzero(df[codes] <= largest_df)
        kept = kept[np.argsort(holders[kept], kind="stable")]
        return holders[kept], hashes[kept], tf[kept]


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
    `segment_size`, in characters of ASCII text, bounds the memory and has no effect on rankings.
    """
    analysis, ours = analysis or Analysis(), bool(own_manifest(folder, FORMAT))
    analyzer, firsts, names, lengths = Analyzer(analysis), [0], [], []
    with write_folder(folder, replace=ours) as partial, bar("Indexing", "documents") as progress:
        for batch in _batches(documents, segment_size):
            found = analyzer.occurrences([text for _, text in batch])
            _Segment.write(partial, firsts[-1], found)
            firsts.append(firsts[-1] + len(batch))
            names.append(pa.array([name for name, _ in batch], pa.large_string()))
            lengths.append(found.lengths.astype(np.uint32))
            progress.update(len(batch))
        if not names:
            raise InputError("There are no documents to index.")
        order = numbers(pc.sort_indices(ids := pa.concat_arrays(names)))
        ids = ids.take(order)
        if len(repeated := ids.filter(~run_starts(ids))):
            raise InputError(f"Document ids occur twice: {some(repeated.unique().to_pylist())}.")
        columns = {"sorted_id": ids, "id_place": inverse(order), "length": np.concatenate(lengths)}
        _write(partial / "documents.arrow", columns)
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "source": source,
            "documents": len(ids),
            "fields": fields or {},
            "segments": firsts[:-1],
            "sizes": _sizes(partial),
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


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in sorted(folder.glob("[!.]*.arrow"))}


def _write(path: Path, columns: Json) -> None:
    batch = pa.record_batch(columns)
    with pa.ipc.new_file(str(path), batch.schema) as writer:
        writer.write_batch(batch)


def _read(path: Path) -> list[pa.Array]:
    with pa.memory_map(str(path)) as file:
        return list(pa.ipc.open_file(file).get_batch(0).columns)
