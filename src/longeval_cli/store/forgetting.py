"""Deleting one user from the log, and keeping them out of later imports.

What is remembered is the SHA-256 of their id and of their searches' ids. The latter catch the
records that do not name the user, such as a click without a user id.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from longeval_cli.config.filters import SEARCH_LEVELS
from longeval_cli.store import bulk, log, tables, verdicts
from longeval_cli.store.database import Database
from longeval_cli.store.tables import classifications, searches, spellings
from longeval_cli.support.errors import InputError, shorten

_USER = "user:"  # before a second copy of a user's digest, to tell it from a search's
_THEIRS = "search_id IN (SELECT search_id FROM theirs)"
_ACTED_ON = "search_id IN (SELECT search_id FROM interactions WHERE user_id = :id)"

# Some logs name the browser in a search, and the user only in its events. An id is taken for a
# browser's if it never acts itself, while the user never searches under their own.
_TIED = f"""
SELECT search_id, query FROM searches
WHERE search_id IN (
    SELECT search_id FROM interactions WHERE user_id = :id AND alternative = 0
    EXCEPT SELECT search_id FROM interactions WHERE user_id NOT IN ('', :id)
) AND (
    user_id = '' OR NOT EXISTS (SELECT 1 FROM theirs) AND user_id IN (
        SELECT user_id FROM searches WHERE {_ACTED_ON} EXCEPT SELECT user_id FROM interactions
    )
)"""


@dataclass(frozen=True)
class Forgotten:
    """What was deleted. `other_ids` are those of searches that the user acted on, and that still
    have searches: other people, or the user's own browsers."""

    searches: int
    interactions: int
    queries: int
    training_runs: int
    other_ids: list[str]
    already_forgotten: bool = False
    aggregates: int | None = None  # None in a database of imported searches


def forget_user(db: Database, user_id: str, *, must_exist: bool = True) -> Forgotten:
    """Delete the user's searches, interactions and queries, and what was computed from them.

    An id that the log lacks is taken for a slip, unless it need not exist.
    """
    user_id = user_id.strip()
    if not user_id or not user_id.isprintable():
        raise InputError(f"{shorten(user_id)} is no user id. Give the id as the log writes it.")
    with db.writing():
        if log.is_aggregated(db):
            result = _forget_aggregates(db, user_id)
        else:
            result = _forget(db, user_id, must_exist)
        remember_users(db, [user_digest(user_id)])
    _wipe_free_space(db)  # for a user who is gone too: this step may have been interrupted
    return result


def _forget(db: Database, user: str, must_exist: bool) -> Forgotten:
    with (
        bulk.scratch(db, "theirs", [searches.c.search_id, searches.c.query]),
        bulk.scratch(db, "their_queries", [spellings.c.query_id]),
        bulk.scratch(db, "others", [searches.c.user_id]),
    ):
        others = f"SELECT DISTINCT user_id FROM searches WHERE user_id <> '' AND {_ACTED_ON}"
        db.execute(f"INSERT INTO others {others}", id=user)
        db.execute(
            "INSERT INTO theirs SELECT search_id, query FROM searches WHERE user_id = :id", id=user
        )
        db.execute(f"INSERT INTO theirs {_TIED}", id=user)
        deleted = f"DELETE FROM interactions WHERE (user_id = :id OR {_THEIRS})"
        interactions = db.execute(f"{deleted} AND alternative = 0", id=user).rowcount
        db.execute(deleted, id=user)
        db.execute(
            "INSERT INTO their_queries SELECT DISTINCT query_id FROM spellings "
            "WHERE query IN (SELECT query FROM theirs)"
        )
        with log.respelling(db, "SELECT DISTINCT query FROM theirs"):
            removed = db.execute(f"DELETE FROM searches WHERE {_THEIRS}").rowcount
        digest = user_digest(user)
        if not removed and not interactions:
            if db.count(tables.forgotten, tables.forgotten.c.digest == digest):
                return Forgotten(0, 0, 0, 0, [], already_forgotten=True)
            if not must_exist:
                return Forgotten(0, 0, 0, 0, [])
            raise InputError(
                f"No search or interaction in {db.name} has the user id {shorten(user)}, so "
                "nothing was changed. Check the id, whose letter case counts, and --database-url."
            )
        _remember_searches(db)
        db.execute("DELETE FROM their_queries WHERE query_id IN (SELECT query_id FROM spellings)")
        queries = db.execute("SELECT count(*) FROM their_queries").scalar_one()
        db.execute("DELETE FROM verdicts WHERE subject IN (SELECT query_id FROM their_queries)")
        runs = _delete_computed(db)
        other_ids = db.execute(
            "SELECT DISTINCT user_id FROM searches WHERE user_id IN (SELECT user_id FROM others)"
        )
        return Forgotten(removed, interactions, queries, runs, sorted(other_ids.scalars()))


def _forget_aggregates(db: Database, user: str) -> Forgotten:
    """No aggregate tells whose searches it holds, so all go. Later ones leave the user out."""
    digest, aggregates = user_digest(user), db.count(tables.summaries)
    if db.count(tables.forgotten, tables.forgotten.c.digest == digest):
        return Forgotten(0, 0, 0, 0, [], already_forgotten=True)
    db.execute(spellings.delete())
    return Forgotten(0, 0, 0, _delete_computed(db), [], aggregates=aggregates)


def forgotten_digests(db: Database) -> frozenset[str]:
    return frozenset(db.execute(sa.select(tables.forgotten.c.digest)).scalars())


def forgotten_users(db: Database) -> set[str]:
    """Those digests that stand for users, and not for searches."""
    return {each.removeprefix(_USER) for each in forgotten_digests(db) if each.startswith(_USER)}


def remember_users(db: Database, digests: Iterable[str]) -> None:
    """Keep these users out of later imports."""
    statement = "INSERT INTO forgotten VALUES (:digest), (:mark) ON CONFLICT DO NOTHING"
    with db.writing():
        for digest in digests:
            db.execute(statement, digest=digest, mark=_USER + digest)


def searches_of(db: Database, user: str) -> list[tuple[int, str]]:
    """The time and the query of each search that the user made or acted on."""
    statement = f"SELECT time, query FROM searches WHERE user_id = :id OR {_ACTED_ON}"
    return [(time, query) for time, query in db.execute(statement, id=user)]


def count_searches(db: Database, start: int, end: int) -> int:
    return db.count(searches, searches.c.time >= start, searches.c.time < end)


def user_digest(user: str) -> str:
    return _sha256(f"user {user}")


def _delete_computed(db: Database) -> int:
    """Returns the number of training runs. Verdicts on other queries stay: some are hand-made."""
    row = classifications.c
    for found in verdicts.verdict_sets(db):
        if found.level in SEARCH_LEVELS:
            # Their record stays, and is stale: an empty set must not pass for a current one.
            named = (
                row.level == found.level,
                row.name == found.name,
                row.snapshot == found.snapshot,
            )
            basis = found.basis | {"log": log.revision(db)}
            db.execute(classifications.update().where(*named).values(basis=basis))
    on_searches = sa.select(row.id).where(row.level.in_(SEARCH_LEVELS))
    db.execute(tables.verdicts.delete().where(tables.verdicts.c.classification.in_(on_searches)))
    db.execute(tables.summaries.delete())
    db.execute(tables.blobs.delete())
    log.note_change(db)
    return db.execute(tables.training_runs.delete()).rowcount


def _wipe_free_space(db: Database) -> None:
    """Deleted rows stay readable in a database's files until those are written anew."""
    if db.is_sqlite:
        db.execute("VACUUM")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").close()
    else:
        db.execute(f"VACUUM (FULL, ANALYZE) {', '.join(tables.metadata.tables)}")


def drop_forgotten(db: Database, staged: dict[str, sa.Table]) -> dict[str, int]:
    """Take forgotten users' rows out of an import's waiting tables, and count them by table."""
    dropped = dict.fromkeys(staged, 0)
    if not db.count(tables.forgotten):
        return dropped
    waiting, spelled = staged["searches"].name, staged["spellings"].name
    is_forgotten = " OR ".join(
        f"{_digest(db, kind)} IN (SELECT digest FROM forgotten)" for kind in ("user", "search")
    )
    with bulk.scratch(db, "theirs", [searches.c.search_id, searches.c.query]):
        db.execute(
            f"INSERT INTO theirs SELECT search_id, query FROM {waiting} WHERE {is_forgotten}"
        )
        statement = f"DELETE FROM {waiting} WHERE {_THEIRS} AND ({is_forgotten})"
        dropped["searches"] = db.execute(statement).rowcount
        dropped["spellings"] = db.execute(
            f"DELETE FROM {spelled} "
            f"WHERE query IN (SELECT query FROM theirs EXCEPT SELECT query FROM {waiting})"
        ).rowcount
        db.execute(
            f"UPDATE {spelled} SET time = e.time FROM (SELECT query, min(time) AS time "
            f"FROM {waiting} WHERE query IN (SELECT query FROM theirs) GROUP BY query) e "
            f"WHERE e.query = {spelled}.query"
        )
        for table in (waiting, "searches"):  # someone else's search may have the same id
            db.execute(
                "DELETE FROM theirs "
                f"WHERE search_id IN (SELECT search_id FROM {table} WHERE {_THEIRS})"
            )
        _remember_searches(db)
        if db.execute(f"DELETE FROM interactions WHERE {_THEIRS}").rowcount:  # came before them
            log.note_change(db)
    for kind in ("interactions", "alternatives"):
        dropped[kind] = db.execute(f"DELETE FROM {staged[kind].name} WHERE {is_forgotten}").rowcount
    return dropped


def _remember_searches(db: Database) -> None:
    db.execute(
        f"INSERT INTO forgotten SELECT {_digest(db, 'search')} FROM theirs WHERE true "
        "ON CONFLICT DO NOTHING"
    )


def _digest(db: Database, kind: str) -> str:
    """SQL for the digest of a row's `user` or `search` id."""
    text = f"'{kind} ' || {kind}_id"
    if not db.is_sqlite:
        return f"encode(sha256(convert_to({text}, 'UTF8')), 'hex')"
    driver: Any = db.connection.connection.driver_connection
    driver.create_function("sha256_hex", 1, _sha256, deterministic=True)
    return f"sha256_hex({text})"


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
