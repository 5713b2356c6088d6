"""A snapshot from the database and a scores file: selected, labelled, and given to the writer."""

import hashlib
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import AnyFilter, Filter, as_filter
from longeval_cli.documents.versions import TEXT_FIELDS
from longeval_cli.labels.qrels import LabelCounts, LabelSettings, Qrels, make_qrels
from longeval_cli.labels.scores import IDS, AnyScores, Scores, gated, read_scores
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.summaries import require_capped, summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.documents import (
    DocumentStep,
    KeptDocuments,
    kept_documents,
    write_documents,
)
from longeval_cli.snapshot.generators import topic_writer
from longeval_cli.snapshot.manifest import folder_name, imprint
from longeval_cli.snapshot.query_labels import label_sources, release_labels
from longeval_cli.snapshot.reader import read_queries
from longeval_cli.snapshot.relevance import Grades, Grading, ModelGrades, Scale, pairs
from longeval_cli.snapshot.timeline import check_fits, read_spans, span_of
from longeval_cli.snapshot.topics import TopicGenerator
from longeval_cli.snapshot.withheld import notice_hints, withheld_folder
from longeval_cli.snapshot.writer import Draft, log_statistics, write_snapshot
from longeval_cli.store.database import Database
from longeval_cli.support.columns import among, rows
from longeval_cli.support.errors import InputError, StaleError, some
from longeval_cli.support.files import Json
from longeval_cli.support.times import to_text


@dataclass(frozen=True)
class ExportedSnapshot:
    snapshot: str
    path: Path
    funnel: tuple[Remaining, ...]
    labels: LabelCounts
    documents: int | None  # None if they were not packed
    document_steps: tuple[DocumentStep, ...]
    withheld: Path | None
    judgments: int
    model_grades: int


@dataclass(frozen=True, kw_only=True)
class SnapshotSettings:
    """What a snapshot holds besides its queries and qrels: the options of `export snapshot`.

    With `withhold_qrels`, all that reveals the labels goes to `withhold_qrels/<snapshot>`.
    """

    name: str | None = None
    licence: str | None = None
    documents: bool = False
    drop_missing_documents: bool = False
    document_shard_size: int = 1000
    withhold_qrels: Path | str | None = None
    topics: bool = False
    topic_generator: TopicGenerator | Path | str | None = None
    topic_cache: Path | str | None = None
    query_labels: Sequence[str] = ()
    judgments: Grades | None = None
    judgment_scale: Scale | None = None
    model_grades: ModelGrades | None = None

    def __post_init__(self) -> None:
        if self.drop_missing_documents and not self.documents:
            raise InputError("--drop-missing-documents needs --documents.")
        if (self.topics or self.topic_generator) and not self.documents:
            raise InputError("Topics are made from released documents. Add --documents.")


def export_snapshot(
    db: Database,
    snapshot_filter: AnyFilter,
    root: Path | str,
    scores: AnyScores,
    labels: LabelSettings | None = None,
    settings: SnapshotSettings | None = None,
    *,
    siblings: Iterable[Path | str] | None = None,
    available: Iterable[str] | None = None,
    held_out: Sequence[str] = (),
) -> ExportedSnapshot:
    """Write `root/<snapshot>`, whole or not at all. Equal inputs give equal bytes.

    A query keeps the spelling that it has in `siblings`, the release's other snapshots, which by
    default are those in `root`. With `available`, only those documents get labels.
    No file has the queries `held_out`.
    """
    snapshot_filter, root = as_filter(snapshot_filter), Path(root)
    labels, settings = labels or LabelSettings(), settings or SnapshotSettings()
    if not labels.discretizer:
        raise InputError("A release needs grades, not scores. Choose a --discretizer.")
    span = span_of(snapshot_filter)
    target = root / folder_name(span.snapshot, 1)
    chosen = imprint(settings.name, settings.licence)
    hidden = settings.withhold_qrels
    withheld = withheld_folder(root, Path(hidden), target.name) if hidden else None
    scored = read_scores(scores)
    writer = None
    if (generator := settings.topic_generator) or settings.topics:
        cache = Path(settings.topic_cache or Path(scored.path).parent / "topic-cache")
        generator = Path(generator) if isinstance(generator, str) else generator
        writer = topic_writer(generator, cache, root, withheld)
    folders = sorted(root.glob("[!.]*")) if siblings is None else map(Path, siblings)
    others = {path: other for path, other in read_spans(folders).items() if path != target}
    check_fits(span, list(others.values()), root)
    summary = summarize(db, snapshot_filter)
    require_capped(summary, snapshot_filter)
    sources = label_sources(db, snapshot_filter, settings.query_labels)
    _check_scores(scored, summary, snapshot_filter)
    kept = kept_documents(db, snapshot_filter) if settings.documents else None
    if kept and settings.drop_missing_documents:
        available = kept.versions
    qrels = _qrels(gated(scored, summary), labels, kept, available, held_out)
    click_labels: dict[str, dict[str, int]] = {}
    for query, doc, label in rows(qrels.table):
        click_labels.setdefault(query, {})[doc] = int(label)
    held = kept.versions if kept else None
    grading = Grading(click_labels).extended(
        settings.judgments,
        settings.judgment_scale,
        settings.model_grades,
        held,
        drop_missing=settings.drop_missing_documents,
    )
    released = summary.queries.filter(among(summary.queries["query_id"], qrels.table["query_id"]))
    queries = release_texts(released, others)
    query_labels, makers = release_labels(db, sources, released)
    manifest = {
        **chosen,
        "snapshot": span.snapshot,
        "from": to_text(span.start),
        "to": to_text(span.end),
        "period": span.period,
        "selection": summary.selection,
        "funnel": [vars(step) for step in summary.funnel],
        "relevance": {
            "scores": {"path": Path(scored.path).name, "rows_sha256": _digest(scored.table)},
            "model": scored.model,
            **labels.describe(scored),
        },
        "counts": {"queries_passing_filter": summary.queries.num_rows, **vars(qrels.counts)},
        "statistics": log_statistics(summary, released, span),
        "query_labels": makers,
        "topics": writer and {"generator": asdict(writer.origin)},
    }
    pack = partial(_pack, db, kept, settings.document_shard_size) if kept else None
    describe = partial(writer.topics, queries, grading.qrels) if writer else None
    draft = Draft(manifest, queries, grading, query_labels, pack, describe, None)
    write_snapshot(draft, target, withheld)
    size, steps = (len(kept.versions), kept.steps) if kept else (None, ())
    if withheld:
        notice_hints(grading.qrels, size, others)
    added = pairs(grading.judgments), pairs(grading.model_grades)
    return ExportedSnapshot(
        span.snapshot, target, summary.funnel, qrels.counts, size, steps, withheld, *added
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
    scores: Scores,
    settings: LabelSettings,
    kept: KeptDocuments | None,
    available: Iterable[str] | None,
    held_out: Sequence[str],
) -> Qrels:
    ids = None if available is None else pa.array(available, pa.string())
    qrels = make_qrels(scores, settings, available=ids, held_out=held_out)
    if kept:
        _require_documents(pc.unique(qrels.table["doc_id"]).to_pylist(), kept)
    return qrels


def _require_documents(judged: Iterable[str], kept: KeptDocuments) -> None:
    missing: dict[str, list[str]] = {}
    for doc_id in sorted(set(judged) - kept.versions.keys()):
        missing.setdefault(kept.left_out.get(doc_id, "selected"), []).append(doc_id)
    if missing:
        lines = (f"  {len(ids):,} fail `{step}`: {some(ids)}\n" for step, ids in missing.items())
        raise InputError(
            f"The collection of {kept.snapshot} lacks "
            f"{sum(map(len, missing.values())):,} documents of the qrels:\n{''.join(lines)}"
            "Select and fetch the documents of these qrels, or pass --drop-missing-documents."
        )


def release_texts(queries: pa.Table, siblings: Iterable[Path]) -> dict[str, str]:
    """Loaders expect a query to have one spelling throughout a release."""
    known = {key: text for folder in siblings for key, text in read_queries(folder).items()}
    return {key: known.get(key, text) for key, text in rows(queries.select(["query_id", "query"]))}


def _pack(db: Database, kept: KeptDocuments, shard_size: int, folder: Path) -> Json:
    manifest = write_documents(db, kept, folder, shard_size)
    return {"id_field": "id", "text_fields": TEXT_FIELDS, "path": "documents", **manifest}


def _digest(table: pa.Table) -> str:
    """Of the values, since a Parquet file's bytes depend on the version of its writer."""
    digest = hashlib.sha256()
    for name, column in zip(table.column_names, table.columns, strict=True):
        digest.update(f"{name}\n".encode())
        for start in range(0, len(column), 2**16):
            part = column.slice(start, 2**16)
            if pa.types.is_floating(part.type) or pa.types.is_integer(part.type):
                digest.update(part.to_numpy().astype("<f8").tobytes())
            else:
                digest.update("".join(f"{value}\n" for value in part.to_pylist()).encode())
    return digest.hexdigest()
