"""The log moves from rows into Parquet segments, summaries into the cache, and members into blobs.

It all happens in the caller's one transaction. The rows enter as an import's do, so a later
revision that changes the segments must keep this working.
"""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from alembic import op

from longeval_cli.store import bulk, cache, documents, log, results, segments
from longeval_cli.store.database import Database
from longeval_cli.support.files import fingerprint

revision = "0002"
down_revision = "0001"

TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
PAGE = 10_000
BUILT_INS = {
    "IsBooleanClassifier": "is-boolean",
    "WordCountClassifier": "word-count",
    "ClicksClassifier": "clicks",
    "SearchBurstClassifier": "bot",
    "ClickDelayClassifier": "click-delay",
}


def create(name: str, key: str, **values: sa.types.TypeEngine) -> None:
    columns = (sa.Column(n, t, nullable=False) for n, t in values.items())
    op.create_table(name, sa.Column(key, TEXT, primary_key=True), *columns)


def pages(db: Database, name: str) -> Iterator[pa.Table]:
    """By key, since PostgreSQL's driver would fetch a whole result at once."""
    table = sa.Table(name, sa.MetaData(), autoload_with=db.connection)
    keys = list(table.primary_key)
    statement = first = sa.select(table).order_by(*keys).limit(PAGE)
    while len(page := bulk.read(db, statement)):
        yield page
        last = (sa.literal(page[key.name][-1].as_py(), key.type) for key in keys)
        statement = first.where(sa.tuple_(*keys) > sa.tuple_(*last))


def to_table(schema: pa.Schema, columns: list[pa.ChunkedArray]) -> pa.Table:
    """The columns that 0.1.0 lacked, which come last, are null."""
    nulls = (pa.nulls(len(columns[0]), kind) for kind in schema.types[len(columns) :])
    return pa.table([*columns, *nulls], schema=schema)


def move_log(db: Database) -> None:
    from longeval_cli.logs.merger import open_merger  # slow to load, and a new database needs none

    with open_merger(db) as merger:
        for page in pages(db, "searches"):
            joined = page["ranking"]
            rankings = pc.split_pattern(pc.if_else(pc.equal(joined, ""), None, joined), " ")
            columns = [*page.columns[:-1], rankings.fill_null([])]
            merger.add("searches", to_table(segments.SEARCHES, columns).combine_chunks())
        for page in pages(db, "interactions"):
            merger.add("interactions", to_table(segments.INTERACTIONS, page.columns))
        for name in ("searches", "interactions"):
            op.drop_table(name)  # first, so that the segments can take its space
        merger.merge()


def screen_aggregate(db: Database, key: str, old: str) -> str | None:
    """The gate now finds more personal data, and the log is not at hand to apply it to.

    Returns the aggregate's new digest, unless it lost a query.
    """
    from longeval_cli.selection import counts, funnel, personal_data, summary

    entry = cache.get(db, key, old)
    described = {k: v for k, v in entry.details["selection"].items() if k != "classifiers"}
    if described["privacy"]["personal_data"] == "keep":
        return old
    tables = dict(entry.parts)
    queries = tables.pop("queries")
    keep = ~personal_data.personal(queries["query"])
    *before, gate = entry.details["funnel"]
    steps = tuple(funnel.Remaining(**step) for step in before)
    kept = summary.Summary({}, steps, queries, counts.Counts(**tables)).narrowed(gate["step"], keep)
    digest = fingerprint(described, personal_data.VERSION)
    details = entry.details | {"funnel": [*map(vars, kept.funnel)]}
    cache.put(db, key, digest, details, {"queries": kept.queries, **vars(kept.counts)})
    return digest if keep.all() else None


def move_verdicts(db: Database, counter: int, gates: dict[str, str]) -> None:
    """Sets that were current get their inputs' digest in the cache. The others stay stale."""
    for found in results.verdict_sets(db):
        basis, digest = found.basis, None
        recipes = {fingerprint("0.1.0", k, "", found.parameters): v for k, v in BUILT_INS.items()}
        if name := recipes.get(found.recipe):  # now computed when a rule needs it
            is_global = basis.get("dates", [None, None]) == [None, None] and not found.snapshot
            declared = replace(
                found, basis=basis | {"built_in": name}, digest=f"{name} {is_global}", complete=True
            )
            results.write_verdicts(db, declared, results.VERDICTS.empty_table())
        elif "documents" in basis:
            digest = fingerprint(basis["documents"])
        elif "summary" in basis:
            digest = gates.get(basis["summary"])
        elif basis.get("log") == counter and "clicks" not in basis:
            digest = fingerprint(segments.view(db, *basis.get("dates", [None, None])).digest)
        if digest:
            cache.put(db, f"verdicts/{found.level}/{found.snapshot}/{found.name}", digest, {})


def move_members(db: Database) -> None:
    create("selections", "snapshot", digest=TEXT)
    old = sa.Table("snapshot_documents", sa.MetaData(), autoload_with=db.connection)
    for snapshot in db.execute(sa.select(old.c.snapshot).distinct()).scalars().all():
        rows = db.execute(old.select().filter_by(snapshot=snapshot).order_by("doc_id")).mappings()
        documents.save_members(db, snapshot, pa.Table.from_pylist([*rows], documents.MEMBERS))
    db.execute(  # an unfinished refresh now takes any answer that is stored
        "DELETE FROM document_fetches "
        "WHERE doc_id IN (SELECT doc_id FROM snapshot_documents WHERE outdated)"
    )
    op.drop_table(old.name)
    texts = dict.fromkeys(("first_id", "versions", "sha256"), TEXT)
    create("document_shards", "recipe", **texts, fields=sa.JSON, data=sa.LargeBinary)


def upgrade() -> None:
    db = op.get_context().config.attributes["database"]
    counter, aggregated = db.execute("SELECT revision, aggregated FROM log_state").one()
    op.drop_table("log_state")
    state = op.create_table("log_state", sa.Column("aggregated", sa.Boolean, nullable=False))
    op.bulk_insert(state, [{"aggregated": False}])
    create(
        "segments",
        "digest",
        kind=TEXT,
        period=TEXT,
        size=sa.BigInteger,
        days=sa.JSON,
        types=sa.JSON,
    )
    create("cache", "key", digest=TEXT, details=sa.JSON)
    if any(db.execute(f"SELECT 1 FROM {t} LIMIT 1").first() for t in ("searches", "interactions")):
        move_log(db)
    else:
        op.drop_table("searches")
        op.drop_table("interactions")
    gates = {}  # from what 0.1.0 noted of a summary in its verdicts, to the summary's digest
    if aggregated:
        spellings = [segments.SPELLINGS.empty_table()]
        spellings += (page.select(["query", "time"]) for page in pages(db, "spellings"))
        log.mark_aggregated(db, pa.concat_tables(spellings))
        db.execute("INSERT INTO cache SELECT 'summary/' || snapshot, basis, details FROM summaries")
        for key, old in db.execute("SELECT key, digest FROM cache").all():
            if new := screen_aggregate(db, key, old):
                gates[fingerprint(counter, old)] = new
    else:  # they are made again from the log
        db.execute("DELETE FROM blobs WHERE substr(owner, 1, 8) = 'summary/'")
    move_members(db)
    move_verdicts(db, counter, gates)
    op.drop_table("spellings")
    op.drop_table("summaries")
