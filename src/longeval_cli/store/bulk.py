"""Moving many rows at once: tuples in through the driver, Arrow tables out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.store.database import Database
from longeval_cli.store.tables import blobs

T = TypeVar("T")
Row = tuple[Any, ...]

_ROWS_PER_INSERT = 100
_ROWS_PER_FETCH = 5000
_BLOB_PART = 16 * 2**20
_TYPES = {  # in Arrow, and in PostgreSQL. A subclass comes before its parent.
    sa.BigInteger: (pa.int64(), "int8"),
    sa.Integer: (pa.int32(), "int4"),
    sa.Double: (pa.float64(), "float8"),
    sa.Text: (pa.string(), "text"),
    sa.Boolean: (pa.bool_(), "bool"),
}


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def load(db: Database, table: sa.Table, rows: Iterable[Row], on_conflict: str = "") -> None:
    """Add rows whose values are in the order of the table's columns, within a transaction."""
    target = f"{table.name} ({', '.join(table.columns.keys())})"
    if db.is_sqlite or on_conflict:
        # Many rows a statement take half the time of `executemany`.
        ending = on_conflict and f" ON CONFLICT {on_conflict}"
        for chunk in chunks(rows, _ROWS_PER_INSERT):
            values = ",".join([marks(len(table.columns))] * len(chunk))
            run(db, f"INSERT INTO {target} VALUES {values}{ending}", chain.from_iterable(chunk))
    else:
        # The binary form takes half the time of the text form.
        cursor: Any = db.connection.connection.cursor()
        with cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([_TYPES[type(column.type)][1] for column in table.columns])
            for row in rows:
                copy.write_row(row)


def marks(count: int) -> str:
    return f"({','.join('?' * count)})"


def run(db: Database, sql: str, values: Iterable[object]) -> Any:
    """Plain SQL with `?` for each value. Compiling it would take longer than running it."""
    if not db.is_sqlite:
        sql = sql.replace("?", "%s")
    elif sql.startswith(("INSERT", "UPDATE")):
        # Else it copies each page that it touches, to be able to undo this statement alone.
        sql = sql.replace(" ", " OR FAIL ", 1)
    return db.connection.exec_driver_sql(sql, tuple(values))


def schema(columns: Iterable[Any]) -> pa.Schema:
    kinds = {c.name: next(kind for kind in _TYPES if isinstance(c.type, kind)) for c in columns}
    return pa.schema({name: _TYPES[kind][0] for name, kind in kinds.items()})


def to_table(rows: Sequence[Row], fields: pa.Schema) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(fields)))


def read(db: Database, statement: "sa.Select[*tuple[Any, ...]]") -> pa.Table:
    fields = schema(statement.selected_columns)
    parts = [fields.empty_table()]
    with db.execute(statement) as result:
        while rows := result.cursor.fetchmany(_ROWS_PER_FETCH):  # tuples, not SQLAlchemy's rows
            parts.append(to_table(rows, fields))
    return pa.concat_tables(parts)


def write_blob(db: Database, owner: str, data: bytes | memoryview) -> None:
    delete_blobs(db, owner)
    for part, start in enumerate(range(0, len(data), _BLOB_PART)):
        piece = bytes(data[start : start + _BLOB_PART])
        db.execute(blobs.insert(), owner=owner, part=part, data=piece)


def read_blob(db: Database, owner: str) -> bytes:
    statement = sa.select(blobs.c.data).where(blobs.c.owner == owner).order_by(blobs.c.part)
    return b"".join(db.execute(statement).scalars())


def delete_blobs(db: Database, owner: str) -> None:
    db.execute(blobs.delete().where(blobs.c.owner == owner))
