"""Documents: their versions, the state of each fetch, and each snapshot's pools and selection."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from longeval_cli.store import bulk, cache
from longeval_cli.store.database import Database
from longeval_cli.store.tables import document_candidates as candidates
from longeval_cli.store.tables import document_fetches as fetches
from longeval_cli.store.tables import document_versions as versions
from longeval_cli.store.tables import snapshot_documents as members
from longeval_cli.support.files import fingerprint

FETCHED, NOT_FOUND, FAILED = "fetched", "not_found", "error"
MISSING = ""  # in place of a version: the source did not have the document

_PAGE = 500
_DETAIL_NAMES = "documents/detail names"  # a key of the cache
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


def _rows(db: Database, statement: sa.Executable) -> Iterator[bulk.Row]:
    """The driver's own tuples, which take half the time of SQLAlchemy's rows."""
    with db.execute(statement) as result:
        while rows := result.cursor.fetchmany(_PAGE):
            yield from rows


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
    return {doc_id for (doc_id,) in _rows(db, statement)}


def write_members(
    db: Database, snapshot: str, reasons: dict[str, str], extends: str | None = None
) -> None:
    """Replace the snapshot's selection. A document that stays keeps its pinned version."""
    with db.writing():
        pins = {doc: pinned for doc, _, *pinned in _members(db, snapshot)}
        db.execute(members.delete().filter_by(snapshot=snapshot))
        rows = (
            (snapshot, doc_id, reasons[doc_id], *pins.get(doc_id, (None, False)))
            for doc_id in sorted(reasons)
        )
        bulk.load(db, members, rows)
        write_pool(db, snapshot, _EXTENDS, [extends] if extends else [])
        pin_latest(db, snapshot)


def pin(db: Database, snapshot: str, pinned: Collection[Version]) -> None:
    """Store the versions, and make them the snapshot's. No other snapshot learns of them."""
    rows = {new.doc_id: (snapshot, new.doc_id, "adopted", new.version, False) for new in pinned}
    with db.writing():
        _store(db, pinned)
        update = "(snapshot, doc_id) DO UPDATE SET version = excluded.version, outdated = false"
        bulk.load(db, members, rows.values(), update)


def _store(db: Database, new: Collection[Version]) -> None:
    known = detail_names(db)
    if names := _names_in({version.details for version in new}) - known:
        cache.put(db, _DETAIL_NAMES, "", {"names": sorted(known | names)})
    bulk.load(db, versions, new, "DO NOTHING")


def detail_names(db: Database) -> set[str]:
    """The names of the details in all stored versions. They are searched for only once."""
    if (entry := cache.peek(db, _DETAIL_NAMES)) is None:
        with db.writing():
            names = _names_in(details for _, details in read_details(db))
            entry = cache.put(db, _DETAIL_NAMES, "", {"names": sorted(names)})
    return set(entry.details["names"])


def _names_in(details: Iterable[str]) -> set[str]:
    return set(chain.from_iterable(map(msgspec.json.decode, details)))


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
    fetched = sa.select(fetches.c.version).where(fetches.c.doc_id == members.c.doc_id)
    latest = fetched.scalar_subquery()
    unpinned = members.update().filter_by(snapshot=snapshot, version=None)
    with db.writing():
        db.execute(unpinned.where(latest.is_not(None)).values(version=latest))


def _members(db: Database, snapshot: str, *columns: sa.Column[Any]) -> Iterator[bulk.Row]:
    statement = sa.select(*columns or members.c[Member._fields]).filter_by(snapshot=snapshot)
    return _rows(db, statement.order_by(members.c.doc_id))


def read_members(db: Database, snapshot: str) -> list[Member]:
    return list(map(Member._make, _members(db, snapshot)))


def member_ids(db: Database, snapshot: str) -> list[str]:
    return [doc_id for (doc_id,) in _members(db, snapshot, members.c.doc_id)]


def read_pins(db: Database, snapshot: str) -> dict[str, str]:
    """The version of each document that has one, or `MISSING`, in the order of the ids."""
    pins = _members(db, snapshot, members.c.doc_id, members.c.version)
    return {doc_id: version for doc_id, version in pins if version is not None}


def count_members(db: Database, names: list[str]) -> int:
    """How many documents the snapshots have together."""
    count = sa.func.count(members.c.doc_id.distinct()) if names[1:] else sa.func.count()
    return int(db.execute(sa.select(count).where(members.c.snapshot.in_(names))).scalar_one())


def waiting_ids(db: Database, snapshot: str, *, or_missing: bool = False) -> list[str]:
    """The documents for which the source has yet to answer, in order."""
    waiting = members.c.version.is_(None) | members.c.outdated
    if or_missing:
        waiting |= members.c.version == MISSING
    statement = sa.select(members.c.doc_id).filter_by(snapshot=snapshot).where(waiting)
    return [doc_id for (doc_id,) in _rows(db, statement.order_by(members.c.doc_id))]


def is_refreshing(db: Database, snapshot: str) -> bool:
    return bool(db.count(members, members.c.snapshot == snapshot, members.c.outdated))


def publication_dates(db: Database, snapshot: str) -> dict[str, int]:
    """Of the snapshot's documents that have one."""
    statement = (
        sa.select(members.c.doc_id, versions.c.published_at)
        .join_from(members, versions, versions.c.version == members.c.version)
        .where(members.c.snapshot == snapshot)
    )
    return {doc_id: date for doc_id, date in _rows(db, statement) if date is not None}


def members_digest(db: Database, snapshot: str) -> str:
    """Changes whenever `read_members` does, and takes a fraction of its time."""
    row = members.c
    state = sa.func.coalesce(row.version, "?") + sa.case((row.outdated, "!"), else_="")
    lines = sa.select((row.doc_id + " " + row.reason + " " + state).label("line"))
    ordered = lines.filter_by(snapshot=snapshot).order_by(row.doc_id).subquery()
    # Should a database ignore that order, a step is redone in vain, and nothing worse.
    joined = db.execute(sa.select(sa.func.aggregate_strings(ordered.c.line, "\n"))).scalar()
    return hashlib.sha256((joined or "").encode()).hexdigest()


def read_details(db: Database, snapshot: str = "") -> Iterator[tuple[str, str]]:
    """(version, details) of the snapshot's documents that await no refresh, or of all versions."""
    pinned = sa.select(members.c.version).filter_by(snapshot=snapshot, outdated=False)
    ids = db.execute(pinned if snapshot else sa.select(versions.c.version)).scalars().all()
    for page in bulk.chunks(ids, _PAGE):
        yield from _look_up(db, "version, details", page)


def _look_up(db: Database, columns: str, ids: Sequence[str]) -> list[Any]:
    sql = f"SELECT {columns} FROM {versions.name} WHERE version IN {bulk.marks(len(ids))}"
    with bulk.run(db, sql, ids) as result:
        return list(result.cursor.fetchall())


def snapshots(db: Database) -> list[str]:
    return sorted(db.execute(sa.select(members.c.snapshot).distinct()).scalars())


def statuses(db: Database) -> dict[str, str]:
    return dict(_rows(db, sa.select(fetches.c.doc_id, fetches.c.status)))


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
    answers = [(doc_id, NOT_FOUND, MISSING) for doc_id in missing]
    answers += [(new.doc_id, FETCHED, new.version) for new in found]
    take_latest = (
        f"UPDATE {members.name} SET outdated = false, version = "
        f"(SELECT version FROM {fetches.name} WHERE doc_id = {members.name}.doc_id) "
        "WHERE (version IS NULL OR outdated OR version = ?) AND snapshot = ? "
        "AND doc_id BETWEEN ? AND ? AND doc_id IN "
    )
    gap = MISSING if fill_gaps else None
    with db.writing():
        if not db.is_sqlite:
            # Its statistics lag behind a fetch. Without this and the range of ids, it would take
            # the tables for small, and read them whole for each batch.
            db.execute("SET LOCAL enable_seqscan = off")
        _store(db, found)
        update = "(doc_id) DO UPDATE SET status = excluded.status, version = excluded.version"
        bulk.load(db, fetches, answers, update)
        for page in bulk.chunks(sorted(answer[0] for answer in answers), _PAGE):
            for name in names:
                bulk.run(
                    db, take_latest + bulk.marks(len(page)), [gap, name, page[0], page[-1], *page]
                )


def record_failure(db: Database, doc_ids: Iterable[str]) -> None:
    """Note a failed batch. What an earlier fetch learnt about a document stays."""
    with db.writing():
        bulk.load(db, fetches, ((doc_id, FAILED, None) for doc_id in doc_ids), "DO NOTHING")


def version_ids(db: Database, snapshot: str = "") -> list[str]:
    """The versions that the snapshot pins, or all versions."""
    pinned = sa.select(members.c.version).filter_by(snapshot=snapshot)
    statement = pinned if snapshot else sa.select(versions.c.version)
    return sorted(version for (version,) in _rows(db, statement) if version)


def state(db: Database, snapshot: str = "") -> str:
    """Changes whenever `version_ids` does."""
    return fingerprint(version_ids(db, snapshot))


def read_versions(db: Database, ids: Iterable[str]) -> Iterator[Version]:
    """The versions, in the order of `ids`."""
    for page in bulk.chunks(ids, _PAGE):
        by_id = {row[0]: row for row in _look_up(db, ", ".join(Version._fields), page)}
        yield from map(Version._make, map(by_id.__getitem__, page))
