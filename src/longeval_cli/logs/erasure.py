"""Deleting one user from the log, and keeping them out of later imports.

What is remembered is the SHA-256 of their id and `steps.MARKS` of their searches. Those catch the
records that do not name the user, such as a click without a user id.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from longeval_cli.config.filters import SEARCH_LEVELS
from longeval_cli.engine.contract import run_all
from longeval_cli.engine.duck import open_duckdb, remove_abandoned_folders
from longeval_cli.logs.impressions import count_records
from longeval_cli.logs.merger import forgotten_digests as forgotten_digests
from longeval_cli.logs.merger import open_merger
from longeval_cli.logs.merger import remember as remember
from longeval_cli.logs.steps import MARKS
from longeval_cli.store import cache, log, results, segments
from longeval_cli.store.database import Database
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.query_ids import query_id
from longeval_cli.support.times import DAY

_USER = "user:"  # before a second copy of a user's digest, to tell it from a search's

# The searches that the user made or acted on.
_NEAR = """
    SELECT search_id, time, query, user_id FROM searches
    WHERE user_id = $user OR search_id IN (SELECT search_id FROM interactions WHERE user_id = $user)
    """
# Some logs name the browser in a search, and the user only in its events. An id is taken for a
# browser's if it never acts itself, while the user never searches under their own.
_THEIRS = """
    SELECT * FROM near
    WHERE user_id = $user OR search_id IN (
        SELECT search_id FROM interactions WHERE user_id = $user AND alternative = 0
        EXCEPT
        SELECT search_id FROM interactions SEMI JOIN near USING (search_id)
        WHERE user_id NOT IN ('', $user)
    ) AND (
        user_id = '' OR $user NOT IN (SELECT user_id FROM near) AND user_id NOT IN (
            SELECT user_id FROM interactions SEMI JOIN near USING (user_id)
        )
    )
    """
_THEIR_INTERACTIONS = """
    SELECT search_id, doc_id, alternative FROM interactions
    WHERE user_id = $user OR search_id IN (SELECT search_id FROM theirs)
    """
_OTHER_IDS = """
    SELECT DISTINCT user_id FROM searches SEMI JOIN near USING (user_id)
    ANTI JOIN theirs USING (search_id) WHERE user_id <> '' ORDER BY user_id
    """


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
    user_id = checked_id(user_id)
    with db.writing():
        known = user_digest(user_id) in forgotten_digests(db)
        result = None
        if not log.is_aggregated(db):
            result = _forget(db, user_id)
        elif not known:  # no aggregate tells whose searches it holds, so all go
            aggregates = len(cache.names(db, cache.SUMMARIES))
            result = Forgotten(0, 0, 0, _delete_computed(db), [], aggregates=aggregates)
        if must_exist and not result and not known:
            raise InputError(
                f"No search or interaction in {db.name} has the user id {shorten(user_id)}, so "
                "nothing was changed. Check the id, whose letter case counts, and --database-url."
            )
        remember_users(db, [user_digest(user_id)])
    remove_abandoned_folders()
    db.wipe_free_space()  # for a user who is gone too: this step may have been interrupted
    return result or Forgotten(0, 0, 0, 0, [], already_forgotten=known)


def checked_id(user_id: str) -> str:
    user_id = user_id.strip()
    if not user_id or not user_id.isprintable():
        raise InputError(f"{shorten(user_id)} is no user id. Give the id as the log writes it.")
    return user_id


def _forget(db: Database, user: str) -> Forgotten | None:
    with open_duckdb() as engine:
        engine.load(segments.view(db), *segments.STORED)
        run_all(engine, {"near": _NEAR, "theirs": _THEIRS}, keep=["near", "theirs"], user=user)
        theirs = engine.fetch("FROM theirs")
        engine.table("gone_searches", segments.logged_ids(theirs))
        marks = engine.fetch(MARKS)["mark"].to_pylist()
        acts = engine.fetch(_THEIR_INTERACTIONS, {"user": user})
        other_ids = engine.fetch(_OTHER_IDS)["user_id"].to_pylist()
    if not len(theirs) and not len(acts):
        return None
    remember(db, [user_digest(user), *marks])
    with open_merger(db) as merger:
        merger.merge(revisit=[theirs, acts])
    only_theirs = {*map(query_id, theirs["query"].to_pylist())}
    for part in segments.view(db).parts("spellings"):
        only_theirs -= {*map(query_id, segments.from_parquet(part)["query"].to_pylist())}
    results.delete_subjects(db, only_theirs)
    interactions = count_records(acts)
    return Forgotten(len(theirs), interactions, len(only_theirs), _delete_computed(db), other_ids)


def _delete_computed(db: Database) -> int:
    """Returns the number of training runs. Verdicts on other queries stay: some are hand-made."""
    results.empty_levels(db, SEARCH_LEVELS)
    log.clear_computed(db)
    return results.delete_runs(db)


def searches_of(db: Database, user: str) -> list[tuple[int, str]]:
    """The time and the query of each search that the user made or acted on."""
    with open_duckdb() as engine:
        engine.load(segments.view(db), *segments.STORED)
        return [*rows(engine.fetch(f"SELECT time, query FROM ({_NEAR})", {"user": user}))]


def count_searches(db: Database, start: int, end: int) -> int:
    view = segments.view(db, start, end)
    if start % DAY == end % DAY == 0:
        return view.count("searches")
    times = (segments.from_parquet(part)["time"].to_numpy() for part in view.parts("searches"))
    return sum(int(((each >= start) & (each < end)).sum()) for each in times)


def forgotten_users(db: Database) -> set[str]:
    """Those digests that stand for users, and not for searches."""
    return {each.removeprefix(_USER) for each in forgotten_digests(db) if each.startswith(_USER)}


def forgotten_searches(db: Database) -> set[str]:
    users = forgotten_users(db)
    return {each for each in forgotten_digests(db) if each.removeprefix(_USER) not in users}


def remember_users(db: Database, digests: Iterable[str]) -> None:
    """Keep these users out of later imports."""
    with db.writing():
        remember(db, (mark + digest for digest in digests for mark in ("", _USER)))


def user_digest(user: str) -> str:
    return hashlib.sha256(f"user {user}".encode()).hexdigest()
