"""User Behavior Insights 1.0 to 1.3, as OpenSearch, Elasticsearch and Solr write it."""

import re
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import msgspec

from longeval_cli.logs.parser import BaseLogParser, Parsed, as_text, lines
from longeval_cli.logs.records import (
    IMPRESSION,
    MAX_RANK,
    MAX_RANKING,
    Interaction,
    Rejection,
    Search,
)
from longeval_cli.support.tabular import MAX_LINE

_BULK_ACTIONS = {"index", "create", "delete"}
_HIT_LISTS = (
    "query_response_hit_ids",
    "query_response_object_ids",
    "query_response_objects_ids",
    "doc_ids",
)
# OpenSearch stores the request with its paging first.
_PAGING = re.compile(r'\{(?:"from":(\d{1,9})\b,?)?(?:"size":(\d{1,9})\b)?')
_LOOK_AHEAD_CHARACTERS = 8 * 2**20
_IDS_REMEMBERED = 200_000
_UNREADABLE = (msgspec.DecodeError, RecursionError)


class UbiParser(BaseLogParser):
    """Not stateless: a response can span lines, and `_reconciled` compares records."""

    def records(self, stream: BinaryIO, name: str) -> Iterator[tuple[int, Any]]:
        return _reconciled(
            (line, str(_field(record, "application")), _read(record))
            for line, text in _documents(lines(as_text(stream, name)))
            for record in _unwrapped(text)
        )

    def parse(self, line: Parsed) -> Parsed:
        return line


def _documents(
    numbered: Iterable[tuple[int, str | Rejection]],
) -> Iterator[tuple[int, str | Rejection]]:
    """The lines, with those of a pretty-printed value joined. A lone bracket opens one."""
    held: list[str] = []
    start = size = 0
    for number, line in numbered:
        if isinstance(line, Rejection):
            yield number, line
            continue
        if held and (held[0] == "[" or not line.startswith("{")):
            size += len(line)
            if size <= MAX_LINE:
                held.append(line)
            continue
        if held:
            yield start, _joined(held, size)
            held = []
        if line.rstrip() in ("{", "["):
            held, start, size = [line.rstrip()], number, 0
        else:
            yield number, line
    if held:
        yield start, _joined(held, size)


def _joined(held: list[str], size: int) -> str | Rejection:
    if size <= MAX_LINE:
        return "\n".join(held)
    return Rejection("line-too-long", f"over {MAX_LINE // 2**20} MiB; dump fewer hits at a time")


def _unwrapped(text: str | Rejection) -> list[Any]:
    """The records in one JSON value."""
    if isinstance(text, Rejection):
        return [text]
    try:
        value = msgspec.json.decode(text)
    except _UNREADABLE as error:
        return [Rejection("invalid-json", str(error))]
    if isinstance(value, dict):
        if len(value) == 1 and value.keys() <= _BULK_ACTIONS:
            return []
        for outer, inner in (("hits", "hits"), ("response", "docs")):
            if isinstance(page := value.get(outer), dict) and isinstance(page.get(inner), list):
                value = page[inner]
                break
    hits = value if isinstance(value, list) else [value]
    return [hit.get("_source", hit) if isinstance(hit, dict) else hit for hit in hits]


def _stored(record: Any, path: str) -> Any:
    """The value at a dotted path. Solr may hold it under a flat key, or inside JSON text."""
    if isinstance(record, str) and record.startswith("{"):
        record = _decoded(record)
    if not isinstance(record, dict):
        return None
    if path in record:
        return record[path]
    cut = 0
    while cut := path.find(".", cut) + 1:
        if (head := path[: cut - 1]) in record:
            return _stored(_single(record[head]), path[cut:])
    return None


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except _UNREADABLE:
        return None


def _single(value: Any) -> Any:
    """Solr without a schema makes every field a list."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _field(record: Any, *paths: str) -> Any:
    """The first of `paths` that is set."""
    for path in paths:
        value = _single(_stored(record, path))
        if value is not None and not (isinstance(value, str) and not value.strip()):
            return value
    return None


def _read(record: Any) -> Parsed:
    if isinstance(record, Rejection):
        return record
    if (action := _field(record, "action_name")) is not None:
        return _event(record, action)
    if _field(record, "event_attributes", "event_attributes.object.object_id", "message_type"):
        return Rejection("invalid-click-record", "the event has no `action_name`", "interactions")
    hits = _hits(record)
    if isinstance(record, dict) and "user_query" in record:
        return _search(record, hits)
    if hits:
        return _response(record, hits)
    if _field(record, "query_response_id"):
        return None
    return Rejection("invalid-search-record", "it has neither `user_query` nor `action_name`")


def _hits(record: Any) -> Any:
    holders = (record, _field(record, "query_response"))
    lists = (_stored(holder, name) for holder in holders for name in _HIT_LISTS)
    hits: Any = next(filter(None, lists), [])
    if isinstance(text := _single(hits), str):
        if isinstance(listed := _decoded(text), list):
            return listed
        text = text.strip().removeprefix("[").removesuffix("]")
        return text.split(",") if text else []
    return hits


def _search(record: Any, hits: Any) -> Search | None:
    paging = _PAGING.match(str(_field(record, "query")))
    offset, size = paging.groups() if paging else (None, None)
    if size == "0" and not hits:  # a request for facets, sent beside the search itself
        return None
    return Search(
        _field(record, "query_id"),
        _field(record, "timestamp", "@timestamp"),
        _field(record, "user_query"),
        hits,
        _field(record, "user_id", "query_attributes.user_id", "client_id"),
        _field(record, "session_id", "query_attributes.session_id"),
        int(offset or 0) + 1,
    )


def _response(record: Any, hits: Any) -> Parsed:
    """A hit list apart from its query. Its schema has no time; at time 0 it outranks events."""
    if not isinstance(hits, list):
        return Rejection("invalid-ranking", "the hits are not a list", "interactions")
    if len(hits) > MAX_RANKING:
        detail = f"{len(hits):,} results, over {MAX_RANKING:,}"
        return Rejection("ranking-too-long", detail, "interactions")
    search, time = _field(record, "query_id"), _field(record, "timestamp") or 0
    return [Interaction(search, doc, time, IMPRESSION, rank) for rank, doc in enumerate(hits, 1)]


def _event(record: Any, action: Any) -> Interaction | None:
    doc = _field(record, "event_attributes.object.object_id", "event_attributes.object.internal_id")
    action = action.strip().casefold() if isinstance(action, str) else action
    if doc is None and action not in ("click", IMPRESSION):  # not about a result
        return None
    rank = _field(record, "event_attributes.position.ordinal.index")
    if rank is None:
        rank = _field(record, "event_attributes.position.ordinal")
    if isinstance(rank, str | float) and re.fullmatch(r"\d{1,9}(\.0)?", str(rank)):
        rank = int(float(rank))
    if action != IMPRESSION and not (type(rank) is int and 0 <= rank < MAX_RANK):
        rank = None  # a click is placed by its document, so an odd position does not spoil it
    return Interaction(
        _field(record, "query_id"),
        doc,
        _field(record, "timestamp", "@timestamp"),
        action,
        rank,
        _field(record, "user_id", "event_attributes.user_id", "client_id"),
    )


def _reconciled(items: Iterable[tuple[int, str, Parsed]]) -> Iterator[tuple[int, Parsed]]:
    """Pass on (line, application, item) after a look at the items that follow.

    A query without hits gives way to one with hits under the same id. The ranks of an application
    that has an impression at 0 are raised by one.
    """
    waiting: deque[tuple[int, int, Parsed, int]] = deque()
    ranked: OrderedDict[int, None] = OrderedDict()
    from_zero: set[int] = set()
    weight = 0

    def settled(line: int, application: int, item: Parsed, _: int) -> tuple[int, Parsed]:
        if isinstance(item, Search) and not item.doc_ids and hash(str(item.id)) in ranked:
            return line, None
        rank = item.rank if isinstance(item, Interaction) else None
        if isinstance(item, Interaction) and application in from_zero and type(rank) is int:
            item.rank = rank + 1 if rank >= 0 else rank
        return line, item

    for line, application, item in items:
        if isinstance(item, Search) and item.doc_ids and item.query and item.time is not None:
            ranked[hash(str(item.id))] = None
            if len(ranked) > _IDS_REMEMBERED:
                ranked.popitem(last=False)
        elif isinstance(item, Interaction) and item.type == IMPRESSION and item.rank == 0:
            from_zero.add(hash(application))
        size = max(len(repr(item)), 100)
        waiting.append((line, hash(application), item, size))
        weight += size
        while weight > _LOOK_AHEAD_CHARACTERS:
            weight -= waiting[0][-1]
            yield settled(*waiting.popleft())
    for entry in waiting:
        yield settled(*entry)
