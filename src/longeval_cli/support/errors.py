"""The failures that users are expected to meet. Each says what is wrong, where, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class LongevalError(Exception):
    """The parent of every expected failure. The command line shows it without a traceback."""

    exit_code = 1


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
