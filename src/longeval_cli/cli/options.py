"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

import longeval_cli as library

Command = Callable[..., Any]

PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)


class _FilterFile(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return library.load_filter(str(super().convert(value, param, ctx)))


FILTER = _FilterFile(exists=True, dir_okay=False)
filter_argument = click.argument("snapshot_filter", metavar="FILTER", type=FILTER)
database_option = click.option(
    "--database-url",
    metavar="URL",
    help="sqlite:///FILE or postgresql://...  "
    "[default: $LONGEVAL_DATABASE_URL, else sqlite:///longeval.sqlite3]",
)


judgments_option = click.option(
    "--judgments",
    metavar="FILE",
    type=FILE,
    multiple=True,
    help="A filled sheet or qrels, graded by people. Repeat it for more.",
)
model_grades_option = click.option(
    "--model-grades",
    metavar="FILE",
    type=FILE,
    multiple=True,
    help="A model's grades or scores, as evidence for the estimates.",
)


def is_given(name: str) -> bool:
    """Whether the command line has this parameter, rather than its default."""
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


def with_database(command: Command) -> Command:
    """Add --database-url, and pass the open database as the first argument."""

    @database_option
    @wraps(command)
    def run(database_url: str | None, **arguments: Any) -> Any:
        with library.open_database(database_url) as db:
            return command(db, **arguments)

    return run
