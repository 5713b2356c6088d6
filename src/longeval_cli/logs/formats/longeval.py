"""LongEval's JSON lines: searches with `search_id` and `serp`, clicks with `trackId`."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.logs.batches import Block, ColumnParser, Rows, json_blocks, read_json
from longeval_cli.logs.checks import micros
from longeval_cli.logs.records import Interaction, Parsed, Rejection, Search
from longeval_cli.support.columns import numbers, whole
from longeval_cli.support.errors import shorten

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PLAIN_ID = rf"[0-9a-fA-F]{{32}}|{_UUID}"
_PLAIN_SEARCH_ID = re.compile(rf"(?:{_PLAIN_ID})(?=-)")
_LINES_SAMPLED = 50
_MAX_READINGS = 32


class _Line(msgspec.Struct, gc=False, rename={"track_id": "trackId"}):
    date: Any = None
    search_id: Any = None
    query: Any = None
    serp: Any = None
    uid: Any = None
    track_id: Any = None
    type: Any = None


_decode = msgspec.json.Decoder(_Line).decode


class LongEvalParser(ColumnParser):
    stateless, reads_parquet = True, False

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Callable[[], Block]]:
        return json_blocks(stream, _rows)

    def parse(self, line: str) -> Parsed:
        try:
            record = _decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            return Rejection("invalid-json", str(error))
        user = None if record.uid == "undefined" else record.uid
        if record.track_id is not None:
            return _interaction(record, user)
        if record.search_id is None and record.query is None:
            return Rejection("invalid-search-record", "it has neither `search_id` nor `trackId`")
        if record.search_id == "undefined":
            return Rejection("undefined-search-id", "the search id is 'undefined'", "searches")
        serp = () if record.serp is None else record.serp
        return Search(record.search_id, record.date, record.query, serp, user, user)


def _interaction(record: _Line, user: Any) -> Parsed:
    track = record.track_id
    search, _, doc = track.partition("-") if isinstance(track, str) else ("", "", "")
    if not search or not doc:
        reason = "malformed-track-id"
    elif search == "undefined":
        reason = "undefined-search-id"
    elif track.endswith("-undefined"):
        reason = "undefined-document-id"
    elif "-" not in doc:
        return Interaction(search, doc, record.date, record.type, None, user)
    else:
        return [
            Interaction(track[:cut], track[cut + 1 :], record.date, record.type, None, user, n > 0)
            for n, cut in enumerate(_cuts(track))
        ]
    return Rejection(reason, f"trackId is {shorten(track)}", "interactions")


def _cuts(track: str) -> list[int]:
    """Where `<search id>-<document id>` may divide, when the ids hold hyphens themselves."""
    if plain := _PLAIN_SEARCH_ID.match(track):
        return [plain.end()]
    return [hyphen.start() for hyphen in re.finditer("-(?=.)", track)][:_MAX_READINGS]


def _rows(lines: pa.Array) -> Rows:
    table = read_json(lines, _schema(lines))
    is_click = numbers(table["trackId"].is_valid())
    user = whole(table["uid"]).cast(pa.string())
    common = {"time": micros(whole(table["date"])), "user_id": _defined(user)}
    searches = {"search_id": _defined(whole(table["search_id"]).cast(pa.string()))}
    searches |= {"query": table["query"], "ranking": table["serp"]}
    clicks = pa.table(common | {"type": table["type"], "track": table["trackId"]}).filter(is_click)
    search, doc = _split(whole(clicks["track"]))
    clicks = clicks.append_column("search_id", search).append_column("doc_id", doc)
    return {
        "searches": (pa.table(common | searches).filter(~is_click), np.flatnonzero(~is_click)),
        "interactions": (clicks, np.flatnonzero(is_click)),
    }


def _schema(lines: pa.Array) -> pa.Schema:
    """Ids and times are numbers in some logs and text in others, as a few lines show."""
    types = dict.fromkeys(("date", "search_id", "query", "uid", "trackId", "type"), pa.string())
    types["serp"] = pa.list_(pa.string())
    for line in lines[:: 1 + len(lines) // _LINES_SAMPLED].to_pylist():
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            record = _decode(line)
            for name in ("date", "search_id", "uid"):
                if type(getattr(record, name)) is int and types[name] == pa.string():
                    types[name] = pa.int64()
            if type(record.date) is float:
                types["date"] = pa.float64()
            if type(record.serp) is list and record.serp and type(record.serp[0]) is int:
                types["serp"] = pa.list_(pa.int64())
    return pa.schema(types)


def _split(tracks: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The search id and the document id, which is null unless there is just one reading."""
    parts = pc.split_pattern(tracks, "-")
    if (numbers(pc.list_value_length(parts)) == 2).all():
        search, doc = pc.list_element(parts, 0), pc.list_element(parts, 1)
    else:
        ways = (f"^(?P<s>{_PLAIN_ID})-(?P<d>.+)$", "^(?P<s>[^-]+)-(?P<d>[^-]+)$")
        search, doc = pc.coalesce(*(pc.extract_regex(tracks, way) for way in ways)).flatten()
    odd = pc.or_(pc.is_in(search, pa.array(["", "undefined"])), pc.ends_with(tracks, "-undefined"))
    return search, pc.if_else(odd, None, doc)


def _defined(ids: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(ids, "undefined"), None, ids)
