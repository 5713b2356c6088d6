"""A snapshot's collection: its fetched documents that pass the filter, in gzipped shards."""

import json
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from longeval_cli.config.filters import Filter, iso
from longeval_cli.documents.members import require_selected
from longeval_cli.documents.versions import to_released
from longeval_cli.selection.verdicts import load_rules
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.store.documents import read_members, read_versions
from longeval_cli.support import terminal
from longeval_cli.support.errors import EmptySelectionError, InputError, StaleError, some
from longeval_cli.support.files import Json, sha256, write_folder, write_json, write_text
from longeval_cli.support.terminal import bar
from longeval_cli.support.times import to_text


@dataclass(frozen=True)
class DocumentStep:
    rule: str
    remaining: int


@dataclass(frozen=True)
class Collection:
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


def export_documents(
    db: Database, snapshot_filter: Filter, output: Path, *, shard_size: int = 1000
) -> ExportedDocuments:
    """Write the collection, sorted by id, to a folder that is new or empty."""
    collection = read_collection(db, snapshot_filter)
    with write_folder(output) as folder:
        manifest = write_documents(db, collection, folder, shard_size)
    return ExportedDocuments(len(collection.versions), len(manifest["shards"]), collection.steps)


def read_collection(db: Database, snapshot_filter: Filter) -> Collection:
    """Apply the filter to the selected documents, all of which the source must have answered."""
    snapshot, before = snapshot_filter.named(), snapshot_filter.published_to
    require_selected(db, snapshot)
    members = read_members(db, snapshot)
    if waiting := [member.doc_id for member in members if member.waiting]:
        raise StaleError(
            f"{len(waiting):,} documents of {snapshot} are not fetched yet ({some(waiting)}). "
            f"Run: longeval-cli fetch-documents --source FILE --snapshot {shlex.quote(snapshot)}"
        )
    checks = load_rules(db, snapshot_filter, "documents")
    versions = pa.array([member.version for member in members], pa.string())
    tests = {"found in the source": [bool(member.version) for member in members]}
    if before is not None:
        found = [member for member in members if member.version]
        if found and all(member.published_at is None for member in found):
            raise InputError(
                f"{snapshot_filter.source} sets `published_to`, but no document of {snapshot} has "
                "a publication date. Name the date's field as `published_at` in the source "
                "(see docs/sources.md) and fetch again, or remove `published_to`."
            )
        tests[f"published before {to_text(before)}"] = [
            member.published_at is None or member.published_at < before for member in members
        ]
    tests |= {str(check.rule): check.passes(versions).tolist() for check in checks}
    left_out: dict[str, str] = {}
    steps = [DocumentStep("selected", len(members))]
    for rule, passes in tests.items():
        for member, passed in zip(members, passes, strict=True):
            if not passed:
                left_out.setdefault(member.doc_id, rule)
        steps.append(DocumentStep(rule, len(members) - len(left_out)))
    kept = {m.doc_id: m.version for m in members if m.version and m.doc_id not in left_out}
    if not kept:
        raise EmptySelectionError(
            f"No document of {snapshot} is left.\n\n{steps_table(steps)}\n\n"
            f"Check that the source has the log's ids, and the rules in {snapshot_filter.source}."
        )
    selection = {
        "rules": snapshot_filter.describe_rules("documents"),
        "classifiers": {check.rule.classifier: check.parameters for check in checks},
        "published_before": iso(before),
        "selected": len(members),
        "steps": [vars(step) for step in steps[1:]],
    }
    return Collection(snapshot, kept, left_out, tuple(steps), selection)


def write_documents(db: Database, collection: Collection, folder: Path, shard_size: int) -> Json:
    def released() -> Iterator[Json]:
        with bar("Writing", "documents", len(collection.versions)) as progress:
            for versions in chunks(collection.versions.values(), shard_size):
                yield from map(to_released, read_versions(db, versions))
                progress.update(len(versions))

    return write_shards(released(), folder, shard_size, collection.snapshot, collection.selection)


def write_shards(
    documents: Iterable[Json], folder: Path, shard_size: int, snapshot: str, selection: Json | None
) -> Json:
    """Write the shards, then their manifest, which is returned. The documents come by id."""
    shards = []
    fields: Json = {}
    total = 0
    for number, shard in groupby(enumerate(documents), lambda each: each[0] // shard_size):
        path, before = folder / f"documents_{number:06}.jsonl.gz", total
        with write_text(path) as stream:
            for _, document in shard:
                fields |= document
                total += 1
                stream.write(json.dumps(document, ensure_ascii=False) + "\n")
        shards.append({"path": path.name, "records": total - before, "sha256": sha256(path)})
    manifest = {
        "format": "longeval-documents",
        "format_version": 1,
        "snapshot": snapshot,
        "selection": selection,
        "fields": list(fields),
        "counts": {"documents": total},
        "shards": shards,
    }
    write_json(folder / "manifest.json", manifest)
    return manifest


def steps_table(steps: Iterable[DocumentStep]) -> str:
    return terminal.table(("remaining after", "documents"), ((s.rule, s.remaining) for s in steps))
