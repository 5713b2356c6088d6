"""A snapshot's collection: its fetched documents that pass the filter, in gzipped shards."""

import hashlib
import json
import shlex
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, compress, islice
from pathlib import Path

import deflate
import msgspec
import pyarrow as pa

from longeval_cli.config.filters import AnyFilter, Filter, as_filter, iso
from longeval_cli.documents.members import require_selected
from longeval_cli.documents.versions import released_line
from longeval_cli.selection.verdicts import load_rules
from longeval_cli.store import documents as store
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.support.columns import hash_text, numbers
from longeval_cli.support.errors import EmptySelectionError, InputError, StaleError, some
from longeval_cli.support.files import Json, sha256, write_folder, write_json
from longeval_cli.support.terminal import bar, table
from longeval_cli.support.times import to_text

# libdeflate at level 1 takes a sixth of zlib's usual time, for files that are 5% larger.
# ISA-L is faster still, but its bytes depend on where in memory it happens to work.
_LEVEL = 1
_PACKED_AT_ONCE = 2**26  # bytes; a larger shard becomes several gzip members
_SHARDS_PER_COMMIT = 100
_NEIGHBOURS = 4  # the most earlier shards that are unpacked for the lines of a new one
_fields_in = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class DocumentStep:
    rule: str
    remaining: int


@dataclass(frozen=True)
class KeptDocuments:
    snapshot: str
    versions: dict[str, str]  # by document id, in order
    left_out: dict[str, str]  # by document id, the step that removed it
    steps: tuple[DocumentStep, ...]
    selection: Json


@dataclass(frozen=True)
class ExportedDocuments:
    documents: int
    shards: int
    steps: tuple[DocumentStep, ...]

    def to_table(self) -> pa.Table:
        """How many documents remain after each rule."""
        return pa.Table.from_pylist([*map(vars, self.steps)])


def export_documents(
    db: Database, snapshot_filter: AnyFilter, output: Path | str, *, shard_size: int = 1000
) -> ExportedDocuments:
    """Write the collection, sorted by id, to a folder that is new or empty."""
    collection = kept_documents(db, as_filter(snapshot_filter))
    with write_folder(Path(output)) as folder:
        manifest = write_documents(db, collection, folder, shard_size)
    return ExportedDocuments(len(collection.versions), len(manifest["shards"]), collection.steps)


def kept_documents(db: Database, snapshot_filter: Filter) -> KeptDocuments:
    """Apply the filter to the selected documents, all of which the source must have answered."""
    snapshot, before = snapshot_filter.named(), snapshot_filter.published_to
    require_selected(db, snapshot)
    members = store.members(db, snapshot)
    if waiting := members["doc_id"].filter(store.waiting(members)).to_pylist():
        raise StaleError(
            f"{len(waiting):,} documents of {snapshot} are not fetched yet ({some(waiting)}). "
            f"Run: longeval-cli fetch-documents --source FILE --snapshot {shlex.quote(snapshot)}"
        )
    checks = load_rules(db, snapshot_filter, "documents")
    kept = dict(zip(numbers(members["doc_id"]), numbers(members["version"]), strict=True))
    left_out: dict[str, str] = {}
    steps = [DocumentStep("selected", len(kept))]

    def apply(rule: str, failing: Iterable[str]) -> None:
        for doc_id in list(failing):
            del kept[doc_id]
            left_out[doc_id] = rule
        steps.append(DocumentStep(rule, len(kept)))

    apply("found in the source", members["doc_id"].filter(store.missing(members)).to_pylist())
    if before is not None:
        dates = store.publication_dates(db, kept.values())
        if kept and not dates:
            raise InputError(
                f"{snapshot_filter.source} sets `published_to`, but no document of {snapshot} has "
                "a publication date. Name the date's field as `published_at` in the source "
                "(see docs/sources.md) and fetch again, or remove `published_to`."
            )
        late = (doc_id for doc_id, date in dates.items() if date >= before)
        apply(f"published before {to_text(before)}", late)
    for check in checks:
        passes = check.passes(pa.array(kept.values(), pa.string()))
        apply(str(check.rule), compress(kept, ~passes))
    if not kept:
        raise EmptySelectionError(
            f"No document of {snapshot} is left.\n\n{steps_table(steps)}\n\n"
            f"Check that the source has the log's ids, and the rules in {snapshot_filter.source}."
        )
    selection = {
        "rules": snapshot_filter.describe_rules("documents"),
        "classifiers": {check.rule.classifier: check.parameters for check in checks},
        "published_before": iso(before),
        "selected": steps[0].remaining,
        "steps": [vars(step) for step in steps[1:]],
    }
    return KeptDocuments(snapshot, kept, left_out, tuple(steps), selection)


def write_documents(db: Database, collection: KeptDocuments, folder: Path, shard_size: int) -> Json:
    """Write the shards and their manifest, which is returned.

    The database keeps the shards of the latest export. One that holds the same versions is copied,
    and the others give their lines to the shards that replace them.
    """
    ids, versions = list(collection.versions), list(collection.versions.values())
    earlier = store.list_shards(db)
    unused = {recipe for _, recipe in earlier}

    @lru_cache(_NEIGHBOURS)
    def unpacked(recipe: str) -> dict[str, bytes]:
        if not (shard := store.read_shard(db, recipe)):
            return {}
        lines = bytes(deflate.gzip_decompress(shard.data)).splitlines(keepends=True)
        return dict(zip(shard.versions.split(), lines, strict=True))

    def lines_of(span: slice) -> Iterator[tuple[Json, bytes]]:
        start, end = (
            bisect_right(earlier, ids[place], key=lambda each: each[0])
            for place in (span.start, span.stop - 1)
        )
        known: dict[str, bytes] = {}
        for _, recipe in earlier[max(start - 1, 0) : end][:_NEIGHBOURS]:
            known |= unpacked(recipe)
        new = store.read_versions(db, (each for each in versions[span] if each not in known))
        for version in versions[span]:
            line = known.get(version) or released_line(next(new))
            yield _fields_in(line), line

    def write(span: slice) -> None:
        listed = " ".join(versions[span])
        recipe = hashlib.sha256(f"{deflate.__version__} {_LEVEL} {listed}".encode()).hexdigest()
        if recipe in unused and (shard := store.read_shard(db, recipe)):
            shards.copy(shard)
        elif packed := shards.pack(lines_of(span)):
            store.write_shard(db, store.Shard(recipe, ids[span.start], listed, *packed))
        unused.discard(recipe)
        progress.update(span.stop - span.start)

    shards = _Shards(folder)
    with bar("Writing", "documents", len(ids)) as progress:
        for spans in chunks(_spans(ids, shard_size), _SHARDS_PER_COMMIT):
            with db.writing():
                for span in spans:
                    write(span)
    store.drop_shards(db, unused)
    return shards.close(collection.snapshot, collection.selection)


def _spans(ids: list[str], size: int) -> Iterator[slice]:
    """Cut at the id with the lowest hash, again and again, until no part is above `size`.

    Unlike cuts at every `size` ids, these stay where they are when other ids come or go.
    """
    if size < 1:
        raise InputError(f"A shard should hold 1 document or more, not {size}.")
    hashes, start, ends = hash_text(pa.array(ids, store.TEXT)), 0, [len(ids)]
    while ends:
        if ends[-1] - start > size:
            ends.append(start + 1 + int(hashes[start + 1 : ends[-1]].argmin()))
        else:
            yield slice(start, ends[-1])
            start = ends.pop()


def write_shards(
    documents: Iterable[Json], folder: Path, shard_size: int, snapshot: str, selection: Json | None
) -> Json:
    """`write_documents` for documents that are in no database. They come by id."""
    lines = ((each, f"{json.dumps(each, ensure_ascii=False)}\n".encode()) for each in documents)
    shards = _Shards(folder)
    for first in lines:
        shards.pack(chain([first], islice(lines, shard_size - 1)))
    return shards.close(snapshot, selection)


class _Shards:
    """A folder that is being filled."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._listed: list[Json] = []
        self._fields: Json = {}

    @property
    def _next(self) -> Path:
        return self._folder / f"documents_{len(self._listed):06}.jsonl.gz"

    def _list(self, records: int, fields: Iterable[str], digest: str) -> None:
        self._listed.append({"path": self._next.name, "records": records, "sha256": digest})
        self._fields |= dict.fromkeys(fields)

    def copy(self, shard: store.Shard) -> None:
        self._next.write_bytes(shard.data)
        self._list(shard.versions.count(" ") + 1, shard.fields, shard.sha256)

    def pack(self, lines: Iterable[tuple[Json, bytes]]) -> tuple[list[str], str, bytes] | None:
        """Write a shard. Gives its fields, digest and bytes, unless it is too large to keep."""
        fields: Json = {}
        member, records = bytearray(), 0
        with open(self._next, "wb") as stream:
            for document, line in lines:
                if len(member) >= _PACKED_AT_ONCE:
                    stream.write(deflate.gzip_compress(member, _LEVEL))
                    member.clear()
                member += line
                fields |= document
                records += 1
            is_whole = not stream.tell()
            stream.write(data := bytes(deflate.gzip_compress(member, _LEVEL)))
        self._list(records, fields, digest := sha256(self._next))
        return (list(fields), digest, data) if is_whole else None

    def close(self, snapshot: str, selection: Json | None) -> Json:
        manifest = {
            "format": "longeval-documents",
            "format_version": 1,
            "snapshot": snapshot,
            "selection": selection,
            "fields": list(self._fields),
            "counts": {"documents": sum(shard["records"] for shard in self._listed)},
            "shards": self._listed,
        }
        write_json(self._folder / "manifest.json", manifest)
        return manifest


def steps_table(steps: Iterable[DocumentStep]) -> str:
    return table(("remaining after", "documents"), ((s.rule, s.remaining) for s in steps))
