"""What is computed from a selection and kept: its summary, and training runs."""

from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from longeval_cli.store import bulk
from longeval_cli.store.database import Database
from longeval_cli.store.tables import summaries, training_runs
from longeval_cli.support.files import Json


@dataclass(frozen=True)
class StoredRun:
    run: str
    snapshot: str
    model: str
    pairs: int


def write_summary(
    db: Database, snapshot: str, basis: str, details: Json, parts: dict[str, pa.Table]
) -> None:
    with db.writing():
        db.execute(summaries.delete().where(summaries.c.snapshot == snapshot))
        db.execute(summaries.insert(), snapshot=snapshot, basis=basis, details=details)
        for name, table in parts.items():
            sink = pa.BufferOutputStream()
            options = pa.ipc.IpcWriteOptions(compression="lz4")
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table)
            bulk.write_blob(db, f"summary/{snapshot}/{name}", memoryview(sink.getvalue()))


def summary_details(db: Database, snapshot: str) -> tuple[str, Json] | None:
    """The basis and the details of the snapshot's stored summary."""
    row = db.execute(sa.select(summaries).where(summaries.c.snapshot == snapshot)).first()
    return None if row is None else (row.basis, row.details)


def summarized(db: Database) -> list[str]:
    return sorted(db.execute(sa.select(summaries.c.snapshot)).scalars())


def summary_part(db: Database, snapshot: str, name: str) -> pa.Table:
    return pa.ipc.open_stream(bulk.read_blob(db, f"summary/{snapshot}/{name}")).read_all()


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
