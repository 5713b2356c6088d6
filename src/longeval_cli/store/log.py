"""Reading the stored log, and its state: whether it has changed, and whether it is whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from longeval_cli.store import bulk, tables
from longeval_cli.store.database import Database
from longeval_cli.store.tables import interactions, searches, spellings, unfinished_imports
from longeval_cli.support.errors import InputError, StaleError, some

SEARCHES = bulk.schema(searches.columns)
INTERACTIONS = bulk.schema(interactions.columns)


def revision(db: Database) -> int:
    """A number that rises whenever the log's content changes."""
    return int(db.execute(sa.select(tables.log_state.c.revision)).scalar_one())


def note_change(db: Database) -> None:
    db.execute(tables.log_state.update().values(revision=tables.log_state.c.revision + 1))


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
    stored = (searches, interactions, unfinished_imports)
    if any(db.execute(sa.select(table).limit(1)).first() for table in stored):
        raise InputError(
            f"{db.name} holds an imported log. Aggregates need a database of their own: "
            "name another with --database-url."
        )


def mark_aggregated(db: Database, queries: Iterable[bulk.Row]) -> None:
    """`queries` are rows of `spellings`, by which a review sheet finds them."""
    with db.writing(), bulk.scratch(db, "aggregated", spellings.columns) as staged:
        require_no_searches(db)
        bulk.load(db, staged, queries)
        db.execute(
            "INSERT INTO spellings SELECT * FROM aggregated WHERE true ON CONFLICT DO NOTHING"
        )
        db.execute(tables.log_state.update().values(aggregated=True))
        note_change(db)


def unfinished(db: Database) -> set[tuple[str, str]]:
    """(path, kind of record) of every import that began and did not end."""
    return {(path, kind) for path, kind in db.execute(sa.select(unfinished_imports))}


def mark_unfinished(db: Database, imports: Iterable[tuple[str, str]]) -> None:
    with db.writing():
        bulk.load(db, unfinished_imports, sorted(set(imports) - unfinished(db)))


def mark_finished(db: Database, imports: Iterable[tuple[str, str]]) -> None:
    with db.writing():
        left = unfinished(db) - set(imports)
        db.execute(unfinished_imports.delete())
        bulk.load(db, unfinished_imports, sorted(left))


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
    row = spellings.c
    statement = sa.select(row.query_id, row.query).order_by(row.query_id, row.time, row.query)
    return bulk.read(db, statement)


def interaction_types(db: Database) -> dict[str, int]:
    kind = interactions.c.type
    statement = sa.select(kind, sa.func.count()).where(interactions.c.alternative == 0)
    return {row[0]: row[1] for row in db.execute(statement.group_by(kind).order_by(kind))}


def has_interaction_type(db: Database, kind: str) -> bool:
    found = sa.exists().where(interactions.c.type == kind, interactions.c.alternative == 0)
    return bool(db.execute(sa.select(found)).scalar_one())


def read_pages(
    db: Database, start: int | None, end: int | None, size: int
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """The searches of `[start, end)` by id, with their interactions and perhaps a few others."""
    dates = [
        *([] if start is None else [searches.c.time >= start]),
        *([] if end is None else [searches.c.time < end]),
    ]
    after, last = sa.bindparam("after", type_=sa.Text), sa.bindparam("last", type_=sa.Text)
    search, clicked = searches.c.search_id, interactions.c.search_id
    # In most logs the session is the user, and each string that is not fetched saves time.
    session = sa.func.nullif(searches.c.session_id, searches.c.user_id, type_=sa.Text)
    columns = (session.label(c.name) if c is searches.c.session_id else c for c in searches.c)
    page = sa.select(*columns).where(search > after, *dates).order_by(search).limit(size)
    in_dates = sa.exists().where(search == clicked, search > after, search <= last, *dates)
    nearby = sa.select(interactions).where(clicked > after, clicked <= last)
    how_many, theirs = nearby.with_only_columns(sa.func.count()), nearby.where(in_dates)
    position = ""
    while (found := bulk.read(db, page, after=position)).num_rows:
        found = found.set_column(
            4, "session_id", pc.coalesce(found["session_id"], found["user_id"])
        )
        reached = found["search_id"][-1].as_py()
        # Looking up each one's date pays only where many could belong to other searches.
        few = db.execute(how_many, after=position, last=reached).scalar_one() <= size
        yield found, bulk.read(db, nearby if few else theirs, after=position, last=reached)
        position = reached


@contextmanager
def respelling(db: Database, queries: str) -> Iterator[None]:
    """Around a change that removes searches: keeps the spellings that `queries` selects true."""
    with (
        bulk.scratch(db, "affected", [spellings.c.query]),
        bulk.scratch(db, "earliest", [spellings.c.query, spellings.c.time]),
    ):
        db.execute(f"INSERT INTO affected {queries}")
        yield
        db.execute(
            "INSERT INTO earliest SELECT query, min(time) FROM searches "
            "WHERE query IN (SELECT query FROM affected) GROUP BY query"
        )
        db.execute(
            "DELETE FROM spellings "
            "WHERE query IN (SELECT query FROM affected EXCEPT SELECT query FROM earliest)"
        )
        db.execute(
            "UPDATE spellings SET time = e.time FROM earliest e WHERE e.query = spellings.query"
        )


def clear(db: Database) -> None:
    with db.writing():
        for table in (searches, interactions, spellings, unfinished_imports, tables.summaries):
            db.execute(table.delete())
        db.execute(tables.log_state.update().values(aggregated=False))
        note_change(db)
