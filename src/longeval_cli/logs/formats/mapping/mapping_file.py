"""The mapping file: which field of a log holds what."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import ClassVar, Literal
from zoneinfo import ZoneInfo, available_timezones

from longeval_cli.config.settings import Settings, SettingsFile, as_tuple
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import checked_encoding

_NOT_FIELDS = {"where", "files", "optional", "separator", "ranks_from"}
_NO_ID = "needs `search_id`, or a `query` and a `user` or `session` to make one from."

Names = str | tuple[str, ...]


class Section(Settings, frozen=True, kw_only=True):
    name: ClassVar[str]
    telling: ClassVar[tuple[str, ...]]  # a record that fills these is of this section

    search_id: Names = ()
    user: str | None = None
    where: dict[str, Names] = {}
    files: Names = ()
    optional: Names = ()

    @classmethod
    def field_keys(cls) -> list[str]:
        return [key for key in cls.__struct_fields__ if key not in _NOT_FIELDS]

    def fields(self) -> list[tuple[str, str]]:
        """(key, a field that it names)"""
        named = ((key, getattr(self, key) or ()) for key in self.field_keys())
        return [
            (key, field)
            for key, fields in named
            for field in (fields.values() if isinstance(fields, dict) else as_tuple(fields))
        ]


class Searching(Section, frozen=True, kw_only=True):
    time: str
    session: str | None = None
    context: Names | dict[str, str] = ()
    clicked: str | None = None


class Searches(Searching, frozen=True, kw_only=True):
    name = "searches"
    telling = ("search_id", "time", "query", "ranking")

    query: str
    ranking: str | None = None
    first_rank: str | None = None
    click_flags: str | None = None
    separator: str | None = None


class Results(Searching, frozen=True, kw_only=True):
    name = "results"
    telling = ("search_id", "time", "doc_id", "rank")

    doc_id: str
    rank: str
    query: str | None = None
    click_time: str | None = None
    dwell: str | None = None
    ranks_from: Literal[0, 1] | None = None


class Clicks(Section, frozen=True, kw_only=True):
    name = "clicks"
    telling = ("search_id", "time", "doc_id")

    doc_id: str
    time: str | None = None
    type: str | None = None
    clicked: str | None = None
    rank: str | None = None
    dwell: str | None = None
    ranks_from: Literal[0, 1] | None = None
    separator: str | None = None


class Mapping(Settings, frozen=True):
    searches: Searches | None = None
    results: Results | None = None
    clicks: Clicks | None = None
    timezone: str | None = None
    time_format: str | None = None
    quotes: bool = True
    encoding: str = "utf-8"

    def sections(self) -> list[Section]:
        return [each for each in (self.searches, self.results, self.clicks) if each is not None]

    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else UTC


def load_mapping(path: Path) -> Mapping:
    file = SettingsFile(path)
    if isinstance(quotes := file.content.get("quotes"), str):
        file.content["quotes"] = {"yes": True, "no": False}.get(quotes.lower(), quotes)
    if zone := file.content.get("timezone"):
        zones = {name.casefold(): name for name in available_timezones()}
        if str(zone).casefold() not in zones:
            problem = f"{shorten(zone)} is not a zone's name, such as Europe/Berlin or UTC."
            raise file.error(("timezone",), problem)
        file.content["timezone"] = zones[zone.casefold()]
    mapping = file.read(Mapping)
    for keys, problem in problems(mapping):
        raise file.error(keys, problem)
    return mapping


def problems(mapping: Mapping) -> Iterator[tuple[tuple[str, ...], str]]:
    """What keeps a mapping from being used, and under which keys."""
    searches, results, clicks = mapping.searches, mapping.results, mapping.clicks
    if not mapping.sections():
        yield (), "needs `searches`, `results` or `clicks`. See docs/logs.md."
    if mapping.time_format is not None and not _holds_a_date(mapping.time_format):
        example = '"%d/%m/%Y %H:%M"'
        yield ("time_format",), f"should be a strptime format with year, month and day: {example}."
    try:
        checked_encoding(mapping.encoding)
    except InputError as error:
        yield ("encoding",), str(error)
    for section in mapping.sections():
        keys = dict(section.fields()).keys()
        if unknown := set(as_tuple(section.optional)) - keys:
            yield (section.name, "optional"), f"{min(unknown)!r} is not among this section's keys."
        if getattr(section, "separator", None) == "":
            yield (section.name, "separator"), "is empty."
        if section is clicks and not (section.search_id or {"user", "time"} <= keys):
            yield (section.name,), "needs `search_id`, or `user` and `time`."
        is_named = section.search_id or ("query" in keys and keys & {"user", "session"})
        if section is not clicks and not is_named:
            yield (section.name,), _NO_ID
    if searches and not searches.ranking and searches.click_flags:
        yield ("searches",), "the key `ranking` is missing."
    if results and not results.query and not searches:
        yield ("results",), "the key `query` is missing."
    if results and clicks and not (results.where or results.files or clicks.where or clicks.files):
        own = {field for key, field in clicks.fields() if key in clicks.telling}
        if own <= {field for _, field in results.fields()}:
            yield ("clicks",), "its rows cannot be told from `results`. Add `where` or `files`."


def _holds_a_date(pattern: str) -> bool:
    sample = datetime(2025, 3, 14, 15, 9, 26, tzinfo=UTC)
    try:
        return datetime.strptime(sample.strftime(pattern), pattern).date() == sample.date()
    except Exception:  # a repeated directive fails inside `re`
        return False
