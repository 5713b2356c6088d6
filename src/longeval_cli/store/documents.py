"""Documents: their versions, the state of each fetch, and each snapshot's pools and selection."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa

from longeval_cli.store import bulk
from longeval_cli.store.database import Database
from longeval_cli.store.tables import document_candidates as candidates
from longeval_cli.store.tables import document_fetches as fetches
from longeval_cli.store.tables import document_versions as versions
from longeval_cli.store.tables import snapshot_documents as members
from longeval_cli.support.files import fingerprint

FETCHED, NOT_FOUND, FAILED = "fetched", "not_found", "error"
MISSING = ""  # in place of a version: the source did not have the document

_PAGE = 200
_EXTENDS = "extends"  # a pool that holds the name of the snapshot that is extended


class Version(NamedTuple):
    version: str
    doc_id: str
    title: str | None
    abstract: str | None
    full_text: str | None
    published_at: int | None
    details: str


class Member(NamedTuple):
    """A document that is selected for a snapshot."""

    doc_id: str
    reason: str
    version: str | None
    outdated: bool
    published_at: int | None

    @property
    def waiting(self) -> bool:
        """Whether the source has yet to answer for this document."""
        return self.version is None or self.outdated


def write_pool(db: Database, snapshot: str, pool: str, doc_ids: Iterable[str]) -> None:
    with db.writing():
        db.execute(candidates.delete().filter_by(snapshot=snapshot, pool=pool))
        bulk.load(db, candidates, ((snapshot, pool, doc_id) for doc_id in sorted(doc_ids)))


def clear_pools(db: Database, snapshot: str, prefix: str) -> None:
    """Empty the pools whose names begin with `prefix`."""
    statement = candidates.delete().filter_by(snapshot=snapshot)
    with db.writing():
        db.execute(statement.where(candidates.c.pool.startswith(prefix)))


def read_pool(db: Database, snapshot: str, pool: str) -> set[str]:
    statement = sa.select(candidates.c.doc_id).filter_by(snapshot=snapshot, pool=pool)
    return set(db.execute(statement).scalars())


def write_members(
    db: Database, snapshot: str, reasons: dict[str, str], extends: str | None = None
) -> None:
    """Replace the snapshot's selection. A document that stays keeps its pinned version."""
    with db.writing():
        pins = {old.doc_id: (old.version, old.outdated) for old in read_members(db, snapshot)}
        db.execute(members.delete().filter_by(snapshot=snapshot))
        rows = (
            (snapshot, doc_id, reason, *pins.get(doc_id, (None, False)))
            for doc_id, reason in sorted(reasons.items())
        )
        bulk.load(db, members, rows)
        write_pool(db, snapshot, _EXTENDS, [extends] if extends else [])
        pin_latest(db, snapshot)


def pin(db: Database, snapshot: str, pinned: Collection[Version]) -> None:
    """Store the versions, and make them the snapshot's. No other snapshot learns of them."""
    if not pinned:
        return
    member = bulk.insert(db, members).values(snapshot=snapshot, reason="adopted", outdated=False)
    upsert = member.on_conflict_do_update(
        index_elements=["snapshot", "doc_id"],
        set_={"version": member.excluded.version, "outdated": False},
    )
    with db.writing():
        store = bulk.insert(db, versions).on_conflict_do_nothing()
        db.connection.execute(store, [version._asdict() for version in pinned])
        db.connection.execute(upsert, [{"doc_id": v.doc_id, "version": v.version} for v in pinned])


def inherit_lost(db: Database, snapshot: str) -> None:
    """Where the source has lost a document, pin the version of the snapshot that is extended."""
    for extended in read_pool(db, snapshot, _EXTENDS):
        earlier = members.alias()
        kept = sa.select(earlier.c.version).where(
            earlier.c.snapshot == extended,
            earlier.c.doc_id == members.c.doc_id,
            earlier.c.version != MISSING,
        )
        lost = members.update().filter_by(snapshot=snapshot, version=MISSING, outdated=False)
        with db.writing():
            db.execute(lost.values(version=sa.func.coalesce(kept.scalar_subquery(), MISSING)))


def pin_latest(db: Database, snapshot: str) -> None:
    """Give the snapshot's unpinned documents the latest answer of any fetch."""
    latest = sa.select(fetches.c.version).where(fetches.c.doc_id == members.c.doc_id)
    unpinned = members.update().filter_by(snapshot=snapshot, version=None)
    with db.writing():
        db.execute(unpinned.values(version=latest.scalar_subquery()))


def read_members(db: Database, snapshot: str) -> list[Member]:
    row = members.c
    statement = (
        sa.select(row.doc_id, row.reason, row.version, row.outdated, versions.c.published_at)
        .select_from(members)
        .outerjoin(versions, versions.c.version == row.version)
        .where(row.snapshot == snapshot)
        .order_by(row.doc_id)
    )
    return [Member(*member) for member in db.execute(statement)]


def members_digest(db: Database, snapshot: str) -> str:
    """Changes whenever `read_members` does, and takes a fraction of its time."""
    row = members.c
    state = sa.func.coalesce(row.version, "?") + sa.case((row.outdated, "!"), else_="")
    lines = sa.select((row.doc_id + " " + row.reason + " " + state).label("line"))
    ordered = lines.filter_by(snapshot=snapshot).order_by(row.doc_id).subquery()
    # Should a database ignore that order, a step is redone in vain, and nothing worse.
    joined = db.execute(sa.select(sa.func.aggregate_strings(ordered.c.line, "\n"))).scalar()
    return hashlib.sha256((joined or "").encode()).hexdigest()


def read_details(db: Database, snapshot: str) -> Iterator[tuple[str, str]]:
    """(version, details) of the snapshot's documents, but for those that await a refresh."""
    pinned = sa.select(members.c.version).filter_by(snapshot=snapshot, outdated=False)
    for page in bulk.chunks(db.execute(pinned).scalars().all(), _PAGE):
        statement = sa.select(versions.c.version, versions.c.details)
        rows = db.execute(statement.where(versions.c.version.in_(page))).all()
        yield from ((row.version, row.details) for row in rows)


def snapshots(db: Database) -> list[str]:
    return sorted(db.execute(sa.select(members.c.snapshot).distinct()).scalars())


def statuses(db: Database) -> dict[str, str]:
    rows = db.execute(sa.select(fetches.c.doc_id, fetches.c.status))
    return {row.doc_id: row.status for row in rows}


def mark_outdated(db: Database, snapshot: str) -> None:
    """Make the next fetch replace all the snapshot's versions."""
    with db.writing():
        db.execute(members.update().filter_by(snapshot=snapshot).values(outdated=True))


def record_fetch(
    db: Database,
    found: list[Version],
    missing: Collection[str],
    names: list[str],
    *,
    fill_gaps: bool = False,
) -> None:
    """Store a batch, and pin it in those of the snapshots `names` that are waiting for it.

    With `fill_gaps`, a snapshot also takes the documents that were missing before.
    """
    outcomes = dict.fromkeys(missing, MISSING) | {new.doc_id: new.version for new in found}
    results = [{"doc": doc_id, "new": version} for doc_id, version in outcomes.items()]
    doc, new = sa.bindparam("doc", type_=sa.Text), sa.bindparam("new", type_=sa.Text)
    status = sa.case((new == MISSING, NOT_FOUND), else_=FETCHED)
    latest = {"status": status, "version": new}
    fetch = bulk.insert(db, fetches).values(doc_id=doc, **latest)
    waiting = members.c.version.is_(None) | members.c.outdated
    if fill_gaps:
        waiting |= members.c.version == MISSING
    with db.writing():
        if found:
            store = bulk.insert(db, versions).on_conflict_do_nothing()
            db.connection.execute(store, [version._asdict() for version in found])
        upsert = fetch.on_conflict_do_update(index_elements=["doc_id"], set_=latest)
        db.connection.execute(upsert, results)
        for name in names:
            row = members.update().where(members.c.snapshot == name, members.c.doc_id == doc)
            db.connection.execute(row.where(waiting).values(version=new, outdated=False), results)


def record_failure(db: Database, doc_ids: Iterable[str]) -> None:
    """Note a failed batch. What an earlier fetch learnt about a document stays."""
    with db.writing():
        db.connection.execute(
            bulk.insert(db, fetches).on_conflict_do_nothing(),
            [{"doc_id": doc_id, "status": FAILED} for doc_id in doc_ids],
        )


def version_ids(db: Database, snapshot: str = "") -> list[str]:
    """The versions that the snapshot pins, or all versions."""
    pinned = sa.select(members.c.version).filter_by(snapshot=snapshot)
    statement = pinned if snapshot else sa.select(versions.c.version)
    return sorted(filter(None, db.execute(statement).scalars()))


def state(db: Database, snapshot: str = "") -> str:
    """Changes whenever `version_ids` does."""
    return fingerprint(version_ids(db, snapshot))


def read_versions(db: Database, ids: Iterable[str]) -> Iterator[Version]:
    """The versions, in the order of `ids`."""
    for page in bulk.chunks(ids, _PAGE):
        rows = db.execute(sa.select(versions).where(versions.c.version.in_(page)))
        by_id = {row.version: Version(*row) for row in rows}
        yield from (by_id[version] for version in page)
