"""Choosing a snapshot's documents: the judged ones, an earlier snapshot's, and pools."""

import json
import math
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import pyarrow as pa

from longeval_cli.config.filters import AnyFilter, Filter, as_filter
from longeval_cli.documents.pools import checked_ids, judged_ids, pool_name
from longeval_cli.documents.registry import AnySource, load_source
from longeval_cli.documents.source import BaseDocumentSource
from longeval_cli.documents.versions import from_released, to_released
from longeval_cli.evaluation.trec.reader import Source as AnyQrels
from longeval_cli.store import documents
from longeval_cli.store.bulk import chunks
from longeval_cli.store.database import Database
from longeval_cli.support import plugins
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
    snapshot = snapshot_filter.named()
    ratios = {} if whole else {"published": published_ratio, "negative": negative_ratio}
    reasons = dict.fromkeys(judged_ids(qrels), "relevant")
    judged = len(reasons)
    if extends:
        reasons = dict.fromkeys(_inherited(db, snapshot, extends), "inherited") | reasons
    own = [m for m in documents.read_members(db, snapshot) if m.version] if keep else []
    if whole:
        taken = {"all": {member.doc_id for member in own} or _all(load_source(whole))}
    else:
        taken = _retrieved(db, snapshot_filter)
    twins = set(map(normal_form, reasons)) - reasons.keys()  # selected already, as `12.0`
    for reason, ids in taken.items():
        reasons = dict.fromkeys(ids - twins | _chosen(own, reason), reason) | reasons
    generator = random.Random(seed)
    for pool, ratio in ratios.items():
        if not 0 <= ratio < math.inf:
            raise InputError(f"The {pool} ratio should be a number from 0 up, not {ratio}.")
        wanted = math.floor(Fraction(str(ratio)) * judged)  # as floats, 0.29 * 100 is below 29
        candidates = sorted(
            (documents.read_pool(db, snapshot, pool) - twins | _chosen(own, pool)) - reasons.keys()
        )
        if len(candidates) < wanted:
            notice(
                f"The {pool} pool of {snapshot} gives {len(candidates):,} documents "
                f"of the {wanted:,} wanted."
            )
        reasons |= dict.fromkeys(generator.sample(candidates, min(wanted, len(candidates))), pool)
    documents.write_members(db, snapshot, reasons, extends)
    tally = Counter(reasons.values())
    counts = {reason: tally[reason] for reason in ("relevant", "inherited", *taken, *ratios)}
    return SelectedDocuments(snapshot, len(reasons), counts, judged / len(reasons))


def adopt_snapshot(db: Database, name: str, released: Iterable[Json]) -> None:
    """Make the snapshot's documents exactly those of its files, so that others can extend it.

    Nothing is written if the database has them already.
    """
    members = {member.doc_id: member for member in documents.read_members(db, name)}
    reasons: dict[str, str] = {}
    with db.writing():
        for page in chunks(released, _PAGE):
            known = [members[doc["id"]] for doc in page if doc["id"] in members]
            pins = [member.version for member in known if member.version and not member.outdated]
            # A stored version may know a date that the files do not show, so it stays.
            stored = {json.dumps(to_released(each)) for each in documents.read_versions(db, pins)}
            new = [from_released(doc) for doc in page if json.dumps(doc) not in stored]
            documents.pin(db, name, new)
            reasons |= {doc["id"]: "adopted" for doc in page}
            reasons |= {member.doc_id: member.reason for member in known}
        if members.keys() - reasons.keys():
            documents.write_members(db, name, reasons)


def require_selected(db: Database, snapshot: str) -> None:
    if snapshot not in (known := documents.snapshots(db)):
        raise StaleError(
            f"No documents are selected for the snapshot {snapshot!r}. "
            "Run `longeval-cli select-documents` with its filter."
            + (f" Or is the name wrong? {one_of(snapshot, known)}" if known else "")
        )


def _chosen(members: list[documents.Member], reason: str) -> set[str]:
    return {member.doc_id for member in members if member.reason == reason}


def _all(source: BaseDocumentSource) -> set[str]:
    with plugins.guard():
        if (ids := source.all_ids()) is not None:
            return checked_ids(ids, "all_ids")
    raise InputError(
        "Only local files, and plug-ins with `all_ids`, can be taken whole. "
        "For more documents from this source, set `retrieved_depth` in the filter."
    )


def _retrieved(db: Database, snapshot_filter: Filter) -> dict[str, set[str]]:
    if not (depth := snapshot_filter.retrieved_depth):
        return {}
    ids = documents.read_pool(db, snapshot_filter.snapshot, pool_name(depth))
    if not ids:
        notice(
            f"{snapshot_filter.snapshot} has no retrieved pool of depth {depth:,}. If the source "
            "can search, run `longeval-cli collect-document-candidates` and select again."
        )
    return {"retrieved": ids}


def _inherited(db: Database, snapshot: str, extends: str) -> list[str]:
    if extends == snapshot:
        raise InputError(f"{snapshot} cannot extend itself. Name an earlier snapshot.")
    require_selected(db, extends)
    return documents.member_ids(db, extends)
