"""A snapshot from the database and a scores file: selected, labelled, and given to the writer."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import AnyFilter, Filter, as_filter
from longeval_cli.labels.qrels import LabelCounts, LabelSettings, make_qrels
from longeval_cli.labels.scores import IDS, AnyScores, Scores, gated, read_scores
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.summaries import require_capped, summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot import shards
from longeval_cli.snapshot.generators import load_topic_generator, require_private, write_topics
from longeval_cli.snapshot.manifest import has_manifest, imprint
from longeval_cli.snapshot.query_labels import label_sources, release_labels
from longeval_cli.snapshot.reader import Snapshot, read_queries
from longeval_cli.snapshot.relevance import Grades, Grading, ModelGrades, Scale, documents_of, pairs
from longeval_cli.snapshot.timeline import Span, check_fits, span_of
from longeval_cli.snapshot.topics import TopicGenerator
from longeval_cli.snapshot.withheld import notice_hints, withheld_folder
from longeval_cli.snapshot.writer import Draft, doubling_bins, write_snapshot
from longeval_cli.store.database import Database
from longeval_cli.support.arrays import total_by
from longeval_cli.support.columns import among, numbers, rows
from longeval_cli.support.errors import InputError, StaleError, some
from longeval_cli.support.files import Json
from longeval_cli.support.times import DAY, to_text


@dataclass(frozen=True)
class ExportedSnapshot:
    snapshot: str
    path: Path
    funnel: tuple[Remaining, ...]
    labels: LabelCounts
    documents: int | None  # None if they were not packed
    document_steps: tuple[shards.DocumentStep, ...]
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
    language: str = "english"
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
    target, hidden = root / span.snapshot, settings.withhold_qrels
    chosen = imprint(settings.name, settings.licence, settings.language)
    withheld = withheld_folder(root, Path(hidden), target.name) if hidden else None
    scored = read_scores(scores)
    generator: TopicGenerator | None = None
    if (given := settings.topic_generator) or settings.topics:
        generator = load_topic_generator(given, settings.language.lower())
    cache = Path(settings.topic_cache or Path(scored.path).parent / "topic-cache")
    if generator and generator.version:
        require_private(cache, root, withheld)
    folders = sorted(root.glob("[!.]*")) if siblings is None else map(Path, siblings)
    others = [folder for folder in folders if folder != target and has_manifest(folder)]
    check_fits(span, [Span.of(each.facts) for each in map(Snapshot, others) if each.is_dated], root)
    summary = summarize(db, snapshot_filter)
    require_capped(summary, snapshot_filter)
    sources = label_sources(db, snapshot_filter, settings.query_labels)
    _check_scores(scored, summary, snapshot_filter)
    kept = shards.kept_documents(db, snapshot_filter) if settings.documents else None
    held = kept.versions if kept else None
    available = held if settings.drop_missing_documents else available
    ids = None if available is None else pa.array(available, pa.string())
    qrels = make_qrels(gated(scored, summary), labels, available=ids, held_out=held_out)
    click_labels: dict[str, dict[str, int]] = {}
    for query, doc, label in rows(qrels.table):
        click_labels.setdefault(query, {})[doc] = int(label)
    if kept and not settings.drop_missing_documents:
        judged = {q: each for q, each in (settings.judgments or {}).items() if q in click_labels}
        _require_documents(documents_of(click_labels, judged), kept)
    grading = Grading(click_labels).extended(
        settings.judgments, settings.judgment_scale, settings.model_grades, held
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
        "statistics": _statistics(summary, released, span),
        "query_labels": makers,
        "topics": generator and {"generator": asdict(generator.origin)},
    }
    size = settings.document_shard_size
    pack = partial(shards.write_documents, db, kept, shard_size=size) if kept else None
    topics = partial(write_topics, generator, cache, queries, grading.qrels) if generator else None
    write_snapshot(Draft(manifest, queries, grading, query_labels, pack, topics), target, withheld)
    count, steps = (len(kept.versions), kept.steps) if kept else (None, ())
    if withheld:
        notice_hints(grading.qrels, count, others)
    added = pairs(grading.judgments), pairs(grading.model_grades)
    return ExportedSnapshot(
        span.snapshot, target, summary.funnel, qrels.counts, count, steps, withheld, *added
    )


def _check_scores(scores: Scores, summary: Summary, snapshot_filter: Filter) -> None:
    """Refuse scores of another selection. A file that does not record one must lie within it."""
    source = snapshot_filter.source
    train = f"Run: longeval-cli train {shlex.join([source, '--output', str(scores.path)])}"
    if scores.digest is None:
        pairs = summary.counts.pairs
        query_ids = summary.queries["query_id"].take(pairs["query"])
        shown = pc.binary_join_element_wise(query_ids, pairs["doc_id"], " ")
        scored = pc.binary_join_element_wise(*scores.table.select(IDS).columns, " ")
        remedy = f"No search that {source} selects showed it for this query. {train}"
        scores.refuse(~among(scored, shown), "doc_id", remedy)
    elif scores.digest != summary.digest:
        name = (scores.selection or {}).get("filter", {}).get("snapshot")
        why = "the filter, the log or the verdicts have changed since it was trained"
        if name and name != snapshot_filter.snapshot:
            why = f"it was trained for the snapshot {name!r}"
        raise StaleError(f"{scores.path} holds scores of another selection: {why}. {train}")


def _statistics(summary: Summary, released: pa.Table, span: Span) -> Json:
    """Sums over the queries that passed the privacy gate, naming none."""

    def sums(table: pa.Table, key: str, keys: range, *names: str) -> Iterator[tuple[int, ...]]:
        places = numbers(table[key]) - keys.start
        totals = (total_by(places, numbers(table[name]), len(keys)).tolist() for name in names)
        return zip(keys, *totals, strict=True)

    cells, days = summary.counts.cells, range(span.start // DAY, (span.end - 1) // DAY + 1)
    by_day = sums(summary.counts.volume, "day", days, "sessions", "clicks")
    by_rank: Iterable[tuple[int, ...]] = ()
    if summary.ranked:
        ranks = range(int(numbers(cells["rank"]).max()) + 1)
        by_rank = sums(cells, "rank", ranks, "impressions", "clicks")
    return {
        "days": [{"day": to_text(d * DAY), "searches": n, "clicks": c} for d, n, c in by_day],
        "ranks": [{"rank": r, "impressions": n, "clicks": c} for r, n, c in by_rank if n],
        "per_query": {key: doubling_bins(numbers(released[key])) for key in ("searches", "clicks")},
    }


def _require_documents(judged: set[str], kept: shards.KeptDocuments) -> None:
    missing: dict[str, list[str]] = {}
    for doc_id in sorted(judged - kept.versions.keys()):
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
