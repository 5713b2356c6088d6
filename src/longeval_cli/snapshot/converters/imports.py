"""A snapshot of a collection that others made."""

from collections.abc import Iterator
from pathlib import Path

from longeval_cli.documents.versions import TEXT_FIELDS
from longeval_cli.snapshot.documents import write_shards
from longeval_cli.snapshot.manifest import imprint
from longeval_cli.snapshot.originals import LAYOUTS, original, tagged_original
from longeval_cli.snapshot.reader import Snapshot, Unconverted
from longeval_cli.snapshot.relevance import Grading
from longeval_cli.snapshot.writer import Draft, write_snapshot
from longeval_cli.support.errors import InputError, one_of, shorten, some
from longeval_cli.support.files import Json
from longeval_cli.support.progress import bar, notice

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
    if output.resolve().is_relative_to(source.resolve()):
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
