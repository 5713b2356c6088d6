"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from longeval_cli.config.filters import load_filter

Command = Callable[..., Any]

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)


class _FilterFile(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return load_filter(str(super().convert(value, param, ctx)))


FILTER = _FilterFile(exists=True, dir_okay=False)
filter_argument = click.argument("snapshot_filter", metavar="FILTER", type=FILTER)
database_option = click.option(
    "--database-url",
    metavar="URL",
    help="sqlite:///FILE or postgresql://...  "
    "[default: $LONGEVAL_DATABASE_URL, else sqlite:///longeval.sqlite3]",
)


def with_database(command: Command) -> Command:
    """Add --database-url, and pass the open database as the first argument."""

    @database_option
    @wraps(command)
    def run(database_url: str | None, **arguments: Any) -> Any:
        from longeval_cli.store.database import open_database

        with open_database(database_url) as db:
            return command(db, **arguments)

    return run
