"""The schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BIG = sa.BigInteger


def create(name: str, keys: dict, values: dict, optional: dict, *, clustered: bool) -> sa.Table:
    return op.create_table(
        name,
        *(sa.Column(n, t, primary_key=True, autoincrement=n == "id") for n, t in keys.items()),
        *(sa.Column(n, t, nullable=False) for n, t in values.items()),
        *(sa.Column(n, t) for n, t in optional.items()),
        sqlite_with_rowid=not clustered,
    )


def texts(*names: str) -> dict:
    return dict.fromkeys(names, TEXT)


def upgrade() -> None:
    state = create("log_state", {"revision": BIG}, {"aggregated": sa.Boolean}, {}, clustered=False)
    op.bulk_insert(state, [{"revision": 0, "aggregated": False}])
    create("unfinished_imports", texts("path", "kind"), {}, {}, clustered=False)
    create("forgotten", texts("digest"), {}, {}, clustered=True)
    create(
        "searches",
        texts("search_id"),
        {
            "time": BIG,
            **texts("query", "user_id", "session_id"),
            "first_rank": sa.Integer,
            "ranking": TEXT,
        },
        {},
        clustered=True,
    )
    create(
        "interactions",
        {**texts("search_id", "doc_id", "type"), "time": BIG},
        {"alternative": sa.Integer, "rank": sa.Integer, "user_id": TEXT},
        {},
        clustered=True,
    )
    create(
        "spellings",
        {"query_id": TEXT, "variant": BIG},
        {"time": BIG, "query": TEXT},
        {},
        clustered=True,
    )
    create(
        "classifications",
        {"id": sa.Integer},
        {
            **texts("level", "name", "snapshot"),
            "parameters": sa.JSON,
            **texts("origin", "recipe"),
            "basis": sa.JSON,
            "complete": sa.Boolean,
            "digest": TEXT,
        },
        {},
        clustered=False,
    )
    create(
        "verdicts",
        {"classification": sa.Integer, "subject": TEXT},
        texts("label"),
        {"value": sa.Double, "confidence": sa.Double},
        clustered=True,
    )
    create("summaries", texts("snapshot"), {"basis": TEXT, "details": sa.JSON}, {}, clustered=False)
    create(
        "training_runs",
        texts("run"),
        {**texts("snapshot", "model"), "pairs": BIG, "details": sa.JSON},
        {},
        clustered=False,
    )
    create(
        "blobs", {"owner": TEXT, "part": sa.Integer}, {"data": sa.LargeBinary}, {}, clustered=False
    )
    create(
        "document_versions",
        texts("version"),
        {"doc_id": TEXT, "details": sa.Text},
        {"title": sa.Text, "abstract": sa.Text, "full_text": sa.Text, "published_at": BIG},
        clustered=False,
    )
    create("document_fetches", texts("doc_id"), texts("status"), texts("version"), clustered=True)
    create("document_candidates", texts("snapshot", "pool", "doc_id"), {}, {}, clustered=True)
    create(
        "snapshot_documents",
        texts("snapshot", "doc_id"),
        {"reason": TEXT, "outdated": sa.Boolean},
        texts("version"),
        clustered=True,
    )
