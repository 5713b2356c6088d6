"""The pools from which a snapshot's unjudged documents come."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from longeval_cli.config.filters import Filter
from longeval_cli.documents.ids import checked_ids, judged_ids, judged_queries
from longeval_cli.documents.retrieved import pool_name, search_all
from longeval_cli.documents.source import BaseDocumentSource
from longeval_cli.selection.summaries import summarize
from longeval_cli.store.database import Database
from longeval_cli.store.documents import clear_pools, write_pool
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.progress import notice
from longeval_cli.support.times import to_datetime

POOLS = ("published", "negative", "retrieved")


@dataclass(frozen=True)
class Candidates:
    snapshot: str
    pools: dict[str, int]
    skipped: dict[str, str]  # the reason, by pool


class _NoPoolError(Exception):
    """Why a pool cannot be collected."""


def collect_candidates(
    db: Database,
    snapshot_filter: Filter,
    source: BaseDocumentSource,
    *,
    qrels: Path | None = None,
    only: str | None = None,
) -> Candidates:
    """Replace the snapshot's pools, or the pool `only`. One that cannot be given becomes empty."""
    snapshot = snapshot_filter.named()
    collectors = {
        "published": lambda: _published(snapshot_filter, source),
        "negative": lambda: _negative(db, snapshot_filter, source, qrels),
        "retrieved": lambda: _retrieved(db, snapshot_filter, source, qrels),
    }
    if only and only not in POOLS:
        raise InputError(f"There is no pool {only!r}. {one_of(only, POOLS)}")
    depth = snapshot_filter.retrieved_depth or 0
    pools: dict[str, int] = {}
    skipped: dict[str, str] = {}
    for pool in [only] if only else [name for name in POOLS if depth or name != "retrieved"]:
        try:
            ids = collectors[pool]()
            pools[pool] = len(ids)
        except _NoPoolError as why:
            ids, skipped[pool] = set(), str(why)
            notice(f"The {pool} pool of {snapshot} is skipped: {why}.")
        with db.writing():
            clear_pools(db, snapshot, pool)
            write_pool(db, snapshot, pool_name(depth) if pool == "retrieved" else pool, ids)
    return Candidates(snapshot, pools, skipped)


def _published(snapshot_filter: Filter, source: BaseDocumentSource) -> set[str]:
    start, end = snapshot_filter.published_from, snapshot_filter.published_to
    if start is None or end is None:
        raise _NoPoolError("it needs `published_from` and `published_to` in the filter")
    with plugins.guard():
        listed = source.iter_published_ids(to_datetime(start), to_datetime(end))
        if listed is not None:
            return checked_ids(listed, "iter_published_ids")
    raise _NoPoolError("the source cannot list documents by date")


def _negative(
    db: Database, snapshot_filter: Filter, source: BaseDocumentSource, qrels: Path | None
) -> set[str]:
    if qrels is None:
        raise _NoPoolError("it needs --qrels")
    judged = frozenset(judged_ids(qrels))
    with plugins.guard():
        derived = source.negative_candidate_ids(judged)
        if derived is not None:
            return checked_ids(derived, "negative_candidate_ids") - judged
    summary = summarize(db, snapshot_filter)
    shown = summary.counts.pairs["doc_id"].filter(summary.shown_to_enough)
    return set(pc.unique(shown).to_pylist()) - judged


def _retrieved(
    db: Database, snapshot_filter: Filter, source: BaseDocumentSource, qrels: Path | None
) -> set[str]:
    if not (depth := snapshot_filter.retrieved_depth):
        raise _NoPoolError("it needs `retrieved_depth` in the filter")
    passed = summarize(db, snapshot_filter).queries  # nothing else may leave this machine
    queries = dict(zip(passed["query_id"].to_pylist(), passed["query"].to_pylist(), strict=True))
    if qrels:
        queries = {key: queries[key] for key in sorted(queries.keys() & judged_queries(qrels))}
    if not queries:
        raise _NoPoolError(f"the filter selects no query of {qrels}")
    found = search_all(db, snapshot_filter.named(), source, queries, depth)
    if found is None:
        raise _NoPoolError("the source cannot search")
    return found
