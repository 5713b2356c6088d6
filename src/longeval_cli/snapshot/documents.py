"""A snapshot's collection: its fetched documents that pass the filter, in gzipped shards."""

import json
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path

import deflate
import pyarrow as pa

from longeval_cli.config.filters import AnyFilter, Filter, as_filter, iso
from longeval_cli.documents.members import require_selected
from longeval_cli.documents.versions import released_line, to_released
from longeval_cli.selection.verdicts import load_rules
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.store.documents import publication_dates, read_pins, read_versions, waiting_ids
from longeval_cli.support import terminal
from longeval_cli.support.errors import EmptySelectionError, InputError, StaleError, some
from longeval_cli.support.files import Json, sha256, write_folder, write_json
from longeval_cli.support.terminal import bar
from longeval_cli.support.times import to_text

# libdeflate at level 1 takes a sixth of zlib's usual time, for files that are 5% larger.
# ISA-L is faster still, but its bytes depend on where in memory it happens to work.
_LEVEL = 1
_PACKED_AT_ONCE = 2**26  # bytes; a larger shard becomes several gzip members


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
    if waiting := waiting_ids(db, snapshot):
        raise StaleError(
            f"{len(waiting):,} documents of {snapshot} are not fetched yet ({some(waiting)}). "
            f"Run: longeval-cli fetch-documents --source FILE --snapshot {shlex.quote(snapshot)}"
        )
    checks = load_rules(db, snapshot_filter, "documents")
    kept = read_pins(db, snapshot)
    left_out: dict[str, str] = {}
    steps = [DocumentStep("selected", len(kept))]

    def apply(rule: str, failing: Iterable[str]) -> None:
        for doc_id in list(failing):
            del kept[doc_id]
            left_out[doc_id] = rule
        steps.append(DocumentStep(rule, len(kept)))

    apply("found in the source", (doc_id for doc_id, version in kept.items() if not version))
    if before is not None:
        dates = publication_dates(db, snapshot)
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
    def released() -> Iterator[tuple[Json, bytes]]:
        with bar("Writing", "documents", len(collection.versions)) as progress:
            for page in chunks(read_versions(db, collection.versions.values()), 100):
                yield from zip(map(to_released, page), map(released_line, page), strict=True)
                progress.update(len(page))

    return _write_lines(released(), folder, shard_size, collection.snapshot, collection.selection)


def write_shards(
    documents: Iterable[Json], folder: Path, shard_size: int, snapshot: str, selection: Json | None
) -> Json:
    """Write the shards, then their manifest, which is returned. The documents come by id."""
    lines = ((each, f"{json.dumps(each, ensure_ascii=False)}\n".encode()) for each in documents)
    return _write_lines(lines, folder, shard_size, snapshot, selection)


def _write_lines(
    lines: Iterator[tuple[Json, bytes]],
    folder: Path,
    shard_size: int,
    snapshot: str,
    selection: Json | None,
) -> Json:
    if shard_size < 1:
        raise InputError(f"A shard should hold 1 document or more, not {shard_size}.")
    folder.mkdir(parents=True, exist_ok=True)
    shards: list[Json] = []
    fields: Json = {}
    for number, first in enumerate(lines):
        path, records = folder / f"documents_{number:06}.jsonl.gz", 0
        with open(path, "wb") as stream:
            member = bytearray()
            for document, line in chain([first], islice(lines, shard_size - 1)):
                if len(member) >= _PACKED_AT_ONCE:
                    stream.write(deflate.gzip_compress(member, _LEVEL))
                    member.clear()
                member += line
                fields |= document
                records += 1
            stream.write(deflate.gzip_compress(member, _LEVEL))
        shards.append({"path": path.name, "records": records, "sha256": sha256(path)})
    manifest = {
        "format": "longeval-documents",
        "format_version": 1,
        "snapshot": snapshot,
        "selection": selection,
        "fields": list(fields),
        "counts": {"documents": sum(shard["records"] for shard in shards)},
        "shards": shards,
    }
    write_json(folder / "manifest.json", manifest)
    return manifest


def steps_table(steps: Iterable[DocumentStep]) -> str:
    return terminal.table(("remaining after", "documents"), ((s.rule, s.remaining) for s in steps))
