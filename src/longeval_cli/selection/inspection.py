"""`sql`: a user's SELECT on views of what the database holds."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from longeval_cli.config.filters import GATE_LEVELS, AnyFilter, as_filter
from longeval_cli.engine.contract import Step
from longeval_cli.engine.duck import DuckDB, open_duckdb
from longeval_cli.logs.impressions import by_document
from longeval_cli.logs.links import identify_queries
from longeval_cli.logs.records import UNTIMED
from longeval_cli.selection.plan import Check, Plan, classifiers_of
from longeval_cli.selection.verdicts import before_gate, load_rules, view_for
from longeval_cli.store import log, results
from longeval_cli.store.database import Database
from longeval_cli.support.terminal import notice

_Source = tuple[str, tuple[str, ...]]  # a table of the engine, and what is true of all its rows

_DATED = "($since IS NULL OR {0} >= $since) AND ($until IS NULL OR {0} < $until)"
_STORED = "search_id, time, type, user_id, alternative, dwell, searched"
_LOG_VIEWS = {
    "searches": f"""
        SELECT search_id, make_timestamp(s.time) AS time, query_id, query,
            nullif(user_id, '') AS user_id, nullif(session_id, '') AS session_id, first_rank,
            ranking, json_transform(context, '"MAP(VARCHAR, VARCHAR)"') AS context
        FROM stored_searches s JOIN identified ON spelling = query WHERE {_DATED.format("s.time")}
    """,
    "interactions": f"""
        SELECT search_id, make_timestamp(nullif(i.time, {UNTIMED})) AS time, doc_id, type,
            nullif(rank, -1) AS rank, nullif(user_id, '') AS user_id,
            alternative > 0 AS alternative, dwell
        FROM ({by_document("stored_interactions", _STORED)}) i WHERE {_DATED.format("searched")}
    """,
    "queries": """
        SELECT query_id, arg_min(spelling, (time, spelling)) AS query,
            make_timestamp(min(time)) AS first_asked
        FROM identified GROUP BY query_id
        HAVING ($since IS NULL AND $until IS NULL) OR query_id IN (SELECT query_id FROM searches)
    """,
}
_NO_SCORES = "(SELECT '' AS query_id, '' AS doc_id, 0e0 AS score WHERE false)"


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
    if "verdicts" in named and not log.is_aggregated(db):
        checks = load_rules(db, before_gate(db, chosen), *GATE_LEVELS)
    with open_duckdb() as engine:
        if checks or named & _LOG_VIEWS.keys():
            engine.load(view_for(db, chosen, classifiers_of(checks)), prefixes=("", "stored_"))
        if "verdicts" in named:
            sources = [*_stored_verdicts(db, engine, chosen.snapshot)]
            if checks:
                sources += _computed_verdicts(Plan(engine, chosen, checks), checks)
            _unite(engine, "verdicts", ("classifier", "level", "snapshot"), sources)
        if named & _LOG_VIEWS.keys():
            identify_queries(engine, chosen.merge_queries)
            for name, view in _LOG_VIEWS.items():
                engine.run(Step(name, view), {"since": chosen.start, "until": chosen.end})
        if "scores" in named:
            runs = _scores(db, engine, chosen.snapshot)
            _unite(engine, "scores", ("run", "snapshot", "model"), runs)
        return engine.fetch_untrusted(statement)


def _stored_verdicts(db: Database, engine: DuckDB, snapshot: str) -> Iterator[_Source]:
    engine.table("no_verdicts", results.VERDICTS.empty_table())
    yield "no_verdicts", ("", "", "")
    sets = results.sets_for(db, snapshot) if snapshot else results.verdict_sets(db)
    for n, found in enumerate(sets):
        engine.table(f"set_{n}", results.read_verdicts(db, found))
        yield f"set_{n}", (found.name, found.level, found.snapshot)


def _computed_verdicts(plan: Plan, checks: list[Check]) -> Iterator[_Source]:
    """Of a snapshot's own built-in and a global one, the first."""
    built_ins = {(each.level, each.name): each for each in reversed(classifiers_of(checks))}
    for n, each in enumerate(built_ins.values()):
        given = f"SELECT subject, label, value::DOUBLE AS value FROM {plan.verdicts(each)}"
        plan.engine.run(Step(f"computed_{n}", f"{given} WHERE subject <> ''"), keep=True)
        yield f"computed_{n}", (each.name, each.level, plan.filter.snapshot)


def _scores(db: Database, engine: DuckDB, snapshot: str) -> Iterator[_Source]:
    yield _NO_SCORES, ("", "", "")
    for n, run in enumerate(results.stored_runs(db)):
        if snapshot in ("", run.snapshot):
            (file := engine.folder / f"scores-{n}").write_bytes(results.stored_scores(db, run.run))
            engine.table(f"scores_{n}", [file])
            yield f"scores_{n}", (run.run, run.snapshot, run.model)


def _unite(engine: DuckDB, view: str, columns: Sequence[str], sources: Iterable[_Source]) -> None:
    """Each source's rows, after its texts for the `columns`. What a source lacks is null."""
    selects, parameters = [], {}
    for n, (table, texts) in enumerate(sources):
        parameters[f"texts{n}"] = [*texts]
        own = (f"nullif($texts{n}[{i}], '') AS {name}" for i, name in enumerate(columns, 1))
        selects.append(f"SELECT {', '.join(own)}, * FROM {table}")
    engine.run(Step(view, " UNION ALL BY NAME ".join(selects)), parameters)
