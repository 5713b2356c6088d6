"""Making searches and interactions of the columns that a mapping picks."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.config.settings import as_tuple
from longeval_cli.logs import records
from longeval_cli.logs.checks import lists_of
from longeval_cli.logs.formats.mapping import mapping_file
from longeval_cli.logs.formats.mapping.batches import LINE, MISSING, PRESENT, Batch, read_batches
from longeval_cli.logs.formats.mapping.mapping_file import (
    Clicks,
    Mapping,
    Results,
    Searches,
    Section,
)
from longeval_cli.logs.formats.mapping.values import Cells, Separators, has_state, tidy
from longeval_cli.logs.records import MAX_RANKING, Block, ColumnParser, Kind, Others, Rejection
from longeval_cli.store.segments import PARSED
from longeval_cli.support.arrays import Flags, Ints
from longeval_cli.support.columns import among, encode, numbers, run_starts, whole
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.tabular import RecordFile

_Columns = dict[str, pa.Array]
_Part = tuple[Kind, _Columns, Ints]  # records, and the row that gave each
# Also the rows that are of interest, and the only kind that a bad one is a loss to, if any.
_Made = tuple[list[_Part], Flags, Kind | None]


class MappingParser(ColumnParser):
    """Not stateless: only a whole file shows that no record has a mapped field."""

    def __init__(self, path: Path) -> None:
        self._mapping = mapping_file.load_mapping(path)
        self.encoding = self._mapping.encoding

    def blocks(self, stream: BinaryIO, name: str) -> Iterator[Block]:
        file = MappedFile(self._mapping, name)
        table = RecordFile(stream, name, file.fields, quotes=self._mapping.quotes)
        return file.blocks(read_batches(table, stream), table.names)


class MappedFile:
    """Which sections of a mapping one file's records belong to, and whether their fields exist."""

    def __init__(self, mapping: Mapping, name: str) -> None:
        self._mapping, self._name, sections = mapping, name, mapping.sections()
        named = [s for s in sections if any(_is_named(name, p) for p in as_tuple(s.files))]
        self._sections = named or [s for s in sections if not s.files]
        if not self._sections:
            raise InputError(f"{name} matches the `files` of no section of the mapping.")
        used = [(s, key, field) for s in self._sections for key, field in s.fields()]
        used += [(s, "where", field) for s in self._sections for field in s.where]
        self.fields = list(dict.fromkeys(field for _, _, field in used))
        # The fields that no record has shown yet, and whether one that should have has lacked them.
        self._unseen = {(s.name, k, f): False for s, k, f in used if k not in as_tuple(s.optional)}
        self._separators: Separators = {}

    def blocks(self, batches: Iterable[Batch], present: Callable[[], list[str]]) -> Iterator[Block]:
        """They are cut between searches, where their results follow each other."""
        results, held = self._mapping.results, None
        key = results and (*as_tuple(results.search_id), results.time)[0]
        for batch in batches:
            rows = batch.picked(self.fields)
            if held and held.schema == rows.schema:
                rows = pa.concat_tables([held, rows])
            elif held:
                yield self._block(held, [])
            held = None
            if key in self.fields and rows and not pa.types.is_list(rows[f"={key}"].type):
                last = rows[f"={key}"][-MAX_RANKING:]
                same = numbers(pc.equal(last, last[-1]).fill_null(False))[::-1]
                cut = len(rows) - (len(same) % MAX_RANKING if same.all() else same.argmin())
                rows, held = rows[:cut], rows[cut:]
            block = self._block(rows, batch.others)
            if isinstance(batch.records, pa.Table):
                self._check(present(), early=True)
            yield block
        if held:
            yield self._block(held, [])
        self._check(present())

    def _share(self, rows: pa.Table) -> dict[str, Flags]:
        """Give each section its rows, and note which fields they have."""
        taken = {s.name: _holds(s, rows) for s in self._sections if s.where}
        left = ~np.any([np.zeros(len(rows), bool), *taken.values()], axis=0)
        rest = [s for s in self._sections if not s.where]
        taken |= {section.name: left for section in rest}
        if len(rest) > 1:
            fits = np.array([_fit(section, rows) for section in rest])
            nearest = len(rest) - 1 - fits[::-1].argmax(axis=0)
            taken |= {s.name: left & ((fits[n] == 1) | (nearest == n)) for n, s in enumerate(rest)}
        for name, key, field in tuple(self._unseen):
            may, must = (np.True_, left & (not rest)) if key == "where" else (taken[name],) * 2
            if (has_state(rows, field, PRESENT) & may).any():
                del self._unseen[name, key, field]
            elif (has_state(rows, field, MISSING) & must).any():
                self._unseen[name, key, field] = True
        return taken

    def _check(self, present: list[str], *, early: bool = False) -> None:
        """Refuse a field that no record had. `early`, only one that no later row can have."""
        for (name, key, field), lacked in self._unseen.items():
            if lacked and not (early and "." in field):
                close = get_close_matches(field, present, n=1)
                guess = f"Did you mean {close[0]!r}? " if close else ""
                needed = *getattr(self._mapping, name).telling, "where", "query"
                advice = f" If whole files may lack it, add `optional: {key}` to the section."
                raise InputError(
                    f"{self._name}: no record has the field {field!r}, which the mapping names as "
                    f"{name}.{key}. {guess}The fields are {some(present, 60)}."
                    + ("" if key in needed else advice)
                )

    def _block(self, rows: pa.Table, others: Others) -> Block:
        block, used, taken = Block(others=[*others]), np.zeros(len(rows), bool), self._share(rows)
        readers: dict[str, Any] = {"searches": _searches, "results": _results, "clicks": _clicks}
        for section in (each for each in self._sections if taken[each.name].any()):
            own = rows if (fit := taken[section.name]).all() else rows.filter(fit)
            cells = Cells(self._mapping, section, own, self._name, self._separators)
            parts, wanted, lost = readers[section.name](section, cells)
            lines, good = numbers(own[LINE]), cells.good() & wanted
            used[fit] |= wanted
            for kind, columns, sources in parts:
                block.add(kind, columns, lines[sources], good[sources])
            for row, why in cells.bad.items():
                if wanted[row]:
                    block.others.append((int(lines[row]), Rejection(why.reason, why.detail, lost)))
        block.others += [(line, None) for line in numbers(rows[LINE])[~used].tolist()]
        return block


def _is_named(name: str, pattern: str) -> bool:
    """`name` has lost its packing suffix, which the pattern may still have."""
    return any(fnmatch(name.lower() + end, pattern.lower()) for end in ("", ".gz", ".zst"))


def _holds(section: Section, rows: pa.Table) -> Flags:
    holds = np.ones(len(rows), bool)
    for field, wanted in section.where.items():
        if pa.types.is_list((values := whole(rows[f"={field}"])).type):
            return ~np.ones_like(holds)
        codes, distinct = encode(tidy(values).fill_null(""))
        accepted = {value.casefold() for value in as_tuple(wanted)}
        holds &= np.array([t.casefold() in accepted for t in distinct.to_pylist()], bool)[codes]
    return holds


def _fit(section: Section, rows: pa.Table) -> np.ndarray:
    """The share of the telling fields that are filled. One that is there but null is half."""
    halves = []
    for field in (field for key, field in section.fields() if key in section.telling):
        values = whole(rows[f"={field}"])
        filled = (tidy(values) if pa.types.is_string(values.type) else values).is_valid()
        halves += [~has_state(rows, field, MISSING), numbers(filled)]
    return np.array(np.mean(halves, axis=0))


def made_search_ids(who: pa.Array, times: pa.Array, queries: pa.Array) -> pa.Array:
    """Ids for searches that have none, from their user (or session), time and query."""
    parts = (each.cast(pa.string()).fill_null("") for each in (who, times.cast("int64"), queries))
    codes, keys = encode(pc.binary_join_element_wise(*parts, "\t"))
    digests = [hashlib.sha256(key.encode()).hexdigest()[:20] for key in keys.to_pylist()]
    return pa.array(digests, pa.string()).take(codes)


def _search_columns(section: Searches | Results, cells: Cells) -> _Columns:
    row = cells.search_id()
    row |= {"time": cells.times(section.time), "query": cells.text(section.query)}
    row |= {"user_id": cells.ids(section.user), "session_id": cells.ids(section.session)}
    if not section.search_id:
        who = pc.coalesce(row["user_id"], row["session_id"])
        row["search_id"] = made_search_ids(who, row["time"], row["query"])
    return row | {"context": cells.context(section.context)}


def _searches(section: Searches, cells: Cells) -> _Made:
    row, lacking = _search_columns(section, cells), cells.lacks(section.query)
    cells.reject(lacking, "invalid-search-record", "the query is missing")
    if section.ranking and "ranking" not in section.optional:
        problem = f"the field {section.ranking!r} is missing"
        cells.reject(cells.lacks(section.ranking), "invalid-ranking", problem)
    sizes, shown = cells.documents(section.ranking)
    row |= {"first_rank": cells.ranks(section.first_rank, 1), "ranking": lists_of(sizes, shown)}
    # Without rankings, as in a log of clicks, a search may have several rows.
    once = cells.every if section.ranking else _earliest(row, cells.good())
    counts, clicked = cells.documents(section.clicked, ids=shown)
    parts = [_part("searches", once, row), _acts(cells.every.repeat(counts), row, doc_id=clicked)]
    if section.click_flags:
        flags = cells.flag_lists(section.click_flags, sizes)
        parts.append(_acts(cells.every.repeat(sizes)[flags], row, doc_id=shown.filter(flags)))
    wanted = numbers(row["query"].is_valid()) | lacking
    return parts, wanted, None if section.clicked or section.click_flags else "searches"


def _results(section: Results, cells: Cells) -> _Made:
    row = _search_columns(section, cells) | {"doc_id": cells.document(section.doc_id)}
    ranks = cells.ranks(section.rank, section.ranks_from)
    cells.reject(numbers(ranks.is_null()), "invalid-rank", "the rank is missing")
    click = row | {"dwell": cells.seconds(section.dwell)}
    clicked = np.zeros(len(ranks), bool)
    if section.click_time:
        times = cells.times(section.click_time, required=False)
        clicked, click["time"] = numbers(times.is_valid()), pc.coalesce(times, row["time"])
    if section.clicked:
        clicked = cells.flags(section.clicked)
    wanted = has_query = numbers(row["query"].is_valid())
    if not has_query.all():  # a category page, unless the query is in another row or section
        wanted = among(row["search_id"], row["search_id"].filter(has_query)) | (not section.query)
    searches = _part("searches", _earliest(row, cells.good() & has_query), row)
    shown = _acts(cells.every, row, records.IMPRESSION, rank=ranks)
    return [searches, shown, _acts(cells.every[clicked], click)], wanted, None


def _earliest(row: _Columns, fit: Flags) -> Ints:
    """One of each search's rows. The database would do that too, but count the rest as known."""
    names = ("search_id", "query", "user_id", "session_id", "context")
    keys = [row[name].fill_null("") for name in names]
    times, rows = numbers(row["time"].cast(pa.int64()).fill_null(0)), np.flatnonzero(fit)
    rows = rows[run_starts(times[rows], *(key.take(rows) for key in keys))]
    codes = [encode(key.take(rows))[0] for key in keys]
    order = np.lexsort([times[rows], *codes])
    return np.sort(rows[order[run_starts(*(code[order] for code in codes))]])


def _clicks(section: Clicks, cells: Cells) -> _Made:
    row, untimed = cells.search_id(), pa.repeat(records.UNTIMED, len(cells.every))
    row["time"] = cells.times(section.time) if section.time else untimed
    row |= {"user_id": cells.ids(section.user), "dwell": cells.seconds(section.dwell)}
    counts, documents = cells.documents(section.doc_id, split=False)
    cells.reject(counts == 0, "invalid-document-id", "the document id is missing")
    rows = cells.every.repeat(counts)
    ranks = pc.if_else(counts == 1, cells.ranks(section.rank, section.ranks_from), None)
    own = {"doc_id": documents, "rank": ranks.take(rows)}
    if section.type:
        own["type"] = cells.ids(section.type).take(rows)
    wanted = np.ones(len(counts), bool)
    if section.clicked:  # an unreadable flag is a rejection, and any other fault only in a click
        before, cells.bad = cells.bad, {}
        wanted = cells.flags(section.clicked) | ~cells.good()
        cells.bad = before | cells.bad
    return [_acts(rows, row, **own)], wanted, "interactions"


def _part(kind: Kind, rows: Ints, by_row: _Columns, **own: pa.Array) -> _Part:
    """A record for each of `rows`. The columns in `own` have a value for each record."""
    wanted = by_row.keys() & PARSED[kind].names
    return kind, {name: by_row[name].take(rows) for name in wanted} | own, rows


def _acts(rows: Ints, by_row: _Columns, kind: str = "click", /, **own: pa.Array) -> _Part:
    return _part("interactions", rows, by_row, **{"type": pa.repeat(kind, len(rows))} | own)
