"""`aggregate`: from log files to stored summaries, with no search in the database."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli.cluster.plan import plan_for
from longeval_cli.cluster.tally import Tally
from longeval_cli.config.filters import Filter
from longeval_cli.logs.parser import BaseLogParser
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.phases import gate_basis
from longeval_cli.selection.summary import save_summary
from longeval_cli.store import bulk, log
from longeval_cli.store.database import Database
from longeval_cli.store.forgetting import forgotten_digests
from longeval_cli.support.columns import hash_text, rows
from longeval_cli.support.errors import InputError, StaleError
from longeval_cli.support.extras import require


@dataclass(frozen=True)
class AggregatedSnapshot:
    snapshot: str
    funnel: tuple[Step, ...]
    later_rules: list[str]  # applied in the database, once their verdicts are there


@dataclass(frozen=True)
class Aggregated:
    read: Tally
    distinct_searches: int
    snapshots: list[AggregatedSnapshot]


def aggregate(
    db: Database,
    paths: Iterable[Path | str],
    parser: BaseLogParser,
    filters: Sequence[Filter],
    *,
    classifiers: Sequence[Classifier] = (),
    master: str | None = None,
    max_errors: int | None = None,
    replace_log: bool = False,
) -> Aggregated:
    """Run the filters over the logs on Spark, and replace their snapshots' aggregates: all or none.

    A Spark session that is already running is used in place of `master`. A database that holds an
    imported log is refused, unless `replace_log` allows deleting that log.
    """
    if not (paths := list(paths)):
        raise InputError("There is no log to aggregate. Name its files or folders.")
    names = [each.named() for each in filters]
    if len(set(names)) < len(names):
        raise InputError("Two filters have the same `snapshot`. Give each its own name.")
    plans = [plan_for(each, classifiers) for each in filters]
    if not replace_log:
        log.require_no_searches(db)
    require("pyspark", extra="spark")
    from longeval_cli.cluster.job import run_job

    forgotten = forgotten_digests(db)
    read, distinct, results = run_job(
        paths, parser, plans, master=master, forgotten=forgotten, max_errors=max_errors
    )
    snapshots = []
    with db.writing():
        if forgotten_digests(db) != forgotten:
            raise StaleError("A user was forgotten while the job ran. Run `aggregate` again.")
        if replace_log:
            log.clear(db)
        for plan, (summary, times) in zip(plans, results, strict=True):
            name = plan.filter.snapshot
            log.mark_aggregated(db, _spellings(summary.queries, times))
            save_summary(db, name, gate_basis(db, plan.filter), summary)
            snapshots.append(AggregatedSnapshot(name, summary.funnel, [*map(str, plan.later)]))
    return Aggregated(read, distinct, snapshots)


def _spellings(queries: pa.Table, times: pa.ChunkedArray) -> Iterator[bulk.Row]:
    variants = hash_text(queries["query"]).view(np.int64)
    columns = [queries["query_id"], variants, times, queries["query"]]
    return rows(pa.table(columns, ["query_id", "variant", "time", "query"]))
