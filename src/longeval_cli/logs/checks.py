"""The checks that every record passes on its way in, a column at a time.

A field is defined by a function of one value, which meets each distinct value once. Where values
seldom repeat, Arrow first takes those that are plainly right, which are usually all.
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

from longeval_cli.logs.records import IMPRESSION, MAX_RANK, MAX_RANKING, UNTIMED, Kind, Rejection
from longeval_cli.store.segments import PARSED
from longeval_cli.support.arrays import Ints
from longeval_cli.support.columns import Column, among, is_empty, numbers, text_bytes, whole
from longeval_cli.support.errors import shorten
from longeval_cli.support.ids import MAX_ID_BYTES, RoundedIdError, document_id, document_ids
from longeval_cli.support.times import FIRST_MILLISECOND, LAST_MILLISECOND, SECOND, to_micros

Bad = dict[int, Rejection]  # by row

FIRST_TIME, LAST_TIME = -62_135_596_800 * SECOND, 253_402_300_799 * SECOND
TIMESTAMP = pa.timestamp("us", "UTC")
_MAX_QUERY_CHARACTERS, _MAX_CONTEXT_BYTES, _MAX_TYPE_BYTES = 10_000, 10_000, 200
_LONGEST_DWELL = 10**9
_UNTIDY = r"^ | $|  |[\x00-\x1f\x{85}]|[^\PZ ]"
_ISO_TIME = r"^[12]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:?\d\d)$"
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TEXT = pa.string()


class Field(NamedTuple):
    reason: str  # for a ValueError. `each` may also raise a Rejection of its own.
    type: pa.DataType
    each: Callable[[Any], Any]  # the value to store
    plain: Callable[[pa.Array], pa.Array | None] | None = None  # the same, or null where in doubt


def checked(kind: Kind, columns: Mapping[str, Column | Sequence[Any]]) -> tuple[pa.Table, Bad]:
    """Every row in the stored schema, and those that are bad. Optional columns may be absent."""
    made, bad, absent = {}, Bad(), pa.nulls(len(columns["time"]), _TEXT)
    for name, field in _FIELDS[kind].items():
        made[name], faults = convert(columns.get(name, absent), field)
        bad = faults | bad
    if kind == "searches":
        session = made["session_id"]
        made["session_id"] = pc.if_else(pc.equal(session, ""), made["user_id"], session)
    elif (loose := among(made["search_id"], [""])).any():
        lost = is_empty(made["user_id"]) | (numbers(made["time"]) == UNTIMED)
        for row in np.flatnonzero(loose & (lost | among(made["type"], [IMPRESSION]))).tolist():
            bad.setdefault(row, Rejection("undefined-search-id", "the search id is missing"))
    return pa.table(made, schema=PARSED[kind]), bad


def convert(values: Column | Sequence[Any], field: Field) -> tuple[pa.Array, Bad]:
    """The values to store, with nulls for the bad ones."""
    array = whole(values) if isinstance(values, Column) else _as_array(values)
    if array is None:
        return _one_by_one(values, field)
    if not field.plain or (plain := field.plain(array)) is None:
        return _distinct(array, field)
    if not (plain := plain.cast(field.type)).null_count:
        return plain, {}
    rows = np.flatnonzero(numbers(plain.is_null()))
    made, bad = _distinct(array.take(rows), field)
    return replaced(plain, rows, made), {int(rows[n]): why for n, why in bad.items()}


def _distinct(array: pa.Array, field: Field) -> tuple[pa.Array, Bad]:
    if pa.types.is_nested(array.type):
        return _one_by_one(array.to_pylist(), field)
    distinct = array.dictionary_encode(null_encoding="encode")
    made, bad = _one_by_one(distinct.dictionary.to_pylist(), field)
    codes = numbers(distinct.indices)
    rows = np.flatnonzero(np.isin(codes, [*bad])).tolist() if bad else []
    return made.take(codes), {row: bad[codes[row]] for row in rows}


def _one_by_one(values: Sequence[Any], field: Field) -> tuple[pa.Array, Bad]:
    made, bad = [None] * len(values), {}
    for row, value in enumerate(values):
        try:
            made[row] = field.each(value)
        except Rejection as rejection:
            bad[row] = rejection.with_traceback(None)
        except (ValueError, OverflowError, RecursionError) as error:
            bad[row] = Rejection(field.reason, str(error)[:300])
    return pa.array(made, field.type), bad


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


def replaced(values: pa.Array, rows: Ints, new: pa.Array) -> pa.Array:
    """Arrow's `replace_with_mask` takes no lists."""
    places = np.arange(len(values))
    places[rows] = len(values) + np.arange(len(new))
    return pa.concat_arrays([values, new]).take(places)


def list_sizes(lists: pa.Array) -> Ints:
    return numbers(lists.value_lengths().fill_null(0))


def lists_of(sizes: Ints, items: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), items, mask=nulls)


def within(least: float, most: float, values: pa.Array) -> pa.Array:
    return pc.and_(pc.greater_equal(values, least), pc.less_equal(values, most))


def _where(fit: pa.Array, values: pa.Array) -> pa.Array:
    return values if fit.true_count == len(fit) else pc.if_else(fit, values, None)


def _plain_ids(ids: pa.Array, least: int = 0) -> pa.Array | None:
    if ids.type != _TEXT:
        return ids if pa.types.is_integer(ids.type) else None
    ids = ids.fill_null("")
    fit, (data, _) = within(least, MAX_ID_BYTES, pc.binary_length(ids)), text_bytes(ids)
    if data.min(initial=0x21) < 0x21 or data.max(initial=0x7E) > 0x7E:
        fit = pc.and_(fit, pc.match_substring_regex(ids, "^[!-~]*$"))
    return _where(fit, ids)


def _id(what: str, value: object, least: int = 0, most: int = MAX_ID_BYTES) -> str:
    # A data frame writes whole numbers as floats, which are exact only up to 2**53.
    if type(value) is int or (isinstance(value, float) and value % 1 == 0 and abs(value) < 2**53):
        value = str(int(value))
    text = "" if value is None else value
    if not (isinstance(text, str) and len(text := text.strip()) >= least and text.isprintable()):
        raise ValueError(f"{what} is {'missing' if value is None else shorten(value)}")
    if len(text.encode()) > most:
        raise ValueError(f"{what} is over {most:,} bytes long")
    return text


def _person(value: object) -> str:
    value = value.replace("\0", "") if isinstance(value, str) else value
    return _id("the user or session id", value)


def _type(value: object) -> str:
    return _id("the type", value, most=_MAX_TYPE_BYTES).casefold()


def _rank(what: str, least: int, default: int, value: object) -> int:
    if value is None:
        return default
    if type(value) is not int or not least <= value <= MAX_RANK:
        raise ValueError(f"{what} is {shorten(value)}")
    return value


def _plain_times(times: pa.Array) -> pa.Array | None:
    if pa.types.is_signed_integer(times.type):
        unit = pc.if_else(pc.less(times, FIRST_MILLISECOND), SECOND, 1000)
        return _where(within(0, LAST_MILLISECOND - 1, times), pc.multiply(times, unit))
    if times.type == _TEXT:
        with suppress(pa.ArrowInvalid):
            return _where(pc.match_substring_regex(times, _ISO_TIME), times).cast(TIMESTAMP)
    return times if times.type == TIMESTAMP else None


def _time(value: object) -> int:
    if not FIRST_TIME <= (time := to_micros(value)) <= LAST_TIME:
        raise ValueError(f"{shorten(value)} is outside the years 1 to 9999")
    return time


def _plain_queries(queries: pa.Array) -> pa.Array | None:
    if queries.type != _TEXT:
        return None
    fit = within(1, _MAX_QUERY_CHARACTERS, pc.binary_length(queries))
    return _where(pc.and_not(fit, pc.match_substring_regex(queries, _UNTIDY)), queries)


def _query(value: object) -> str:
    if type(value) is int:
        return str(value)
    text = " ".join(value.replace("\0", "").split()) if isinstance(value, str) else ""
    if not text:
        raise ValueError(f"the query is {shorten(value)}")
    if len(text) > _MAX_QUERY_CHARACTERS:
        raise Rejection("query-too-long", f"over {_MAX_QUERY_CHARACTERS:,} characters")
    if text.encode(errors="ignore").decode() != text:  # JSON can hold that
        raise Rejection("invalid-utf-8", "the query holds half a character")
    return text


def _plain_documents(ids: pa.Array) -> pa.Array | None:
    return None if pa.types.is_nested(ids.type) else document_ids(ids)


def _document(value: object) -> str:
    try:
        return document_id(value)
    except ValueError as error:
        reason = "mangled-id" if isinstance(error, RoundedIdError) else "invalid-document-id"
        raise Rejection(reason, str(error)) from None


def _plain_rankings(rankings: pa.Array) -> pa.Array | None:
    if not pa.types.is_list(rankings.type):
        return None
    sizes, docs = list_sizes(rankings), document_ids(rankings.flatten())
    odd = sizes > MAX_RANKING
    if docs.null_count:
        odd[np.repeat(np.arange(len(odd)), sizes)[numbers(docs.is_null())]] = True
    return lists_of(sizes, docs, pa.array(odd))


def _ranking(doc_ids: object) -> list[str]:
    if doc_ids is None:
        return []
    if not isinstance(doc_ids, list | tuple):
        raise ValueError(f"{shorten(doc_ids)} is not a list of document ids")
    if len(doc_ids) > MAX_RANKING:
        raise Rejection("ranking-too-long", f"{len(doc_ids):,} results, over {MAX_RANKING:,}")
    return [*map(_document, doc_ids)]


def _context(value: object) -> str | None:
    if value is None:
        return None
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
    if len(encoded.encode()) > _MAX_CONTEXT_BYTES:
        raise ValueError(f"the context is over {_MAX_CONTEXT_BYTES:,} bytes long")
    return encoded if texts else None


def _dwell(value: Any) -> float | None:
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (seconds := float(value)) <= _LONGEST_DWELL:
            return seconds
        if seconds != seconds:  # a data frame's missing value
            return None
    raise ValueError(f"the dwell is {shorten(value)}, not a number of seconds")


TIME = Field("invalid-timestamp", pa.int64(), _time, _plain_times)
DOCUMENT = Field("invalid-document-id", _TEXT, _document, _plain_documents)
DWELL = Field("invalid-dwell", pa.float64(), _dwell)
_PERSON = Field("invalid-user-id", _TEXT, _person, _plain_ids)
_search_id = partial(_id, "the search id")
# A row that is bad in several ways gets the first reason.
_FIELDS: dict[Kind, dict[str, Field]] = {
    "searches": {
        "search_id": Field(
            "invalid-search-record",
            _TEXT,
            partial(_search_id, least=1),
            partial(_plain_ids, least=1),
        ),
        "time": TIME,
        "query": Field("invalid-search-record", _TEXT, _query, _plain_queries),
        "user_id": _PERSON,
        "session_id": _PERSON,
        "first_rank": Field("invalid-rank", pa.int32(), partial(_rank, "the first rank", 1, 1)),
        "ranking": Field("invalid-ranking", pa.list_(_TEXT), _ranking, _plain_rankings),
        "context": Field("invalid-context", _TEXT, _context),
    },
    "interactions": {
        "search_id": Field("undefined-search-id", _TEXT, _search_id, _plain_ids),
        "doc_id": DOCUMENT,
        "type": Field("interaction-type-not-accepted", _TEXT, _type),
        "time": TIME,
        "alternative": Field("parser-error", pa.int32(), lambda flag: int(bool(flag))),
        "rank": Field("invalid-rank", pa.int32(), partial(_rank, "the rank", 0, -1)),
        "user_id": _PERSON,
        "dwell": DWELL,
    },
}
