"""A command that takes its options as a C program with getopt_long does."""

import getopt
from collections.abc import Collection, Sequence
from typing import Any

import click

GIVEN = "longeval_cli.options"  # the key in `Context.meta` of each (option, value) as given


class _BadUsage(click.UsageError):
    exit_code = 1


class GnuCommand(click.Command):
    """Long options may be cut to a unique prefix, and bad usage ends with status 1.

    A prefix that is unique among the `established` names keeps that meaning, whatever other
    options start with it, so that adding an option breaks nobody's script.
    """

    def __init__(self, *args: Any, established: Collection[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._established = established

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, self._spelled_out(ctx, args))
        except getopt.GetoptError as error:
            raise _BadUsage(f"{error.msg}.", ctx) from error
        except click.UsageError as error:
            raise _BadUsage(error.format_message(), ctx) from error

    def _spelled_out(self, ctx: click.Context, args: Sequence[str]) -> list[str]:
        takes_value = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in option.opts
        }
        long = [name for name in takes_value if name.startswith("--")]
        full = _unique_prefixes(self._established) | {name: name for name in takes_value}
        given, operands = getopt.gnu_getopt(
            list(args),
            "".join(name[1] + ":" * takes_value[name] for name in takes_value if name not in long),
            [name[2:] + "=" * takes_value[full[name]] for name in full if full[name] in long],
        )
        ctx.meta[GIVEN] = [(full[name], value) for name, value in given]
        words = [
            word
            for name, value in ctx.meta[GIVEN]
            for word in ((name, value) if takes_value[name] else (name,))
        ]
        return [*words, "--", *operands]


def _unique_prefixes(names: Collection[str]) -> dict[str, str]:
    return {
        name[:end]: name
        for name in names
        for end in range(len("--x"), len(name))
        if sum(other.startswith(name[:end]) for other in names) == 1
    }
