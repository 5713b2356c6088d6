"""Arguments and options that several commands share."""

import re
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

import longeval_cli as library

Command = Callable[..., Any]
F = TypeVar("F", bound=Command)

PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)


def option(names: str, help: str, type: Any = None, **settings: Any) -> Callable[[F], F]:
    """Declared as in `-m --measure measures NAME ...`: spellings, a keyword if it differs, a
    placeholder, and dots if it repeats. With no placeholder, type or default, it is a flag.

    A collection in place of `type` holds the choices.
    """
    words = names.split()
    if words[-1] == "...":
        words, settings["multiple"] = words[:-1], True
        help = re.sub(r"(?=  \[default)|$", " Repeatable.", help, count=1)
    if words[-1][0].isupper():
        settings["metavar"] = words.pop()
    elif type is None and "default" not in settings:
        settings["is_flag"] = True
    kind = click.Choice(type) if isinstance(type, Collection) else type
    return click.option(*words, help=help, type=kind, **settings)


class _FilterFile(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return library.load_filter(str(super().convert(value, param, ctx)))


FILTER = _FilterFile(exists=True, dir_okay=False)
filter_argument = click.argument("snapshot_filter", metavar="FILTER", type=FILTER)
database_option = option(
    "--database-url URL",
    "sqlite:///FILE or postgresql://...  "
    "[default: $LONGEVAL_DATABASE_URL, else sqlite:///longeval.sqlite3]",
)
parser_option = option(
    "--parser TEXT",
    "One of longeval, ubi, yandex; a mapping (.yaml) or SQL (.sql) file; or a Python file.",
    required=True,
)
judgments_option = option("--judgments ...", "A filled sheet or qrels, graded by people.", FILE)
model_grades_option = option("--model-grades ...", "A model's grades, for the estimates.", FILE)


def names_in(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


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
