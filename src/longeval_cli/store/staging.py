"""Adding to the log. Rows wait in temporary tables, and enter in one sorted transaction.

Of different rows under one key the least stays, comparing the columns in order. That is the
earliest, and it does not depend on the order in which the rows arrive. Of two searches at one
moment, one with results comes first, so that its clicks are kept.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import sqlalchemy as sa

from longeval_cli.store import bulk, forgetting, log, tables
from longeval_cli.store.database import Database

# Alternative readings of an interaction wait apart, so that they are not counted as records.
_TARGETS = {
    "spellings": tables.spellings,
    "searches": tables.searches,
    "interactions": tables.interactions,
    "alternatives": tables.interactions,
}


@dataclass(frozen=True)
class Merged:
    new: int = 0
    known: int = 0
    conflicts: int = 0
    forgotten: int = 0


class Staging:
    def __init__(self, db: Database, stack: ExitStack) -> None:
        self._db = db
        self._counts = dict.fromkeys(_TARGETS, 0)
        self._tables = {
            kind: stack.enter_context(bulk.scratch(db, f"staged_{kind}", target.columns))
            for kind, target in _TARGETS.items()
        }

    def add(self, kind: str, rows: list[bulk.Row]) -> None:
        if rows:
            with self._db.grouped():
                bulk.load(self._db, self._tables[kind], rows)
            self._counts[kind] += len(rows)

    def lacks_stored_rows(self) -> bool:
        """Whether the log holds a search or an interaction that is not among the waiting rows."""
        for target in (tables.searches, tables.interactions):
            staged = (self._tables[kind].name for kind in _TARGETS if _TARGETS[kind] is target)
            others = " EXCEPT ".join(f"SELECT * FROM {name}" for name in (target.name, *staged))
            if self._db.count(target) and self._db.execute(f"{others} LIMIT 1").first():
                return True
        return False

    def merge(self) -> dict[str, Merged]:
        with self._db.writing():
            log.require_searches(self._db)  # a cluster's job may have ended meanwhile
            dropped = forgetting.drop_forgotten(self._db, self._tables)
            self._counts = {kind: self._counts[kind] - dropped[kind] for kind in _TARGETS}
            return {kind: replace(self._merge(kind), forgotten=dropped[kind]) for kind in _TARGETS}

    def _merge(self, kind: str) -> Merged:
        db, target, staged = self._db, _TARGETS[kind], self._tables[kind].name
        if not self._counts[kind]:
            return Merged()
        new = db.execute(
            f"INSERT INTO {target.name} SELECT * FROM {staged} WHERE true "
            f"ORDER BY {_listed(target.primary_key)} ON CONFLICT DO NOTHING"
        ).rowcount
        conflicts, replaced = self._settle(target, staged) if new < self._counts[kind] else (0, 0)
        if (new or replaced) and kind != "spellings":
            log.note_change(db)
        if new and not db.is_sqlite:
            db.execute(f"ANALYZE {target.name}")
        return Merged(new, self._counts[kind] - new - conflicts, conflicts)

    def _settle(self, target: sa.Table, staged: str) -> tuple[int, int]:
        """Let staged rows that differ from the stored ones compete: (how many, how many won)."""
        db, key = self._db, _listed(target.primary_key)
        rest = [column for column in target.columns if not column.primary_key]
        with bulk.scratch(db, "rivals", target.columns):
            rivals = db.execute(
                f"INSERT INTO rivals SELECT DISTINCT s.* FROM {staged} s JOIN {target.name} t "
                f"USING ({key}) WHERE ({_listed(rest, 's.')}) <> ({_listed(rest, 't.')})"
            ).rowcount
            if not rivals:
                return 0, 0
            with ExitStack() as stack:
                if target is tables.searches:
                    stack.enter_context(log.respelling(db, _CONTESTED_QUERIES))
                return rivals, db.execute(
                    f"INSERT INTO {target.name} SELECT {_listed(target.columns)} FROM ("
                    f"SELECT *, row_number() OVER (PARTITION BY {key} "
                    f"ORDER BY {_precedence(rest)}) "
                    f"AS place FROM rivals) ranked WHERE place = 1 ON CONFLICT ({key}) "
                    f"DO UPDATE SET ({_listed(rest)}) = ({_listed(rest, 'excluded.')}) "
                    f"WHERE ({_precedence(rest, 'excluded.')}) "
                    f"< ({_precedence(rest, target.name + '.')})"
                ).rowcount


_CONTESTED_QUERIES = (
    "SELECT query FROM rivals UNION SELECT t.query FROM rivals JOIN searches t USING (search_id)"
)


def _listed(columns: Iterable[sa.Column[object]], prefix: str = "") -> str:
    return ", ".join(prefix + column.name for column in columns)


def _precedence(columns: list[sa.Column[object]], prefix: str = "") -> str:
    terms = [prefix + column.name for column in columns]
    if "ranking" in (column.name for column in columns):
        terms.insert(1, f"{prefix}ranking = ''")
    return ", ".join(terms)


@contextmanager
def staging(db: Database) -> Iterator[Staging]:
    with db.sorting(), ExitStack() as stack:
        yield Staging(db, stack)
