"""`sql`: a user's SELECT on views of what the database holds."""

import re

import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, AnyFilter, Filter, as_filter
from longeval_cli.engine.base import Step
from longeval_cli.engine.duck import DuckDB, open_duckdb
from longeval_cli.logs.impressions import by_document
from longeval_cli.logs.links import identify_queries
from longeval_cli.logs.records import UNTIMED
from longeval_cli.selection.plan import Plan
from longeval_cli.selection.rules import Check
from longeval_cli.selection.verdicts import before_gate, load_rules, view_for
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.store.results import (
    VERDICTS,
    read_verdicts,
    stored_runs,
    stored_scores,
    verdict_sets,
)
from longeval_cli.support.terminal import notice

_DATED = "($since IS NULL OR {0} >= $since) AND ($until IS NULL OR {0} < $until)"
SEARCHES = Step(
    "searches",
    f"""
    SELECT search_id, make_timestamp(s.time) AS time, query_id, query,
        nullif(user_id, '') AS user_id, nullif(session_id, '') AS session_id, first_rank, ranking,
        json_transform(context, '"MAP(VARCHAR, VARCHAR)"') AS context
    FROM stored_searches s JOIN identified ON spelling = query WHERE {_DATED.format("s.time")}
    """,
)
_STORED = "search_id, time, type, user_id, alternative, dwell, searched"
INTERACTIONS = Step(
    "interactions",
    f"""
    SELECT search_id, make_timestamp(nullif(i.time, {UNTIMED})) AS time, doc_id, type,
        nullif(rank, -1) AS rank, nullif(user_id, '') AS user_id, alternative > 0 AS alternative,
        dwell
    FROM ({by_document("stored_interactions", _STORED)}) i WHERE {_DATED.format("searched")}
    """,
)
QUERIES = Step(
    "queries",
    """
    SELECT query_id, arg_min(spelling, (time, spelling)) AS query,
        make_timestamp(min(time)) AS first_asked
    FROM identified GROUP BY query_id
    HAVING ($since IS NULL AND $until IS NULL) OR query_id IN (SELECT query_id FROM searches)
    """,
)
_NO_SCORES = """
    SELECT '' AS run, '' AS snapshot, '' AS model, '' AS query_id, '' AS doc_id, 0e0 AS score
    WHERE false
"""


def sql(db: Database, statement: str, snapshot_filter: AnyFilter | None = None) -> pa.Table:
    """One SELECT in DuckDB's dialect, on searches, interactions, queries, verdicts and scores.

    A filter narrows these to its dates and its snapshot, and adds the verdicts of the built-in
    classifiers that its rules name. The statement can write nothing, and read no other file.
    """
    chosen = as_filter(snapshot_filter)
    named = set(re.findall(r"\w+", statement.lower()))  # only those views are loaded
    if log.is_aggregated(db) and named & {"searches", "interactions"}:
        notice(f"{db.name} holds what `aggregate` made of a log, and no searches.")
    checks = []
    if "verdicts" in named and chosen.rules and not log.is_aggregated(db):
        checks = load_rules(db, before_gate(db, chosen), *SEARCH_LEVELS, "queries")
    with open_duckdb() as engine:
        if checks or named & {"searches", "interactions", "queries"}:
            view = view_for(db, chosen, (each for check in checks for each in check.classifiers))
            engine.load(view, prefixes=("", "stored_"))
        if "verdicts" in named:
            _verdicts(db, engine, chosen, checks)
        if named & {"searches", "interactions", "queries"}:
            identify_queries(engine, chosen.merge_queries)
            for step in (SEARCHES, INTERACTIONS, QUERIES):
                engine.run(step, {"since": chosen.start, "until": chosen.end})
        if "scores" in named:
            _scores(db, engine, chosen.snapshot)
        return engine.fetch_untrusted(statement)


def _verdicts(db: Database, engine: DuckDB, chosen: Filter, checks: list[Check]) -> None:
    """Those that are stored, and those that the plan gives for the checks."""
    parts = [("", "", "", "FROM no_verdicts")]
    engine.table("no_verdicts", VERDICTS.empty_table())
    for number, found in enumerate(verdict_sets(db)):
        if not chosen.snapshot or found.snapshot in ("", chosen.snapshot):
            engine.table(name := f"stored_verdicts_{number}", read_verdicts(db, found))
            parts.append((found.name, found.level, found.snapshot, f"FROM {name}"))
    plan = Plan(engine, chosen, checks)
    built_in = {(c.level, c.name): c for check in checks for c in reversed(check.classifiers)}
    for number, each in enumerate(built_in.values()):
        computed = f"SELECT subject, label, value::DOUBLE AS value FROM {plan.verdicts(each)}"
        engine.run(Step(name := f"computed_{number}", computed), keep=True)
        parts.append((each.name, each.level, chosen.snapshot, f"FROM {name} WHERE subject <> ''"))
    selects = []
    parameters: dict[str, object] = {}
    for n, (name, level, snapshot, source) in enumerate(parts):
        parameters |= {f"name{n}": name, f"level{n}": level, f"snapshot{n}": snapshot or None}
        selects.append(
            f"SELECT $name{n} AS classifier, $level{n} AS level, "
            f"$snapshot{n}::VARCHAR AS snapshot, * {source}"
        )
    engine.run(Step("verdicts", " UNION ALL BY NAME ".join(selects)), parameters)


def _scores(db: Database, engine: DuckDB, snapshot: str) -> None:
    """Each run's scores file. A column that its model lacks is null."""
    selects = [_NO_SCORES]
    parameters: dict[str, object] = {}
    for n, run in enumerate(stored_runs(db)):
        if snapshot in ("", run.snapshot):
            (file := engine.folder / f"scores-{n}.parquet").write_bytes(stored_scores(db, run.run))
            engine.table(f"scores_{n}", [file])
            parameters |= {f"run{n}": run.run, f"snapshot{n}": run.snapshot, f"model{n}": run.model}
            selects.append(
                f"SELECT $run{n} AS run, $snapshot{n} AS snapshot, $model{n} AS model, * "
                f"FROM scores_{n}"
            )
    engine.run(Step("scores", " UNION ALL BY NAME ".join(selects)), parameters)
