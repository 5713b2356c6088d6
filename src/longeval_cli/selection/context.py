"""The fields that a log keeps with a search, such as its locale. No release holds their values."""

import json
from collections.abc import Collection
from functools import partial

import pyarrow as pa

from longeval_cli.engine.base import Engine, Step
from longeval_cli.support.errors import some
from longeval_cli.support.progress import notice

_CONTEXT = "coalesce(context, '{}')"
_WANTED = pa.schema({"fields": pa.string(), "value": pa.string()})


def select_by_context(engine: Engine, name: str, field: str, values: Collection[str]) -> None:
    """Name the `dated` searches whose field has one of these values. A missing field is ''."""
    distinct = f"SELECT DISTINCT {_CONTEXT} AS fields FROM dated"
    engine.map("wanted", distinct, partial(_wanted, field, values), _WANTED)
    chosen = f"SELECT search_id AS subject FROM dated SEMI JOIN wanted ON fields = {_CONTEXT}"
    engine.run(Step(name, chosen), keep=True)
    found = engine.fetch("SELECT DISTINCT value FROM wanted")["value"].to_pylist()
    if absent := [value for value in values if value not in found]:
        notice(f"No search within the dates has {some(absent)} as its {field!r}.")


def _wanted(field: str, values: Collection[str], contexts: pa.Table) -> pa.Table:
    rows = (
        {"fields": text, "value": json.loads(text).get(field, "").lower()}
        for text in contexts["fields"].to_pylist()
    )
    return pa.Table.from_pylist([row for row in rows if row["value"] in values], _WANTED)
