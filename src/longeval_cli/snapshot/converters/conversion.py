"""Converting, whole or not at all: snapshots to others' formats, and their collections to ours."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.documents.versions import TEXT_FIELDS
from longeval_cli.snapshot.converters import loaders, workbenches
from longeval_cli.snapshot.documents import write_shards
from longeval_cli.snapshot.manifest import imprint
from longeval_cli.snapshot.originals import LAYOUTS, original, tagged_original
from longeval_cli.snapshot.reader import Snapshot, Unconverted, is_snapshot, open_release
from longeval_cli.snapshot.relevance import Grading
from longeval_cli.snapshot.withheld import within
from longeval_cli.snapshot.writer import Draft, write_snapshot
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.files import Json, write_folder
from longeval_cli.support.terminal import bar, notice


@dataclass(frozen=True)
class Target:
    write: Callable[[Snapshot, Path], None]
    # Writes what ties the snapshots together. It gets them by folder name, earliest first.
    link: Callable[[Mapping[str, Snapshot], Path], None] = lambda snapshots, root: None
    folder_name: Callable[[Snapshot], str] = lambda snapshot: snapshot.folder.name
    needs_documents: bool = False
    needs_qrels: bool = False


TARGETS = {
    "huggingface": Target(loaders.write_tables, loaders.write_card, loaders.safe_name),
    "ir-datasets-longeval": Target(
        loaders.write_longeval, loaders.link_longeval, needs_documents=True
    ),
    "beir": Target(loaders.write_beir, needs_documents=True),
    "quepid": Target(workbenches.write_quepid, needs_qrels=True),
    "workbench": Target(workbenches.write_workbench),
    "trec-topics": Target(loaders.write_trec_topics, needs_qrels=True),
}


@dataclass(frozen=True)
class ConvertedSnapshot:
    snapshot: str
    path: Path
    qrels: bool  # False if they stay withheld, or there are none
    files: tuple[str, ...]


@dataclass(frozen=True)
class Conversion:
    to: str
    snapshots: tuple[ConvertedSnapshot, ...]


def convert(
    source: str | Path, output: str | Path, *, to: str, withheld: str | Path | None = None
) -> Conversion:
    """Write a snapshot into `output`, or each snapshot of a release into a folder below it.

    `output` must be new or empty. Withheld qrels are written only if `withheld` names their folder.
    """
    if to not in TARGETS:
        raise InputError(f"There is no target {to!r}. {one_of(to, TARGETS)}")
    source, output = Path(source), Path(output)
    snapshots = open_release(source, withheld)
    single = is_snapshot(source)
    _check_output(source, output, snapshots)
    for snapshot in snapshots:
        _check_input(snapshot, to)
    target = TARGETS[to]
    named = {"" if single else target.folder_name(snapshot): snapshot for snapshot in snapshots}
    with write_folder(output) as root, bar("Converting", "snapshots", len(named)) as progress:
        for name, snapshot in named.items():
            target.write(snapshot, root / name)
            progress.update()
        target.link(named, root)
    for snapshot in snapshots:
        if snapshot.is_withheld and snapshot.has_qrels:
            notice(f"{output} holds the withheld qrels of {snapshot.name}. Keep it private.")
    converted = (
        ConvertedSnapshot(snapshot.name, output / name, snapshot.has_qrels, _files(output / name))
        for name, snapshot in named.items()
    )
    return Conversion(to, tuple(converted))


def _files(folder: Path) -> tuple[str, ...]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return tuple(path.relative_to(folder).as_posix() for path in paths)


def _check_output(source: Path, output: Path, snapshots: list[Snapshot]) -> None:
    """What lies in a release gets published with it."""
    published = [source.resolve()]
    published += [s.folder.resolve().parent for s in snapshots if s.is_withheld and s.has_qrels]
    for folder in published:
        if within(output, folder):
            raise InputError(
                f"{output} lies inside {folder}, and would be published with it. "
                "Choose a folder outside it."
            )


def _check_input(snapshot: Snapshot, to: str) -> None:
    if TARGETS[to].needs_documents and not snapshot.has_documents:
        raise InputError(
            f"{to} needs documents, and {snapshot.name} was released without them. "
            "Export it again with --documents, or choose another target."
        )
    if TARGETS[to].needs_qrels and not snapshot.has_qrels:
        raise InputError(
            f"{to} needs qrels, and those of {snapshot.name} are withheld. "
            "Name their folder with --withheld, or convert another snapshot."
        )
    if snapshot.has_qrels and (unknown := sorted(snapshot.qrels.keys() - snapshot.queries.keys())):
        raise InputError(
            f"The qrels of {snapshot.name} name queries that it lacks: {some(unknown)}. "
            "Export it again."
        )


# A snapshot of a collection that others made.

_SHARD_SIZE = 5000


def import_collection(
    source: str | Path,
    output: str | Path,
    *,
    layout: str,
    queries: str | Path | None = None,
    qrels: str | Path | None = None,
    encoding: str = "utf-8",
    assessors: str | None = None,
    name: str | None = None,
    licence: str | None = None,
) -> Snapshot:
    """Write the folder `source`, in the layout beir, longeval or trec, as the snapshot `output`.

    `queries` and `qrels` replace the files that the layout leads to. The qrels stay whole, so
    that every run keeps its score. `assessors` are credited on the card.
    """
    source, output = Path(source), Path(output)
    files = Path(queries) if queries else None, Path(qrels) if qrels else None
    found = _opened(source, layout, *files, encoding)
    if within(output, source):
        raise InputError(f"{output} lies inside {source}. Choose a folder outside it.")
    judged = found.qrels
    if unknown := sorted(judged.keys() - found.queries.keys()):
        raise InputError(
            f"{found.qrels_path} judges {len(unknown):,} queries that {found.files.queries} lacks: "
            f"{some(unknown)}. Check that both number them alike, or remove those rows."
        )
    if unjudged := [query for query in found.queries if query not in judged]:
        notice(f"Queries left out, with no judgment: {len(unjudged):,} ({some(unjudged)})")
    texts = {query: text for query, text in found.queries.items() if query in judged}
    manifest: Json = found.manifest | {
        **imprint(name, licence),
        "snapshot": output.resolve().name,
        "imported": {"layout": layout, "assessors": assessors},
        "query_labels": {},
    }
    grades = sorted({grade for each in judged.values() for grade in each.values()})
    grading = Grading({}, judged, {grade: grade for grade in grades})
    topics = [found.topics[query] for query in texts] if found.has_topics else []

    def pack(folder: Path) -> Json:
        packed = write_shards(_documents(found), folder, _SHARD_SIZE, manifest["snapshot"], None)
        return {"id_field": "id", **manifest["documents"], "path": "documents", **packed}

    write_snapshot(Draft(manifest, texts, grading, {}, pack, lambda _: topics, None), output, None)
    return Snapshot(output)


def _opened(
    source: Path, layout: str, queries: Path | None, qrels: Path | None, encoding: str
) -> Unconverted:
    if layout not in LAYOUTS:
        raise InputError(f"There is no layout {layout!r}. {one_of(layout, LAYOUTS)}")
    files = (tagged_original if layout == "trec" else original)(source, queries, qrels, encoding)
    if files.layout != layout or not files.documents:
        wanted = {"beir": "corpus.jsonl", "longeval": "documents/*.jsonl", "trec": "<DOC> tags"}
        raise InputError(f"{source} holds no {wanted[layout]}. Check the folder, and --from.")
    if not files.qrels:
        raise InputError(f"{source} holds no qrels. Name them with --qrels.")
    return Unconverted(source, files)


def _documents(found: Unconverted) -> Iterator[Json]:
    judged = {doc for each in found.qrels.values() for doc in each}
    missing, last, with_text = set(judged), "", False
    with bar("Writing", "documents") as progress:
        for document in found.documents():
            missing.discard(last := document["id"])
            for field in TEXT_FIELDS:
                if not isinstance(text := document.get(field), str | None):
                    raise InputError(f"The {field} of document {shorten(last)} is not text.")
                with_text |= bool(text)
            progress.update()
            yield document
    if not with_text:
        raise InputError(f"No document in {found.folder} has a title, abstract, text or contents.")
    if missing == judged:
        raise InputError(
            f"No judged document is in {found.folder}: the qrels have {some(sorted(missing))}, and "
            f"a document has the id {shorten(last)}. Ids must match exactly."
        )
    if missing:
        notice(
            f"Judged documents that the collection lacks: {len(missing):,} "
            f"({some(sorted(missing))}). They stay in the qrels, so that scores stay the same."
        )
