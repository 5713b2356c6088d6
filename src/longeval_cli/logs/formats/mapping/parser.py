"""Making searches and interactions of the columns that a mapping picks."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.settings import as_tuple
from longeval_cli.logs.batches import Block, ColumnParser, Rows
from longeval_cli.logs.formats.mapping.batches import (
    LINE,
    MISSING,
    PRESENT,
    Batch,
    Others,
    lists_of,
    read_batches,
)
from longeval_cli.logs.formats.mapping.settings import (
    Clicks,
    Mapping,
    Results,
    Searches,
    Section,
    load_mapping,
)
from longeval_cli.logs.formats.mapping.values import Cells, Separators, among_states, tidy
from longeval_cli.logs.records import (
    IMPRESSION,
    MAX_RANKING,
    UNTIMED,
    Kind,
    Rejection,
    made_search_ids,
)
from longeval_cli.store.segments import PARSED
from longeval_cli.support.columns import (
    Flags,
    Floats,
    Ints,
    among,
    encode,
    inverse,
    numbers,
    run_starts,
    whole,
)
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.tabular import Table


class Router:
    """Which sections of a mapping one file's records belong to, and whether their fields exist."""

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


CLICK = "click"

Columns = dict[str, pa.Array]
# Records of a kind, the row that gave each, and the columns that have a value per record. The
# others have one per row.
Part = tuple[Kind, Ints, Columns, dict[str, Any]]


class MappingParser(ColumnParser):
    """Not stateless: only a whole file shows that no record has a mapped field."""

    def __init__(self, path: Path) -> None:
        self._mapping = load_mapping(path)
        self.encoding = self._mapping.encoding

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Callable[[], Block]]:
        router = Router(self._mapping.sections(), name)
        table = Table(stream, name, router.fields, quotes=self._mapping.quotes)
        yield from mapped(self._mapping, router, read_batches(table, stream), name, table.names)


def mapped(
    mapping: Mapping,
    router: Router,
    batches: Iterator[Batch],
    name: str,
    present: Callable[[], list[str]],
) -> Iterator[Callable[[], Block]]:
    separators = Separators(name)
    for rows, others, is_table in _whole_searches(mapping, router.fields, batches):
        routes = router.route(rows)
        if is_table:
            router.check(present(), early=True)
        yield partial(_block, mapping, separators, rows, routes, others)
    router.check(present())


def _whole_searches(
    mapping: Mapping, fields: list[str], batches: Iterator[Batch]
) -> Iterator[tuple[pa.Table, Others, bool]]:
    """The picked columns, cut between searches where their results follow each other."""
    results, held = mapping.results, None
    key = results and (*as_tuple(results.search_id), results.time)[0]
    for batch in batches:
        rows = batch.picked(fields)
        if held and held.schema == rows.schema:
            rows = pa.concat_tables([held, rows])
        elif held:
            yield held, [], False
        held = None
        if key in fields and rows and not pa.types.is_list(rows[f"={key}"].type):
            last = rows[f"={key}"][-MAX_RANKING:]
            same = numbers(pc.equal(last, last[-1]).fill_null(False))[::-1]
            cut = len(rows) - (len(same) % MAX_RANKING if same.all() else same.argmin())
            rows, held = rows[:cut], rows[cut:]
        yield rows, batch.others, isinstance(batch.records, pa.Table)
    if held:
        yield held, [], False


def _block(
    mapping: Mapping,
    separators: Separators,
    rows: pa.Table,
    routes: list[tuple[Section, Flags]],
    others: Others,
) -> Block:
    lines, used = numbers(rows[LINE]), np.zeros(len(rows), bool)
    found: dict[Kind, list[tuple[pa.Table, Ints]]] = {}
    others = others.copy()
    for section, taken in routes:
        if not taken.any():
            continue
        cells = Cells(mapping, section, rows if taken.all() else rows.filter(taken), separators)
        parts, wanted = _READERS[section.name](section, cells)
        used[taken] |= wanted
        good = cells.good() & wanted
        for kind, sources, by_row, own in parts:
            table = _table(kind, sources, by_row, own)
            if not (kept := good[sources]).all():
                table, sources = table.filter(kept), sources[kept]
            found.setdefault(kind, []).append((table, cells.lines[sources]))
        # A row that holds clicks as well is a loss to either pass.
        both = isinstance(section, Searches) and (section.clicked or section.click_flags)
        for row, (reason, detail) in cells.bad.items():
            if wanted[row]:
                lost = None if both else section.kind
                others.append((int(cells.lines[row]), Rejection(reason, detail, lost)))
    return _numbered(found, others + [(line, None) for line in lines[~used].tolist()])


def _numbered(found: dict[Kind, list[tuple[pa.Table, Ints]]], others: Others) -> Block:
    """The lines that gave rows, and each of `others`, are the block's records, in their order."""
    lines = {kind: np.concatenate([at for _, at in parts]) for kind, parts in found.items()}
    given = np.sort(np.concatenate([np.arange(0), *lines.values()]), kind="stable")
    given = given[run_starts(given)]
    every = np.append(given, np.array([line for line, _ in others], int))
    order = np.argsort(every, kind="stable")
    rows: Rows = {
        kind: (pa.concat_tables(t for t, _ in found[kind]), inverse(order)[given.searchsorted(at)])
        for kind, at in lines.items()
    }
    return Block(
        len(order), lambda left: [others[n] for n in order[left] - len(given)], rows, every[order]
    )


def _table(kind: Kind, sources: Ints, by_row: Columns, own: dict[str, Any]) -> pa.Table:
    columns = []
    for field in PARSED[kind]:
        value = own.get(field.name)
        if value is None and field.name in by_row:
            value = by_row[field.name].take(sources)
        elif value is None or isinstance(value, str | int):
            value = pa.repeat(pa.scalar(value, field.type), len(sources))
        columns.append(value)
    return pa.table(columns, names=PARSED[kind].names).cast(PARSED[kind])


def _search_columns(section: Searches | Results, cells: Cells) -> Columns:
    fields = as_tuple(section.search_id)
    row = {"search_id": cells.search_ids(fields)} if fields else {}
    row |= {"time": cells.times(section.time), "query": cells.text(section.query)}
    row |= {"user_id": cells.ids(section.user), "session_id": cells.ids(section.session)}
    if not fields:
        who = pc.coalesce(row["user_id"], row["session_id"])
        row["search_id"] = made_search_ids(who, row["time"], row["query"])
    return row | {"context": cells.context(section.context_fields())}


def _searches(section: Searches, cells: Cells) -> tuple[list[Part], Flags]:
    row = _search_columns(section, cells)
    rows = np.arange(len(cells.lines))
    lacking = cells.lacks(section.query)
    cells.reject(lacking, "invalid-search-record", lambda _: "the query is missing")
    if section.ranking and "ranking" not in section.optional:
        problem = f"the field {section.ranking!r} is missing"
        cells.reject(cells.lacks(section.ranking), "invalid-ranking", lambda _: problem)
    sizes, shown = cells.documents(section.ranking)
    first_ranks = pa.array(cells.ranks(section.first_rank, 1, 1))
    own = {"first_rank": first_ranks, "ranking": lists_of(sizes, shown)}
    once = rows if section.ranking else _earliest(row, rows[cells.good()])  # as in a log of clicks
    parts: list[Part] = [("searches", once, row | own, {})]
    counts, clicked = cells.documents(section.clicked, ids=shown)
    parts.append(_acts(CLICK, np.repeat(rows, counts), row, doc_id=clicked))
    if section.click_flags:
        flags = cells.flag_lists(section.click_flags, sizes)
        parts.append(_acts(CLICK, np.repeat(rows, sizes)[flags], row, doc_id=shown.filter(flags)))
    return parts, numbers(row["query"].is_valid()) | lacking


def _results(section: Results, cells: Cells) -> tuple[list[Part], Flags]:
    row = _search_columns(section, cells) | {"doc_id": cells.document(section.doc_id)}
    ranks = cells.ranks(section.rank, section.ranks_from or 0, -1)
    cells.reject(ranks < 0, "invalid-rank", lambda _: "the rank is missing")
    ranks = ranks + (section.ranks_from == 0)
    click = row | {"dwell": cells.seconds(section.dwell)}
    clicked = np.zeros(len(ranks), bool)
    if section.click_time:
        times = cells.times(section.click_time, required=False)
        clicked, click["time"] = numbers(times.is_valid()), pc.coalesce(times, row["time"])
    if section.clicked:
        clicked = cells.flags(section.clicked)
    rows = np.arange(len(ranks))
    wanted = has_query = numbers(row["query"].is_valid())
    if not has_query.all():  # a category page, unless the query is in another row or section
        wanted = among(row["search_id"], row["search_id"].filter(has_query)) | (not section.query)
    return [
        ("searches", _earliest(row, rows[cells.good() & has_query]), row, {}),
        _acts(IMPRESSION, rows, row, rank=ranks),
        _acts(CLICK, rows[clicked], click),
    ], wanted


def _earliest(row: Columns, rows: Ints) -> Ints:
    """One of each search's rows. The database would do that too, but count the rest as known."""
    names = ("search_id", "query", "user_id", "session_id", "context")
    keys = [row[name].fill_null("") for name in names]
    times = numbers(row["time"].fill_null(0))
    rows = rows[run_starts(times[rows], *(key.take(rows) for key in keys))]
    codes = [encode(key.take(rows))[0] for key in keys]
    order = np.lexsort([times[rows], *codes])
    return np.sort(rows[order[run_starts(*(code[order] for code in codes))]])


def _clicks(section: Clicks, cells: Cells) -> tuple[list[Part], Flags]:
    fields, size = as_tuple(section.search_id), len(cells.lines)
    row = {
        "search_id": cells.search_ids(fields) if fields else pa.repeat("", size),
        "time": cells.times(section.time) if section.time else pa.repeat(UNTIMED, size),
        "user_id": cells.ids(section.user),
        "dwell": cells.seconds(section.dwell),
    }
    counts, documents = cells.documents(section.doc_id, split=False)
    cells.reject(counts == 0, "invalid-document-id", lambda _: "the document id is missing")
    rows = np.repeat(np.arange(size), counts)
    ranks = cells.ranks(section.rank, section.ranks_from or 0, -1)
    ranks = np.where((counts == 1) & (ranks >= 0), ranks + (section.ranks_from == 0), -1)
    kind = cells.ids(section.type).fill_null("").take(rows) if section.type else CLICK
    if section.clicked:  # an unreadable flag is a rejection, and any other fault only in a click
        before, cells.bad = cells.bad, {}
        wanted = cells.flags(section.clicked) | ~cells.good()
        cells.bad = before | cells.bad
    else:
        wanted = np.ones(size, bool)
    return [_acts(kind, rows, row, doc_id=documents, rank=ranks[rows])], wanted


def _acts(kind: str | pa.Array, rows: Ints, by_row: Columns, **own: Any) -> Part:
    return "interactions", rows, by_row, {"type": kind, "alternative": 0, "rank": -1} | own


_READERS: dict[str, Callable[[Any, Cells], tuple[list[Part], Flags]]] = {
    "searches": _searches,
    "results": _results,
    "clicks": _clicks,
}
