"""Filter files: which searches, clicks and documents make up a snapshot."""

import calendar
import math
import re
import unicodedata
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec

from longeval_cli.config.settings import Settings, SettingsFile, as_tuple, number_advice
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json
from longeval_cli.support.query_ids import Merge
from longeval_cli.support.times import DAY, to_datetime, to_micros, to_text

_PERIOD = re.compile(r"P(?:(\d{1,3})Y)?(?:(\d{1,4})M)?(?:(\d{1,4})W)?(?:(\d{1,5})D)?")


def add_period(start: int, period: str, times: int = 1) -> int:
    """Add an ISO 8601 period: months first, clamping the day to the month's length, then days."""
    found = _PERIOD.fullmatch(period)
    years, months, weeks, days = (int(n) for n in found.groups("0")) if found else (0, 0, 0, 0)
    if not (years or months or weeks or days):
        raise ValueError(f"{period!r} is not a period such as P3M, P2W or P10D")
    moment = to_datetime(start)
    year, month = divmod(12 * moment.year + moment.month - 1 + times * (12 * years + months), 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    moved = moment.replace(year=year, month=month + 1, day=day)
    return to_micros(moved + timedelta(days=times * (7 * weeks + days)))


Level = Literal["queries", "sessions", "results", "interactions", "documents"]
RuleKind = Literal["require", "min", "max", "exclude"]

LEVELS: tuple[Level, ...] = get_args(Level)
SEARCH_LEVELS: tuple[Level, ...] = ("sessions", "results", "interactions")
GATE_LEVELS: tuple[Level, ...] = (*SEARCH_LEVELS, "queries")  # in the order of the funnel
_FLAGS = {"true": "1", "yes": "1", "1.0": "1", "false": "0", "no": "0", "0.0": "0"}


def label_key(label: str) -> str:
    """What rules compare: case is ignored, and true/yes and false/no are the flags 1 and 0."""
    key = unicodedata.normalize("NFKC", label).strip().casefold()
    return _FLAGS.get(key, key)


@dataclass(frozen=True)
class Rule:
    level: Level
    kind: RuleKind
    classifier: str
    labels: tuple[str, ...] = ()
    bound: float = 0.0

    def __str__(self) -> str:
        if self.labels:
            return f"{self.level}: {self.kind} {self.classifier} = {' or '.join(self.labels)}"
        return f"{self.level}: {self.kind} {self.classifier} {self.bound:g}"


class Privacy(Settings, frozen=True):
    min_users: Annotated[int, msgspec.Meta(ge=1)] = 5
    count_by: Literal["user", "session"] = "user"
    personal_data: Literal["drop", "keep"] = "drop"


class Strong(Settings, frozen=True):
    """What says more than a click: an interaction of these types, or a stay of `dwell` seconds."""

    types: str | tuple[str, ...] = ()  # a tuple, once it is loaded
    dwell: Annotated[float, msgspec.Meta(gt=0, le=86_400)] | None = None


@dataclass(frozen=True)
class Filter:
    """A filter file. Times are microseconds, and ranges are half-open. The default selects all."""

    snapshot: str = ""
    start: int | None = None
    end: int | None = None
    period: str | None = None
    published_from: int | None = None
    published_to: int | None = None
    retrieved_depth: int | None = None
    click_types: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    max_searches_per_user: int | None = 3
    privacy: Privacy = field(default_factory=Privacy)
    context: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each field with the values to keep
    strong: Strong | None = None
    merge_queries: tuple[Merge, ...] = ()
    path: Path | None = field(default=None, compare=False)

    @property
    def source(self) -> str:
        """What messages call this filter."""
        return str(self.path or "the filter")

    def rules_at(self, *levels: Level) -> tuple[Rule, ...]:
        return tuple(rule for level in levels for rule in self.rules if rule.level == level)

    def with_query_rules_on(self, classifiers: Container[str]) -> "Filter":
        """Without its other query rules, which only drop queries that have passed the gate."""
        rules = (r for r in self.rules if r.level != "queries" or r.classifier in classifiers)
        return replace(self, rules=tuple(rules))

    def named(self) -> str:
        if not self.snapshot:
            raise InputError(f"{self.source} needs a name: add a line such as `snapshot: 2025-q1`.")
        return self.snapshot

    def describe_rules(self, level: Level) -> Json:
        described: Json = {"require": {}, "min": {}, "exclude": {}}
        for rule in self.rules_at(level):
            described.setdefault(rule.kind, {})[rule.classifier] = list(rule.labels) or rule.bound
        return described

    def describe(self) -> Json:
        """The `selection` entry of a manifest. Of the context it names the fields, and no value."""
        optional = {
            "context": [name for name, _ in self.context],
            "strong": self.strong and {"types": [*self.strong.types], "dwell": self.strong.dwell},
            "merge_queries": list(self.merge_queries),
        }
        return {
            "click_types": list(self.click_types),
            "filter": {
                "snapshot": self.snapshot or None,
                **{level: self.describe_rules(level) for level in ("queries", *SEARCH_LEVELS)},
            },
            "snapshot": {"from": iso(self.start), "to": iso(self.end)},
            "ordering": "queried_at, result_id",
            "max_searches_per_user": self.max_searches_per_user,
            "privacy": msgspec.to_builtins(self.privacy),
            **{key: value for key, value in optional.items() if value},
        }


def iso(micros: int | None) -> str | None:
    return None if micros is None else to_datetime(micros).isoformat()


class _Rules(Settings, frozen=True):
    require: dict[str, Any] = {}
    min: dict[str, Any] = {}
    max: dict[str, Any] = {}
    exclude: dict[str, Any] = {}


class _FilterFile(Settings, frozen=True, rename={"start": "from", "end": "to"}):
    snapshot: str = ""
    start: str | None = None
    end: str | None = None
    period: str | None = None
    published_from: str | None = None
    published_to: str | None = None
    retrieved_depth: Annotated[int, msgspec.Meta(ge=0)] | None = None
    click_types: str | tuple[str, ...] = ()
    context: dict[str, str | tuple[str, ...]] = {}
    strong: Strong = Strong()
    merge_queries: Merge | tuple[Merge, ...] = ()
    queries: _Rules = _Rules()
    sessions: _Rules = _Rules()
    results: _Rules = _Rules()
    interactions: _Rules = _Rules()
    documents: _Rules = _Rules()
    max_searches_per_user: Annotated[int, msgspec.Meta(ge=1)] | None = None
    privacy: Privacy = Privacy()


AnyFilter = Filter | Path | str


def as_filter(given: AnyFilter | None) -> Filter:
    """A path is loaded, and None selects the whole log."""
    return given if isinstance(given, Filter) else Filter() if given is None else load_filter(given)


def load_filter(path: Path | str) -> Filter:
    """Read and check a filter file."""
    file = SettingsFile(Path(path))
    written = file.read(_FilterFile)
    if not re.fullmatch(r"(\w[\w.+ -]{0,99})?", written.snapshot):
        raise file.error(("snapshot",), "names a folder, so use letters, digits and . _ - only.")
    start, end = _range(file, "from", "to")
    published_from, published_to = _range(file, "published_from", "published_to")
    strong = Strong(_types(written.strong.types), written.strong.dwell)
    if empty := [name for name, values in written.context.items() if values == ()]:
        raise file.error(("context", empty[0]), "should be a value or a list of values.")
    context = {name: {*map(str.lower, as_tuple(each))} for name, each in written.context.items()}
    capped = written if file.mentions("max_searches_per_user") else Filter()  # `null` is no cap
    return Filter(
        snapshot=written.snapshot,
        start=start,
        end=end,
        period=_period(file, written.period, start, end),
        published_from=published_from,
        published_to=published_to,
        retrieved_depth=written.retrieved_depth,
        click_types=_types(written.click_types),
        rules=tuple(_rules(file, written)),
        max_searches_per_user=capped.max_searches_per_user,
        privacy=written.privacy,
        context=tuple((name, tuple(sorted(context[name]))) for name in sorted(context)),
        strong=strong if strong != Strong() else None,
        merge_queries=tuple(w for w in get_args(Merge) if w in as_tuple(written.merge_queries)),
        path=file.path,
    )


def _types(written: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({kind.casefold() for kind in as_tuple(written)}))


def _range(file: SettingsFile, first: str, last: str) -> tuple[int | None, int | None]:
    start, end = _time(file, first), _time(file, last)
    if start is not None and end is not None and start >= end:
        raise file.error((last,), f"must be later than `{first}`; it is not part of the range.")
    return start, end


def _time(file: SettingsFile, key: str) -> int | None:
    if (text := file.content.get(key)) is None:
        return None
    with suppress(ValueError):
        if day := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
            return to_micros(datetime(int(day[1]), int(day[2]), int(day[3])))
        if re.match(r"\d{4}[-/]|\d{8}($|T)", text):  # a bare 2025 is not epoch seconds
            return to_micros(text)
    raise file.error((key,), f"{text!r} is not a date. Write 2025-03-01 or 2025-03-01T08:00:00Z.")


def _period(file: SettingsFile, text: str | None, start: int | None, end: int | None) -> str | None:
    """If none is written: whole months, or else whole days, or None."""
    if start is None or end is None:
        if text:
            raise file.error(("period",), "needs both `from` and `to`.")
        return None
    if not text:
        first, last = to_datetime(start), to_datetime(end)
        months = 12 * (last.year - first.year) + last.month - first.month
        if 0 < months < 10_000 and add_period(start, f"P{months}M") == end:
            return f"P{months}M"
        return None if (end - start) % DAY else f"P{(end - start) // DAY}D"
    try:
        expected = add_period(start, text.upper())
    except ValueError as error:
        raise file.error(("period",), f"{error}.") from None
    if expected != end:
        raise file.error(("period",), f"`from` plus {text} is {to_text(expected)}, not `to`.")
    return text.upper()


def _rules(file: SettingsFile, written: _FilterFile) -> Iterator[Rule]:
    for level in LEVELS:
        for kind in get_args(RuleKind):
            for name, value in getattr(getattr(written, level), kind).items():
                keys = (level, kind, name)
                if kind in ("min", "max"):
                    yield Rule(level, kind, name, bound=_bound(file, keys, value))
                    continue
                labels = value if isinstance(value, list) else [value]
                if not labels or not all(isinstance(label, str) for label in labels):
                    raise file.error(keys, "should be a label or a list of labels.")
                yield Rule(level, kind, name, labels=tuple(map(label_key, labels)))


def _bound(file: SettingsFile, keys: tuple[str, ...], value: Any) -> float:
    advice = number_advice(str(value))
    with suppress(TypeError, ValueError):
        if not advice and math.isfinite(bound := float(value)):
            return bound
    raise file.error(keys, advice or f"should be a number, not {value!r}.")
