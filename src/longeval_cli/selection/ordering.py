"""A selection's sessions in the order of time, sorted on disk."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from longeval_cli.selection.select import Selected
from longeval_cli.support.columns import Ints, encode, is_empty, numbers
from longeval_cli.support.spool import regrouped

_WINDOW_BYTES = 16 * 2**20


def in_time_order(selected: Selected) -> Iterator[pa.Table]:
    """`Selected.sessions` by (time, search id).

    `session_id` is replaced by `session`: 1, 2, 3, ... in order of appearance, or null.
    """
    size, keys = 0, []
    for table in selected.sessions():
        size += table.nbytes
        keys.append(table.select(["time", "session_id"]))
    if not keys:
        return
    time, session_id = pa.concat_tables(keys).columns
    # The batches come in the order of the search ids, which a stable sort keeps.
    order = np.argsort(numbers(time), kind="stable")
    place, session = np.empty(len(order), np.int64), np.zeros(len(order), np.int64)
    place[order] = np.arange(len(order))
    named = order[~is_empty(session_id)[order]]
    session[named] = encode(session_id.take(named))[0] + 1
    per_window = max(len(order) * _WINDOW_BYTES // max(size, 1), 1)
    del keys, time, session_id, order, named

    def placed() -> Iterator[tuple[pa.Table, Ints]]:
        done = 0
        for table in selected.sessions():
            rows, done = slice(done, done + table.num_rows), done + table.num_rows
            table = table.drop_columns("session_id").append_column("place", [place[rows]])
            table = table.append_column("session", pa.array(session[rows], mask=session[rows] == 0))
            yield table, place[rows] // per_window

    for window in regrouped(placed()):
        table = pa.concat_tables(window)
        yield table.take(np.argsort(numbers(table["place"])))
