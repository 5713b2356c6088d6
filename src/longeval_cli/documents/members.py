"""Choosing a snapshot's documents: the judged ones, an earlier snapshot's, and pools."""

import json
import math
import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.filters import AnyFilter, as_filter
from longeval_cli.documents.pools import AnyQrels, judged_ids, pool_name
from longeval_cli.documents.source import listed_ids
from longeval_cli.documents.source_file import AnySource, load_source
from longeval_cli.documents.versions import from_released, to_released
from longeval_cli.store import documents
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.support.columns import Column, among
from longeval_cli.support.errors import InputError, StaleError, one_of
from longeval_cli.support.files import Json
from longeval_cli.support.ids import normal_form
from longeval_cli.support.terminal import notice

_PAGE = 200


@dataclass(frozen=True)
class SelectedDocuments:
    snapshot: str
    documents: int
    reasons: dict[str, int]
    judged_share: float

    def to_table(self) -> pa.Table:
        """How many documents were selected for each reason."""
        return pa.table({"reason": [*self.reasons], "documents": [*self.reasons.values()]})


def select_documents(
    db: Database,
    snapshot_filter: AnyFilter,
    qrels: AnyQrels,
    *,
    extends: str | None = None,
    published_ratio: float = 0.5,
    negative_ratio: float = 0.5,
    seed: int = 0,
    whole: AnySource | None = None,
    keep: bool = False,
) -> SelectedDocuments:
    """Replace the snapshot's selection.

    The retrieved pool is taken as it is. Each other pool adds floor(ratio * judged documents) that
    are not selected yet, or all that it has. With `whole`, that source replaces the pools.

    `keep` is for a source whose data has moved on: the snapshot's own documents then stand for the
    whole of it, and stay in their pools though the source no longer lists them.
    """
    snapshot_filter = as_filter(snapshot_filter)
    snapshot, depth = snapshot_filter.named(), snapshot_filter.retrieved_depth
    if extends == snapshot:
        raise InputError(f"{snapshot} cannot extend itself. Name an earlier snapshot.")
    if extends:
        require_selected(db, extends)
    judged = _column(judged_ids(qrels))
    earlier = documents.members(db, extends or "")["doc_id"].combine_chunks()
    chosen = {"relevant": judged, "inherited": earlier.filter(~among(earlier, judged))}
    own = [each for each in documents.read_members(db, snapshot) if each.version] if keep else []

    def unchosen(reason: str, ids: set[str]) -> Column:
        taken = pa.concat_arrays(chosen.values())
        twins = map(normal_form, taken.filter(pc.ends_with(taken, ".0")).to_pylist())
        ids.difference_update(twins)
        ids.update(each.doc_id for each in own if each.reason == reason)
        return (column := _column(ids)).filter(~among(column, taken))

    if whole:
        ids = {each.doc_id for each in own} or listed_ids(load_source(whole).all_ids)
        if ids is None:
            raise InputError(
                "Only local files, and plug-ins with `all_ids`, can be taken whole. "
                "For more documents from this source, set `retrieved_depth` in the filter."
            )
        chosen["all"] = unchosen("all", ids)
    elif depth:
        if not (found := documents.read_pool(db, snapshot, pool_name(depth))):
            notice(
                f"{snapshot} has no retrieved pool of depth {depth:,}. If the source "
                "can search, run `longeval-cli collect-document-candidates` and select again."
            )
        chosen["retrieved"] = unchosen("retrieved", found)
    generator = random.Random(seed)
    ratios = {} if whole else {"published": published_ratio, "negative": negative_ratio}
    for pool, ratio in ratios.items():
        if not 0 <= ratio < math.inf:
            raise InputError(f"The {pool} ratio should be a number from 0 up, not {ratio}.")
        wanted = math.floor(Fraction(str(ratio)) * len(judged))  # as floats, 0.29 * 100 is below 29
        offered = sorted(unchosen(pool, documents.read_pool(db, snapshot, pool)).to_pylist())
        if len(offered) < wanted:
            notice(
                f"The {pool} pool of {snapshot} gives {len(offered):,} documents "
                f"of the {wanted:,} wanted."
            )
        chosen[pool] = _column(generator.sample(offered, min(wanted, len(offered))))
    documents.write_members(db, snapshot, chosen, extends or "")
    counts = {reason: len(ids) for reason, ids in chosen.items()}
    total = sum(counts.values())
    return SelectedDocuments(snapshot, total, counts, len(judged) / total)


def _column(ids: Iterable[str]) -> pa.Array:
    return pa.array(list(ids), documents.TEXT)


def adopt_snapshot(db: Database, name: str, released: Iterable[Json]) -> None:
    """Make the snapshot's documents exactly those of its files, so that others can extend it."""
    members = {member.doc_id: member for member in documents.read_members(db, name)}
    by_reason, pins = defaultdict(list), {}
    with db.writing():
        for page in chunks(released, _PAGE):
            known = {doc["id"]: members[doc["id"]] for doc in page if doc["id"] in members}
            old = documents.read_versions(db, filter(None, (m.version for m in known.values())))
            # A stored version may know a date that the files do not show, so it stays.
            stored = {json.dumps(to_released(each)): each for each in old}
            versions = [stored.get(json.dumps(doc)) or from_released(doc) for doc in page]
            documents.store_versions(db, versions)
            for version, doc_id, *_ in versions:
                by_reason[known[doc_id].reason if doc_id in known else "adopted"].append(doc_id)
                pins[doc_id] = version
        documents.write_members(db, name, by_reason)
        documents.pin(db, name, pins)


def require_selected(db: Database, snapshot: str) -> None:
    if snapshot not in (known := documents.snapshots(db)):
        raise StaleError(
            f"No documents are selected for the snapshot {snapshot!r}. "
            "Run `longeval-cli select-documents` with its filter."
            + (f" Or is the name wrong? {one_of(snapshot, known)}" if known else "")
        )
