"""Write commands.md from the command line's own help. `make docs` runs this."""

from collections.abc import Iterator
from pathlib import Path

import click

from longeval_cli.cli import main

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
# Commands

`make docs` generates this page from `--help`.

Results go to standard output, and notices and progress bars to standard error. The exit status is
0 on success, 1 after an error, and 2 for a wrong command line.
`eval` has [its own](evaluation.md#exit-status).
"""


def sections(command: click.Command, context: click.Context) -> Iterator[str]:
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (child := command.get_command(context, name)) and not child.hidden:
                inner = click.Context(child, context, name, **child.context_settings)
                yield from sections(child, inner)


def render() -> str:
    context = click.Context(main, None, main.name, terminal_width=100, **main.context_settings)
    return "\n".join([INTRODUCTION, *sections(main, context)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
