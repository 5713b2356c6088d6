"""What a database holds."""

from dataclasses import dataclass

import sqlalchemy as sa

from longeval_cli.config.filters import LEVELS
from longeval_cli.store import log, tables, verdicts
from longeval_cli.store.database import Database


@dataclass(frozen=True)
class Status:
    database: str
    counts: dict[str, int]
    verdicts: dict[str, int]
    unfinished_imports: list[str]


def database_status(db: Database) -> Status:
    session = tables.searches.c.session_id
    distinct = {"sessions": sa.func.nullif(session, ""), "queries": tables.spellings.c.query_id}
    counts = {
        name: int(db.execute(sa.select(sa.func.count(column.distinct()))).scalar_one())
        for name, column in distinct.items()
    }
    counts |= {
        "searches": db.count(tables.searches),
        "interactions": sum(log.interaction_types(db).values()),
        "documents": db.count(
            tables.document_fetches, tables.document_fetches.c.version.is_not(None)
        ),
        "training_runs": db.count(tables.training_runs),
    }
    return Status(
        db.name,
        counts,
        dict.fromkeys(LEVELS, 0) | verdicts.verdict_counts(db),
        sorted({path for path, _ in log.unfinished(db)}),
    )
