"""The one cache: a step is redone when the digest of its inputs changes.

A key, such as `summary/2025-01`, names a step and holds its latest result: JSON `details`, and
Arrow tables as `parts`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.store import bulk
from longeval_cli.store.database import Database
from longeval_cli.store.tables import blobs, cache
from longeval_cli.support.columns import from_bytes, to_bytes
from longeval_cli.support.files import Json, fingerprint

Parts = Mapping[str, pa.Table]

SUMMARIES = "summary/"  # before a snapshot's name
BUILD = "build/"  # begins the keys of a build's steps, which hold digests and nothing of the log


@dataclass(frozen=True)
class Entry:
    digest: str
    details: Json
    parts: Parts


def step(
    db: Database, key: str, inputs: object, compute: Callable[[], tuple[Json, Parts]]
) -> Entry:
    """What `compute` gave for these inputs, which it is asked for only if they are new."""
    digest = fingerprint(inputs)
    return get(db, key, digest) or put(db, key, digest, *compute())


def get(db: Database, key: str, digest: str) -> Entry | None:
    """The step's result, if it came from inputs with this digest."""
    with db.grouped():
        found = peek(db, key)
        if found is None or found.digest != digest:
            return None
        owners = sa.select(blobs.c.owner).where(_begins(blobs.c.owner, f"{key}/")).distinct()
        stored = ((owner, bulk.read_blob(db, owner)) for (owner,) in db.execute(owners).all())
        parts = {owner.removeprefix(f"{key}/"): from_bytes(data) for owner, data in stored}
    return Entry(digest, found.details, parts)


def peek(db: Database, key: str) -> Entry | None:
    """The step's latest result, whatever its inputs were, and without its parts."""
    row = db.execute(sa.select(cache).where(cache.c.key == key)).first()
    return None if row is None else Entry(row.digest, row.details, {})


def put(db: Database, key: str, digest: str, details: Json, parts: Parts | None = None) -> Entry:
    with db.writing():
        _drop(db, key)
        db.execute(cache.insert(), key=key, digest=digest, details=details)
        for name, table in (parts or {}).items():
            bulk.write_blob(db, f"{key}/{name}", memoryview(to_bytes(table)))
    return Entry(digest, details, parts or {})


def names(db: Database, prefix: str) -> list[str]:
    """What follows `prefix` in the keys that begin with it."""
    keys = db.execute(sa.select(cache.c.key).where(_begins(cache.c.key, prefix))).scalars()
    return sorted(key.removeprefix(prefix) for key in keys)


def clear(db: Database, prefix: str = "") -> None:
    """Drop the results whose keys begin with `prefix`, but for those of `BUILD`."""
    with db.writing():
        for key in (prefix + name for name in names(db, prefix)):
            if not key.startswith(BUILD):
                _drop(db, key)


def _drop(db: Database, key: str) -> None:
    db.execute(cache.delete().where(cache.c.key == key))
    db.execute(blobs.delete().where(_begins(blobs.c.owner, f"{key}/")))


def _begins(column: sa.Column[str], prefix: str) -> sa.ColumnElement[bool]:
    """A range, since LIKE uses no index and, on SQLite, ignores letter case."""
    return (column >= prefix) & (column < prefix + "\U0010ffff")
