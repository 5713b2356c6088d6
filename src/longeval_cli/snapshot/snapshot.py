"""Releasing one snapshot: queries, qrels, documents, and a manifest of how they were made."""

import shlex
from collections.abc import Container, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli import __version__
from longeval_cli.columns import among, rows
from longeval_cli.config.filters import Filter
from longeval_cli.documents.versions import TEXT_FIELDS
from longeval_cli.errors import InputError, StaleError, some
from longeval_cli.files import Json, sha256, write_folder, write_json, write_text
from longeval_cli.labels.qrels import LabelCounts, LabelSettings, Qrels, make_qrels, write_qrels
from longeval_cli.labels.scores import IDS, Scores, read_scores
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.select import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.card import data_card
from longeval_cli.snapshot.contents import read_queries
from longeval_cli.snapshot.documents import (
    Collection,
    DocumentStep,
    read_collection,
    write_documents,
)
from longeval_cli.snapshot.labelling import label_sources, release_labels
from longeval_cli.snapshot.manifest import (
    CARD,
    MANIFEST,
    QRELS,
    QUERIES,
    QUERIES_HEADER,
    checksums,
    imprint,
)
from longeval_cli.snapshot.statistics import statistics
from longeval_cli.snapshot.timeline import FORMAT, FORMAT_VERSION, check_fits, read_spans, span_of
from longeval_cli.snapshot.topics.base import TopicGenerator
from longeval_cli.snapshot.topics.writing import topic_writer
from longeval_cli.snapshot.withholding import (
    REVEALING,
    notice_hints,
    remove_unfinished,
    withheld_folder,
    withhold,
)
from longeval_cli.store.database import Database
from longeval_cli.times import to_text


@dataclass(frozen=True)
class ExportedSnapshot:
    snapshot: str
    path: Path
    funnel: tuple[Step, ...]
    labels: LabelCounts
    documents: int | None  # None if they were not packed
    document_steps: tuple[DocumentStep, ...]
    withheld: Path | None


def export_snapshot(
    db: Database,
    snapshot_filter: Filter,
    root: Path,
    scores: Path,
    settings: LabelSettings,
    *,
    documents: bool = False,
    drop_missing_documents: bool = False,
    document_shard_size: int = 1000,
    name: str | None = None,
    licence: str | None = None,
    withhold_qrels: Path | None = None,
    topics: bool = False,
    topic_generator: TopicGenerator | Path | None = None,
    topic_cache: Path | None = None,
    query_labels: Iterable[str] = (),
    replace: bool = False,
    exported_with: Container[str] = (),
) -> ExportedSnapshot:
    """Write `root/<snapshot>`, whole or not at all. Equal inputs give equal bytes.

    With `withhold_qrels`, all that reveals the labels goes to `withhold_qrels/<snapshot>` instead.
    A query keeps the spelling that the release has, except in the snapshots `exported_with`: the
    caller exports those from this database too, so theirs may be out of date.
    """
    if not settings.discretizer:
        raise InputError("A release needs grades, not scores. Choose a --discretizer.")
    if drop_missing_documents and not documents:
        raise InputError("--drop-missing-documents needs --documents.")
    if (topics or topic_generator) and not documents:
        raise InputError("Topics are made from released documents. Add --documents.")
    span = span_of(snapshot_filter)
    target = root / span.snapshot
    chosen = imprint(name, licence)
    withheld = withhold_qrels and withheld_folder(root, withhold_qrels, span.snapshot)
    writer = None
    if topics or topic_generator:
        cache = topic_cache or scores.parent / "topic-cache"
        writer = topic_writer(topic_generator, cache, root, withheld)
    siblings = {path: other for path, other in read_spans(root).items() if path != target}
    check_fits(span, list(siblings.values()), root)
    summary = summarize(db, snapshot_filter)
    sources = label_sources(db, snapshot_filter, query_labels)
    scored = read_scores(scores)
    _check_scores(scored, summary, snapshot_filter)
    collection = read_collection(db, snapshot_filter) if documents else None
    qrels = _qrels(scored, settings, collection, drop_missing_documents)
    with ExitStack() as stack:
        folder = stack.enter_context(write_folder(target, replace=replace))
        hidden = withheld and stack.enter_context(write_folder(withheld, replace=replace))

        def place(file: str) -> Path:
            return (hidden if hidden and file in REVEALING else folder) / file

        write_qrels(qrels, place(QRELS))
        settled = [path for path, other in siblings.items() if other.snapshot not in exported_with]
        _write_queries(place(QUERIES), summary.queries, qrels, settled)
        packed = collection and _pack(db, collection, folder, document_shard_size)
        written = writer and collection and writer.write(db, collection, folder, hidden or folder)
        manifest: Json = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "tool": {"name": "longeval-cli", "version": __version__},
            **chosen,
            "snapshot": span.snapshot,
            "from": to_text(span.start),
            "to": to_text(span.end),
            "period": span.period,
            "selection": summary.selection,
            "funnel": [vars(step) for step in summary.funnel],
            "relevance": {
                "scores": {"path": scores.name, "sha256": sha256(scores)},
                "model": scored.model,
                **settings.describe(scored),
            },
            "counts": {
                "queries_passing_filter": summary.queries.num_rows,
                **vars(qrels.counts),
                "documents": packed and packed["counts"]["documents"],
            },
            "statistics": statistics(summary, qrels, span),
            "query_labels": release_labels(db, sources, summary.queries, qrels.table, folder),
            "documents": packed,
            "topics": written,
            "withheld": None,
        }
        _write_manifest(withhold(manifest, hidden) if hidden else manifest, folder)
    size, steps = (len(collection.versions), collection.steps) if collection else (None, ())
    if withheld:
        remove_unfinished(target)
        notice_hints(qrels, size, siblings)
    return ExportedSnapshot(
        span.snapshot, target, summary.funnel, qrels.counts, size, steps, withheld
    )


def _check_scores(scores: Scores, summary: Summary, snapshot_filter: Filter) -> None:
    """Refuse scores of another selection. A file that does not record one must lie within it."""
    source = snapshot_filter.source
    train = (
        f"Run: longeval-cli train {shlex.quote(source)} --output {shlex.quote(str(scores.path))}"
    )
    if scores.digest is None:
        pairs = summary.counts.pairs
        query_ids = summary.queries["query_id"].take(pairs["query"])
        shown = pc.binary_join_element_wise(query_ids, pairs["doc_id"], " ")
        scored = pc.binary_join_element_wise(*scores.table.select(IDS).columns, " ")
        remedy = f"No search that {source} selects showed it for this query. {train}"
        scores.refuse(~among(scored, shown), "doc_id", remedy)
    elif scores.digest != summary.digest:
        name = (scores.selection or {}).get("filter", {}).get("snapshot")
        why = (
            f"it was trained for the snapshot {name!r}"
            if name and name != snapshot_filter.snapshot
            else "the filter, the log or the verdicts have changed since it was trained"
        )
        raise StaleError(f"{scores.path} holds scores of another selection: {why}. {train}")


def _qrels(
    scores: Scores, settings: LabelSettings, collection: Collection | None, drop_missing: bool
) -> Qrels:
    if collection and drop_missing:
        return make_qrels(scores, settings, available=pa.array(collection.versions, pa.string()))
    qrels = make_qrels(scores, settings)
    if collection:
        _require_documents(pc.unique(qrels.table["doc_id"]).to_pylist(), collection)
    return qrels


def _require_documents(judged: Iterable[str], collection: Collection) -> None:
    missing: dict[str, list[str]] = {}
    for doc_id in sorted(set(judged) - collection.versions.keys()):
        missing.setdefault(collection.left_out.get(doc_id, "selected"), []).append(doc_id)
    if missing:
        lines = (f"  {len(ids):,} fail `{step}`: {some(ids)}\n" for step, ids in missing.items())
        raise InputError(
            f"The collection of {collection.snapshot} lacks "
            f"{sum(map(len, missing.values())):,} documents of the qrels:\n{''.join(lines)}"
            "Select and fetch the documents of these qrels, or pass --drop-missing-documents."
        )


def _write_queries(path: Path, queries: pa.Table, qrels: Qrels, siblings: Iterable[Path]) -> None:
    """Loaders undo no quoting, and expect a query to have one spelling throughout a release."""
    released = {key: text for folder in siblings for key, text in read_queries(folder).items()}
    judged = queries.filter(among(queries["query_id"], qrels.table["query_id"]))
    with write_text(path) as stream:
        stream.write(f"{QUERIES_HEADER}\n")
        for query_id, text in rows(judged.select(["query_id", "query"])):
            stream.write(f"{query_id}\t{released.get(query_id, text)}\n")


def _pack(db: Database, collection: Collection, folder: Path, shard_size: int) -> Json:
    manifest = write_documents(db, collection, folder / "documents", shard_size)
    return {"id_field": "id", "text_fields": TEXT_FIELDS, "path": "documents", **manifest}


def _write_manifest(manifest: Json, folder: Path) -> None:
    with write_text(folder / CARD) as stream:
        stream.write(data_card(manifest))
    write_json(folder / MANIFEST, manifest | {"files": checksums(folder)})
