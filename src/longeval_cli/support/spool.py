"""Arrow tables set aside on disk between two passes."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa

from longeval_cli.support.columns import Ints

Ticket = tuple[int, int]

_BATCH_BYTES = 24 * 2**20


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


def regrouped(tables: Iterable[tuple[pa.Table, Ints]]) -> Iterator[Iterator[pa.Table]]:
    """Given each row's group number: the rows of one group after another, in bounded batches."""
    with spooling() as spool:
        groups: dict[int, list[Ticket]] = defaultdict(list)
        for table, group in tables:
            ordered, start = table.take(np.argsort(group, kind="stable")), 0
            for number, size in enumerate(np.bincount(group).tolist()):
                if size:
                    groups[number].append(spool.put(ordered.slice(start, size)))
                start += size
        for number in sorted(groups):
            yield _batches(spool, groups[number])


def _batches(spool: Spool, tickets: list[Ticket]) -> Iterator[pa.Table]:
    ends = np.cumsum([size for _, size in tickets]) // _BATCH_BYTES
    for batch in np.split(np.array(tickets), np.flatnonzero(np.diff(ends)) + 1):
        yield pa.concat_tables(map(spool.get, batch.tolist())).combine_chunks()
