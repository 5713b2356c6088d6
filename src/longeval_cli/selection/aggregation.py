"""`aggregate`: from log files to stored summaries on Spark, with no search in the database."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from longeval_cli.config.filters import GATE_LEVELS, AnyFilter, Filter, as_filter
from longeval_cli.engine.contract import Engine, Step
from longeval_cli.logs.logfiles import Paths, listed
from longeval_cli.logs.merger import forgotten_digests
from longeval_cli.logs.parsers import AnyParser, as_parser
from longeval_cli.logs.steps import SPELLINGS, clean
from longeval_cli.selection import summaries
from longeval_cli.selection.classifiers import registry
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier, SqlClassifier
from longeval_cli.selection.funnel import Remaining, require_some
from longeval_cli.selection.plan import Check, Plan, classifiers_of
from longeval_cli.selection.verdicts import gate_digest
from longeval_cli.store import cache, log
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
    ORDER BY total DESC, name
"""
_DAYS = f"SELECT DISTINCT floor(time / {DAY})::BIGINT AS day FROM searches"
# A review sheet may know a merged query by any of its spellings.
_SPELLINGS = """
    SELECT min(struct_pack(t := time, s := spelling)).s AS query, min(time) AS time
    FROM identified SEMI JOIN selected USING (query_id)
    GROUP BY query_id, CASE WHEN $merged THEN spelling END
"""
_BY_ROW = (RowClassifier.verdicts, SqlClassifier.verdicts)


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
    classifiers: registry.AnyClassifiers = (),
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
    parser, classifiers = as_parser(parser), registry.as_classifiers(classifiers)
    if not (paths := listed(paths)):
        raise InputError("There is no log to aggregate. Name its files or folders.")
    if len({each.named() for each in filters}) < len(filters):
        raise InputError("Two filters have the same `snapshot`. Give each its own name.")
    checks = {each: _checks(each, classifiers) for each in filters}
    if not replace_log:
        log.require_no_searches(db)
    require("pyspark", extra="spark")
    require("sqlglot", extra="spark")
    from longeval_cli.engine.spark import check_sendable, open_spark
    from longeval_cli.logs.executors import parse_logs

    check_sendable(parser, "The parser")
    for each in classifiers_of(check for some in checks.values() for check in some):
        check_sendable(each, f"The classifier {each.name!r}")
    forgotten, made, snapshots = forgotten_digests(db), [], []
    with open_spark(master) as engine:
        logger.info("Parsing the logs")
        parse_logs(engine, paths, parser)
        read = _totals(engine, filters, max_errors)
        clean(engine, forgotten, acted_on=True)
        for name in ("interactions", "searches"):  # or every later step would clean them again
            engine.run(Step(name, f"SELECT * FROM {name}"), keep=True)
        engine.run(SPELLINGS, keep=True)
        distinct = engine.fetch("SELECT count(*) AS n FROM searches")["n"][0].as_py()
        names = choose(sorted(engine.fetch(_DAYS)["day"].to_pylist())) if choose else None
        for whole in (each for each in filters if names is None or each.snapshot in names):
            logger.info(f"Selecting by {whole.source}")
            on_queries = {c.rule.classifier for c in checks[whole] if c.rule.level == "queries"}
            early = whole.with_query_rules_on(on_queries)
            summary = Plan(engine, early, checks[whole]).summary()
            require_some(summary.funnel, whole.source)
            spellings = engine.fetch(_SPELLINGS, {"merged": bool(whole.merge_queries)})
            made.append((early, summary, spellings))
            later = [str(rule) for rule in whole.rules if rule not in early.rules]
            snapshots.append(AggregatedSnapshot(whole.snapshot, summary.funnel, later))
    with db.writing():
        if forgotten_digests(db) != forgotten:
            raise StaleError("A user was forgotten while the job ran. Run `aggregate` again.")
        if replace_log:
            log.clear(db)
        for early, summary, spellings in made:
            log.mark_aggregated(db, spellings)
            summaries.keep_summary(db, early, gate_digest(db, early), summary)
            for scope in {early.snapshot, ""}:  # verdicts on the earlier summary go stale
                cache.clear(db, f"verdicts/queries/{scope}/")
    return Aggregated(read, distinct, snapshots)


def _checks(snapshot_filter: Filter, given: Sequence[Classifier]) -> list[Check]:
    """A query rule whose classifier is not at hand, or does not read the log, is left for later."""
    summaries.require_click_types(snapshot_filter)
    available = [*given, *registry.built_ins_for(snapshot_filter, given)]
    checks: list[Check] = []
    for rule in snapshot_filter.rules_at(*GATE_LEVELS):
        named = (each for each in available if each.name == rule.classifier)
        readers = [each for each in named if each.level == rule.level and "log" in each.inputs]
        if len(readers) > 1:
            problem = "and two classifiers have that name. Rename one."
        elif not readers and rule.level != "queries":
            problem = "which is not a built-in one. Add --classifier FILE."
        elif any(type(each).verdicts not in _BY_ROW for each in readers):
            problem = (
                "which cannot be distributed: it looks at the whole log in one process. "
                "Write it as a RowClassifier, or use `import` and `classify` on one machine."
            )
        else:
            checks += (Check(rule, each.parameters(), classifiers=(each,)) for each in readers)
            continue
        source = snapshot_filter.source
        raise InputError(f"{source}: the rule `{rule}` needs {rule.classifier!r}, {problem}")
    return checks


def _totals(engine: Engine, filters: Sequence[Filter], max_errors: int | None) -> Totals:
    """Add up the parsers' notes, and refuse logs that the filters cannot be run on."""
    click_types = [kind for each in filters for kind in each.click_types]
    click_types += [kind for each in filters if each.strong for kind in each.strong.types]
    notes = engine.fetch(_NOTES, {"click_types": click_types}).to_pylist()
    found: dict[str, dict[str, int]] = {n: {} for n in ("read", "types", "skipped", "rejected")}
    for row in notes:
        if row["note"] == "understood":
            raise InputError(
                f"No line of {row['name']} could be read. Most likely it is in another format "
                f"than --parser reads. For example: {row['example']}"
            )
        found[row["note"]][row["name"]] = row["total"]
    for example in (examples := [row["example"] for row in notes if row["example"]]):
        notice(f"rejected {example}")
    if max_errors is not None and (rejected := sum(found["rejected"].values())) > max_errors:
        raise InputError(
            f"{rejected:,} records were rejected, more than {max_errors:,}, so nothing was stored."
        )
    for each in filters:
        summaries.check_click_types(found["types"], each)
    read = found.pop("read")
    return Totals(read.get("records", 0), read.get("searches", 0), **found, examples=examples)
