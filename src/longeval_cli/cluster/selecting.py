"""The filter's rules and the privacy gate. Only the queries that pass reach the driver."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from longeval_cli.cluster.plan import Plan
from longeval_cli.cluster.searches import as_linked
from longeval_cli.cluster.sessions import matching_sessions
from longeval_cli.cluster.spark import Tables, mapped
from longeval_cli.config.filters import SEARCH_LEVELS, Rule
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier
from longeval_cli.selection.classifiers.behaviour import ClicksClassifier
from longeval_cli.selection.classifiers.rows import interaction_rows, result_rows
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.gate import final_totals, narrow
from longeval_cli.selection.rules import Check, check_from
from longeval_cli.selection.screening import LEFT_OUT, screen
from longeval_cli.store.log import SEARCHES
from longeval_cli.store.verdicts import VERDICTS
from longeval_cli.support.columns import numbers, whole

_QUERIES = pa.schema(
    [
        ("query_id", pa.string()),
        ("query", pa.string()),
        *((name, pa.int64()) for name in ("searches", "users", "clicks", *LEFT_OUT, "time")),
    ]
)
_STEPS = pa.schema(
    [("step", pa.string()), ("place", pa.int64()), ("remaining", pa.list_(pa.int64()))]
)


def screened_searches(searches: DataFrame, texts: DataFrame, plan: Plan) -> DataFrame:
    """A row per search within the dates, with its tallies; `clicked` is null unless it remains."""
    start, end = plan.filter.start, plan.filter.end
    dated = searches.where(f.col("time") >= start) if start is not None else searches
    dated = dated.where(f.col("time") < end) if end is not None else dated
    flagged = dated
    for number, rule in enumerate(plan.filter.rules_at("sessions")):
        classifier = plan.classifiers[rule]
        seen = dated if "dates" in classifier.inputs else searches
        matching = matching_sessions(seen, rule, classifier)
        flagged = flagged.join(
            matching.withColumn(f"matches_{number}", f.lit(True)), "session_id", "left"
        )
    if plan.filter.rules_at("results"):  # their classifiers see the query's one spelling
        flagged = flagged.drop("query").join(texts.drop("time"), "query_id")
    schema = pa.schema(
        [
            *(field for field in SEARCHES if field.name != "query"),
            *((name, pa.string()) for name in ("query_id", "known_as")),
            ("clicked", pa.list_(pa.int16())),
            *((name, pa.int32()) for name in _tallies(plan)),
        ]
    )
    return mapped(flagged, partial(_screen, plan), schema)


def _tallies(plan: Plan) -> list[str]:
    steps = range(len(plan.filter.rules_at(*SEARCH_LEVELS)) + 1)
    kinds = ("searches", "clicks")
    return ["with_repeats", *LEFT_OUT, *(f"{kind}_{step}" for step in steps for kind in kinds)]


def _screen(plan: Plan, tables: Tables) -> Tables:
    for table in tables:
        batch, queries = as_linked(table)
        checks = [
            Check(rule, {}, pc.unique(table["session_id"].filter(table[f"matches_{number}"])))
            for number, rule in enumerate(plan.filter.rules_at("sessions"))
        ]
        for rule in plan.filter.rules_at("results", "interactions"):
            rows = result_rows if rule.level == "results" else interaction_rows
            checks.append(_check(rule, plan.classifiers[rule], rows(batch, queries)))
        screened = screen(batch, plan.filter.click_types, checks)
        sessions = screened.sessions()
        row = pc.index_in(table["search_id"], value_set=whole(sessions["search_id"]))
        added = screened.tallies() | {
            "with_repeats": ClicksClassifier.per_search(screened),
            "clicked": sessions["clicked"].take(row),
        }
        yield pa.table({name: table[name] for name in table.column_names} | added)


def _check(rule: Rule, classifier: Classifier, rows: pa.Table) -> Check:
    if isinstance(classifier, ClicksClassifier):
        return check_from(rule, {}, classifier.judge(rows["id"], numbers(rows["with_repeats"])))
    assert isinstance(classifier, RowClassifier)
    return check_from(rule, {}, pa.concat_tables([VERDICTS.empty_table(), *classifier.judge(rows)]))


def passing_queries(
    screened: DataFrame, texts: DataFrame, plan: Plan
) -> tuple[list[Step], pa.Table]:
    """The funnel, and `Summary.queries` with the `time` of each query's earliest search."""
    sums = screened.groupBy("query_id").agg(*(f.sum(name).alias(name) for name in _tallies(plan)))
    totals = sums.join(_users(screened, plan), "query_id", "left").fillna({"users": 0})
    schema = pa.unify_schemas([_QUERIES, _STEPS])
    found = mapped(totals.join(texts, "query_id"), partial(_narrow, plan), schema).toArrow()
    funnel: dict[tuple[int, str], np.ndarray] = {}
    for row in found.filter(found["step"].is_valid()).select(_STEPS.names).to_pylist():
        key = row["place"], row["step"]
        funnel[key] = funnel.get(key, 0) + np.array(row["remaining"])
    steps = [Step(name, *funnel[place, name].tolist()) for place, name in sorted(funnel)]
    queries = found.filter(found["step"].is_null()).select(_QUERIES.names).sort_by("query_id")
    return steps or [Step("dates", 0, 0, 0)], queries.combine_chunks()


def _users(screened: DataFrame, plan: Plan) -> DataFrame:
    who = f.col(f"{plan.filter.privacy.count_by}_id")
    kept = screened.where(f"searches_{len(plan.filter.rules_at(*SEARCH_LEVELS))} > 0")
    if plan.filter.privacy.count_by == "user":  # as `gate.aliases` has it
        named = screened.where("known_as IS NOT NULL").groupBy("user_id")
        kept = kept.join(named.agg(f.min("known_as").alias("alias")), "user_id", "left")
        who = f.coalesce("alias", who)
    return kept.groupBy("query_id").agg(f.count_distinct(who).alias("users"))


def _narrow(plan: Plan, tables: Tables) -> Tables:
    """The queries that pass, and last the partition's share of the funnel."""
    funnel: list[Step] = []
    remaining = np.int64(0)
    for totals in tables:
        rows = totals.rename_columns({"query_id": "id", "query": "text"})
        rules = plan.filter.rules_at("queries")
        checks = [_check(rule, plan.classifiers[rule], rows) for rule in rules]
        funnel, keep = narrow(totals, plan.filter, checks)
        remaining += np.array([(step.queries, step.searches, step.clicks) for step in funnel])
        yield final_totals(totals, plan.filter).append_column("time", totals["time"]).filter(keep)
    if funnel:
        names = [step.step for step in funnel]
        yield pa.table([names, range(len(names)), remaining.tolist()], schema=_STEPS)
