"""The mapping file: which field of a log holds what."""

from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import ClassVar, Literal
from zoneinfo import ZoneInfo, available_timezones

from longeval_cli.config.reading import Settings, SettingsFile, as_tuple
from longeval_cli.logs.records import Kind
from longeval_cli.support.errors import InputError, shorten

_NOT_FIELDS = {"where", "files", "optional", "separator", "ranks_from"}


class Section(Settings, frozen=True, kw_only=True):
    name: ClassVar[str]
    kind: ClassVar[Kind | None]
    telling: ClassVar[tuple[str, ...]]  # a record that fills these is of this section

    search_id: str
    time: str
    user: str | None = None
    where: dict[str, str | tuple[str, ...]] = {}
    files: str | tuple[str, ...] = ()
    optional: str | tuple[str, ...] = ()

    def fields(self) -> dict[str, str]:
        keys = (key for key in self.__struct_fields__ if key not in _NOT_FIELDS)
        return {key: field for key in keys if (field := getattr(self, key)) is not None}


class Searches(Section, frozen=True, kw_only=True):
    name, kind = "searches", "searches"
    telling = ("search_id", "time", "query", "ranking")

    query: str
    session: str | None = None
    ranking: str | None = None
    first_rank: str | None = None
    clicked: str | None = None
    click_flags: str | None = None
    separator: str | None = None


class Results(Section, frozen=True, kw_only=True):
    name, kind = "results", None
    telling = ("search_id", "time", "doc_id", "rank")

    doc_id: str
    rank: str
    query: str | None = None
    session: str | None = None
    clicked: str | None = None
    click_time: str | None = None
    ranks_from: Literal[0, 1] | None = None


class Clicks(Section, frozen=True, kw_only=True):
    name, kind = "clicks", "interactions"
    telling = ("search_id", "time", "doc_id")

    doc_id: str
    type: str | None = None
    clicked: str | None = None


class Mapping(Settings, frozen=True):
    searches: Searches | None = None
    results: Results | None = None
    clicks: Clicks | None = None
    timezone: str | None = None
    time_format: str | None = None
    quotes: bool = True

    def sections(self) -> list[Section]:
        return [each for each in (self.searches, self.results, self.clicks) if each is not None]

    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else UTC


def load_mapping(path: Path) -> Mapping:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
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
    if not mapping.sections():
        raise file.error((), "needs `searches`, `results` or `clicks`. See docs/mapping.md.")
    if mapping.time_format is not None and not _holds_a_date(mapping.time_format):
        problem = 'should be a strptime format with year, month and day, such as "%d/%m/%Y %H:%M".'
        raise file.error(("time_format",), problem)
    for section in mapping.sections():
        if unknown := set(as_tuple(section.optional)) - section.fields().keys():
            problem = f"{min(unknown)!r} is not among this section's keys."
            raise file.error((section.name, "optional"), problem)
    _check_shapes(file, mapping)
    return mapping


def _holds_a_date(pattern: str) -> bool:
    sample = datetime(2025, 3, 14, 15, 9, 26, tzinfo=UTC)
    try:
        return datetime.strptime(sample.strftime(pattern), pattern).date() == sample.date()
    except Exception:  # a repeated directive fails inside `re`
        return False


def _check_shapes(file: SettingsFile, mapping: Mapping) -> None:
    searches, results, clicks = mapping.searches, mapping.results, mapping.clicks
    if searches and not searches.ranking and (searches.click_flags or not results):
        raise file.error(("searches",), "the key `ranking` is missing.")
    if searches and searches.separator == "":
        raise file.error(("searches", "separator"), "is empty.")
    if results and not results.query and not searches:
        raise file.error(("results",), "the key `query` is missing.")
    if results and clicks and not (results.where or results.files or clicks.where or clicks.files):
        own = {clicks.search_id, clicks.time, clicks.doc_id} - set(results.fields().values())
        if not own:
            problem = "its rows cannot be told from those of `results`. Add `where` or `files`."
            raise file.error(("clicks",), problem)
