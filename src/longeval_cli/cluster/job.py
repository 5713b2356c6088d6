"""The Spark job: the log is parsed and linked once, and then reduced to a summary per filter."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame

from longeval_cli.cluster.counting import count_sessions
from longeval_cli.cluster.files import find_logs
from longeval_cli.cluster.plan import Plan
from longeval_cli.cluster.records import parse_logs, tally
from longeval_cli.cluster.searches import link_records, query_texts
from longeval_cli.cluster.selecting import passing_queries, screened_searches
from longeval_cli.cluster.spark import check_sendable, spark_session, stored
from longeval_cli.cluster.tally import Tally
from longeval_cli.logs.parser import BaseLogParser
from longeval_cli.selection.gate import require_some
from longeval_cli.selection.select import check_click_types, describe
from longeval_cli.selection.summary import Summary
from longeval_cli.support.errors import InputError
from longeval_cli.support.progress import logger, notice


def run_job(
    paths: Iterable[Path | str],
    parser: BaseLogParser,
    plans: Sequence[Plan],
    *,
    master: str | None,
    forgotten: frozenset[str],
    max_errors: int | None,
) -> tuple[Tally, int, list[tuple[Summary, pa.ChunkedArray]]]:
    """What was read, how many distinct searches that is, and what `_summarize` gives per plan."""
    check_sendable(parser, "The parser")
    for plan in plans:
        for classifier in plan.classifiers.values():
            check_sendable(classifier, f"The classifier {classifier.name!r}")
    with spark_session(master) as spark, ExitStack() as stack:
        files = find_logs(spark, paths, stateless=parser.stateless)
        with stored(parse_logs(spark, files, parser)) as records:
            logger.info("Parsing the logs")
            read = tally(records, {kind for plan in plans for kind in plan.filter.click_types})
            _check(read, plans, max_errors)
            logger.info("Linking clicks to searches")
            searches = stack.enter_context(stored(link_records(records, forgotten)))
            distinct = searches.count()
        texts = stack.enter_context(stored(query_texts(searches)))
        return read, distinct, [_summarize(searches, texts, plan) for plan in plans]


def _check(read: Tally, plans: Sequence[Plan], max_errors: int | None) -> None:
    for example in read.examples:
        notice(f"rejected {example}")
    if max_errors is not None and (rejected := sum(read.rejected.values())) > max_errors:
        raise InputError(
            f"{rejected:,} records were rejected, more than {max_errors:,}, so nothing was stored."
        )
    for plan in plans:
        check_click_types(read.types, plan.filter)


def _summarize(
    searches: DataFrame, texts: DataFrame, plan: Plan
) -> tuple[Summary, pa.ChunkedArray]:
    """The gate's summary, and the time at which each of its queries got its spelling."""
    logger.info(f"Selecting by {plan.filter.source}")
    with stored(screened_searches(searches, texts, plan)) as screened:
        funnel, queries = passing_queries(screened, texts, plan)
        require_some(funnel, plan.filter)
        counts = count_sessions(screened, queries)
    selection = describe(plan.filter, plan.parameters)
    return Summary(selection, tuple(funnel), queries.drop_columns("time"), counts), queries["time"]
