"""Which sections of a mapping a file's records belong to, and whether their fields exist."""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatch

import numpy as np
import pyarrow as pa

from longeval_cli.config.reading import as_tuple
from longeval_cli.logs.formats.mapping.batches import MISSING, PRESENT
from longeval_cli.logs.formats.mapping.settings import Section
from longeval_cli.logs.formats.mapping.values import among_states, tidy
from longeval_cli.support.columns import Flags, Floats, encode, numbers, whole
from longeval_cli.support.errors import InputError, some


class Router:
    """Routes the records of one file."""

    def __init__(self, sections: Iterable[Section], name: str) -> None:
        self._name = name
        sections = list(sections)
        named = [s for s in sections if any(_is_named(name, p) for p in as_tuple(s.files))]
        self._sections = named or [s for s in sections if not s.files]
        if not self._sections:
            raise InputError(f"{name} matches the `files` of no section of the mapping.")
        used = [(s, key, field) for s in self._sections for key, field in s.fields()]
        used += [(s, "where", field) for s in self._sections for field in s.where]
        self.fields = list(dict.fromkeys(field for _, _, field in used))
        self._unseen = [(s, k, field) for s, k, field in used if k not in as_tuple(s.optional)]
        self._lacked: list[tuple[Section, str, str]] = []

    def route(self, rows: pa.Table) -> list[tuple[Section, Flags]]:
        """Each section with the rows that it takes."""
        taken = {s.name: _holds(s, rows) for s in self._sections if s.where}
        left = ~np.any([np.zeros(len(rows), bool), *taken.values()], axis=0)
        others = [s for s in self._sections if not s.where]
        fits = np.array([_fit(s, rows) if others[1:] else np.ones(len(rows)) for s in others])
        for number, section in enumerate(others):
            nearest = len(others) - 1 - fits[::-1].argmax(axis=0) == number if others[1:] else True
            taken[section.name] = left & ((fits[number] == 1) | nearest)
        for use in tuple(self._unseen):
            section, key, field = use
            own = taken[section.name] if key != "where" else np.True_
            if (among_states(rows, field, PRESENT) & own).any():
                self._unseen.remove(use)
            elif use not in self._lacked:
                lacking = own if key != "where" else left & (not others)
                self._lacked += [use] * bool((among_states(rows, field, MISSING) & lacking).any())
        return [(section, taken[section.name]) for section in self._sections]

    def check(self, present: list[str], *, early: bool = False) -> None:
        """Refuse a field that no record had. `early`, only one that no later row can have."""
        for section, key, field in self._lacked:
            if (section, key, field) in self._unseen and not (early and "." in field):
                close = get_close_matches(field, present, n=1)
                guess = f"Did you mean {close[0]!r}? " if close else ""
                rare = key not in (*section.telling, "where", "query")
                raise InputError(
                    f"{self._name}: no record has the field {field!r}, which the mapping names as "
                    f"{section.name}.{key}. {guess}The fields are {some(present, 60)}."
                    + f" If whole files may lack it, add `optional: {key}` to the section."
                    * rare
                )


def _holds(section: Section, rows: pa.Table) -> Flags:
    holds = np.ones(len(rows), bool)
    for field, wanted in section.where.items():
        values = whole(rows[f"={field}"])
        if pa.types.is_list(values.type):
            return ~holds
        codes, distinct = encode(tidy(values).fill_null(""))
        accepted = {value.casefold() for value in as_tuple(wanted)}
        is_accepted = [text.casefold() in accepted for text in distinct.to_pylist()]
        holds &= np.array(is_accepted, bool)[codes]
    return holds


def _fit(section: Section, rows: pa.Table) -> Floats:
    """The share of the telling fields that are filled. One that is there but null is half."""
    halves = []
    for field in (field for key, field in section.fields() if key in section.telling):
        values = whole(rows[f"={field}"])
        filled = (tidy(values) if pa.types.is_string(values.type) else values).is_valid()
        halves += [~among_states(rows, field, MISSING), numbers(filled)]
    shares: Floats = np.mean(halves, axis=0)
    return shares


def _is_named(name: str, pattern: str) -> bool:
    """`name` has lost its packing suffix, which the pattern may still have."""
    return any(fnmatch(name.lower() + end, pattern.lower()) for end in ("", ".gz", ".zst"))
