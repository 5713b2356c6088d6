"""What commands print: results on standard output; notices and errors on standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from longeval_cli.support.errors import LongevalError, in_options
from longeval_cli.support.terminal import logger

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Note: " if record.levelno > logging.INFO else ""
        click.echo(label + record.getMessage(), err=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notices, and end on an expected failure with a message."""
    handler = _Notices()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    with in_options():
        try:
            yield
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except LongevalError as error:
            click.echo(f"Error: {error}", err=True)
            raise SystemExit(error.exit_code) from error
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(f"Error: {place}{error.strerror or error}", err=True)
            raise SystemExit(1) from error
        finally:
            logger.removeHandler(handler)
            logger.propagate = True


def show(result: Any, as_json: bool, *lines: str) -> None:
    """Print `result` (dataclasses and plain values) as JSON, or else the non-empty lines."""
    if as_json:
        click.echo(json.dumps(result, indent=2, default=_plain))
    else:
        click.echo("\n".join(line for line in lines if line))


def _plain(value: Any) -> Any:
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


def counted(counts: dict[Any, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def totals(**named: dict[str, int]) -> list[str]:
    """A line for each tally that is not empty."""
    return [f"{name}: {sum(n.values()):,} ({counted(n)})" for name, n in named.items() if n]
