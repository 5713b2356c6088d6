"""Columns of ids, lists, flags and times, as databases, data frames and spreadsheets write them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.settings import as_tuple
from longeval_cli.logs import checks
from longeval_cli.logs.checks import TIMESTAMP, Field, list_sizes, lists_of
from longeval_cli.logs.formats.mapping.batches import BROKEN, MISSING, texts
from longeval_cli.logs.formats.mapping.mapping_file import Mapping, Names, Section
from longeval_cli.logs.records import MAX_RANK, MAX_RANKING, Rejection
from longeval_cli.support.arrays import Flags, Ints
from longeval_cli.support.columns import Column, among, numbers, text_bytes, whole
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.tabular import NULLS, is_null
from longeval_cli.support.times import SECOND, to_micros

_EARLIEST = to_micros("1980-01-01")  # 45717.4 and 202503011200 would pass for times of the 1970s
_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"
_MANGLED = r"^-?\d([.,]\d+)?[eE]\+\d+$"
_LOST_DIGITS = "has lost digits in a spreadsheet or as a float. Export the column as text"
_TOO_EARLY = "is before 1980. A spreadsheet's day number, or a date without `time_format`?"
_WHOLE = re.compile(r"(\d{1,18})(?:[.,]0+)?")
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)
_NULLS = pa.array(sorted(NULLS))
_UNTYPED_NULLS = pa.array(["", "NULL", "\\N"])  # people do search for "null" and "nan"
_SEPARATORS = {",": ",", ";": ";", "|": r"\|", " ": r"[^\s,;|]\s+[^\s,;|]"}

Separators = dict[str, set[str]]  # by field, those that the cells of one file have shown


class Cells:
    """One section's rows of a batch. A bad value comes back null, and its row is noted in `bad`."""

    def __init__(
        self, mapping: Mapping, section: Section, rows: pa.Table, file: str, found: Separators
    ) -> None:
        self._mapping, self._section, self._rows = mapping, section, rows
        self._file, self._separators = file, found
        self.every = np.arange(len(rows))
        self.bad: checks.Bad = {}

    def reject(self, rows: Flags, reason: str, detail: str, values: Column | None = None) -> None:
        """With `values`, the row's own comes before the detail."""
        for row in np.flatnonzero(rows).tolist():
            value = f"{shorten(values[row].cast(pa.string()).as_py())} " if values else ""
            self.bad.setdefault(row, Rejection(reason, value + detail))

    def good(self) -> Flags:
        return ~np.isin(self.every, [*self.bad])

    def lacks(self, field: str) -> Flags:
        return has_state(self._rows, field, MISSING)

    def _values(self, field: str | None) -> pa.Array:
        if field is None:
            return pa.nulls(len(self._rows), pa.string())
        problem = f"{field!r} is an object, broken JSON or binary, and not a value"
        self.reject(has_state(self._rows, field, BROKEN), "invalid-json", problem)
        return whole(self._rows[f"={field}"])

    def _single(self, field: str | None) -> pa.Array:
        if not pa.types.is_list((values := self._values(field)).type):
            return values
        self.reject(list_sizes(values) > 0, "invalid-row", f"{field!r} is a list, not one value")
        return self._values(None)

    def _read(self, values: pa.Array, how: Field, sizes: Ints | None = None) -> pa.Array:
        """With `sizes`, the values are the items of a list for each row."""
        is_time = pa.types.is_timestamp(values.type)  # which Python may be unable to hold
        made, bad = checks.convert(values.cast(pa.string()) if is_time else values, how)
        rows = [*bad] if sizes is None else sizes.cumsum().searchsorted([*bad], "right").tolist()
        for row, rejection in zip(rows, bad.values(), strict=True):
            self.bad.setdefault(row, rejection)
        return made

    def text(self, field: str | None) -> pa.Array:
        return tidy(self._single(field), _UNTYPED_NULLS)

    def ids(self, field: str | None) -> pa.Array:
        ids = tidy(self._single(field))
        if (text_bytes(ids)[0] == ord("+")).any():
            mangled = _true(pc.match_substring_regex(ids, _MANGLED))
            self.reject(mangled, "mangled-id", _LOST_DIGITS, ids)
        if pc.ends_with(ids, ".0").true_count:  # a data frame's whole numbers, once one is null
            ids = pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")
        return ids

    def search_id(self) -> dict[str, pa.Array]:
        """That column, if the section has one."""
        if not (parts := [*map(self.ids, as_tuple(self._section.search_id))]):
            return {}
        missing = numbers(pc.coalesce(*parts).is_null())
        self.reject(missing, "undefined-search-id", "the search id is missing")
        if parts[1:]:  # escaped, so that ("a/b", "c") is not ("a", "b/c")
            parts = [pc.replace_substring_regex(part, r"[/\\]", r"\\\0") for part in parts]
        return {"search_id": pc.binary_join_element_wise(*parts, "/", null_handling="replace")}

    def _lists(self, field: str, *, split: bool = True, ids: pa.Array | None = None) -> pa.Array:
        """From lists, JSON text, Python's or PostgreSQL's lists as text, or separated text.

        Without `split`, only a separator that is set divides a cell.
        """
        values, separator = self._values(field), getattr(self._section, "separator", None)
        if pa.types.is_list(values.type):
            return values
        cells = tidy(values)
        opened = closed = np.zeros(len(cells), bool)
        for start, end in ("[]", "{}") if split else ("[]",):  # an id may be a {GUID}
            starts = _true(pc.starts_with(cells, start))
            opened, closed = opened | starts, closed | starts & _true(pc.ends_with(cells, end))
        self.reject(opened & ~closed & split, "invalid-ranking", "is not closed", cells)
        bare = pc.if_else(opened if split else closed, None, cells)
        if split and not separator:
            separator = self._separator(field, bare, ids)
        if not separator:
            found = lists_of(_true(bare.is_valid()), bare.drop_null())
        elif mark := separator.strip():
            bare = pc.replace_substring_regex(bare, f"{re.escape(mark)}$", "")
            found = pc.split_pattern(bare, mark, max_splits=MAX_RANKING)
        else:
            found = pc.utf8_split_whitespace(bare, max_splits=MAX_RANKING)
        parsed = [_items(cell, separator) for cell in cells.filter(closed).to_pylist()]
        items = texts([item for each in parsed for item in each])
        return checks.replaced(found, closed, lists_of(np.array([*map(len, parsed)], int), items))

    def _separator(self, field: str, cells: pa.Array, ids: pa.Array | None) -> str:
        """A file's cells must not disagree on it, nor the `ids` that they may name hold it."""
        found = self._separators.setdefault(field, set())
        for mark, pattern in _SEPARATORS.items():
            if pc.match_substring_regex(cells, pattern).true_count:
                found.add(mark)
        marks = sorted(found) or [" "]
        if marks[1:] or (found and ids and pc.match_substring(ids, marks[0]).true_count):
            raise InputError(
                f"{self._file}: in the field {field!r}, {' or '.join(map(repr, marks))} may divide "
                f"the ids or belong to one. Set `separator` under `{self._section.name}` in the "
                "mapping."
            )
        return marks[0]

    def documents(self, field: str | None, **how: Any) -> tuple[Ints, pa.Array]:
        """How many documents each row names, and all their ids."""
        if field is None:
            return np.zeros_like(self.every), texts([])
        sizes = list_sizes(lists := self._lists(field, **how))
        self.reject(sizes > MAX_RANKING, "ranking-too-long", f"over {MAX_RANKING:,} results")
        return sizes, self._read(tidy(lists.flatten()), checks.DOCUMENT, sizes)

    def document(self, field: str) -> pa.Array:
        return self._read(tidy(self._single(field)), checks.DOCUMENT)

    def flags(self, field: str) -> Flags:
        return _true(self._read(self._single(field), _FLAG))

    def flag_lists(self, field: str, sizes: Ints) -> Flags:
        """A flag for each of the rankings' documents."""
        counts = list_sizes(lists := self._lists(field))
        fit, problem = counts == sizes, "flags are not one for each result"
        self.reject(~fit & (counts > 0), _FLAG.reason, problem, pa.array(counts))
        given, flags = _true(self._read(lists.flatten(), _FLAG, counts)), np.repeat(fit, sizes)
        flags[flags] = given[np.repeat(fit, counts)]
        return flags

    def ranks(self, field: str | None, base: int | None) -> pa.Array:
        """From 1, if their `base` is known."""
        how = Field("invalid-rank", pa.int64(), _of_text(partial(_rank, base)))
        return self._read(self._single(field), how)

    def seconds(self, field: str | None) -> pa.Array:
        return self._read(tidy(self._single(field)), checks.DWELL)

    def times(self, field: str, *, required: bool = True) -> pa.Array:
        values, zone, pattern = self._single(field), self._mapping.zone(), self._mapping.time_format
        is_time, reason = pa.types.is_timestamp(values.type), checks.TIME.reason
        if is_time and (values.type.tz or zone is UTC):
            times = values.cast(pa.int64())
        else:
            pattern = None if is_time else pattern
            each, usual = _of_text(partial(_time, zone, pattern)), partial(_usual_times, zone)
            times = self._read(values, Field(reason, pa.int64(), each, None if pattern else usual))
        self.reject(_true(pc.less(times, _EARLIEST)), reason, _TOO_EARLY, values)
        self.reject(_true(pc.greater(times, checks.LAST_TIME)), reason, "is after 9999", values)
        self.reject(_true(times.is_null()) & required, reason, "the time is missing")
        return times.cast(TIMESTAMP)

    def context(self, given: Names | dict[str, str]) -> pa.Array:
        """As JSON, which the checks will tidy."""
        fields = given if isinstance(given, dict) else {name: name for name in as_tuple(given)}

        def named(key: str) -> bytes:
            return msgspec.json.encode(dict(zip(fields, key.split("\0"), strict=True)))

        if not fields:
            return self._values(None)
        parts = [pc.replace_substring(self.text(field), "\0", "") for field in fields.values()]
        keys = pc.binary_join_element_wise(*parts, "\0", null_handling="replace")
        return self._read(keys, Field("invalid-context", pa.string(), named))


def has_state(rows: pa.Table, field: str, state: int) -> Flags:
    return numbers(pc.equal(rows[f"?{field}"], pa.scalar(state, pa.int8())))


def tidy(values: pa.Array, nulls: pa.Array = _NULLS) -> pa.Array:
    """As text without space around it, or null."""
    if not pa.types.is_string(values.type):
        return values.cast(pa.string())
    data = text_bytes(values)[0]
    if len(data) and (data.min() <= ord(" ") or data.max() > ord("~")):
        values = pc.utf8_trim_whitespace(values)
    empty = among(values, nulls)
    return pc.if_else(empty, None, values) if empty.any() else values


def _true(flags: pa.Array) -> Flags:
    return numbers(flags.fill_null(False))


def _of_text(read: Callable[[str], Any]) -> Callable[[object], Any]:
    return lambda value: None if is_null(value) else read(str(value).strip())


def _items(cell: str, separator: str | None) -> list[Any]:
    with suppress(ValueError, RecursionError):
        found = msgspec.json.decode(cell) or []
        return found if isinstance(found, list) else [None]
    mark = re.escape((separator or "").strip() or ",")
    quoted = re.findall(rf"""'([^']*)'|"([^"]*)"|((?:(?!{mark})[^\s,])+)""", cell[1:-1])
    return ["".join(groups) for groups in quoted]


def _flag(text: str) -> bool:
    if (known := _FLAGS.get(text.lower())) is not None:
        return known
    if not (count := _WHOLE.fullmatch(text)):
        raise ValueError(f"{shorten(text)} is not 1/0, true/false, yes/no or a count")
    return int(count[1]) > 0


_FLAG = Field("invalid-click-flag", pa.bool_(), _of_text(_flag))


def _rank(base: int | None, text: str) -> int:
    if not (rank := _WHOLE.fullmatch(text)) or not (base or 0) <= int(rank[1]) < MAX_RANK:
        raise ValueError(f"the rank is {shorten(text)}")
    return int(rank[1]) + (base == 0)


def _usual_times(zone: tzinfo, times: pa.Array) -> pa.Array | None:
    """`_time` of each value, if all have one of the usual spellings."""

    def all_match(pattern: str) -> bool:
        return not pc.match_substring_regex(values, pattern).false_count

    distinct = times.dictionary_encode()
    values = tidy(distinct.dictionary)
    with suppress(pa.ArrowInvalid):
        if all_match(rf"{_ISO}(Z|[+-]\d\d:\d\d)$"):
            return values.cast(TIMESTAMP).take(distinct.indices)
        if zone is UTC and all_match(f"{_ISO}$"):
            return values.cast(pa.timestamp("us")).take(distinct.indices)
        for digits, unit in ("8,9", SECOND), ("12", 1000), ("14,15", 1):
            if all_match(rf"^[1-9]\d{{{digits}}}$"):
                return pc.multiply(values.cast(pa.int64()), unit).take(distinct.indices)
    return None


def _time(zone: tzinfo, pattern: str | None, text: str) -> int:
    if pattern:
        return to_micros(datetime.strptime(text, pattern), zone)
    if microseconds := re.fullmatch(r"([1-9]\d{14,15})(\.0)?", text):
        return int(microseconds[1])
    try:
        return to_micros(text, zone)
    except ValueError as error:
        raise ValueError(f"{error}. Set `time_format` for other spellings") from None
