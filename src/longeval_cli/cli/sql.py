"""sql."""

import csv
import json
import math
import sys
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import click

from longeval_cli.cli.options import FILTER, with_database
from longeval_cli.cli.output import json_option
from longeval_cli.config.filters import Filter
from longeval_cli.selection import inspection
from longeval_cli.store.database import Database
from longeval_cli.support import layout
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError
from longeval_cli.support.progress import notice
from longeval_cli.support.sheets import as_text

_SHOWN = 200


@click.command()
@click.argument("statement")
@click.option(
    "--filter",
    "snapshot_filter",
    type=FILTER,
    help="Only this filter's dates and snapshot, with the built-in verdicts that its rules name.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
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
    result = inspection.sql(db, statement, snapshot_filter)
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
        cells = ([layout.printable(_cell(value)) for value in row] for row in rows(result[:_SHOWN]))
        click.echo(layout.table([*map(layout.printable, names)], cells, left=len(names)))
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
