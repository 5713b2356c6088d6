"""The pools from which a snapshot's unjudged documents come."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import AnyFilter, Filter, as_filter
from longeval_cli.documents.source import BaseDocumentSource, listed_ids, patiently, recipe
from longeval_cli.documents.source_file import AnySource, load_source
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.evaluation.trec.layouts import QRELS
from longeval_cli.evaluation.trec.loader import Source, read
from longeval_cli.selection.summaries import summarize
from longeval_cli.store.database import Database
from longeval_cli.store.documents import read_pool, write_pool
from longeval_cli.support import plugins
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import fingerprint, lines_within, read_text
from longeval_cli.support.ids import document_id
from longeval_cli.support.terminal import bar, notice
from longeval_cli.support.times import to_datetime

AnyQrels: TypeAlias = Source
_Pool = set[str] | str  # the ids, or why they cannot be had

_ANY_LABELS = replace(QRELS, whole=False)  # a label may be a score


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


@dataclass(frozen=True)
class Candidates:
    snapshot: str
    pools: dict[str, int]
    skipped: dict[str, str]  # the reason, by pool

    def to_table(self) -> pa.Table:
        """pool and candidates, for the pools that were collected."""
        return pa.table({"pool": [*self.pools], "candidates": [*self.pools.values()]})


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
    snapshot, depth = snapshot_filter.named(), snapshot_filter.retrieved_depth or 0
    if only and only not in POOLS:
        raise InputError(f"There is no pool {only!r}. {one_of(only, POOLS)}")
    result = Candidates(snapshot, {}, {})
    for pool in [only] if only else [name for name in POOLS if depth or name != "retrieved"]:
        found = POOLS[pool](db, snapshot_filter, source, qrels)
        with db.writing():
            write_pool(db, snapshot, pool, ())
            if isinstance(found, str):
                result.skipped[pool] = found
                notice(f"The {pool} pool of {snapshot} is skipped: {found}.")
            else:
                result.pools[pool] = len(found)
                write_pool(db, snapshot, pool_name(depth) if pool == "retrieved" else pool, found)
    return result


def _published(_: Database, rules: Filter, source: BaseDocumentSource, __: object) -> _Pool:
    start, end = rules.published_from, rules.published_to
    if start is None or end is None:
        return "it needs `published_from` and `published_to` in the filter"
    ids = listed_ids(source.iter_published_ids, to_datetime(start), to_datetime(end))
    return "the source cannot list documents by date" if ids is None else ids


def _negative(
    db: Database, rules: Filter, source: BaseDocumentSource, qrels: AnyQrels | None
) -> _Pool:
    if qrels is None:
        return "it needs --qrels"
    judged = frozenset(judged_ids(qrels))
    if (ids := listed_ids(source.negative_candidate_ids, judged)) is None:
        summary = summarize(db, rules)
        ids = set(summary.counts.pairs["doc_id"].filter(summary.shown_to_enough).unique().tolist())
    return ids - judged


def _retrieved(
    db: Database, rules: Filter, source: BaseDocumentSource, qrels: AnyQrels | None
) -> _Pool:
    """Each answer of a service is stored at once, as a part of the pool, so that a run resumes."""
    if not (depth := rules.retrieved_depth):
        return "it needs `retrieved_depth` in the filter"
    passed = summarize(db, rules).queries  # nothing else may leave this machine
    queries = dict(rows(passed.select(["query_id", "query"])))
    if qrels is not None:
        judged = queries.keys() & set(read(qrels, _ANY_LABELS).topics.names)
        queries = {key: queries[key] for key in sorted(judged)}
    if not queries:
        return "the filter selects no query of the qrels"

    def top(text: str) -> list[str] | None:
        ranking = source.search(text, depth)
        return None if ranking is None else list(islice(ranking, depth))

    def search(text: str) -> list[str] | None:
        return patiently(source, partial(top, text))

    resumable = not isinstance(source, LocalSource)  # searching that again is faster than storing
    found: set[str] = set()
    with plugins.guard(), bar("Searching", "queries", len(queries)) as progress:
        basis = resumable and (type(source).__name__, recipe(source), source.version(), depth)
        for query_id, text in queries.items():
            part = f"retrieved/{fingerprint(basis, query_id)[:24]}"
            stored = read_pool(db, rules.snapshot, part)
            if (ids := stored or listed_ids(search, text)) is None:
                return "the source cannot search"
            if resumable and not stored:
                write_pool(db, rules.snapshot, part, ids)
            found |= ids
            progress.update()
    return found


POOLS = {"published": _published, "negative": _negative, "retrieved": _retrieved}
