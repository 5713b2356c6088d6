"""The pools from which a snapshot's unjudged documents come."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import AnyFilter, Filter, as_filter
from longeval_cli.documents.registry import AnySource, load_source
from longeval_cli.documents.source import BaseDocumentSource, patiently, recipe
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.evaluation.trec.layouts import QRELS
from longeval_cli.evaluation.trec.reader import Source as AnyQrels
from longeval_cli.evaluation.trec.reader import read
from longeval_cli.selection.summaries import summarize
from longeval_cli.store.database import Database
from longeval_cli.store.documents import clear_pools, read_pool, write_pool
from longeval_cli.support import plugins
from longeval_cli.support.errors import InputError, PluginError, one_of
from longeval_cli.support.files import fingerprint, lines_within, read_text
from longeval_cli.support.ids import document_id
from longeval_cli.support.terminal import bar, notice
from longeval_cli.support.times import to_datetime

POOLS = ("published", "negative", "retrieved")
_ANY_LABELS = replace(QRELS, whole=False)  # a label may be a score


def checked_ids(values: Iterable[object], hook: str) -> set[str]:
    """The ids that a source's `hook` gave."""
    listed = list(values)  # a generator's own errors are not about ids
    try:
        return set(map(document_id, listed))
    except ValueError as error:
        raise PluginError(f"The source's `{hook}` gave a bad id: {error}.") from None


def read_ids(path: Path) -> set[str]:
    """The ids of a file that has one per line."""
    ids = set()
    with read_text(path) as stream:
        for number, line in enumerate(lines_within(stream, str(path)), 1):
            try:
                if not line.isspace():
                    ids.add(document_id(line))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}. Give one id a line.") from None
    return ids


def judged_ids(qrels: AnyQrels) -> set[str]:
    table = read(qrels, _ANY_LABELS)
    return set(table.documents.texts(np.arange(len(table))))


def pool_name(depth: int) -> str:
    """A pool of another depth must not pass for this one."""
    return f"retrieved/{depth}"


def _search_all(
    db: Database, snapshot: str, source: BaseDocumentSource, queries: Mapping[str, str], depth: int
) -> set[str] | None:
    """The top documents of all the queries, or None if the source cannot search.

    Each answer of a service is stored at once, as a part of the pool, so that a run resumes.
    """

    def ask(text: str) -> list[str] | None:
        ranking = source.search(text, depth)
        return None if ranking is None else list(islice(ranking, depth))

    resumable = not isinstance(source, LocalSource)  # searching that again is faster than storing
    found: set[str] = set()
    with plugins.guard(), bar("Searching", "queries", len(queries)) as progress:
        basis = (
            (type(source).__name__, recipe(source), source.version(), depth) if resumable else None
        )
        for query_id, text in queries.items():
            part = f"retrieved/{fingerprint(basis, query_id)[:24]}"
            if not (ids := read_pool(db, snapshot, part)):
                if (ranking := patiently(source, partial(ask, text))) is None:
                    return None
                ids = checked_ids(ranking, "search")
                if resumable:
                    write_pool(db, snapshot, part, ids)
            found |= ids
            progress.update()
    return found


@dataclass(frozen=True)
class Candidates:
    snapshot: str
    pools: dict[str, int]
    skipped: dict[str, str]  # the reason, by pool

    def to_table(self) -> pa.Table:
        """pool and candidates, for the pools that were collected."""
        return pa.table({"pool": [*self.pools], "candidates": [*self.pools.values()]})


class _NoPoolError(Exception):
    """Why a pool cannot be collected."""


def collect_document_candidates(
    db: Database,
    snapshot_filter: AnyFilter,
    source: AnySource,
    *,
    qrels: AnyQrels | None = None,
    only: str | None = None,
) -> Candidates:
    """Replace the snapshot's pools, or the pool `only`. One that cannot be given becomes empty."""
    snapshot_filter, source = as_filter(snapshot_filter), load_source(source)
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
    db: Database, snapshot_filter: Filter, source: BaseDocumentSource, qrels: AnyQrels | None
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
    db: Database, snapshot_filter: Filter, source: BaseDocumentSource, qrels: AnyQrels | None
) -> set[str]:
    if not (depth := snapshot_filter.retrieved_depth):
        raise _NoPoolError("it needs `retrieved_depth` in the filter")
    passed = summarize(db, snapshot_filter).queries  # nothing else may leave this machine
    queries = dict(zip(passed["query_id"].to_pylist(), passed["query"].to_pylist(), strict=True))
    if qrels is not None:
        judged = read(qrels, _ANY_LABELS).topics.names
        queries = {key: queries[key] for key in sorted(queries.keys() & set(judged))}
    if not queries:
        raise _NoPoolError("the filter selects no query of the qrels")
    found = _search_all(db, snapshot_filter.named(), source, queries, depth)
    if found is None:
        raise _NoPoolError("the source cannot search")
    return found
