"""Documents: their versions, the latest answer for each, and each snapshot's pools and members.

A snapshot's members are one Arrow table, so that its heir takes them over without a row's work.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from longeval_cli.store import bulk, cache
from longeval_cli.store.database import Database
from longeval_cli.store.tables import document_candidates as candidates
from longeval_cli.store.tables import document_fetches as fetches
from longeval_cli.store.tables import document_shards as shards
from longeval_cli.store.tables import document_versions as versions
from longeval_cli.store.tables import selections
from longeval_cli.support.arrays import Flags
from longeval_cli.support.columns import Column, among, from_bytes, numbers, rows, to_bytes
from longeval_cli.support.files import fingerprint

FETCHED, NOT_FOUND, FAILED = "fetched", "not_found", "error"
MISSING = ""  # in place of a version: the source did not have the document
TEXT = pa.large_string()
MEMBERS = pa.schema({"doc_id": TEXT, "reason": TEXT, "version": TEXT, "outdated": pa.bool_()})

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
    version: str | None  # pinned by the first answer
    outdated: bool  # a refresh has begun, and has not reached this document


class Shard(NamedTuple):
    """A file of the latest export."""

    recipe: str  # a digest of all that its bytes depend on
    first_id: str
    versions: str  # those of its lines, with spaces between them
    fields: list[str]
    sha256: str
    data: bytes


def _look_up(db: Database, sql: str, keys: Iterable[str]) -> Iterator[Any]:
    """The rows of `sql IN keys`, as the driver's own tuples, which take half the time."""
    for page in bulk.chunks(keys, _PAGE):
        with bulk.run(db, f"{sql} IN {bulk.marks(len(page))}", page) as result:
            yield from result.cursor.fetchall()


def _prefer_indexes(db: Database) -> None:
    """PostgreSQL's statistics lag behind a fetch, so it would read a table whole for each page."""
    if not db.is_sqlite:
        db.execute("SET LOCAL enable_seqscan = off")


def store_versions(db: Database, new: Collection[Version]) -> None:
    known = detail_names(db)
    if names := _detail_names_in(new) - known:
        cache.put(db, _DETAIL_NAMES, "", {"names": sorted(known | names)})
    bulk.load(db, versions, new, "DO NOTHING")


def read_versions(db: Database, ids: Iterable[str]) -> Iterator[Version]:
    """The versions, in the order of `ids`."""
    sql = f"SELECT {', '.join(Version._fields)} FROM {versions.name} WHERE version"
    for page in bulk.chunks(ids, _PAGE):
        by_id = {row[0]: row for row in _look_up(db, sql, page)}
        yield from map(Version._make, map(by_id.__getitem__, page))


def publication_dates(db: Database, ids: Iterable[str]) -> dict[str, int]:
    """By document, for those of these versions that have one."""
    sql = f"SELECT doc_id, published_at FROM {versions.name} WHERE version"
    return {doc_id: date for doc_id, date in _look_up(db, sql, ids) if date is not None}


def version_ids(db: Database, snapshot: str = "") -> list[str]:
    """The versions that the snapshot pins, or all versions."""
    if snapshot:
        return sorted(filter(None, numbers(members(db, snapshot)["version"])))
    return sorted(db.execute(sa.select(versions.c.version)).scalars())


def state(db: Database, snapshot: str = "") -> str:
    """Changes whenever `version_ids` does."""
    return fingerprint(version_ids(db, snapshot))


def detail_names(db: Database) -> set[str]:
    """The names of the details in all stored versions. They are searched for only once."""
    if (entry := cache.peek(db, _DETAIL_NAMES)) is None:
        with db.writing():
            names = _detail_names_in(read_versions(db, version_ids(db)))
            entry = cache.put(db, _DETAIL_NAMES, "", {"names": sorted(names)})
    return set(entry.details["names"])


def _detail_names_in(found: Iterable[Version]) -> set[str]:
    return {name for each in found for name in msgspec.json.decode(each.details)}


def statuses(db: Database) -> dict[str, str]:
    return {doc_id: status for doc_id, status, _ in db.execute(fetches.select())}


def record_fetch(db: Database, found: list[Version], missing: Iterable[str]) -> None:
    """Store a batch's answers. Snapshots take them when they `settle`."""
    answers = [(doc_id, NOT_FOUND, MISSING) for doc_id in missing]
    answers += [(new.doc_id, FETCHED, new.version) for new in found]
    update = "(doc_id) DO UPDATE SET status = excluded.status, version = excluded.version"
    with db.writing():
        store_versions(db, found)
        bulk.load(db, fetches, answers, update)


def record_failure(db: Database, doc_ids: Iterable[str]) -> None:
    """Note a failed batch. What an earlier fetch learnt about a document stays."""
    with db.writing():
        bulk.load(db, fetches, ((doc_id, FAILED, None) for doc_id in doc_ids), "DO NOTHING")


def write_pool(db: Database, snapshot: str, pool: str, doc_ids: Iterable[str]) -> None:
    """Replace the pool, and its parts: the pools whose names begin with its own."""
    old = candidates.delete().filter_by(snapshot=snapshot)
    with db.writing():
        db.execute(old.where(candidates.c.pool.startswith(pool)))
        bulk.load(db, candidates, ((snapshot, pool, doc_id) for doc_id in sorted(doc_ids)))


def read_pool(db: Database, snapshot: str, pool: str) -> set[str]:
    statement = sa.select(candidates.c.doc_id).filter_by(snapshot=snapshot, pool=pool)
    return set(db.execute(statement).scalars())


def snapshots(db: Database) -> list[str]:
    return sorted(db.execute(sa.select(selections.c.snapshot)).scalars())


def members(db: Database, snapshot: str) -> pa.Table:
    """A row for each `Member`, in the order of the ids."""
    with db.grouped():
        data = bulk.read_blob(db, f"members/{members_digest(db, snapshot)}")
    return from_bytes(data) if data else MEMBERS.empty_table()


def read_members(db: Database, snapshot: str) -> list[Member]:
    return list(map(Member._make, rows(members(db, snapshot))))


def members_digest(db: Database, snapshot: str) -> str:
    """Changes whenever the members do."""
    return db.execute(sa.select(selections.c.digest).filter_by(snapshot=snapshot)).scalar() or ""


def save_members(db: Database, snapshot: str, table: pa.Table) -> None:
    data = memoryview(to_bytes(table.combine_chunks()))
    digest = fingerprint(snapshot, hashlib.sha256(data).hexdigest())
    with db.writing():
        if (old := members_digest(db, snapshot)) != digest:
            bulk.delete_blobs(db, f"members/{old}")
            bulk.write_blob(db, f"members/{digest}", data)
            update = "(snapshot) DO UPDATE SET digest = excluded.digest"
            bulk.load(db, selections, [(snapshot, digest)], update)


def write_members(
    db: Database, snapshot: str, by_reason: Mapping[str, Column | Sequence[str]], extends: str = ""
) -> None:
    """Replace the selection. A document keeps its version, or else inherits one, or `settle`s."""
    parts = [MEMBERS.empty_table()]
    for reason, ids in by_reason.items():
        count = len(ids)
        columns = [ids, pa.repeat(reason, count), pa.nulls(count), pa.repeat(False, count)]
        parts.append(pa.table(columns, schema=MEMBERS))
    table = pa.concat_tables(parts).sort_by("doc_id")
    with db.writing():
        write_pool(db, snapshot, _EXTENDS, filter(None, [extends]))
        table = _inherited(db, snapshot, table, waiting(table))
        table = _overlaid(table, members(db, snapshot))
        table = _settled(db, snapshot, table)
        save_members(db, snapshot, table)


def settle(db: Database, snapshot: str, gaps: Sequence[str] = ()) -> pa.Table:
    """Give the members that are `waiting`, and those of `gaps` that are missing, the latest answer.

    Where the source has lost a document, it is inherited. Returns the members.
    """
    with db.writing():
        before = members(db, snapshot)
        if not (after := _settled(db, snapshot, before, gaps)).equals(before):
            save_members(db, snapshot, after)
    return after


def pin(db: Database, snapshot: str, pins: Mapping[str, str]) -> None:
    """Give members these stored versions, by document."""
    with db.writing():
        save_members(db, snapshot, _overlaid(members(db, snapshot), _pins(pins.items())))


def mark_outdated(db: Database, snapshot: str, *, inherit: bool = False) -> None:
    """Forget the answers for the snapshot's documents, so that new ones replace its versions.

    With `inherit`, the snapshot that it extends stands in for the source, as far as it can.
    """
    with db.writing():
        table = members(db, snapshot)
        table = table.set_column(3, "outdated", pa.repeat(True, len(table)))
        table = _inherited(db, snapshot, table, waiting(table) & inherit)
        _prefer_indexes(db)
        for page in bulk.chunks(numbers(table["doc_id"].filter(table["outdated"])), _PAGE):
            sql = f"DELETE FROM {fetches.name} WHERE doc_id IN {bulk.marks(len(page))}"
            bulk.run(db, sql, page)
        save_members(db, snapshot, table)


def waiting(table: pa.Table) -> Flags:
    """For which members the source has yet to answer."""
    return numbers(pc.or_(table["version"].is_null(), table["outdated"]))


def missing(table: pa.Table) -> Flags:
    return among(table["version"], [MISSING]) & ~waiting(table)


def _settled(db: Database, snapshot: str, table: pa.Table, gaps: Sequence[str] = ()) -> pa.Table:
    due = table["doc_id"].filter(waiting(table) | missing(table) & among(table["doc_id"], gaps))
    _prefer_indexes(db)
    sql = f"SELECT doc_id, version FROM {fetches.name} WHERE version IS NOT NULL AND doc_id"
    table = _overlaid(table, _pins(_look_up(db, sql, _texts(due))))
    return _inherited(db, snapshot, table, missing(table))


def _inherited(db: Database, snapshot: str, table: pa.Table, lacking: Flags) -> pa.Table:
    """The members, of which those `lacking` a text take that of the snapshot that is extended."""
    if not lacking.any():
        return table
    earlier = members(db, min(read_pool(db, snapshot, _EXTENDS), default=""))
    places = _places(table, earlier)
    has_text = pa.array(~waiting(earlier) & ~missing(earlier)).take(places)
    return _overlaid(table, earlier, pc.if_else(pc.and_(has_text, lacking), places, None))


def _pins(pins: Iterable[tuple[str, str]]) -> pa.Table:
    fields = pa.schema({"doc_id": TEXT, "version": TEXT})
    pages = [bulk.to_table(page, fields) for page in bulk.chunks(pins, _PAGE)]
    table = pa.concat_tables([fields.empty_table(), *pages])
    return table.append_column("outdated", pa.repeat(False, len(table)))


def _places(table: pa.Table, pins: pa.Table) -> Column:
    return pc.index_in(table["doc_id"], pins["doc_id"])


def _overlaid(table: pa.Table, pins: pa.Table, places: Column | None = None) -> pa.Table:
    """The members, with the version and state that `pins` has for any of them."""
    if not len(pins):
        return table
    places = _places(table, pins) if places is None else places
    new = (pc.coalesce(pins[name].take(places), table[name]) for name in ("version", "outdated"))
    return pa.table([*table.columns[:2], *new], schema=MEMBERS)


def _texts(column: Column) -> Iterator[str]:
    """A page at a time, as Python's strings take much more memory."""
    for start in range(0, len(column), _PAGE):
        yield from numbers(column[start : start + _PAGE])


def list_shards(db: Database) -> list[tuple[str, str]]:
    """(first id, recipe), in order."""
    return sorted(map(tuple, db.execute(sa.select(shards.c.first_id, shards.c.recipe))))


def read_shard(db: Database, recipe: str) -> Shard | None:
    """None if it is absent, or its bytes are not those that were stored."""
    row = db.execute(shards.select().filter_by(recipe=recipe)).first()
    return Shard(*row) if row and hashlib.sha256(row.data).hexdigest() == row.sha256 else None


def write_shard(db: Database, shard: Shard) -> None:
    drop_shards(db, [shard.recipe])
    db.execute(shards.insert(), **shard._asdict())


def drop_shards(db: Database, recipes: Iterable[str]) -> None:
    with db.writing():
        for recipe in recipes:
            bulk.run(db, f"DELETE FROM {shards.name} WHERE recipe = ?", [recipe])
