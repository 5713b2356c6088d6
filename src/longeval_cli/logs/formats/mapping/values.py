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

from longeval_cli.logs.formats.mapping.batches import BROKEN, LINE, MISSING, lists_of, texts
from longeval_cli.logs.formats.mapping.settings import Mapping, Section
from longeval_cli.logs.records import MAX_RANK, MAX_RANKING
from longeval_cli.support.columns import Flags, Ints, among, numbers, text_bytes, whole
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.ids import RoundedIdError, document_id, document_ids
from longeval_cli.support.tabular import NULLS
from longeval_cli.support.times import SECOND, to_micros

_EARLIEST = to_micros("1980-01-01")  # 45717.4 and 202503011200 would pass for times of the 1970s
_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"
_MANGLED = r"^-?\d([.,]\d+)?[eE]\+\d+$"
_LOST_DIGITS = "has lost digits in a spreadsheet or as a float. Export the column as text"
_TOO_EARLY = "is before 1980. A spreadsheet's day number, or a date without `time_format`?"
_WHOLE = re.compile(r"(\d{1,18})(?:[.,]0+)?")
_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)
_NUMBER = pa.int64()
_NULLS = pa.array(sorted(NULLS))
_UNTYPED_NULLS = pa.array(["", "NULL", "\\N"])  # people do search for "null" and "nan"
_SEPARATORS = {",": ",", ";": ";", "|": r"\|", " ": r"[^\s,;|]\s+[^\s,;|]"}


class Separators:
    """What divides each list of one file. Cells must not disagree."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._found: dict[str, set[str]] = {}

    def of(self, section: Section, field: str, cells: pa.Array, ids: pa.Array | None) -> str:
        """`ids` are documents that these cells may name."""
        found = self._found.setdefault(field, set())
        for mark, pattern in _SEPARATORS.items():
            if pc.match_substring_regex(cells, pattern).true_count:
                found.add(mark)
        marks = sorted(found) or [" "]
        if marks[1:] or (found and ids and pc.match_substring(ids, marks[0]).true_count):
            raise InputError(
                f"{self._name}: in the field {field!r}, {' or '.join(map(repr, marks))} may divide "
                f"the ids or belong to one. Set `separator` under `{section.name}` in the mapping."
            )
        return marks[0]


class Cells:
    """One section's rows of a batch. A bad value comes back null, and its row is noted in `bad`."""

    def __init__(
        self, mapping: Mapping, section: Section, rows: pa.Table, separators: Separators
    ) -> None:
        self._mapping, self._section, self._rows = mapping, section, rows
        self._separators = separators
        self.lines: Ints = numbers(rows[LINE])
        self.bad: dict[int, tuple[str, str]] = {}

    def reject(self, rows: Flags, reason: str, detail: Callable[[int], str]) -> None:
        for row in np.flatnonzero(rows).tolist():
            self.bad.setdefault(row, (reason, detail(row)))

    def good(self) -> Flags:
        good = np.ones(len(self.lines), bool)
        good[[*self.bad]] = False
        return good

    def lacks(self, field: str) -> Flags:
        return among_states(self._rows, field, MISSING)

    def _values(self, field: str | None) -> pa.Array:
        if field is None:
            return pa.nulls(len(self.lines), pa.string())
        problem = f"{field!r} is an object, broken JSON or binary, and not a value"
        self.reject(among_states(self._rows, field, BROKEN), "invalid-json", lambda _: problem)
        return whole(self._rows[f"={field}"])

    def _single(self, field: str | None) -> pa.Array:
        values = self._values(field)
        if not pa.types.is_list(values.type):
            return values
        problem = f"{field!r} is a list, and not one value"
        self.reject(_sizes(values) > 0, "invalid-row", lambda _: problem)
        return pa.nulls(len(values), pa.string())

    def text(self, field: str | None) -> pa.Array:
        return tidy(self._single(field), _UNTYPED_NULLS)

    def ids(self, field: str | None) -> pa.Array:
        ids = tidy(values := self._single(field))
        if (text_bytes(ids)[0] == ord("+")).any():
            mangled = _true(pc.match_substring_regex(ids, _MANGLED))
            self.reject(mangled, "mangled-id", lambda n: f"{_shown(values, n)} {_LOST_DIGITS}")
        if pc.ends_with(ids, ".0").true_count:  # a data frame's whole numbers, once one is null
            ids = pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")
        return ids

    def search_ids(self, fields: tuple[str, ...]) -> pa.Array:
        parts = [self.ids(field) for field in fields]
        missing = np.all([~_true(part.is_valid()) for part in parts], axis=0)
        self.reject(missing, "undefined-search-id", lambda _: "the search id is missing")
        if len(parts) == 1:
            return parts[0]
        # Escaped, so that ("a/b", "c") is not ("a", "b/c").
        escaped = [pc.replace_substring_regex(part, r"[/\\]", r"\\\0") for part in parts]
        return pc.binary_join_element_wise(*escaped, "/", null_handling="replace")

    def lists(self, field: str, *, split: bool = True, ids: pa.Array | None = None) -> pa.Array:
        """From lists, JSON text, Python's or PostgreSQL's lists as text, or separated text."""
        values, separator = self._values(field), getattr(self._section, "separator", None)
        if pa.types.is_list(values.type):
            return values
        cells = tidy(values)
        brackets = {"[": "]", "{": "}"} if split else {"[": "]"}  # an id may be a {GUID}
        opened = closed = np.zeros(len(cells), bool)
        for start, end in brackets.items():
            starts = _true(pc.starts_with(cells, start))
            opened, closed = opened | starts, closed | starts & _true(pc.ends_with(cells, end))
        if split:
            problem = "the list {} is not closed".format
            self.reject(opened & ~closed, "invalid-ranking", lambda n: problem(_shown(cells, n)))
        bare = pc.if_else(opened if split else closed, None, cells)
        if split and not separator:
            separator = self._separators.of(self._section, field, bare, ids)
        if not separator:
            found = lists_of(_true(bare.is_valid()), bare.drop_null())
        elif mark := separator.strip():
            bare = pc.replace_substring_regex(bare, f"{re.escape(mark)}$", "")
            found = pc.split_pattern(bare, mark, max_splits=MAX_RANKING)
        else:
            found = pc.utf8_split_whitespace(bare, max_splits=MAX_RANKING)
        if not closed.any():
            return found
        parsed = [_items(cell, separator) for cell in cells.filter(closed).to_pylist()]
        items = texts([item for each in parsed for item in each])
        both = pa.concat_arrays([found, lists_of(np.array([*map(len, parsed)]), items)])
        return both.take(np.where(closed, len(found) + closed.cumsum() - 1, np.arange(len(found))))

    def documents(self, field: str | None, **how: Any) -> tuple[Ints, pa.Array]:
        """How many documents each row names, and all their ids."""
        if field is None:
            return np.zeros(len(self.lines), int), pa.array([], pa.string())
        lists = self.lists(field, **how)
        sizes, values = _sizes(lists), lists.flatten()
        too_long = f"over {MAX_RANKING:,} results"
        self.reject(sizes > MAX_RANKING, "ranking-too-long", lambda _: too_long)
        return sizes, self._document_ids(values, sizes)

    def document(self, field: str) -> pa.Array:
        return self._document_ids(self._single(field), np.ones(len(self.lines), int))

    def _document_ids(self, values: pa.Array, sizes: Ints) -> pa.Array:
        ids = document_ids(tidied := tidy(values))
        if ids.null_count:
            places = np.flatnonzero(numbers(ids.is_null()))
            rows, first = np.unique(sizes.cumsum().searchsorted(places, "right"), return_index=True)
            for row, value in zip(rows, tidied.take(places[first]).to_pylist(), strict=True):
                try:
                    document_id(value)
                except ValueError as error:
                    rounded = isinstance(error, RoundedIdError)
                    reason = "mangled-id" if rounded else "invalid-document-id"
                    self.bad.setdefault(int(row), (reason, str(error)))
        return ids

    def _each(
        self,
        values: pa.Array,
        read: Callable[[str], Any],
        reason: str,
        kind: pa.DataType = _NUMBER,
        rows: Ints | None = None,
    ) -> pa.Array:
        """`read` of each distinct text. `rows` has each value's row, if they are lists' items."""
        distinct = values.dictionary_encode()
        results: list[Any] = []
        problems = {}
        for code, text in enumerate(tidy(distinct.dictionary).to_pylist()):
            try:
                results.append(None if text is None else read(text))
            except (ValueError, OverflowError) as error:
                results.append(None)
                problems[code] = str(error)[:300]
        if problems:
            codes = numbers(distinct.indices.fill_null(-1))
            for place in np.flatnonzero(np.isin(codes, [*problems])).tolist():
                row = place if rows is None else int(rows[place])
                self.bad.setdefault(row, (reason, problems[codes[place]]))
        return pa.array(results, kind).take(distinct.indices)

    def flags(self, field: str) -> Flags:
        return _true(self._each(self._single(field), _flag, "invalid-click-flag", pa.bool_()))

    def flag_lists(self, field: str, sizes: Ints) -> Flags:
        """A flag for each of the rankings' documents."""
        lists, reason = self.lists(field), "invalid-click-flag"
        fit = (counts := _sizes(lists)) == sizes
        problem = "{:,} flags for {:,} results".format
        self.reject(~fit & (counts > 0), reason, lambda n: problem(counts[n], sizes[n]))
        items, rows = lists.filter(fit).flatten(), np.repeat(np.flatnonzero(fit), sizes[fit])
        flags = np.zeros(sizes.sum(), bool)
        flags[np.repeat(fit, sizes)] = _true(self._each(items, _flag, reason, pa.bool_(), rows))
        return flags

    def ranks(self, field: str | None, least: int, default: int) -> Ints:
        ranks = self._each(self._single(field), partial(_rank, least), "invalid-rank")
        return numbers(ranks.fill_null(default))

    def seconds(self, field: str | None) -> pa.Array:
        return self._each(self._single(field), _seconds, "invalid-dwell", pa.float64())

    def times(self, field: str, *, required: bool = True) -> pa.Array:
        values, zone, pattern = self._single(field), self._mapping.zone(), self._mapping.time_format
        reason = "invalid-timestamp"
        if pa.types.is_timestamp(values.type) and (values.type.tz or zone is UTC):
            times = values.cast(pa.int64())
        else:
            pattern = None if pa.types.is_timestamp(values.type) else pattern
            distinct = values.dictionary_encode()
            times = None if pattern else _usual_times(tidy(distinct.dictionary), zone)
            if times is None:
                times = self._each(values, partial(_time, zone, pattern), reason)
            else:
                times = times.take(distinct.indices)
        early = _true(pc.less(times, _EARLIEST))
        self.reject(early, reason, lambda n: f"{_shown(values, n)} {_TOO_EARLY}")
        self.reject(_true(times.is_null()) & required, reason, lambda _: "the time is missing")
        return times

    def context(self, fields: dict[str, str]) -> pa.Array:
        if not fields:
            return self._values(None)
        names = sorted(fields)
        parts = [pc.replace_substring(self.text(fields[name]), "\0", "") for name in names]
        keys = pc.binary_join_element_wise(*parts, "\0", null_handling="replace")
        keys = keys.dictionary_encode()
        named = (zip(names, key.split("\0"), strict=True) for key in keys.dictionary.to_pylist())
        objects = ({name: value for name, value in pairs if value} for pairs in named)
        encoded = [msgspec.json.encode(each) if each else None for each in objects]
        return pa.array(encoded, pa.string()).take(keys.indices)


def among_states(rows: pa.Table, field: str, state: int) -> Flags:
    found: Flags = numbers(rows[f"?{field}"]) == state
    return found


def tidy(values: pa.Array, nulls: pa.Array = _NULLS) -> pa.Array:
    """As text without space around it, or null."""
    if not pa.types.is_string(values.type):
        return values.cast(pa.string())
    data = text_bytes(values)[0]
    if len(data) and (data.min() <= ord(" ") or data.max() > ord("~")):
        values = pc.utf8_trim_whitespace(values)
    is_null = among(values, nulls)
    return pc.if_else(is_null, None, values) if is_null.any() else values


def _true(flags: pa.Array) -> Flags:
    return numbers(flags.fill_null(False))


def _sizes(lists: pa.Array) -> Ints:
    return numbers(lists.value_lengths().fill_null(0))


def _shown(values: pa.Array, row: int) -> str:
    return shorten(values[row : row + 1].cast(pa.string())[0].as_py())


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


def _rank(least: int, text: str) -> int:
    if not (rank := _WHOLE.fullmatch(text)) or not least <= int(rank[1]) < MAX_RANK:
        raise ValueError(f"the rank is {shorten(text)}")
    return int(rank[1])


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d*)?", text):
        raise ValueError(f"the dwell is {shorten(text)}, and not seconds such as 12.5")
    return float(text)


def _usual_times(values: pa.Array, zone: tzinfo) -> pa.Array | None:
    """`_time` of each value, if all have one of the usual spellings."""

    def all_match(pattern: str) -> bool:
        return not pc.match_substring_regex(values, pattern).false_count

    with suppress(pa.ArrowInvalid):
        if all_match(rf"{_ISO}(Z|[+-]\d\d:\d\d)$"):
            return values.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
        if zone is UTC and all_match(f"{_ISO}$"):
            return values.cast(pa.timestamp("us")).cast(pa.int64())
        for digits, unit in ("8,9", SECOND), ("12", 1000), ("14,15", 1):
            if all_match(rf"^[1-9]\d{{{digits}}}$"):
                return pc.multiply(values.cast(pa.int64()), unit)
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
