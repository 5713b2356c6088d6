"""The sections about change: what snapshots share, and the queries whose labels moved most."""

from collections.abc import Set
from dataclasses import dataclass
from heapq import nsmallest
from itertools import pairwise

from longeval_cli.analysis.report.release import Part, Release
from longeval_cli.support.files import Json

_QUERIES = 10


@dataclass(frozen=True)
class Share:
    part: int
    whole: int

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


@dataclass(frozen=True)
class Overlap:
    """How much of a snapshot an earlier one had. None where that is not public."""

    snapshot: str
    queries: Share
    queries_of_first: Share
    documents: Share | None
    labels: Share | None
    same_grade: Share | None


@dataclass(frozen=True)
class Change:
    query: str
    before: str
    after: str
    moved: int  # grade points
    distance: float
    gained: int
    lost: int
    regraded: int


def overlap(release: Release) -> Json:
    parts = release.snapshots
    return {"rows": [release.figures(Overlap, _overlap, parts[0], *two) for two in pairwise(parts)]}


def _overlap(first: Part, before: Part, after: Part) -> Overlap:
    public = not before.is_withheld and not after.is_withheld
    old_ids, new_ids = before.document_ids, after.document_ids
    del before.document_ids  # only two snapshots' ids are held at a time
    return Overlap(
        after.name,
        _known(after.queries.keys(), before.queries.keys()),
        _known(after.queries.keys(), first.queries.keys()),
        _known(new_ids, old_ids) if old_ids and new_ids else None,
        *(_shared_labels(before, after) if public else (None, None)),
    )


def _known(new: Set[str], old: Set[str]) -> Share:
    return Share(len(new & old), len(new))


def _shared_labels(before: Part, after: Part) -> tuple[Share, Share]:
    both = same = 0
    for query, grades in after.qrels.items():
        if old := before.qrels.get(query):
            both += len(grades.keys() & old.keys())
            same += len(grades.items() & old.items())
    return Share(both, sum(map(len, after.qrels.values()))), Share(same, both)


def changed(release: Release) -> Json:
    """Each query's largest change from one snapshot with public labels to the next."""
    largest: dict[str, Change] = {}
    compared: set[str] = set()
    for two in pairwise(release.labelled):
        for query, change in release.figures(dict[str, Change | None], _changes, *two).items():
            compared.add(query)
            if change:
                largest[query] = min(largest.get(query, change), change, key=_order)
    return {
        "compared": len(compared),
        "moved": len(largest),
        "rows": nsmallest(_QUERIES, largest.values(), key=_order),
    }


def _changes(before: Part, after: Part) -> dict[str, Change | None]:
    shared = before.qrels.keys() & after.qrels.keys() & after.queries.keys()
    return {query: _change(query, before, after) for query in sorted(shared)}


def _order(change: Change) -> tuple[float, int, str, str]:
    return -change.distance, -change.moved, change.query, change.after


def _change(query: str, before: Part, after: Part) -> Change | None:
    """The weighted Jaccard distance, sum |a - b| / sum max(a, b). No label counts as 0."""
    old, new = (
        {doc: grade for doc, grade in each.qrels[query].items() if grade > 0}
        for each in (before, after)
    )
    if old == new:
        return None
    both = old.keys() & new.keys()
    common = sum(min(old[doc], new[doc]) for doc in both)
    union = sum(old.values()) + sum(new.values()) - common
    return Change(
        after.queries[query],
        before.name,
        after.name,
        moved=union - common,
        distance=(union - common) / union,
        gained=len(new) - len(both),
        lost=len(old) - len(both),
        regraded=sum(old[doc] != new[doc] for doc in both),
    )
