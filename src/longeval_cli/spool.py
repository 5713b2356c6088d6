"""Arrow tables set aside on disk between two passes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

Ticket = tuple[int, int]


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, table: pa.Table) -> Ticket:
        start = self._file.seek(0, 2)
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        return start, self._file.tell() - start

    def get(self, ticket: Ticket) -> pa.Table:
        self._file.seek(ticket[0])
        return pa.ipc.open_stream(self._file.read(ticket[1])).read_all()


@contextmanager
def spooling() -> Iterator[Spool]:
    """The file has no name, so that not even a crash leaves a copy of the log behind."""
    with tempfile.TemporaryFile() as file:
        yield Spool(file)
