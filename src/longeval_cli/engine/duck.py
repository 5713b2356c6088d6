"""The engine of one machine. It stores nothing, and spills to a folder that only we can read."""

import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa
from filelock import FileLock

from longeval_cli.engine.contract import BatchFunction, Parameters, Step
from longeval_cli.store.segments import LogView
from longeval_cli.support.errors import InputError, LongevalError
from longeval_cli.support.terminal import bar

MEMORY = "480MB"
_IDLE_MEMORY = "32MB"
_FOLDER = "longeval-engine-"
_BATCH_ROWS = 122_880  # DuckDB's row group
_PARAMETER = re.compile(r"\$([a-z_]\w*)")


@contextmanager
def open_duckdb(*, threads: int | None = None, memory: str = MEMORY) -> Iterator["DuckDB"]:
    with _private_folder() as folder:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "preserve_insertion_order": False,
            "memory_limit": memory,
            "temp_directory": str(folder / "spill"),
            **({"threads": threads} if threads else {}),
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = 1; SET enable_progress_bar_print = 0")
            try:
                yield DuckDB(connection, folder, memory)
            except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
                raise LongevalError(
                    f"DuckDB stopped: {str(error).splitlines()[0]}\n"
                    f"It spills to {folder.parent}. Set TMPDIR to a folder with more room."
                ) from error


@contextmanager
def _private_folder() -> Iterator[Path]:
    remove_abandoned_folders()
    # Once it is unlocked, another process may take it for abandoned, and remove it alongside us.
    folder = tempfile.TemporaryDirectory(prefix=_FOLDER, ignore_cleanup_errors=True)
    with folder as name, FileLock(Path(name, "lock"), thread_local=False):
        Path(name, "used").touch()  # only once it is locked, or another might remove it
        yield Path(name)


def remove_abandoned_folders() -> None:
    """A process that was killed leaves its copy of the log behind."""
    for used in Path(tempfile.gettempdir()).glob(f"{_FOLDER}*/used"):
        with suppress(OSError):  # it is in use, or someone else's
            if not used.parent.is_symlink() and used.parent.stat().st_mode & 0o077 == 0:
                with FileLock(used.with_name("lock"), timeout=0):
                    shutil.rmtree(used.parent)


class DuckDB:
    """An `Engine`. `folder` is private, and is removed with it."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path, memory: str) -> None:
        self.connection = connection
        self.folder, self._memory = folder, memory
        self._kinds: dict[str, str] = {}
        self._numbers = count()

    def table(self, name: str, source: pa.Table | Sequence[Path]) -> None:
        if isinstance(source, Sequence):
            files = {"files": [*map(str, source)]}
            self.run(Step(name, "FROM read_parquet($files, hive_partitioning = false)"), files)
        else:
            self.drop(name)
            self.connection.register(name, source)
            self._kinds[name] = "VIEW"

    def load(self, view: LogView, *names: str, prefixes: Sequence[str] = ("",)) -> None:
        """Name the stored `searches`, `interactions` and `spellings`, or those of `names`."""
        for name, files in view.files(self.folder, *names).items():
            for prefix in prefixes:
                self.table(prefix + name, files)

    def join_as_written(self) -> None:
        """DuckDB's guesses at row counts are far off for our rules, and it has none for a stream.

        It would hold the rankings, where the plan lets them stream past the smaller side.
        """
        self.connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")

    def run(self, step: Step, parameters: Parameters | None = None, *, keep: bool = False) -> None:
        self.drop(step.name)
        kind = "TABLE" if keep else "VIEW"
        sql = f'CREATE TEMP {kind} "{step.name}" AS {self._bound(step.sql, parameters)}'
        with self._progress(step.name):
            self.connection.execute(sql)
        self._kinds[step.name] = kind

    def map(self, name: str, sql: str, function: BatchFunction, schema: pa.Schema) -> None:
        self.drop(name)
        with self.connection.cursor() as writer:
            writer.from_arrow(schema.empty_table()).create(f'"{name}"')
            self._kinds[name] = "TABLE"
            for made in self._mapped(name, sql, function, schema):
                writer.from_arrow(made).insert_into(f'"{name}"')

    def gather(self, sql: str, function: BatchFunction, schema: pa.Schema) -> pa.Table:
        """The result waits on disk until DuckDB has given its own memory back."""
        path = self.folder / "gathered"
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for made in self._mapped("counting", sql, function, schema):
                writer.write_table(made)
        with suppress(duckdb.OutOfMemoryException):  # it spills what it can
            self.connection.execute(f"SET memory_limit = '{_IDLE_MEMORY}'")
        self.connection.execute(f"SET memory_limit = '{self._memory}'")
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_stream(file).read_all()

    def _mapped(
        self, name: str, sql: str, function: BatchFunction, schema: pa.Schema
    ) -> Iterator[pa.Table]:
        with bar(name.replace("_", " "), "rows") as shown:
            for batch in self.batches(sql):
                yield function(pa.table(batch)).select(schema.names).cast(schema)
                shown.update(batch.num_rows)

    def fetch(self, sql: str, parameters: Parameters | None = None) -> pa.Table:
        sql = self._bound(sql, parameters)
        with self._progress("counting"):
            return self.connection.sql(sql).to_arrow_table()

    def seal(self, sql: str) -> None:
        """Before a user's SELECT: from now on, no setting changes and only our files open."""
        self.connection.execute("SET allowed_directories = ?", [[str(self.folder)]])
        self.connection.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
        self.connection.execute("SET lock_configuration = true")
        statements = self.connection.extract_statements(sql)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            raise InputError("Give one SELECT statement, and nothing else.")

    def fetch_untrusted(self, sql: str) -> pa.Table:
        try:
            self.seal(sql)
            with self._progress("selecting"):
                return self.connection.sql(sql).to_arrow_table()
        except duckdb.CatalogException as error:  # its hints are about our own tables and INSTALL
            raise InputError(f"{str(error).splitlines()[0]} See `sql --help`.") from error
        except duckdb.Error as error:
            raise InputError(str(error)) from error

    def batches(self, sql: str, parameters: Parameters | None = None) -> Iterator[pa.RecordBatch]:
        sql = self._bound(sql, parameters)
        with self._progress("reading"):
            reader = self.connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
        return (batch for batch in reader if batch.num_rows)

    def drop(self, *names: str) -> None:
        for name in names:
            if kind := self._kinds.pop(name, None):
                self.connection.execute(f'DROP {kind} "{name}"')

    def _bound(self, sql: str, parameters: Parameters | None) -> str:
        """A view takes no parameters, so each value becomes a variable of its own."""
        variables = {}
        for name in set(_PARAMETER.findall(sql)):
            variables[name] = f"{name}_{next(self._numbers)}"
            value = (parameters or {})[name]
            self.connection.execute(f"SET VARIABLE {variables[name]} = ?", [value])
        return _PARAMETER.sub(lambda found: f"getvariable('{variables[found[1]]}')", sql)

    @contextmanager
    def _progress(self, name: str) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            if done.wait(0.5):
                return
            with bar(name.replace("_", " "), "%", 100) as shown:
                while not done.wait(0.2):
                    shown.update(max(0, self.connection.query_progress() - shown.n))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
