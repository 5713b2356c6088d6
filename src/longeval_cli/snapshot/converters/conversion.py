"""Converting, whole or not at all: snapshots to others' formats, and their collections to ours."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.snapshot.converters import targets
from longeval_cli.snapshot.manifest import TEXT_FIELDS, files_in, imprint
from longeval_cli.snapshot.originals import LAYOUTS, original, tagged_original
from longeval_cli.snapshot.reader import Snapshot, Unconverted, is_snapshot, open_release
from longeval_cli.snapshot.relevance import Grading, documents_of, tally
from longeval_cli.snapshot.withheld import within
from longeval_cli.snapshot.writer import Draft, write_snapshot
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.files import Json, write_folder
from longeval_cli.support.terminal import bar, notice

# Each writes one snapshot into a folder. The snapshot itself refuses to give what it lacks.
TARGETS = {
    "huggingface": targets.write_tables,
    "ir-datasets-longeval": targets.write_longeval,
    "beir": targets.write_beir,
    "quepid": targets.write_quepid,
    "workbench": targets.write_workbench,
    "trec-topics": targets.write_trec_topics,
}
# Each writes what ties the snapshots together. It gets them by folder name, earliest first.
_LINKS = {"huggingface": targets.write_card, "ir-datasets-longeval": targets.link_longeval}
_SHARD_SIZE = 5000  # documents, in an imported collection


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
    private = [each for each in snapshots if each.is_withheld and each.has_qrels]
    for folder in (source, *(each.folder.resolve().parent for each in private)):
        _require_outside(output, folder)
    names = [targets.safe_name(s) if to == "huggingface" else s.folder.name for s in snapshots]
    named = dict(zip([""] if is_snapshot(source) else names, snapshots, strict=True))
    with write_folder(output) as root, bar("Converting", "snapshots", len(named)) as progress:
        for name, snapshot in named.items():
            _require_queries(snapshot)
            TARGETS[to](snapshot, root / name)
            progress.update()
        if to in _LINKS:
            _LINKS[to](named, root)
    for snapshot in private:
        notice(f"{output} holds the withheld qrels of {snapshot.name}. Keep it private.")
    converted = []
    for name, snapshot in named.items():
        files = tuple(files_in(output / name))
        converted.append(ConvertedSnapshot(snapshot.name, output / name, snapshot.has_qrels, files))
    return Conversion(to, tuple(converted))


def _require_outside(output: Path, folder: Path) -> None:
    if within(output, folder):
        raise InputError(
            f"{output} lies inside {folder}, and would be published with it. "
            "Choose a folder outside it."
        )


def _require_queries(snapshot: Snapshot) -> None:
    if snapshot.has_qrels and (unknown := sorted(snapshot.qrels.keys() - snapshot.queries)):
        raise InputError(
            f"{snapshot.qrels_path} judges {len(unknown):,} queries that the collection lacks: "
            f"{some(unknown)}. Check that its queries and qrels number them alike, or remove those."
        )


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
    language: str = "english",
) -> Snapshot:
    """Write the folder `source`, in the layout beir, longeval or trec, as the snapshot `output`.

    `queries` and `qrels` replace the files that the layout leads to. The qrels stay whole, so
    that every run keeps its score. `assessors` are credited on the card. Without them, LongEval's
    qrels count as click labels.
    """
    from longeval_cli.snapshot.shards import write_shards  # loads the database's libraries

    if layout not in LAYOUTS:
        raise InputError(f"There is no layout {layout!r}. {one_of(layout, LAYOUTS)}")
    source, output = Path(source), Path(output)
    named = Path(queries) if queries else None, Path(qrels) if qrels else None
    files = (tagged_original if layout == "trec" else original)(source, *named, encoding)
    if files.layout != layout or not files.documents:
        wanted = {"beir": "corpus.jsonl", "longeval": "documents/*.jsonl", "trec": "<DOC> tags"}
        raise InputError(f"{source} holds no {wanted[layout]}. Check the folder, and --from.")
    if not files.qrels:
        raise InputError(f"{source} holds no qrels. Name them with --qrels.")
    _require_outside(output, source)
    _require_queries(found := Unconverted(source, files))
    judged = found.qrels
    if unjudged := [query for query in found.queries if query not in judged]:
        notice(f"Queries left out, with no judgment: {len(unjudged):,} ({some(unjudged)})")
    texts = {query: text for query, text in found.queries.items() if query in judged}
    manifest: Json = found.manifest | {
        **imprint(name, licence, language),
        "snapshot": output.resolve().name,
        "imported": {"layout": layout, "assessors": assessors},
        "query_labels": {},
    }
    by_people = Grading({}, judged, {grade: grade for grade in tally(judged)})
    grading = by_people if assessors or found.is_judged else Grading(judged)
    topics = [found.topics[query] for query in texts] if found.has_topics else []

    def pack(folder: Path) -> Json:
        return write_shards(_documents(found), folder, _SHARD_SIZE, manifest["snapshot"], None)

    write_snapshot(Draft(manifest, texts, grading, {}, pack, lambda _: topics), output, None)
    return Snapshot(output)


def _documents(found: Unconverted) -> Iterator[Json]:
    judged = documents_of(found.qrels)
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
