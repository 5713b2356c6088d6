"""The failures that users are expected to meet, and the words in which they are told.

A message says what is wrong, where, and what to do. It names a setting as the command line does,
as in "use --discretizer any-click", and `worded` puts that into the terms of whoever called: a
keyword in Python, a key of the collection file during a build. A whole command (one that starts
with `longeval-cli` or stands in backticks) and quoted text stay as they are.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches


class LongevalError(Exception):
    """The parent of every expected failure. The command line shows it without a traceback."""

    exit_code = 1

    def __str__(self) -> str:
        return worded(super().__str__())


class InputError(LongevalError):
    """A file or a setting cannot be used as it is."""


class PluginError(LongevalError):
    """A user's Python file failed, or does not define what it should."""


class StaleError(LongevalError):
    """An earlier stage has not run, or its result is out of date."""


class EmptySelectionError(LongevalError):
    """A filter selects nothing."""


class DatabaseError(LongevalError):
    """The database cannot be reached, read or written."""


class ClusterError(LongevalError):
    """Spark did not start, or its job failed."""


class MissingExtraError(LongevalError):
    """An optional dependency is not installed."""


# The options whose keyword is not simply their name with underscores.
KEYWORDS = {
    "--by": "label",
    "--classifier": "classifiers",
    "--filter": "snapshot_filter",
    "--from": "layout",
    "--labels-from": "snapshot",
    "--model": "models",
    "--param": "parameters",
    "--query-label": "query_labels",
    "--remove-document": "remove_documents",
    "--remove-query": "remove_queries",
}
_VALUES = "all|any-click|clax|clicks|native|new|permutation|shared|threshold|tira|zero"
_OPTION = re.compile(
    r"""`[^`\n]*`|(?<!\w)'[^'\n]*'|"[^"\n]*"|(?:longeval-cli|RUN\.\.\.) .*"""
    r"|(?<![^\s(])(?P<option>--[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)"
    # What follows it: a placeholder, which goes, or a value. A last word without a stop is one.
    rf"(?: (?:DIR|FILE|NAME|TEXT|URL|[KN]|(?P<value>{_VALUES}|[A-Z]\w+|\S*\w$))\b)?"
)

# Not context variables, which the threads that fetch and retrieve would not inherit.
_keys: list[Mapping[str, str]] = []
_command_lines: list[None] = []


def worded(message: str) -> str:
    """The message with each option in the caller's terms."""
    for keys in _keys:
        message = _as_keys(message, keys)
    return message if _command_lines else _OPTION.sub(_as_keyword, message)


def _as_keyword(found: re.Match[str]) -> str:
    if not (option := found["option"]):
        return found[0]
    value = f'"{found["value"]}"' if found["value"] else ""
    return f"`{KEYWORDS.get(option, option[2:].replace('-', '_'))}={value}`"


def _as_keys(message: str, keys: Mapping[str, str]) -> str:
    def as_key(found: re.Match[str]) -> str:
        if not (key := keys.get(found["option"])):
            return found[0]
        if not found["value"]:
            return f"`{key}`"
        section, _, name = key.rpartition(".")
        setting = f"{name}: {found['value']}"
        return f"`{section}: {{{setting}}}`" if section else f"`{setting}`"

    return _OPTION.sub(as_key, message)


@contextmanager
def in_options() -> Iterator[None]:
    """The caller is the command line, so options stay options."""
    _command_lines.append(None)
    try:
        yield
    finally:
        _command_lines.pop()


@contextmanager
def in_keys(keys: Mapping[str, str]) -> Iterator[None]:
    """The settings come from a file, which has these keys for these options."""
    _keys.append(keys)
    try:
        yield
    except LongevalError as error:  # which is read after the block has ended
        error.args = tuple(_as_keys(a, keys) if isinstance(a, str) else a for a in error.args)
        raise
    finally:
        _keys.remove(keys)


def _word_notice(record: logging.LogRecord) -> bool:
    record.msg, record.args = worded(record.getMessage()), ()
    return True


logging.getLogger("longeval_cli").addFilter(_word_notice)


def one_of(wrong: str, choices: Iterable[str]) -> str:
    """The end of a message about a name that is not among `choices`."""
    choices = sorted(choices)
    close = get_close_matches(wrong.lower(), choices, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Choose from: {', '.join(choices)}."


def some(values: Iterable[object], limit: int = 3, width: int = 80) -> str:
    """The first few of `values`, for a message."""
    shown: list[str] = []
    for value in values:
        if len(shown) == limit:
            return ", ".join([*shown, "..."])
        shown.append(shorten(value, width))
    return ", ".join(shown)


def shorten(value: object, limit: int = 80) -> str:
    """`repr(value)`, cut so that a huge value cannot flood a message."""
    text = repr(value[:limit] if isinstance(value, str | bytes) else value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
