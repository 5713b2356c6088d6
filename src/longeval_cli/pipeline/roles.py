"""Proposing a mapping: which records are searches, results or clicks, and what each column is."""

import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Any

from longeval_cli.pipeline.survey import Columns, ids_in, items, read_rows, share, words
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import Json
from longeval_cli.support.times import to_datetime, to_micros

_FILES, _ROWS_READ, _ROWS_KEPT = 20, 20_000, 1000

# Patterns for a name's `words`. Those before a ` / ` are tried first.
_ID = r" ?(ids?|uuid|guid|key|no|nr|number|ref|hash|token)\b"
_THING = "(doc|document|product|item|object|article|artikel|produkt|produit|listing|result)"
_DOCUMENT = rf"\b{_THING}s?{_ID} / \b(sku|ean|asin|isbn)\b / \b{_THING}$ / artikel / click url"
_PERSON = "(user|customer|client|visitor|shopper|member|account|anon|anonymous|device|cookie|buyer)"
_USER = (
    rf"\b{_PERSON}( \w+)?{_ID} / (^| ){_PERSON.replace('|device', '')}$ / ^(uid|cid|vid)$"
    r" / \b(kunde|nutzer|benutzer|besucher|utilisateur|usuario|cliente)"
)
_SESSION = rf"\b(session|visit|sitzung)(s?{_ID}|$) / ^sid$"
_SEARCH_ID = rf"\b(search|query|request|req|serp|ranking|impression|suche?|q){_ID}"
_QUERY = (
    r"\b(query|search) ?(text|term|string|phrase|word)s?\b / (^| )(query|q|keywords?|kw|terms?)$"
    r" / suchbegriff|suchwort|anfrage|recherche|requete|busqueda|consulta|zoekterm"
    r" / (^| )(search|suche|phrase|typed|text)$|searched for"
)
_TIME = r"time ?stamp|\bts\b|date ?time / time|\bat$|zeit / date|datum|fecha / ."
_SHOWN = r"result|shown|display|serp|\bhits|ranking|impress|treffer|listed|returned"
_CLICKED = r"click|klick|\bclic|opened|select|tapped|chosen"
_RANK = r"\b(rank|position|pos|slot|ordinal|platz|rang)\b / \bindex\b"
_EVENT = r"^event( name)?$ / (^| )(event|action|kind|type|typ|aktion|ereignis)( (name|type))?$"
_CONTEXT = (
    r"(^| )(locale|lang|language|country|market|region|department|variant|bucket|experiment|"
    r"platform|device|site|store|shop|channel|facet|sprache|land|abteilung)( (type|code|name))?$"
)
_TEXTS = {
    "title": rf"^(title|name)$ / ^{_THING} (title|name)$ / ^(title|name) / titel|titre|titulo"
    " / bezeichnung|^nom(bre)?$|headline",
    "abstract": rf"^({_THING} |short |long )?(abstract|summary|description|desc)\b"
    " / beschreibung|descrip",
    "full_text": "^(full ?text|body|contents?|text)$",
}
_IMPRESSIONS = r"impress|shown|display"
_RANKING = rf"({_SHOWN}).*\b(id|sku)s?$ / {_SHOWN} / \b(sku|doc|item|product)s\b / ^items id$"

_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", "")
_DATES: tuple[str, ...]
_DATES = ("%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y")
_DATES += ("%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%Y-%m-%d", "%Y/%m/%d")
_ISO = ""  # the spelling that needs no `time_format`: ISO 8601 and epoch times
_SPELLINGS = (_ISO, *(day + clock for day in _DATES for clock in _CLOCKS))
_SPELLINGS += ("%d/%b/%Y:%H:%M:%S %z", "%Y%m%d%H%M%S")


@dataclass(frozen=True)
class Question:
    text: str


def _is_single(values: list[Any]) -> bool:
    return not any(isinstance(value, list) for value in values)


def _mostly(pattern: str, values: list[Any]) -> bool:
    return share(values, lambda value: re.fullmatch(pattern, str(value), re.I)) > 0.9


_is_flag = partial(_mostly, r"\d|[01]\.0|t(rue)?|f(alse)?|y(es)?|no?")
_is_count = partial(_mostly, r"\d{1,4}([.,]0+)?")


def _is_list(values: list[Any]) -> bool:
    return mean(len(items(value)) for value in values) >= 2


def _distinct(values: list[Any]) -> set[str]:
    return set(map(str, values))


def _among(known: Set[str], least: float = 0.5) -> Callable[[list[Any]], bool]:
    """Small numbers, such as ranks, would pass for ids."""

    def fits(values: list[Any]) -> bool:
        ids = list({item for value in values for item in items(value)})
        small = all(item.isdecimal() and len(item) < 3 for item in ids)
        return not small and share(ids, known.__contains__) > least

    return fits


def _take_list(columns: Columns, documents: Set[str]) -> str | None:
    """The longest list of documents, or else the list that is named as a ranking."""
    lists = [name for name in columns.named(".", _is_list) if _among(documents)(columns[name])]
    sizes = {
        name: sum(len(items(value)) for value in columns[name])
        for name in lists or columns.named(_RANKING, _is_list)
        if not re.search(_CLICKED, words(name))
    }
    columns.taken.update(longest := sorted(sizes, key=lambda name: -sizes[name])[:1])
    return longest[0] if longest else None


def _take_document(columns: Columns, documents: Set[str]) -> str | None:
    return columns.take(f"{_DOCUMENT} / {_CLICKED}", _among(documents)) or (
        columns.take(_DOCUMENT)
        or columns.take(".", lambda values: _among(documents)(values) and not _is_list(values))
    )


def _take_keys(columns: Columns) -> Json:
    """Taken first, and by name alone: no values can show that a column holds people."""
    names = {"user": _USER, "session": _SESSION, "search_id": _SEARCH_ID}
    return {role: columns.take(pattern, _is_single) for role, pattern in names.items()}


def _kind(event: str, rows: list[Json], documents: Set[str]) -> str | None:
    _take_keys(columns := Columns(rows))
    query = columns.take(_QUERY, _is_single)
    if query and _take_list(columns, documents):
        return "searches"
    if not (document := _take_document(columns, documents)):
        return "searches" if query else None
    if re.search(_IMPRESSIONS, event, re.I):
        return "results"
    if event:
        is_search = re.search(f"^(?!.*({_CLICKED})).*(search|query|such|list)", event, re.I)
        return "searches" if query and is_search else "clicks"
    if re.search(_CLICKED, words(document)) or not columns.named(_RANK, _is_count):
        return "searches" if query else "clicks"
    return "results" if query or columns.named(_CLICKED, _is_flag) else "ranked"


@dataclass
class _Group:
    """Some rows of one event, or of one set of columns."""

    column: str  # that names the event
    event: str
    rows: list[Json] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # patterns that also fit later months' files
    kind: str | None = None


def _sample(files: Sequence[Path], encoding: str) -> list[_Group]:
    groups: dict[object, _Group] = {}
    by_size = sorted(files, key=lambda file: file.stat().st_size)
    patterns = {re.sub(r"[\d[\]*?]+", "*", file.name): file for file in by_size}
    for pattern, file in sorted(patterns.items())[:: len(patterns) // _FILES + 1]:
        rows = list(islice(read_rows(file, encoding), _ROWS_READ))
        column = Columns(rows).take(_EVENT, _is_event) or ""
        for row in rows:
            event = str(row.get(column) or "")
            key = (column, event) if event else frozenset(row)
            group = groups.setdefault(key, _Group(column if event else "", event))
            group.files.add(pattern)
            if len(group.rows) < _ROWS_KEPT:
                group.rows.append(row)
    if not groups:
        raise InputError(
            f"{files[0]} has no JSON lines, and no rows below a header. For other text, write a "
            "SELECT, and name that with --parser: see docs/logs.md."
        )
    return sorted(groups.values(), key=lambda group: -len(group.rows))


def _rows(groups: Sequence[_Group], kind: str) -> Columns:
    return Columns(row for group in groups if group.kind == kind for row in group.rows)


def _is_event(values: list[Any]) -> bool:
    names, usual = _distinct(values), rf"search|query|such|view|purchase|{_CLICKED}|{_IMPRESSIONS}"
    return len(names) <= 50 and any(re.search(usual, name, re.I) for name in names)


def propose_mapping(files: Sequence[Path], encoding: str, documents: Set[str]) -> Json:
    """A mapping file's content, with a `Question` for each value that cannot be told.

    `documents` are values that may be document ids.
    """
    groups = _sample(files, encoding)
    for group in groups:
        group.kind = _kind(group.event, group.rows, documents)
    if not any(group.kind in ("searches", "results", "ranked") for group in groups):
        groups[0].kind = "searches"  # and its query will be asked for
    has_rankings = bool(_take_list(_rows(groups, "searches"), documents))
    # Documents with ranks are what was shown, unless something else tells that.
    for group in (group for group in groups if group.kind == "ranked"):
        group.kind = "clicks" if has_rankings or _rows(groups, "results") else "results"
    mapping: Json = {}
    ids: set[str] = set()
    times: dict[str, list[Any]] = {}
    for kind in ("searches", "results", "clicks"):
        if own := [group for group in groups if group.kind == kind]:
            columns = _rows(own, kind)
            columns.taken.add(own[0].column)
            section = mapping[kind] = _section(kind, columns, documents, ids, first=not mapping)
            section |= _routing(own, [group for group in groups if group.kind != kind], columns)
            ids |= _distinct(columns.get(section["search_id"], []))
            if isinstance(section["time"], str):
                times.setdefault(section["time"], columns[section["time"]])
            if kind == "searches" and not (section["ranking"] or _rows(groups, "results")):
                mapping |= _without_rankings(section, columns)
    shown = mapping.get("results") or mapping.get("searches", {})
    if not ("clicks" in mapping or any(map(shown.get, ("clicked", "click_flags", "click_time")))):
        shown["clicked"] = _ask(columns, "says what was clicked")
    rows = (row for file in files for row in read_rows(file, encoding))
    return mapping | {"time_format": _time_format(*next(iter(times.items()), ("", [])), rows)}


def _routing(own: list[_Group], others: list[_Group], columns: Columns) -> Json:
    """What tells a section's records from the others, and a click's type."""
    column, events = own[0].column, sorted({group.event for group in own})
    found: Json = {}
    if own[0].kind == "clicks" and column:
        found["type"] = (len(events) == 1 and columns.take(_EVENT, _is_event)) or column
    patterns = {pattern for group in own for pattern in group.files}
    if column and any(group.column == column for group in others):
        found["where"] = {column: events}
    elif own[0].kind == "clicks" and any(group.kind == "results" for group in others):
        apart = all(patterns.isdisjoint(group.files) for group in others)
        found["files"] = sorted(patterns) if apart else None
    return found


def _without_rankings(section: Json, columns: Columns) -> Json:
    """A search's row may still name a click."""
    if not (document := columns.take(f"({_CLICKED})(?!.*(count|time|rank|pos))", _is_single)):
        what = "lists the documents that were shown (delete the line if none does)"
        section["ranking"] = _ask(columns, what)
        return {}
    parts = [section[key] for key in ("user", "time", "query") if isinstance(section[key], str)]
    section["search_id"] = section["search_id"] or parts
    clicks = {key: section[key] for key in ("search_id", "time", "user")}
    return {"clicks": clicks | {"doc_id": document, "rank": columns.take(_RANK, _is_count)}}


def _ask(columns: Columns, what: str) -> Question:
    free = some((name for name in columns if name and name not in columns.taken), 30)
    return Question(f"Which column {what}? These are left: {free or 'none'}.")


def _section(kind: str, columns: Columns, documents: Set[str], ids: Set[str], first: bool) -> Json:
    """The `first` section names the query. A later one may refer to the earlier ones' `ids`."""
    ask = partial(_ask, columns)
    keys = _take_keys(columns)
    found: Json = {"search_id": keys["search_id"]}
    if ids and not found["search_id"]:
        found["search_id"] = columns.take(f"{_ID} / .", _among(ids, 0.05))
    found["time"] = columns.take(_TIME, lambda v: _is_single(v) and _time_spellings(v))
    if first:
        found["query"] = columns.take(_QUERY, _is_single)
    if kind == "searches":
        found["ranking"] = _take_list(columns, documents)
        found |= _clicks_in_row(columns, found["ranking"])
        found["first_rank"] = columns.take("^first (rank|position)$", _is_count)
    else:
        found["doc_id"] = _take_document(columns, documents) or ask("holds the document's id")
    if kind == "results":
        found["rank"] = columns.take(_RANK, _is_count) or ask("holds the result's position")
        found["clicked"] = columns.take(_CLICKED, _is_flag)
        found["click_time"] = columns.take(_CLICKED, _time_spellings)
    if kind != "searches":
        found["dwell"] = columns.take(r"^(?!.*\b(ms|millis))(.*dwell|.*verweil)")
    if kind == "clicks":
        if not (found["search_id"] or (keys["user"] and found["time"])):
            found["search_id"] = ask("names the search that a click belongs to")
        return found | {"user": keys["user"]}
    if not found["search_id"]:
        fits = bool if kind == "searches" else lambda v: len(_distinct(v)) < len(v) / 2
        found["search_id"] = columns.take("^(event |log |row )?(id|uuid)$", fits)
    found["time"] = found["time"] or ask("holds the time of the search")
    if first:
        found["query"] = found["query"] or ask("holds the query")
        found["user"] = keys["user"] or ask("tells users apart (delete the line if none does)")
        found["session"] = keys["session"] or keys["user"]
        context = columns.named(_CONTEXT, lambda v: _is_single(v) and len(_distinct(v)) <= 50)
        found["context"] = {words(name).replace(" ", "_"): name for name in context} or None
    return found


def _clicks_in_row(columns: Columns, ranking: str | None) -> dict[str, str | None]:
    """The column whose documents are among the row's ranking, or that has a flag for each."""
    for name in columns.named(f"{_CLICKED} / .") if ranking else ():
        rows = [row for row in columns.rows if row.get(name) and row.get(ranking or "")]
        pairs = [(items(row[name]), items(row[ranking or ""])) for row in rows]
        pairs = [(own, shown) for own, shown in pairs if own and own[0] not in ("NULL", "-")]
        named = re.search(_CLICKED, words(name))
        flags = named and share(pairs, lambda p: len(p[0]) == len(p[1]) and _is_flag(p[0])) > 0.9
        among = share(pairs, lambda p: {*p[0]} <= {*p[1]}) > 0.8
        if flags or (among and (named or not _is_count(columns[name]))):
            columns.taken.add(name)
            return {"click_flags" if flags else "clicked": name}
    return {}


def _is_time(value: Any, spelling: str) -> bool:
    try:
        if spelling:
            return datetime.strptime(str(value), spelling).year >= 1980
        if re.fullmatch(r"1\d{15}", str(value)):  # microseconds
            return True
        return 1980 <= to_datetime(to_micros(value)).year < 2100
    except (ValueError, OverflowError):
        return False


def _time_spellings(values: Sequence[Any]) -> list[str]:
    """Those that fit nearly all of the values."""
    few = values[:: len(values) // 20 + 1]
    found = [s for s in _SPELLINGS if share(few, partial(_is_time, spelling=s)) > 0.7]
    return [_ISO] if _ISO in found else found


def _time_format(column: str, values: list[Any], rows: Iterator[Json]) -> str | Question | None:
    """Day and month are told apart by any of the log's `rows` that has a day above 12."""
    spellings, seen = _time_spellings(values), set()
    while len(spellings) > 1 and (row := next(rows, None)) is not None:
        if (day := str(row.get(column))[:10]) not in seen:
            seen.add(day)
            spellings = [s for s in spellings if _is_time(row.get(column), s)] or spellings
    if len(spellings) > 1:
        choices = " or ".join(f'"{spelling}"' for spelling in spellings)
        return Question(f"Does the day or the month come first in {values[0]}? Write {choices}.")
    return spellings[0] or None if spellings else None


def propose_fields(columns: Columns, logged: Set[str]) -> Json:
    """The `fields` of a source file. Only texts that are named as such are to be released."""
    free = f"These are its columns: {some(columns, 30)}."

    def is_key(values: list[Any]) -> bool:
        return _is_single(values) and len(_distinct(values)) > 0.9 * len(columns.rows)

    def is_logged(values: list[Any]) -> bool:
        return is_key(values) and not logged.isdisjoint(ids_in(values))

    names = f"^id$ / {_DOCUMENT} / {_ID}"
    key = columns.take(f"{names} / .", is_logged) or columns.take(names, is_key)
    found: Json = {"id": key or Question(f"Which column holds the id that the log uses? {free}")}
    found |= {name: columns.take(pattern) for name, pattern in _TEXTS.items()}
    if not any(map(found.get, _TEXTS)):
        found["title"] = Question(f"Which column holds a document's title? {free}")
    return found
