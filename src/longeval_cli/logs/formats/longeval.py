"""LongEval's JSON lines: searches with `search_id` and `serp`, clicks with `trackId`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json

from longeval_cli.logs import records
from longeval_cli.logs.checks import TIME, TIMESTAMP, convert
from longeval_cli.logs.records import Block, ColumnParser, Interaction, Parsed, Rejection, Search
from longeval_cli.support.arrays import Flags
from longeval_cli.support.columns import among, numbers, whole
from longeval_cli.support.errors import shorten

BLOCK_BYTES = 2 * 2**20
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PLAIN_ID = rf"[0-9a-fA-F]{{32}}|{_UUID}"
_PLAIN_SEARCH_ID = re.compile(rf"(?:{_PLAIN_ID})(?=-)")
_HYPHEN = re.compile("-(?=.)", re.DOTALL)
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
    """`parse` defines the format. Arrow reads the lines that need no second look."""

    stateless, reads_parquet = True, False

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Block]:
        for first, lines, too_long in records.line_blocks(stream, BLOCK_BYTES):
            plain, left = Block(), np.ones(len(lines), bool)
            with suppress(pa.ArrowInvalid):
                plain = _plain_rows(lines, first)
            for _, _, taken in plain.rows:
                left[taken - first] = False
            odd = ((first + n, lines[n]) for n in np.flatnonzero(left).tolist() if lines[n].strip())
            block = records.parse_records(self.parse, odd, name, np.inf)
            yield Block(plain.rows + block.rows, block.others + too_long)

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
        return Search(record.search_id, record.date, record.query, record.serp, user)


def _interaction(record: _Line, user: Any) -> Parsed:
    """`<search id>-<document id>` has several readings if the ids hold hyphens themselves."""
    track = record.track_id
    search, _, doc = track.partition("-") if isinstance(track, str) else ("", "", "")
    if not search or not doc:
        reason = "malformed-track-id"
    elif search == "undefined":
        reason = "undefined-search-id"
    elif track.endswith("-undefined"):
        reason = "undefined-document-id"
    else:
        plain = _PLAIN_SEARCH_ID.match(track)
        cuts = [plain.end()] if plain else [hyphen.start() for hyphen in _HYPHEN.finditer(track)]
        return [
            Interaction(track[:cut], track[cut + 1 :], record.date, record.type, None, user, n > 0)
            for n, cut in enumerate(cuts[:_MAX_READINGS])
        ]
    return Rejection(reason, f"trackId is {shorten(track)}", "interactions")


def _plain_rows(lines: list[str], first: int) -> Block:
    """The searches, and the clicks that have one reading. Or else `ArrowInvalid`."""
    texts = pa.array(lines, pa.string())
    # No object can span two such lines, so with as many objects as lines, each line has one.
    braced = numbers(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}")))
    data = pc.binary_join_element_wise(texts.filter(braced), "", "\n").buffers()[2]
    table = pa_json.read_json(
        pa.BufferReader(data),
        pa_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pa_json.ParseOptions(_schema(lines), unexpected_field_behavior="ignore"),
    )
    if len(table) != braced.sum():
        raise pa.ArrowInvalid("a line holds several objects")
    table.validate(full=True)
    ids, users = (whole(table[name]).cast(pa.string()) for name in ("search_id", "uid"))
    times = convert(table["date"], TIME)[0].cast(TIMESTAMP)
    common = {"time": times, "user_id": pc.if_else(among(users, ["undefined"]), None, users)}
    searches = common | {"search_id": ids, "query": table["query"], "ranking": table["serp"]}
    is_search = numbers(table["trackId"].is_null()) & ~among(ids.fill_null(""), ["", "undefined"])
    clicks, is_click = _split(whole(table["trackId"]))
    clicks |= common | {"type": table["type"]}
    block, at = Block(), first + np.flatnonzero(braced)
    block.add("searches", searches, at, is_search & numbers(times.is_valid()))
    block.add("interactions", clicks, at, is_click & numbers(times.is_valid()))
    return block


def _schema(lines: list[str]) -> pa.Schema:
    """Ids and times are numbers in some logs and text in others, as a few lines show."""
    types = dict.fromkeys(("date", "search_id", "query", "uid", "trackId", "type"), pa.string())
    types["serp"] = pa.list_(pa.string())
    for line in lines[:: 1 + len(lines) // _LINES_SAMPLED]:
        with suppress(msgspec.DecodeError, RecursionError):
            record = _decode(line)
            for name in ("date", "search_id", "uid"):
                if type(getattr(record, name)) is int and types[name] == pa.string():
                    types[name] = pa.int64()
            if type(record.date) is float:
                types["date"] = pa.float64()
            if type(record.serp) is list and record.serp and type(record.serp[0]) is int:
                types["serp"] = pa.list_(pa.int64())
    return pa.schema(types)


def _split(tracks: pa.Array) -> tuple[dict[str, pa.Array], Flags]:
    """The search ids and the document ids, and which tracks have just that reading."""
    parts = pc.split_pattern(tracks, "-")
    if not pc.equal(parts.value_lengths(), 2).false_count:
        search, doc = pc.list_element(parts, 0), pc.list_element(parts, 1)
    else:
        ways = (f"^(?P<s>{_PLAIN_ID})-(?P<d>.+)$", "^(?P<s>[^-]+)-(?P<d>[^-]+)$")
        search, doc = pc.coalesce(*(pc.extract_regex(tracks, way) for way in ways)).flatten()
    odd = among(search.fill_null(""), ["", "undefined"]) | among(doc, [""])
    odd |= numbers(pc.ends_with(tracks, "-undefined").fill_null(True))
    return {"search_id": search, "doc_id": doc}, ~odd
