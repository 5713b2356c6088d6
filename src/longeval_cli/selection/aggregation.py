"""`aggregate`: from log files to stored summaries on Spark, with no search in the database."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from longeval_cli.config.filters import SEARCH_LEVELS, AnyFilter, Filter, as_filter
from longeval_cli.engine.base import Engine, Step
from longeval_cli.logs.logfiles import Paths, listed
from longeval_cli.logs.merger import forgotten_digests
from longeval_cli.logs.reader import AnyParser, as_parser
from longeval_cli.logs.steps import SPELLINGS, clean
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier, SqlClassifier
from longeval_cli.selection.classifiers.registry import (
    AnyClassifiers,
    as_classifiers,
    built_ins_for,
)
from longeval_cli.selection.funnel import Remaining, require_some
from longeval_cli.selection.plan import Plan
from longeval_cli.selection.rules import Check, up_to_gate
from longeval_cli.selection.summaries import check_click_types, require_click_types, save_aggregate
from longeval_cli.selection.summary import Summary
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, StaleError
from longeval_cli.support.plugins import require
from longeval_cli.support.terminal import logger, notice
from longeval_cli.support.times import DAY

# At most 100 names of each kind, as a broken parser may make any number. Click types come first.
_NOTES = """
    SELECT note, name, total, example FROM (
        SELECT note, name, sum(count) AS total, min(example) AS example FROM notes GROUP BY ALL)
    WHERE note <> 'understood' OR (total = 0 AND example IS NOT NULL)
    QUALIFY row_number() OVER (
        PARTITION BY note ORDER BY list_contains($click_types, name) DESC, total DESC, name) <= 100
"""
_DAYS = f"SELECT DISTINCT floor(time / {DAY})::BIGINT AS day FROM searches"
# A review sheet may know a merged query by any of its spellings.
_SPELLINGS = """
    SELECT min(struct_pack(t := time, s := spelling)).s AS query, min(time) AS time
    FROM identified SEMI JOIN chosen USING (query_id)
    GROUP BY query_id, CASE WHEN $merged THEN spelling END
"""


@dataclass(frozen=True)
class Totals:
    """What was read, repeats included."""

    records: int
    searches: int
    types: dict[str, int]  # of the interactions
    skipped: dict[str, int]
    rejected: dict[str, int]
    examples: list[str]


@dataclass(frozen=True)
class AggregatedSnapshot:
    snapshot: str
    funnel: tuple[Remaining, ...]
    later_rules: list[str]  # applied in the database, once their verdicts are there


@dataclass(frozen=True)
class Aggregated:
    read: Totals
    distinct_searches: int
    snapshots: list[AggregatedSnapshot]


def aggregate(
    db: Database,
    paths: Paths,
    parser: AnyParser,
    filters: AnyFilter | Iterable[AnyFilter],
    *,
    classifiers: AnyClassifiers = (),
    master: str | None = None,
    max_errors: int | None = None,
    replace_log: bool = False,
    choose: Callable[[list[int]], Collection[str]] | None = None,
) -> Aggregated:
    """Run the filters over the logs on Spark, and replace their snapshots' aggregates: all or none.

    A Spark session that is already running is used in place of `master`. A database that holds an
    imported log is refused, unless `replace_log` allows deleting that log. `choose` is given the
    days that have a search, counted from 1970, and names the snapshots to make.
    """
    filters = [*map(as_filter, [filters] if isinstance(filters, AnyFilter) else filters)]
    parser, classifiers = as_parser(parser), as_classifiers(classifiers)
    if not (paths := listed(paths)):
        raise InputError("There is no log to aggregate. Name its files or folders.")
    if len({each.named() for each in filters}) < len(filters):
        raise InputError("Two filters have the same `snapshot`. Give each its own name.")
    gates = [_gate(each, classifiers) for each in filters]
    if not replace_log:
        log.require_no_searches(db)
    require("pyspark", extra="spark")
    require("sqlglot", extra="spark")
    from longeval_cli.engine.spark import check_sendable, open_spark
    from longeval_cli.logs.executors import parse_logs

    check_sendable(parser, "The parser")
    for each in (c for _, checks in gates for check in checks for c in check.classifiers):
        check_sendable(each, f"The classifier {each.name!r}")
    forgotten = forgotten_digests(db)
    with open_spark(master) as engine:
        logger.info("Parsing the logs")
        parse_logs(engine, paths, parser)
        read = _totals(engine, filters, max_errors)
        clean(engine, forgotten, acted_on=True)
        for name in ("interactions", "searches"):  # or every later step would clean them again
            engine.run(Step(name, f"SELECT * FROM {name}"), keep=True)
        engine.run(SPELLINGS, keep=True)
        distinct = engine.fetch("SELECT count(*) AS n FROM searches")["n"][0].as_py()
        if choose:
            names = choose(sorted(engine.fetch(_DAYS)["day"].to_pylist()))
            filters = [each for each in filters if each.snapshot in names]
            gates = [gate for gate in gates if gate[0].snapshot in names]
        results = [_summarize(Plan(engine, *gate)) for gate in gates]
    snapshots = []
    with db.writing():
        if forgotten_digests(db) != forgotten:
            raise StaleError("A user was forgotten while the job ran. Run `aggregate` again.")
        if replace_log:
            log.clear(db)
        for whole, (early, _), (summary, spellings) in zip(filters, gates, results, strict=True):
            log.mark_aggregated(db, spellings)
            save_aggregate(db, early, summary)
            later = [str(rule) for rule in whole.rules if rule not in early.rules]
            snapshots.append(AggregatedSnapshot(early.snapshot, summary.funnel, later))
    return Aggregated(read, distinct, snapshots)


def _gate(snapshot_filter: Filter, given: Sequence[Classifier]) -> tuple[Filter, list[Check]]:
    """The filter up to its privacy gate, and those rules with their classifiers.

    A query rule whose classifier is not at hand, or does not read the log, is left for later.
    """
    require_click_types(snapshot_filter)
    available = [*given, *built_ins_for(snapshot_filter, given)]
    checks = []
    for rule in snapshot_filter.rules_at(*SEARCH_LEVELS, "queries"):
        needs = f"{snapshot_filter.source}: the rule `{rule}` needs {rule.classifier!r}"
        named = [each for each in available if each.name == rule.classifier]
        readers = [each for each in named if each.level == rule.level and "log" in each.inputs]
        if named and all(each.level != rule.level for each in named):
            level = named[0].level
            raise InputError(f"{needs}, which classifies {level}. Move the rule under `{level}:`.")
        if len(readers) > 1:
            raise InputError(f"{needs}, and two classifiers have that name. Rename one.")
        if not readers and rule.level == "queries":
            continue
        if not readers:
            raise InputError(f"{needs}, which is not a built-in one. Add --classifier FILE.")
        if all(type(readers[0]).verdicts is not k.verdicts for k in (RowClassifier, SqlClassifier)):
            raise InputError(
                f"{needs}, which cannot be distributed: it looks at the whole log in one process. "
                "Write it as a RowClassifier, or use `import` and `classify` on one machine."
            )
        checks.append(Check.of(rule, readers[0]))
    early = (check.rule.classifier for check in checks if check.rule.level == "queries")
    return up_to_gate(snapshot_filter, early), checks


def _totals(engine: Engine, filters: Sequence[Filter], max_errors: int | None) -> Totals:
    """Add up the parsers' notes, and refuse logs that the filters cannot be run on."""
    click_types = [kind for each in filters for kind in each.click_types]
    click_types += [kind for each in filters if each.strong for kind in each.strong.types]
    notes = engine.fetch(_NOTES, {"click_types": click_types})
    found: dict[str, dict[str, int]] = {n: {} for n in ("read", "types", "skipped", "rejected")}
    examples = []
    for row in notes.sort_by([("total", "descending"), ("name", "ascending")]).to_pylist():
        if row["note"] == "understood":
            raise InputError(
                f"No line of {row['name']} could be read. Most likely it is in another format "
                f"than --parser reads. For example: {row['example']}"
            )
        found[row["note"]][row["name"]] = row["total"]
        examples += [row["example"]] if row["example"] else []
    for example in examples:
        notice(f"rejected {example}")
    if max_errors is not None and (rejected := sum(found["rejected"].values())) > max_errors:
        raise InputError(
            f"{rejected:,} records were rejected, more than {max_errors:,}, so nothing was stored."
        )
    for each in filters:
        check_click_types(found["types"], each)
    read = found.pop("read")
    return Totals(read.get("records", 0), read.get("searches", 0), **found, examples=examples)


def _summarize(plan: Plan) -> tuple[Summary, pa.Table]:
    """The gate's summary, and the earliest spellings of its queries with their times."""
    logger.info(f"Selecting by {plan.filter.source}")
    summary = plan.summary()
    require_some(summary.funnel, plan.filter)
    return summary, plan.engine.fetch(_SPELLINGS, {"merged": bool(plan.filter.merge_queries)})
