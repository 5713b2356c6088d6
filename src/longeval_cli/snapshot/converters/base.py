"""What the targets share."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.errors import InputError, shorten
from longeval_cli.files import Json, write_text
from longeval_cli.snapshot.opening import Snapshot


@dataclass(frozen=True)
class Job:
    """One snapshot to write into `folder`."""

    snapshot: Snapshot
    folder: Path
    earlier: Mapping[str, Snapshot]  # by the name of their folders beside this one, earliest first


def texts_as_keys(snapshot: Snapshot) -> dict[str, str]:
    """The queries, for a target that has no query ids and would merge equal texts."""
    owners: dict[str, str] = {}
    for query_id, text in snapshot.queries.items():
        if (owner := owners.setdefault(text, query_id)) != query_id:
            raise InputError(
                f"The queries {owner} and {query_id} of {snapshot.name} are both {shorten(text)}. "
                "This target knows a query by its text, and would mix their labels. "
                "Choose a target that keeps ids, such as beir."
            )
    return snapshot.queries


def write_json_lines(path: Path, records: Iterable[Json]) -> None:
    with write_text(path) as stream:
        stream.writelines(_dumps(record) + "\n" for record in records)


def write_json_list(path: Path, head: Json, key: str, items: Iterable[Json]) -> None:
    """Write `head` with the list `key` at its end, one item a line, without holding the list."""
    with write_text(path) as stream:
        stream.write(_dumps({**head, key: []}).removesuffix("]}"))
        for place, item in enumerate(items):
            stream.write((",\n" if place else "\n") + _dumps(item))
        stream.write("\n]}\n")


_dumps = json.JSONEncoder(ensure_ascii=False).encode
