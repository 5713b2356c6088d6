"""classify, aggregate and sql."""

import csv
import json
import math
import sys
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli.options import FILTER, POSITIVE, option, parser_option, with_database
from longeval_cli.cli.output import counted, json_option, show, totals
from longeval_cli.config.filters import Filter
from longeval_cli.selection.classifiers.registry import BUILT_IN
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.store.database import Database
from longeval_cli.support import terminal
from longeval_cli.support.columns import ROWS_AT_ONCE, rows
from longeval_cli.support.errors import InputError
from longeval_cli.support.sheets import as_text
from longeval_cli.support.terminal import notice, printable

_SHOWN = 200
_BUILT_IN = f"one of: {', '.join(BUILT_IN)}"


@click.command()
@option(
    "--classifier classifiers TEXT ...",
    f"A Python file, a review sheet, or {_BUILT_IN}.",
)
@option("--filter snapshot_filter", "Classify for this snapshot only.", FILTER)
@option("--batch-size", "Rows at a time.", POSITIVE, default=ROWS_AT_ONCE)
@option("--limit", "As a trial, give only this many verdicts each.", POSITIVE)
@json_option
@with_database
def classify(db: Database, as_json: bool, **options: Any) -> None:
    """Give the verdicts that a filter's rules test.

    With --filter alone, runs the built-in classifiers that its rules name.
    """
    if not options["classifiers"] and not options["snapshot_filter"]:
        raise click.UsageError("Give --classifier, --filter, or both.")
    results = library.classify(db, **options)
    rows = [(r.name, r.level, counted(r.commonest_labels), r.verdicts) for r in results]
    table = terminal.table(("classifier", "level", "commonest labels", "verdicts"), rows, left=3)
    show(results, as_json, table if results else "The filter names no built-in classifier to run.")


@click.command()
@click.argument("paths", nargs=-1, required=True)
@parser_option
@option("--filter filters ...", "A snapshot's filter.", FILTER, required=True)
@option("--classifier classifiers TEXT ...", "A Python file with classifiers that the rules name.")
@option("--master URL", "Spark's master.  [default: spark-submit's, else local[*]]")
@option("--max-errors", "Store nothing if more records are bad.", click.IntRange(0))
@json_option
@with_database
def aggregate(db: Database, as_json: bool, **options: Any) -> None:
    """Import, classify and filter on Spark, and store only the summary.

    PATHS are files, folders, patterns or URLs that Spark can read. Review, `train`, documents
    and `export snapshot` then go on as after `import` and `classify`.
    """
    result = library.aggregate(db, **options)
    read = result.read
    lines = [
        f"Read {read.records:,} records.",
        f"searches: {read.searches:,}, of which {result.distinct_searches:,} are kept as distinct",
    ]
    lines += totals(interactions=read.types, skipped=read.skipped, rejected=read.rejected)
    for each in result.snapshots:
        lines.append(f"\n{each.snapshot}\n{funnel_table(each.funnel)}")
        lines += (f"Still to apply, after `classify`: {rule}" for rule in each.later_rules)
    show(result, as_json, *lines)


@click.command()
@click.argument("statement")
@option(
    "--filter snapshot_filter",
    "Only its dates and snapshot, with its rules' verdicts.",
    FILTER,
)
@option("--csv as_csv", "Print the result as CSV.")
@json_option
@with_database
def sql(
    db: Database, statement: str, snapshot_filter: Filter | None, as_csv: bool, as_json: bool
) -> None:
    """Look into the database with a SELECT, in DuckDB's dialect.

    The views are searches, interactions, queries, verdicts and scores. "DESCRIBE searches" lists
    the columns of one.
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    result = library.sql(db, statement, snapshot_filter)
    names = result.column_names
    if as_json and (twice := [name for name in names if names.count(name) > 1]):
        raise InputError(f"Two columns are named {twice[0]!r}. Rename one with AS.")
    if as_json:
        records = (json.dumps(_plain(dict(zip(names, row, strict=True)))) for row in rows(result))
        click.echo("[" + ",\n ".join(records) + "]")
    elif as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(map(as_text, names))
        writer.writerows([as_text(_cell(value)) for value in row] for row in rows(result))
    else:
        cells = ([printable(_cell(value)) for value in row] for row in rows(result[:_SHOWN]))
        click.echo(terminal.table([*map(printable, names)], cells, left=len(names)))
        if result.num_rows > _SHOWN:
            notice(f"These are {_SHOWN} of {result.num_rows:,} rows. --csv and --json print all.")


def _cell(value: Any) -> Any:
    plain = _plain(value)
    if isinstance(plain, list | dict):
        return json.dumps(plain, ensure_ascii=False)
    return "" if plain is None else plain


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Decimal):  # as DuckDB's sums are
        return int(value) if value == int(value) else float(value)
    if isinstance(value, datetime) and not value.tzinfo:
        return f"{value.isoformat()}Z"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
