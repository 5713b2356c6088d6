"""LongEval's JSON lines: searches with `search_id` and `serp`, clicks with `trackId`."""

import re
from typing import Any

import msgspec

from longeval_cli.logs.parser import BaseLogParser, Parsed
from longeval_cli.logs.records import Interaction, Rejection, Search
from longeval_cli.support.errors import shorten

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PLAIN_SEARCH_ID = re.compile(rf"(?:[0-9a-fA-F]{{32}}|{_UUID})(?=-)")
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


class LongEvalParser(BaseLogParser):
    stateless = True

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
