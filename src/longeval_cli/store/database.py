"""Opening a database, bringing its schema up to date, and transactions."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError

from longeval_cli.store import tables
from longeval_cli.support.errors import DatabaseError
from longeval_cli.support.plugins import require

Result: TypeAlias = "sa.CursorResult[*tuple[Any, ...]]"

DEFAULT_URL = "sqlite:///longeval.sqlite3"
WAIT_SECONDS = 30

_STEPS_BETWEEN_SIGNALS = 2_000_000
_WRITE_LOCK = 0x10_06_E7A1  # any number that other users of the server are unlikely to lock
_NO_SPACE = re.compile("disk is full|No space left|disk I/O error|free disk space|temp_file_limit")
_SETTINGS = {
    "sqlite": ("PRAGMA page_size = 16384", "PRAGMA cache_size = -65536"),  # in KiB
    "postgresql": (
        f"SET lock_timeout = '{WAIT_SECONDS}s'",
        "SET extra_float_digits = 3",  # a server may be set to round what it sends
        # A waiting writer must see what the one before it wrote.
        "SET default_transaction_isolation = 'read committed'",
    ),
}


class Database:
    """One connection. Statements commit by themselves, except inside `writing`."""

    def __init__(self, connection: sa.Connection, name: str) -> None:
        self.connection = connection
        self.name = name
        self.is_sqlite = connection.dialect.name == "sqlite"
        self._grouped = False

    def execute(self, statement: sa.Executable | str, **values: object) -> Result:
        executable = sa.text(statement) if isinstance(statement, str) else statement
        return self.connection.execute(executable, values)

    def count(self, table: sa.Table, *where: sa.ColumnElement[bool]) -> int:
        statement = sa.select(sa.func.count()).select_from(table).where(*where)
        return int(self.execute(statement).scalar_one())

    @contextmanager
    def grouped(self, begin: str = "BEGIN") -> Iterator[None]:
        """All or nothing. Nested calls join the outer one."""
        if self._grouped:
            yield
            return
        self.execute(begin)
        self._grouped = True
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(sa.exc.SQLAlchemyError):  # a full disk has rolled back already
                self.execute("ROLLBACK")
            raise
        finally:
            self._grouped = False

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All or nothing, and one writer at a time."""
        with self.grouped("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"):
            if not self.is_sqlite:
                self.execute(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            yield

    def wipe_free_space(self) -> None:
        """Deleted rows stay readable in a database's files until those are written anew."""
        if self.is_sqlite:
            self.execute("VACUUM")
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)").close()
        else:
            self.execute(f"VACUUM (FULL, ANALYZE) {', '.join(tables.metadata.tables)}")


@contextmanager
def open_database(url: str | None = None, *, create: bool = True) -> Iterator[Database]:
    """Connect to `url`, else to `LONGEVAL_DATABASE_URL`, else to `longeval.sqlite3`."""
    address = _parse(url or os.environ.get("LONGEVAL_DATABASE_URL") or DEFAULT_URL)
    shown = address.set(drivername=address.get_backend_name(), query={})
    name = shown.render_as_string(hide_password=True)
    failures: tuple[type[Exception], ...] = (DBAPIError, sqlite3.Error)
    if address.get_backend_name() == "sqlite":
        _prepare_file(Path(address.database or ":memory:"), create=create)
        options: dict[str, object] = {"timeout": WAIT_SECONDS}
    else:
        failures += (require("psycopg", extra="postgres").Error,)
        options = {"connect_timeout": WAIT_SECONDS, "client_encoding": "utf8"}
    engine = sa.create_engine(
        address, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", connect_args=options
    )
    try:
        with engine.connect() as connection:
            database = Database(connection, name)
            if database.is_sqlite:
                # Python notices Ctrl-C only when it runs, so let it run during long statements.
                driver: Any = connection.connection.driver_connection
                driver.set_progress_handler(lambda: None, _STEPS_BETWEEN_SIGNALS)
            for setting in _SETTINGS[connection.dialect.name]:
                database.execute(setting)
            _migrate(database, create=create)
            yield database
    except failures as error:
        cause = getattr(error, "orig", error)
        if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        raise DatabaseError(f"{name}: {_explain(cause)}") from error


def _parse(url: str) -> sa.URL:
    address = None
    with suppress(ArgumentError, ValueError):
        address = sa.make_url(url)
    if address and address.get_backend_name() == "sqlite":
        return address
    if address and address.get_backend_name() in ("postgres", "postgresql"):
        if address.password is not None and url.count("@") > 1:
            # The rest of the password would be taken for the host, and shown.
            raise DatabaseError("In the database URL, write @ as %40, except before the host.")
        host = address.host and unquote(address.host)  # libpq's way to name a socket's folder
        return address.set(drivername="postgresql+psycopg", host=host)
    # The URL is not repeated here: it may hold a password.
    raise DatabaseError(
        "The database URL should look like sqlite:///path/to/file.sqlite3 "
        "or postgresql://user@host/name."
    )


def _prepare_file(path: Path, *, create: bool) -> None:
    if path.exists() or path.name == ":memory:":
        return
    if not create:
        raise DatabaseError(f"There is no database at {path}. Check --database-url or import logs.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)  # it will hold user ids and unfiltered queries


def _revision(database: Database) -> str | None:
    if not sa.inspect(database.connection).has_table("alembic_version"):
        return None
    return database.execute("SELECT version_num FROM alembic_version").scalar()


def _migrate(database: Database, *, create: bool) -> None:
    if _revision(database) == tables.REVISION:
        return
    from alembic import command, config, util  # slow to import, and seldom needed

    package = Path(__file__).parent
    folders = (package / "migrations", package.parents[2] / "migrations")  # wheel, checkout
    settings = config.Config(attributes={"database": database})
    location = next(folder for folder in folders if folder.is_dir())
    settings.set_main_option("script_location", str(location).replace("%", "%%"))
    with database.writing():
        if _revision(database) is None:
            if set(sa.inspect(database.connection).get_table_names()) & set(tables.metadata.tables):
                raise DatabaseError(f"{database.name} belongs to another program. Use a new one.")
            if not create:
                raise DatabaseError(f"{database.name} is empty. Run: longeval-cli init-db")
        try:
            command.upgrade(settings, "head")
        except util.CommandError as error:
            raise DatabaseError(
                f"{database.name} was made by a newer longeval-cli, or by another program: {error}"
            ) from error


def _explain(error: BaseException) -> str:
    message = " ".join(str(error).split())
    if re.search("database is locked|lock timeout", message):
        return "another command is using the database. Wait until it ends, then run this again."
    if _NO_SPACE.search(message):
        return (
            f"{message}. Free some space beside the database and in the temporary folder, "
            "then run this again. What was stored before is safe."
        )
    return message
