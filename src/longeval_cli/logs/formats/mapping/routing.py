"""Which sections of a mapping a file's records belong to, and whether their fields exist."""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatch
from typing import Any

from longeval_cli.config.reading import as_tuple
from longeval_cli.logs.formats.mapping.settings import Section
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.tabular import ABSENT, NO_ITEMS, Record, field_names, is_null, picker

Values = dict[str, Any]
Match = tuple[Section, Values]

_RECORDS_LISTED = 200


class _Route:
    def __init__(self, section: Section) -> None:
        self.section, self.fields = section, section.fields()
        self.pickers = [(key, picker(field)) for key, field in self.fields.items()]
        self.conditions = [
            (field, picker(field), {value.casefold() for value in as_tuple(wanted)})
            for field, wanted in section.where.items()
        ]
        self.untested = set(section.where)
        self.unseen = set(self.fields) - set(as_tuple(section.optional))
        self.lacked: set[str] = set()

    def values(self, record: Record) -> Values:
        return {key: pick(record) for key, pick in self.pickers}

    def holds(self, record: Record) -> bool:
        holds = True
        for field, pick, wanted in self.conditions:
            if (value := pick(record)) is not ABSENT:
                self.untested.discard(field)
            holds &= ("" if is_null(value) else str(value).strip().casefold()) in wanted
        return holds

    def fit(self, values: Values) -> float:
        """The share of the telling fields that are filled. One that is there but null is half."""
        telling = [values.get(key) for key in self.section.telling]
        return sum((v is not ABSENT) + (not is_null(v)) for v in telling) / (2 * len(telling))

    def take(self, values: Values) -> Match:
        for key in tuple(self.unseen):
            if values[key] is ABSENT:
                self.lacked.add(key)
            elif values[key] is not NO_ITEMS:
                self.unseen.remove(key)
        return self.section, values


class Router:
    """Routes the records of one file."""

    def __init__(self, sections: Iterable[Section], name: str) -> None:
        self._name = name
        sections = list(sections)
        named = [s for s in sections if any(_is_named(name, p) for p in as_tuple(s.files))]
        routes = [_Route(s) for s in named or [s for s in sections if not s.files]]
        if not routes:
            raise InputError(f"{name} matches the `files` of no section of the mapping.")
        self.fields = [f for r in routes for f in (*r.fields.values(), *r.section.where)]
        self._conditional = [route for route in routes if route.conditions]
        self._open = [route for route in routes if not route.conditions]
        self._names: dict[str, None] = {}
        self._listed = 0
        self._passed_over = False

    def route(self, record: Record) -> list[Match]:
        if self._listed < _RECORDS_LISTED:
            self._listed += 1
            self._names.update(dict.fromkeys(field_names(record)))
        if self._conditional:
            if met := [r.take(r.values(record)) for r in self._conditional if r.holds(record)]:
                return met
            self._passed_over |= not self._open
        read = [(route, route.values(record)) for route in self._open]
        if len(read) > 1:
            fits = [route.fit(values) for route, values in read]
            whole = [each for each, fit in zip(read, fits, strict=True) if fit == 1]
            read = whole or [read[max(reversed(range(len(fits))), key=fits.__getitem__)]]
        return [route.take(values) for route, values in read]

    def check(self, columns: list[str], *, early: bool = False) -> None:
        """Refuse a field that no record had. `early`, only one that no later row can have."""
        for route in (*self._conditional, *self._open):
            missing = {key: route.fields[key] for key in sorted(route.unseen & route.lacked)}
            if route.untested and self._passed_over:
                missing = {"where": min(route.untested)}
            for key, field in missing.items():
                if early and "." in field:
                    continue
                present = list(dict.fromkeys([*columns, *self._names]))
                close = get_close_matches(field, present, n=1)
                guess = f"Did you mean {close[0]!r}? " if close else ""
                rare = key != "where" and key not in (*route.section.telling, "query")
                raise InputError(
                    f"{self._name}: no record has the field {field!r}, which the mapping names as "
                    f"{route.section.name}.{key}. {guess}The fields are {some(present, 60)}."
                    + f" If whole files may lack it, add `optional: {key}` to the section."
                    * rare
                )


def _is_named(name: str, pattern: str) -> bool:
    """`name` has lost its packing suffix, which the pattern may still have."""
    return any(fnmatch(name.lower() + end, pattern.lower()) for end in ("", ".gz", ".zst"))
