"""Write commands.md from `--help`, and python.md from the public names. `make docs` runs this."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

import longeval_cli
from longeval_cli.analysis import choices
from longeval_cli.cli import main

PAGE, PYTHON_PAGE = (Path(__file__).with_name(name) for name in ("commands.md", "python.md"))
INTRODUCTION = """\
# Commands

`make docs` generates this page from `--help`.

Results go to standard output, and notices and progress bars to standard error. The exit status is
0 on success, 1 after an error, and 2 for a wrong command line.
`eval` has [its own](evaluation.md#exit-status).
"""
PYTHON_INTRODUCTION = """\
# Python reference

`make docs` generates this page from the source. Import every name from `longeval_cli`.

- Paths may be text or `Path`. A filter, parser, classifier or source may be an object or its file.
- `db` is the database that `with open_database(url) as db:` gives.
- Queries, qrels, runs and scores may be files, dicts, Arrow tables or data frames, with
  PyTerrier's or ir_measures' column names.
- `to_table()` of a result gives an Arrow table, and `.to_pandas()` of that a data frame. pandas is
  optional.
- An expected failure is a `LongevalError`, and notices go to the logger `longeval_cli`. Both name
  settings as keywords or, in a build, as keys of the collection file.

## The function of each command

| command | function |
|---|---|"""
# Any other command's function has its name. Further ones serve the forms with another result.
FUNCTIONS = {
    "compare": ("compare", "compare_release", "compare_by", "compare_release_by"),
    "convert": ("convert", "import_collection"),
    "eval": ("evaluate",),
    "import": ("import_logs",),
    "import-clicks": ("import_logs",),
    "import-queries": ("import_logs",),
    "report": ("write_report",),
    "retrieve": ("retrieve", "retrieve_engine"),
    "train": ("train", "train_from_export"),
}


def contexts(context: click.Context | None = None) -> Iterator[click.Context]:
    """Of a command, by default `longeval-cli` itself, and of all below it."""
    layout = {"terminal_width": 100, **main.context_settings}
    yield (context := context or click.Context(main, None, main.name, **layout))
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            child = group.get_command(context, name)
            yield from contexts(click.Context(child, context, name, **child.context_settings))


def functions() -> dict[str, tuple[str, ...]]:
    """By command."""
    leaves = (each for each in contexts() if not isinstance(each.command, click.Group))
    commands = (each.command_path.removeprefix(f"{main.name} ") for each in leaves)
    return {c: FUNCTIONS.get(c, (c.replace("-", "_").replace(" ", "_"),)) for c in commands}


def render() -> str:
    sections = (f"## {c.command_path}\n\n```text\n{c.get_help()}\n```\n" for c in contexts())
    return "\n".join([INTRODUCTION, *sections])


def signature(node: ast.FunctionDef, name: str, indent: str = "") -> str:
    """As the source has it, so that the page is the same on every version of Python."""
    for each in ast.walk(node):
        for key in ("annotation", "returns"):
            if isinstance(getattr(getattr(each, key, None), "value", None), str):
                setattr(each, key, ast.parse(getattr(each, key).value, mode="eval").body)
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    returns = f" -> {ast.unparse(node.returns)}" if node.name != "__init__" else ""
    text = f"{indent}{name}({ast.unparse(node.args)}){returns}"
    unbroken = text.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(unbroken, 100, subsequent_indent=f"{indent}    ", break_long_words=False)
    return "\n".join(lines).replace("\0", " ")


def members(node: ast.ClassDef, source: list[str]) -> Iterator[str]:
    for each in node.body:
        if isinstance(each, ast.AnnAssign) and not each.target.id.startswith("_"):
            yield from source[each.lineno - 1 : each.end_lineno]  # with its comment
        elif isinstance(each, ast.FunctionDef) and each.name == "__init__":
            yield signature(each, node.name, "    ")
        elif isinstance(each, ast.FunctionDef) and not each.name.startswith("_"):
            if any("property" in ast.unparse(decorator) for decorator in each.decorator_list):
                yield f"    .{each.name}: {ast.unparse(each.returns)}"
            else:
                yield signature(each, f".{each.name}", "    ")


def entry(name: str, home: object = longeval_cli) -> str:
    value = getattr(home, name)
    source = textwrap.dedent(inspect.getsource(value))
    (node,) = ast.parse(source).body
    if isinstance(node, ast.ClassDef):
        outline = "\n".join([f"class {name}", *members(node, source.splitlines())])
    else:
        outline = signature(node, name)
    parts = [f"### {name}", f"```text\n{outline}\n```", ast.get_docstring(node)]
    if isinstance(node, ast.FunctionDef):
        kind = inspect.unwrap(value).__globals__.get(ast.unparse(node.returns))
        if hasattr(kind, "to_table"):
            about = (inspect.getdoc(kind.to_table) or "an Arrow table.").split("\n\n")[0]
            parts.append(f"`to_table()` of the result: {about[0].lower()}{about[1:]}")
    return "\n\n".join(filter(None, parts))


def render_python() -> str:
    by_command = functions()
    rows = (
        f"| `{command}` | {', '.join(f'[`{name}`](#{name})' for name in names)} |"
        for command, names in by_command.items()
    )
    stages = dict.fromkeys(name for names in by_command.values() for name in names)
    others = [name for name in longeval_cli.__all__ if name not in stages]
    parts = [
        "\n".join([PYTHON_INTRODUCTION, *rows]),
        *map(entry, stages),
        "## The keywords of compare",
        entry("Choices", choices),
        "## Other functions",
        *(entry(name) for name in others if name.islower()),
        "## Classes",
        *(entry(name) for name in others if not name.islower()),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
    PYTHON_PAGE.write_text(render_python(), encoding="utf-8")
