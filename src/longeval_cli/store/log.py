"""The log's state: whether it is whole, and whether it stayed on a cluster."""

from collections.abc import Iterable

import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.store import bulk, cache, segments, tables
from longeval_cli.store.database import Database, open_database
from longeval_cli.store.tables import unfinished_imports
from longeval_cli.support.errors import InputError, StaleError, some
from longeval_cli.support.query_ids import query_id


def init_db(database_url: str | None = None, *, abandon_unfinished: bool = False) -> str:
    """Make a database or upgrade its schema, as `open_database` does too, and return its name.

    `abandon_unfinished` lets later stages run although an import was interrupted.
    """
    with open_database(database_url) as db:
        if abandon_unfinished:
            mark_finished(db, unfinished(db))
        return db.name


def is_aggregated(db: Database) -> bool:
    return bool(db.execute(sa.select(tables.log_state.c.aggregated)).scalar_one())


def require_searches(db: Database) -> None:
    if is_aggregated(db):
        raise InputError(
            f"{db.name} holds what `aggregate` made of a log, and no searches. "
            "For this, import the log into another database, with --database-url."
        )


def require_no_searches(db: Database) -> None:
    """A database never holds both, so there is no doubt which of them a release came from."""
    if db.count(tables.segments) or db.count(unfinished_imports):
        raise InputError(
            f"{db.name} holds an imported log. Aggregates need a database of their own: "
            "name another with --database-url."
        )


def mark_aggregated(db: Database, spellings: pa.Table) -> None:
    """`spellings` has the aggregates' `query` and `time`, by which a review sheet finds them."""
    with db.writing():
        require_no_searches(db)
        known = [spellings.select(segments.SPELLINGS.names).cast(segments.SPELLINGS)]
        if stored := bulk.read_blob(db, segments.AGGREGATED_SPELLINGS):
            known.append(segments.from_parquet(stored))
        distinct = pa.concat_tables(known).group_by(segments.SPELLINGS.names).aggregate([])
        bulk.write_blob(db, segments.AGGREGATED_SPELLINGS, segments.to_parquet(distinct))
        db.execute(tables.log_state.update().values(aggregated=True))


def unfinished(db: Database) -> set[tuple[str, str]]:
    """(path, kind of record) of every import that began and did not end."""
    return {(path, kind) for path, kind in db.execute(sa.select(unfinished_imports))}


def mark_unfinished(db: Database, imports: Iterable[tuple[str, str]]) -> None:
    with db.writing():
        bulk.load(db, unfinished_imports, imports, "DO NOTHING")


def mark_finished(db: Database, imports: Iterable[tuple[str, str]]) -> None:
    with db.writing():
        for path, kind in imports:
            db.execute(unfinished_imports.delete().filter_by(path=path, kind=kind))


def require_whole(db: Database) -> None:
    if pending := unfinished(db):
        kinds = {kind for _, kind in pending}
        command = {"searches": "import-queries", "interactions": "import-clicks"}
        raise StaleError(
            f"An import of {some(sorted({path for path, _ in pending}), width=300)} has not "
            f"finished, so the log is incomplete. Run `longeval-cli "
            f"{command[kinds.pop()] if len(kinds) == 1 else 'import'}` on it again. "
            "To go on without it, run: longeval-cli init-db --abandon-unfinished"
        )


def read_spellings(db: Database) -> pa.Table:
    """query_id and query, by id. Of one query's spellings the earliest comes first."""
    stored = pa.concat_tables(map(segments.from_parquet, segments.view(db).parts("spellings")))
    earliest = stored.group_by("query").aggregate([("time", "min")])
    ids = pa.array(map(query_id, earliest["query"].to_pylist()), pa.string())
    order = [(name, "ascending") for name in ("query_id", "time_min", "query")]
    return earliest.append_column("query_id", ids).sort_by(order).select(["query_id", "query"])


def clear_computed(db: Database) -> None:
    cache.clear(db)
    bulk.delete_blobs(db, segments.AGGREGATED_SPELLINGS)


def clear(db: Database) -> None:
    with db.writing():
        for segment in segments.catalogue(db):
            segments.remove(db, segment)
        db.execute(unfinished_imports.delete())
        db.execute(tables.log_state.update().values(aggregated=False))
        clear_computed(db)
