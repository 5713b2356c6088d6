"""Adding up the screened batches of one machine, per query."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.selection.gate import aliases
from longeval_cli.selection.screening import Screened
from longeval_cli.support.columns import Ints, hash_text, numbers, run_starts, total_by


class Totals:
    """Sums of the tallies, and distinct users, per query."""

    def __init__(self, queries: pa.Table, who: str) -> None:
        self._queries, self._who = queries, who
        self._sums: dict[str, Ints] = defaultdict(lambda: np.zeros(queries.num_rows, np.int64))
        self._users: list[Ints] = []
        self._aliases: list[pa.Table] = []
        self._bits = 63 - queries.num_rows.bit_length()

    def add(self, screened: Screened) -> None:
        searches, kept = screened.batch.searches, screened.searches[-1]
        query = numbers(searches["query"])
        for name, values in screened.tallies().items():
            self._sums[name] += total_by(query, values, self._queries.num_rows)
        self._users.append((query.astype(np.int64) << self._bits | self._hash(searches))[kept])
        if self._who == "user_id":
            self._aliases.append(aliases(searches))

    def _hash(self, searches: pa.Table, column: str = "") -> Ints:
        """Two users whose hashes agree count as one, which can only make the gate stricter."""
        hashes = hash_text(searches[column or self._who]) >> np.uint64(64 - self._bits)
        return hashes.astype(np.int64)

    def table(self) -> pa.Table:
        keys = np.concatenate(self._users)
        if self._aliases and (known := aliases(pa.concat_tables(self._aliases))).num_rows:
            user = keys & (1 << self._bits) - 1
            row = numbers(pc.index_in(user, value_set=pa.array(self._hash(known))).fill_null(-1))
            keys += np.where(row < 0, 0, self._hash(known, "known_as")[row] - user)
        keys.sort()
        users = np.bincount(keys[run_starts(keys)] >> self._bits, minlength=self._queries.num_rows)
        columns = dict(zip(self._queries.column_names, self._queries.columns, strict=True))
        return pa.table(columns | {"users": users} | self._sums)
