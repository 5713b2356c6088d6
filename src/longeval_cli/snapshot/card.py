"""The Markdown that goes with snapshots, from `templates/`.

A card is made from public manifests alone, so it can reveal no more than they do.
"""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined
from msgspec import UNSET
from msgspec.structs import astuple

from longeval_cli.snapshot import manifest as spec
from longeval_cli.snapshot.contents import MAKERS
from longeval_cli.snapshot.originals import LAYOUTS
from longeval_cli.support.terminal import table


def render(template: str, **values: object) -> str:
    """Without its last line end. Users' text must pass the filter `code` or `table`."""
    return _TEMPLATES.get_template(template).render(values).rstrip("\n")


def _source(name: str) -> str:
    """A line that starts with `%` is a statement, and one that ends in a backslash goes on."""
    text = (files(__package__) / "templates" / name).read_text("utf-8")
    return re.sub(r"(?m)^% (.*)\n", r"{% \1 %}", text).replace("\\\n", "")


def _table(rows: Iterable[Sequence[object]], *header: str) -> str:
    """As a code block. No row can close it, since each is one line and ends in a figure."""
    return f"```text\n{table(header, ([_one_line(first), *rest] for first, *rest in rows))}\n```"


def _one_line(text: object) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def _code(text: object) -> str:
    """A code span, in which Markdown reads no markup, HTML or link."""
    line = _one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


_TEMPLATES = Environment(loader=FunctionLoader(_source), undefined=StrictUndefined)
_TEMPLATES.filters |= {"code": _code, "table": _table, "row": astuple, "figure": "{:,}".format}
_TEMPLATES.globals |= {"spec": spec, "UNSET": UNSET, "MAKERS": MAKERS, "LAYOUTS": LAYOUTS}
