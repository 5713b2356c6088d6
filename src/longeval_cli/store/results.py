"""What is computed and kept: training runs with their scores, and classifiers' verdicts."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass

import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.store import bulk
from longeval_cli.store.database import Database
from longeval_cli.store.tables import classifications, training_runs, verdicts
from longeval_cli.support import columns
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json

VERDICTS = bulk.schema(list(verdicts.columns)[1:])


@dataclass(frozen=True)
class StoredRun:
    run: str
    snapshot: str
    model: str
    pairs: int


def write_run(db: Database, run: StoredRun, details: Json, scores: bytes) -> None:
    with db.writing():
        db.execute(training_runs.delete().where(training_runs.c.run == run.run))
        db.execute(training_runs.insert(), **vars(run), details=details)
        bulk.write_blob(db, f"scores/{run.run}", scores)


def stored_runs(db: Database) -> list[StoredRun]:
    row = training_runs.c
    statement = sa.select(row.run, row.snapshot, row.model, row.pairs)
    return [StoredRun(*run) for run in db.execute(statement.order_by(row.snapshot, row.model))]


def stored_scores(db: Database, run: str) -> bytes:
    """The run's scores file."""
    if not (data := bulk.read_blob(db, f"scores/{run}")):
        raise InputError(f"{db.name} has no training run {shorten(run)}. `stored_runs` lists them.")
    return data


def delete_runs(db: Database) -> int:
    runs = stored_runs(db)
    for each in runs:
        bulk.delete_blobs(db, f"scores/{each.run}")
    db.execute(training_runs.delete())
    return len(runs)


@dataclass(frozen=True)
class VerdictSet:
    """One classifier's verdicts for one snapshot, or for all of them if `snapshot` is empty."""

    level: str
    name: str
    snapshot: str
    parameters: Json
    origin: str  # what to give to --classifier to compute them again
    recipe: str  # changes with the classifier's code or parameters
    basis: Json  # the inputs that they depend on, as those were
    complete: bool
    digest: str

    @property
    def key(self) -> str:
        """Of the cache, which has the digest of the inputs that they came from."""
        return f"verdicts/{self.level}/{self.snapshot}/{self.name}"


def verdict_sets(db: Database, **equal: str) -> list[VerdictSet]:
    fields = list(classifications.columns)[1:]
    statement = sa.select(*fields).filter_by(**equal).order_by(*fields[:3])
    return [VerdictSet(*row) for row in db.execute(statement)]


def sets_for(db: Database, snapshot: str, **equal: str) -> list[VerdictSet]:
    """The snapshot's own, then the global ones."""
    scopes = dict.fromkeys([snapshot, ""])
    return [found for scope in scopes for found in verdict_sets(db, snapshot=scope, **equal)]


def _id(found: VerdictSet) -> sa.ScalarSelect[int]:
    equal = {"level": found.level, "name": found.name, "snapshot": found.snapshot}
    return sa.select(classifications.c.id).filter_by(**equal).scalar_subquery()


def read_verdicts(db: Database, found: VerdictSet, *only: str) -> pa.Table:
    wanted = (verdicts.c[name] for name in only or VERDICTS.names)
    return bulk.read(db, sa.select(*wanted).filter_by(classification=_id(found)))


def write_verdicts(db: Database, new: VerdictSet, table: pa.Table) -> None:
    """Replace the set's verdicts by `table`, which is sorted by subject."""
    with db.writing():
        db.execute(verdicts.delete().filter_by(classification=_id(new)))
        db.execute(classifications.delete().filter_by(id=_id(new).correlate(None)))
        owner = db.execute(sa.select(sa.func.max(classifications.c.id))).scalar() or 0
        db.execute(classifications.insert(), id=(owner := owner + 1), **asdict(new))
        owned = table.add_column(0, "classification", pa.repeat(owner, table.num_rows))
        bulk.load(db, verdicts, columns.rows(owned))


def delete_subjects(db: Database, subjects: Iterable[str]) -> None:
    for chunk in bulk.chunks(subjects, 500):
        db.execute(verdicts.delete().where(verdicts.c.subject.in_(chunk)))


def empty_levels(db: Database, levels: Collection[str]) -> None:
    """The sets' records stay, so that a rule on one says which classifier to run again."""
    owners = sa.select(classifications.c.id).where(classifications.c.level.in_(levels))
    db.execute(verdicts.delete().where(verdicts.c.classification.in_(owners)))


def verdict_counts(db: Database) -> dict[str, int]:
    level = classifications.c.level
    joined = classifications.join(verdicts, verdicts.c.classification == classifications.c.id)
    statement = sa.select(level, sa.func.count()).select_from(joined).group_by(level)
    return {row[0]: row[1] for row in db.execute(statement)}
