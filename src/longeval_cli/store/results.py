"""Training runs, with their scores."""

from dataclasses import dataclass

import sqlalchemy as sa

from longeval_cli.store import bulk
from longeval_cli.store.database import Database
from longeval_cli.store.tables import training_runs
from longeval_cli.support.files import Json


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
    return bulk.read_blob(db, f"scores/{run}")


def delete_runs(db: Database) -> int:
    runs = stored_runs(db)
    for each in runs:
        bulk.delete_blobs(db, f"scores/{each.run}")
    db.execute(training_runs.delete())
    return len(runs)
