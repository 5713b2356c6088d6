"""The checks that every record passes on its way in, a column at a time.

A field is defined by a function of one value. Arrow first takes the values that are plainly right,
which are usually all, so that the function meets only the others.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.logs.records import (
    IMPRESSION,
    MAX_CONTEXT_BYTES,
    MAX_QUERY_CHARACTERS,
    MAX_RANK,
    MAX_RANKING,
    MAX_TYPE_BYTES,
    UNTIMED,
    Kind,
    Rejection,
)
from longeval_cli.store.segments import PARSED
from longeval_cli.support.columns import Column, Flags, is_empty, numbers, text_bytes, whole
from longeval_cli.support.errors import shorten
from longeval_cli.support.ids import MAX_ID_BYTES, document_id, document_ids
from longeval_cli.support.times import FIRST_MILLISECOND, LAST_MILLISECOND, SECOND, to_micros

Columns = Mapping[str, Column | Sequence[Any]]
Bad = dict[int, Rejection]  # by row

FIRST_TIME, LAST_TIME = -62_135_596_800 * SECOND, 253_402_300_799 * SECOND
_UNTIDY = r"^ | $|  |[\x00-\x1f\x{85}]|[^\PZ ]"
_ISO_TIME = r"^[12]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:?\d\d)$"
_LONGEST_DWELL = 10**9
_REQUIRED = object()


class _Field(NamedTuple):
    each: Callable[[Any], Any]  # the value to store, or it raises a Rejection
    plain: Callable[[pa.Array], pa.Array | None]  # the same of a column, with nulls where in doubt
    default: object = _REQUIRED


def checked(kind: Kind, columns: Columns) -> tuple[pa.Table, Bad]:
    """Every row in the stored schema, and those that are bad. Optional columns may be absent."""
    schema, size = PARSED[kind], len(columns["time"])
    bad: Bad = {}
    made = {
        name: _column(field, columns.get(name, pa.nulls(size)), schema.field(name).type, bad)
        for name, field in _FIELDS[kind].items()
    }
    if kind == "searches":
        session = made["session_id"]
        made["session_id"] = pc.if_else(pc.equal(session, ""), made["user_id"], session)
    elif (loose := is_empty(made["search_id"].fill_null("-"))).any():
        lost = is_empty(made["user_id"]) | (numbers(made["time"]) == UNTIMED)
        for row in np.flatnonzero(loose & (lost | (numbers(made["type"]) == IMPRESSION))).tolist():
            bad.setdefault(row, Rejection("undefined-search-id", "the search id is missing"))
    return pa.table([made[name] for name in schema.names], schema=schema), bad


def micros(times: pa.Array) -> pa.Array:
    """`to_micros` of each value, or null."""
    return _column(_TIME, times, pa.int64(), {})


def _column(field: _Field, values: Any, kind: pa.DataType, bad: Bad) -> pa.Array:
    array = whole(values) if isinstance(values, Column) else _as_array(values)
    if array is not None and pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array is not None and array.type in (pa.large_string(), pa.string_view()):
        array = array.cast(pa.string())
    plain = None if array is None else field.plain(array)
    plain = pa.nulls(len(values), kind) if plain is None else plain.cast(kind)
    odd = numbers(plain.is_null())
    if odd.any() and field.default is not _REQUIRED:
        odd = odd & (numbers(array.is_valid()) if array is not None else _present(values))
        plain = plain if field.default is None else plain.fill_null(field.default)
    if not odd.any():
        return plain
    rows, tidied = np.flatnonzero(odd), []
    given = [values[row] for row in rows.tolist()] if array is None else array.take(rows).tolist()
    for row, value in zip(rows.tolist(), given, strict=True):
        try:
            tidied.append(field.each(value))
        except Rejection as rejection:
            bad.setdefault(row, rejection.with_traceback(None))
            tidied.append(None)
    places = np.where(odd, len(plain) + np.cumsum(odd) - 1, np.arange(len(plain)))
    return pa.concat_arrays([plain, pa.array(tidied, kind)]).take(places)


def _present(values: Sequence[Any]) -> Flags:
    return np.array([value is not None for value in values], bool)


def _as_array(values: Sequence[Any]) -> pa.Array | None:
    """Only if the values are of one type: Arrow would make text of bytes, and 1.0 of True."""
    types = {*map(type, values)} - {type(None)}
    nested = types == {tuple}
    if nested:
        types = {*map(type, chain.from_iterable(filter(None, values)))}
    if len(types) <= 1 and types <= _ARROW_TYPES.keys():
        kind = _ARROW_TYPES[types.pop() if types else str]
        with suppress(OverflowError, UnicodeError):
            return whole(pa.array(values, pa.list_(kind) if nested else kind))
    return None


_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def _where(fit: pa.Array, values: pa.Array) -> pa.Array:
    return values if fit.true_count == len(fit) else pc.if_else(fit, values, None)


def within(least: float, most: float, values: pa.Array) -> pa.Array:
    return pc.and_(pc.greater_equal(values, least), pc.less_equal(values, most))


def _plain_ids(ids: pa.Array, least: int = 0, most: int = MAX_ID_BYTES) -> pa.Array | None:
    if pa.types.is_integer(ids.type):
        return ids.cast(pa.string())
    if ids.type != pa.string():
        return None
    fit, (data, _) = within(least, most, pc.binary_length(ids)), text_bytes(ids)
    if data.min(initial=0x21) < 0x21 or data.max(initial=0x7E) > 0x7E:
        fit = pc.and_(fit, pc.match_substring_regex(ids, "^[!-~]*$"))
    return _where(fit, ids)


def _id(reason: str, what: str, value: object, least: int = 0, most: int = MAX_ID_BYTES) -> str:
    # A data frame writes whole numbers as floats, which are exact only up to 2**53.
    if type(value) is int or (isinstance(value, float) and value % 1 == 0 and abs(value) < 2**53):
        value = str(int(value))
    if isinstance(value, str) and len(text := value.strip()) >= least and text.isprintable():
        if len(text.encode()) <= most:
            return text
        raise Rejection(reason, f"{what} is over {most:,} bytes long")
    raise Rejection(reason, f"{what} is {'missing' if value is None else shorten(value)}")


def _person(value: object) -> str:
    value = value.replace("\0", "") if isinstance(value, str) else value
    return _id("invalid-user-id", "the user or session id", value)


def _plain_types(types: pa.Array) -> pa.Array | None:
    plain = _plain_ids(types, most=MAX_TYPE_BYTES)
    return None if plain is None else pc.ascii_lower(plain)


def _type(value: object) -> str:
    return _id("interaction-type-not-accepted", "the type", value, most=MAX_TYPE_BYTES).casefold()


def _plain_ranks(least: int, ranks: pa.Array) -> pa.Array | None:
    if not pa.types.is_signed_integer(ranks.type):
        return None
    return _where(within(least, MAX_RANK, ranks), ranks)


def _rank(least: int, what: str, value: object) -> int:
    if type(value) is not int or not least <= value <= MAX_RANK:
        raise Rejection("invalid-rank", f"{what} is {shorten(value)}")
    return value


def _plain_times(times: pa.Array) -> pa.Array | None:
    if pa.types.is_signed_integer(times.type):
        unit = pc.if_else(pc.less(times, FIRST_MILLISECOND), SECOND, 1000)
        return _where(within(0, LAST_MILLISECOND - 1, times), pc.multiply(times, unit))
    if times.type == pa.string():
        times = _where(pc.match_substring_regex(times, _ISO_TIME), times)
    elif not pa.types.is_timestamp(times.type):
        return None
    with suppress(pa.ArrowInvalid):
        return times.cast(pa.timestamp("us", "UTC"))
    return None


def _time(value: object) -> int:
    if not FIRST_TIME <= (time := to_micros(value)) <= LAST_TIME:
        raise ValueError(f"{shorten(value)} is outside the years 1 to 9999")
    return time


def _plain_queries(queries: pa.Array) -> pa.Array | None:
    if queries.type != pa.string():
        return None
    fit = within(1, MAX_QUERY_CHARACTERS, pc.binary_length(queries))
    return _where(pc.and_not(fit, pc.match_substring_regex(queries, _UNTIDY)), queries)


def _query(value: object) -> str:
    if type(value) is int:
        return str(value)
    text = " ".join(value.replace("\0", "").split()) if isinstance(value, str) else ""
    if not text:
        raise Rejection("invalid-search-record", f"the query is {shorten(value)}")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise Rejection("query-too-long", f"over {MAX_QUERY_CHARACTERS:,} characters")
    _as("invalid-utf-8", str.encode, text)  # JSON can hold half a character
    return text


def _plain_rankings(rankings: pa.Array) -> pa.Array | None:
    if not pa.types.is_list(rankings.type) and not pa.types.is_large_list(rankings.type):
        return None
    lengths = numbers(pc.list_value_length(rankings).fill_null(0))
    docs = _plain_documents(rankings.flatten())
    if docs is None:
        return None
    odd = numbers(rankings.is_null()) | (lengths > MAX_RANKING)
    if docs.null_count:
        odd[np.repeat(np.arange(len(odd)), lengths)[numbers(docs.is_null())]] = True
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, docs, mask=pa.array(odd))


def _plain_documents(ids: pa.Array) -> pa.Array | None:
    return None if pa.types.is_nested(ids.type) else document_ids(ids)


def _ranking(doc_ids: object) -> list[str]:
    if not isinstance(doc_ids, list | tuple):
        raise Rejection("invalid-ranking", f"{shorten(doc_ids)} is not a list of document ids")
    if len(doc_ids) > MAX_RANKING:
        raise Rejection("ranking-too-long", f"{len(doc_ids):,} results, over {MAX_RANKING:,}")
    return [*map(_document, doc_ids)]


def _context(value: object) -> str | None:
    fields = json.loads(value) if isinstance(value, str) else value
    if not isinstance(fields, Mapping):
        raise ValueError(f"the context is {shorten(value)}, not names with values")
    texts = {
        str(name): (str(each).lower() if type(each) is bool else str(each).strip())
        for name, each in fields.items()
        if each is not None
    }
    texts = {name: text for name, text in sorted(texts.items()) if text}
    encoded = json.dumps(texts, ensure_ascii=False, separators=(",", ":"))
    if len(encoded.encode()) > MAX_CONTEXT_BYTES:
        raise ValueError(f"the context is over {MAX_CONTEXT_BYTES:,} bytes long")
    return encoded if texts else None


def _plain_contexts(contexts: pa.Array) -> pa.Array | None:
    """There are few distinct ones."""
    if contexts.type != pa.string():
        return None
    distinct = contexts.dictionary_encode()
    tidy = _column(_Field(_CONTEXT.each, lambda _: None), distinct.dictionary, pa.string(), {})
    return tidy.take(distinct.indices)


def _dwell(value: object) -> float | None:
    if isinstance(value, str) and not value.strip():
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (seconds := float(value)) <= _LONGEST_DWELL:  # type: ignore[arg-type]
            return seconds
        if seconds != seconds:  # a data frame's missing value
            return None
    raise Rejection("invalid-dwell", f"the dwell is {shorten(value)}, not a number of seconds")


def _plain_dwells(dwells: pa.Array) -> pa.Array | None:
    return _where(within(0, _LONGEST_DWELL, dwells), dwells) if dwells.type == "double" else None


def _as(reason: str, read: Callable[[Any], Any], value: object) -> Any:
    try:
        return read(value)
    except (ValueError, RecursionError) as error:
        raise Rejection(reason, str(error)) from None


_document = partial(_as, "invalid-document-id", document_id)
_TIME = _Field(partial(_as, "invalid-timestamp", _time), _plain_times)
_CONTEXT = _Field(partial(_as, "invalid-context", _context), _plain_contexts, None)
_PERSON = _Field(_person, _plain_ids, "")
# A row that is bad in several ways gets the first reason.
_FIELDS: dict[Kind, dict[str, _Field]] = {
    "searches": {
        "search_id": _Field(
            partial(_id, "invalid-search-record", "the search id", least=1),
            partial(_plain_ids, least=1),
        ),
        "time": _TIME,
        "query": _Field(_query, _plain_queries),
        "user_id": _PERSON,
        "session_id": _PERSON,
        "first_rank": _Field(partial(_rank, 1, "the first rank"), partial(_plain_ranks, 1), 1),
        "ranking": _Field(_ranking, _plain_rankings, []),
        "context": _CONTEXT,
    },
    "interactions": {
        "search_id": _Field(partial(_id, "undefined-search-id", "the search id"), _plain_ids, ""),
        "doc_id": _Field(_document, _plain_documents),
        "type": _Field(_type, _plain_types, ""),
        "time": _TIME,
        "alternative": _Field(lambda flag: int(bool(flag)), lambda flags: flags.cast("bool"), 0),
        "rank": _Field(partial(_rank, 0, "the rank"), partial(_plain_ranks, 0), -1),
        "user_id": _PERSON,
        "dwell": _Field(_dwell, _plain_dwells, None),
    },
}
