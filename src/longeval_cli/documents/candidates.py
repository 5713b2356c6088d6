"""The pools from which a snapshot's unjudged documents are sampled."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from longeval_cli import plugins
from longeval_cli.config.filters import Filter
from longeval_cli.documents.ids import document_id, judged_ids
from longeval_cli.documents.source import BaseDocumentSource
from longeval_cli.errors import InputError, PluginError, one_of
from longeval_cli.progress import notice
from longeval_cli.selection.select import summarize
from longeval_cli.store.database import Database
from longeval_cli.store.documents import write_pool
from longeval_cli.times import to_datetime

POOLS = ("published", "negative")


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
    }
    if only and only not in POOLS:
        raise InputError(f"There is no pool {only!r}. {one_of(only, POOLS)}")
    pools: dict[str, set[str]] = {}
    skipped: dict[str, str] = {}
    for pool in [only] if only else POOLS:
        try:
            pools[pool] = collectors[pool]()
        except _NoPoolError as why:
            skipped[pool] = str(why)
            notice(f"The {pool} pool of {snapshot} is skipped: {why}.")
    with db.writing():
        for pool in (*pools, *skipped):
            write_pool(db, snapshot, pool, pools.get(pool, ()))
    return Candidates(snapshot, {pool: len(ids) for pool, ids in pools.items()}, skipped)


def _published(snapshot_filter: Filter, source: BaseDocumentSource) -> set[str]:
    start, end = snapshot_filter.published_from, snapshot_filter.published_to
    if start is None or end is None:
        raise _NoPoolError("it needs `published_from` and `published_to` in the filter")
    with plugins.guard():
        listed = source.iter_published_ids(to_datetime(start), to_datetime(end))
        if listed is not None:
            return _checked(listed, "iter_published_ids")
    raise _NoPoolError("the source has no `iter_published_ids`")


def _negative(
    db: Database, snapshot_filter: Filter, source: BaseDocumentSource, qrels: Path | None
) -> set[str]:
    if qrels is None:
        raise _NoPoolError("it needs --qrels")
    judged = frozenset(judged_ids(qrels))
    with plugins.guard():
        derived = source.negative_candidate_ids(judged)
        if derived is not None:
            return _checked(derived, "negative_candidate_ids") - judged
    shown = summarize(db, snapshot_filter).counts.pairs["doc_id"]
    return set(pc.unique(shown).to_pylist()) - judged


def _checked(values: Iterable[object], hook: str) -> set[str]:
    listed = list(values)  # a generator's own errors are not about ids
    try:
        return set(map(document_id, listed))
    except ValueError as error:
        raise PluginError(f"The source's `{hook}` gave a bad id: {error}.") from None
