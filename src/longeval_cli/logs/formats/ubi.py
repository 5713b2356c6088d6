"""User Behavior Insights 1.0 to 1.3, as OpenSearch, Elasticsearch and Solr write it."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

import msgspec

from longeval_cli.logs import records
from longeval_cli.logs.records import IMPRESSION, Interaction, Parsed, Rejection, Search
from longeval_cli.support.tabular import MAX_LINE

_BULK_ACTIONS = {"index", "create", "delete"}
_HIT_LISTS = (
    "query_response_hit_ids",
    "query_response_object_ids",
    "query_response_objects_ids",
    "doc_ids",
)
_OBJECTS = {"query_response", "event_attributes"}
_OBJECTS |= {f"event_attributes.{name}" for name in ("object", "position", "position.ordinal")}
# OpenSearch stores the request with its paging first.
_PAGING = re.compile(r'\{(?:"from":(\d{1,9})\b,?)?(?:"size":(\d{1,9})\b)?')
_PERSONAL = re.compile(
    r"user|session|client|visitor|customer|account|member|mail|phone|cookie|token|login|address"
    r"|(^|[^a-z])(ip|[usg]id|[gu]uid|(device|browser|anonymous).?id)([^a-z]|$)"
)
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MAX_ATTRIBUTES, _LONGEST_ATTRIBUTE = 20, 100
_LOOK_AHEAD_CHARACTERS = 8 * 2**20
_IDS_REMEMBERED = 200_000
_UNREADABLE = (msgspec.DecodeError, RecursionError)

_Id = str | int | None
_Lines = Iterator[tuple[int, str | Rejection]]
_Item = tuple[Any, Parsed]  # the application, and what the record gave


class _Object(msgspec.Struct, gc=False):
    object_id: _Id = None


class _Position(msgspec.Struct, gc=False):
    ordinal: int | None = None


class _Attributes(msgspec.Struct, gc=False):
    object: _Object
    position: _Position
    user_id: _Id = None


class _Record(msgspec.Struct, gc=False):
    """What is read of a query or an event. Most lines are decoded straight into this."""

    query_id: str | int
    timestamp: str | int
    action_name: str | None = None
    event_attributes: _Attributes | None = None
    user_query: str | None = None
    query: str | None = None
    query_response_hit_ids: tuple[str | int, ...] = ()
    query_attributes: dict[str, Any] | None = None
    application: str | None = None
    client_id: _Id = None
    user_id: _Id = None
    session_id: _Id = None


_decode = msgspec.json.Decoder(_Record).decode
_PEOPLE = ("client_id", "user_id", "session_id")
_SINGLE_VALUES = ("action_name", "user_query", "query", "application", *_PEOPLE)


class UbiParser(records.BaseLogParser):
    """Not stateless: a response can span lines, and records bear on those near them.

    A query without hits gives way to one with hits under the same id. The ranks of an application
    that has an impression at 0 are raised by one. So `records` reads some way ahead of `parse`.
    """

    def __init__(self) -> None:
        self._ranked: OrderedDict[int, None] = OrderedDict()
        self._from_zero: set[int] = set()

    def records(self, stream: BinaryIO, name: str) -> Iterator[tuple[int, _Item]]:
        waiting, ahead, size = list[tuple[int, _Item]](), list[tuple[int, _Item]](), 0
        for line, text in _documents(super().records(stream, name)):
            for found in _items(text):
                ahead.append((line, found))
                if type(item := found[1]) is Interaction:
                    if item.rank == 0 and item.type == IMPRESSION:
                        self._from_zero.add(hash(str(found[0])))
                elif type(item) is Search and item.doc_ids and item.query and item.time is not None:
                    self._ranked[hash(str(item.id))] = None
                    if len(self._ranked) > _IDS_REMEMBERED:
                        self._ranked.popitem(last=False)
            size += 50 + (len(text) if type(text) is str else 0)
            if size > _LOOK_AHEAD_CHARACTERS:
                yield from waiting
                waiting, ahead, size = ahead, [], 0
        yield from waiting + ahead

    def parse(self, line: _Item) -> Parsed:
        application, item = line
        if type(item) is Search and not item.doc_ids and hash(str(item.id)) in self._ranked:
            return None
        if self._from_zero and type(item) is Interaction and type(item.rank) is int:
            item.rank += item.rank >= 0 and hash(str(application)) in self._from_zero
        return item


def _items(text: str | Rejection) -> Iterable[_Item]:
    """Most lines are a query or an event that needs none of the other spellings."""
    if isinstance(text, Rejection):
        return [(None, text)]
    try:
        record = _decode(text)
    except _UNREADABLE:
        return map(_read, _unwrapped(text))
    if event := record.event_attributes:
        if record.action_name and event.object.object_id:
            return [(record.application, _event(record))]
    elif record.user_query and not record.action_name and "message_type" not in text:
        hits_elsewhere = not record.query_response_hit_ids and "_ids" in text
        if not hits_elsewhere and "_attributes." not in text:
            return [(None, _search(record))]
    return map(_read, _unwrapped(text))


def _documents(numbered: _Lines) -> _Lines:
    """The lines, with those of a pretty-printed value joined. A lone bracket opens one."""
    held, start, size = list[str](), 0, 0
    for number, line in numbered:
        if isinstance(line, Rejection) or (not held and line[-1] == "}"):
            yield number, line
        elif held and (held[0] == "[" or not line.startswith("{")):
            if size <= MAX_LINE:  # enough to show that it is too long
                held.append(line)
            size += len(line)
        else:
            if held:
                yield start, "\n".join(held)
            held, start, size = [line.rstrip()], number, 0
            if held[0] not in ("{", "["):
                yield number, held.pop()
    if held:
        yield start, "\n".join(held)


def _unwrapped(text: str) -> list[Any]:
    """The records in one JSON value."""
    if len(text) > MAX_LINE and "\n" in text:
        detail = f"over {MAX_LINE // 2**20} MiB; dump fewer hits at a time"
        return [Rejection("line-too-long", detail)]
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


def _opened(value: Any) -> Any:
    """Solr without a schema makes every field a list, and may hold an object as JSON text."""
    value = _single(value)
    with suppress(*_UNREADABLE):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            return msgspec.json.decode(value)
    return value


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _snake_case(key: str) -> str:
    """OpenSearch's plug-in sends its keys to Data Prepper in camel case."""
    return key if key.islower() else _CAPITAL.sub("_", key).lower()


def _flat(record: Any, prefix: str = "") -> dict[str, Any]:
    """The fields by dotted paths, as Solr may hold them already. Blank text is None."""
    fields: dict[str, Any] = {}
    for key, value in record.items() if isinstance(record, dict) else ():
        path = prefix + (name := _snake_case(key))
        value = value if name in _HIT_LISTS else _single(value)
        if fields.get(path) is None:
            fields[path] = None if isinstance(value, str) and not value.strip() else value
        if path in _OBJECTS:
            fields |= _flat(_opened(value), f"{path}.")
    return fields


def _read(found: Any) -> _Item:
    """Of a record in any spelling."""

    def first(*paths: str) -> Any:
        return next((fields[path] for path in paths if fields.get(path) is not None), None)

    if isinstance(found, Rejection):
        return None, found
    fields = _flat(found := _opened(found))
    values = {name: first(name) for name in _SINGLE_VALUES}
    record = _Record(first("query_id"), first("timestamp", "@timestamp"), **values)
    doc = first("event_attributes.object.object_id", "event_attributes.object.internal_id")
    if record.action_name is not None:
        rank = first("event_attributes.position.ordinal.index", "event_attributes.position.ordinal")
        if isinstance(rank, str | float) and re.fullmatch(r"\d{1,9}(\.0)?", str(rank)):
            rank = int(float(rank))
        user = first("event_attributes.user_id")
        record.event_attributes = _Attributes(_Object(doc), _Position(rank), user)
        return record.application, _event(record)
    if doc or first("event_attributes", "message_type"):
        detail = "the event has no `action_name`"
        return None, Rejection("invalid-click-record", detail, "interactions")
    record.query_response_hit_ids = _hits(fields)
    if "user_query" in fields:
        nested, prefix = _opened(first("query_attributes")), "query_attributes."
        flat = {key.removeprefix(prefix): found[key] for key in found if key.startswith(prefix)}
        record.query_attributes = flat | nested if isinstance(nested, dict) else flat
        return None, _search(record)
    if record.query_response_hit_ids:
        return None, _response(record)
    if first("query_response_id"):
        return None, None
    return None, Rejection("invalid-search-record", "it has neither `user_query` nor `action_name`")


def _hits(fields: dict[str, Any]) -> Any:
    lists = (fields.get(holder + name) for holder in ("", "query_response.") for name in _HIT_LISTS)
    hits: Any = next(filter(None, lists), [])
    if isinstance(text := _single(hits), str):
        if isinstance(listed := _opened(text), list):
            return listed
        text = text.strip().removeprefix("[").removesuffix("]")
        return text.split(",") if text else []
    return hits


def _search(record: _Record) -> Search | None:
    hits, user, session = record.query_response_hit_ids, record.user_id, record.session_id
    paging = record.query and _PAGING.match(str(record.query))
    offset, size = paging.groups() if paging else (None, None)
    if size == "0" and not hits:  # a request for facets, sent beside the search itself
        return None
    context = {"application": record.application} if record.application else None
    if attributes := record.query_attributes:
        named = _flat(attributes)
        user, session = user or named.get("user_id"), session or named.get("session_id")
        people = {str(each) for each in (user, session, record.client_id) if each}
        context = dict(islice(_impersonal(attributes, people), _MAX_ATTRIBUTES)) | (context or {})
    query: Any = record.user_query
    user, first = user or record.client_id, int(offset or 0) + 1
    return Search(record.query_id, record.timestamp, query, hits, user, session, first, context)


def _impersonal(
    attributes: dict[str, Any], people: set[str], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Short values, by dotted names, but for those that may name a person."""
    for key in sorted(attributes):
        name, value = prefix + key, attributes[key]
        if len(name) > _LONGEST_ATTRIBUTE or _PERSONAL.search(_snake_case(key)):
            continue
        if isinstance(value, dict):
            yield from _impersonal(value, people, f"{name}.")
            continue
        values = value if isinstance(value, list) else [value]
        if all(isinstance(each, str | int | float) for each in values):
            texts = [str(each).lower() if type(each) is bool else str(each) for each in values]
            if people.isdisjoint(texts) and len(text := ",".join(texts)) <= _LONGEST_ATTRIBUTE:
                yield name, text


def _response(record: _Record) -> Parsed:
    """A hit list apart from its query. Its schema has no time, and so it outranks events."""
    hits: Any = record.query_response_hit_ids
    if not isinstance(hits, list):
        return Rejection("invalid-ranking", "the hits are not a list", "interactions")
    if len(hits) > records.MAX_RANKING:
        detail = f"{len(hits):,} results, over {records.MAX_RANKING:,}"
        return Rejection("ranking-too-long", detail, "interactions")
    search, time = record.query_id, record.timestamp or records.UNTIMED
    return [Interaction(search, doc, time, IMPRESSION, rank) for rank, doc in enumerate(hits, 1)]


def _event(record: _Record) -> Interaction | None:
    event: Any = record.event_attributes
    action, doc, rank = record.action_name, event.object.object_id, event.position.ordinal
    action = action.strip().casefold() if type(action) is str else action
    if doc is None and action not in ("click", IMPRESSION):  # not about a result
        return None
    if action != IMPRESSION and not (type(rank) is int and 0 <= rank < records.MAX_RANK):
        rank = None  # a click is placed by its document, so an odd position does not spoil it
    user = record.user_id or event.user_id or record.client_id
    return Interaction(record.query_id, doc, record.timestamp, action, rank, user)
