"""Running a parser over records. Pure: the local import and a cluster both use it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import astuple, replace

from longeval_cli.logs.checks import Columns, checked
from longeval_cli.logs.impressions import count_records, packed, sizes
from longeval_cli.logs.parser import Parsed
from longeval_cli.logs.records import Interaction, Kind, Rejection, Search
from longeval_cli.store.segments import INTERACTIONS, SEARCHES
from longeval_cli.support import plugins
from longeval_cli.support.columns import Ints, numbers
from longeval_cli.support.errors import PluginError, shorten

KINDS: tuple[Kind, ...] = ("searches", "interactions")

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BATCH_BYTES = 8 * 2**20
_BYTES_PER_ID = 64
_STORED_AS = {"id": "search_id", "doc_ids": "ranking"}
_NAMES = {
    kind: [_STORED_AS.get(name, name) for name in record.__struct_fields__]
    for kind, record in zip(KINDS, (Search, Interaction), strict=True)
}
_SINGLE = (Search, Interaction, dict, str)

Rows = dict[Kind, tuple[pa.Table, Ints]]  # and the record (from 0) that gave each row


@dataclass(frozen=True)
class Reject:
    file: str
    line: int
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" + (
            self.detail and f": {self.detail}"
        )


@dataclass
class ParsedBatch:
    searches: pa.Table = field(default_factory=SEARCHES.empty_table)
    interactions: pa.Table = field(default_factory=INTERACTIONS.empty_table)
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    records: int = 0

    @property
    def accepted(self) -> int:
        return len(self.searches) + count_records(self.interactions)

    @property
    def understood(self) -> bool:
        """Whether any record was in the parser's format."""
        return bool(self.accepted or self.skipped.keys() - {"other"})


@dataclass
class Checked:
    """The good rows that some records gave, and their rejects."""

    records: Ints
    rows: Rows = field(default_factory=dict)
    rejects: list[tuple[int, Reject]] = field(default_factory=list)

    def add(self, kind: Kind, columns: Columns, records: Ints) -> list[tuple[int, Rejection]]:
        """Keep the good rows, and return the bad ones' records. An alternative is never bad."""
        table, bad = checked(kind, columns)
        good = np.ones(len(table), bool)
        good[[*bad]] = False
        self.rows[kind] = (table.filter(good), records[good]) if bad else (table, records)
        if bad and kind == "interactions":
            alternative = numbers(table["alternative"])
            bad = {row: rejection for row, rejection in bad.items() if not alternative[row]}
        return [(int(records[row]), rejection) for row, rejection in bad.items()]

    def end(self, kinds: Collection[Kind], limit: int | None) -> float:
        """The first record after the one with which `limit` are accepted."""
        if limit is None:
            return np.inf
        wanted = [np.repeat(at, sizes(t)) for k, (t, at) in self.rows.items() if k in kinds]
        accepted = np.sort(np.concatenate([[-1], *wanted]))
        return accepted[limit] + 1 if limit < len(accepted) else np.inf

    def batch(self, kinds: Collection[Kind], limit: int | None) -> ParsedBatch:
        end = self.end(kinds, limit)
        rejects = dict.fromkeys(each for each in self.rejects if each[0] < end)
        batch = ParsedBatch(records=int((self.records < end).sum()))
        batch.rejects = [reject for _, reject in sorted(rejects, key=lambda each: each[0])]
        for kind, (table, records) in self.rows.items():
            table = table if end == np.inf else table.filter(records < end)
            if kind in kinds:
                setattr(batch, kind, packed(table) if kind == "interactions" else table)
            elif skipped := count_records(table):
                batch.skipped[kind] = skipped
        return batch


def parse_batches(
    parse: Callable[[Any], Parsed],
    records: Iterable[tuple[int, Any]],
    place: str,
    kinds: Collection[Kind] = KINDS,
    size: int = 5000,
    limit: int | None = None,
) -> Iterator[ParsedBatch]:
    """Checked rows of the wanted `kinds`, from up to `size` records at a time.

    It stops at the very record with which `limit` are accepted.
    """
    records = iter(records)
    while limit != 0:
        group = _Group(place, kinds)
        group.read(parse, islice(records, min(size, limit or size)))
        if not group.lines:
            return
        batch = group.batch(limit)
        limit = limit and max(limit - batch.accepted, 0)
        yield batch


def to_table(schema: pa.Schema, columns: list[pa.Array]) -> pa.Table:
    """The columns that are left out at the end are null."""
    size = len(columns[0]) if columns else 0
    nulls = (pa.nulls(size, kind) for kind in schema.types[len(columns) :])
    return pa.table([*columns, *nulls], schema=schema)


class _Group:
    """Records whose fields wait to be checked together."""

    def __init__(self, place: str, kinds: Collection[Kind]) -> None:
        self._place, self._kinds = place, kinds
        self.lines: list[int] = []
        self._fields: dict[Kind, list[tuple[Any, ...]]] = {kind: [] for kind in KINDS}
        self._records: dict[Kind, list[int]] = {kind: [] for kind in KINDS}
        self._rejects: list[tuple[int, Reject]] = []
        self._skipped = Counter[str]()

    def read(self, parse: Callable[[Any], Parsed], records: Iterable[tuple[int, Any]]) -> None:
        """Parse records until the group is full. This is the hottest loop."""
        weight, lines = 0, self.lines
        (searches, interactions), (searches_at, interactions_at) = (
            each.values() for each in (self._fields, self._records)
        )
        unwanted_kind = next((kind for kind in KINDS if kind not in self._kinds), "")
        unwanted = {"searches": Search, "interactions": Interaction}.get(unwanted_kind)
        for number, (line, record) in enumerate(records):
            lines.append(line)
            try:
                result = record if type(record) is Rejection else parse(record)
                single = isinstance(result, _SINGLE) or not isinstance(result, Iterable)
                results = (result,) if single else [*result] or (None,)  # type: ignore[misc]
            except Exception as error:
                results = (_as_rejection(error, self._place, line),)
            for item in results:  # copied, since a parser may use its objects again
                if type(item) is unwanted:
                    if not (type(item) is Interaction and item.alternative):
                        self._skipped[unwanted_kind] += 1
                elif type(item) is Interaction:
                    interactions.append(astuple(item))
                    interactions_at.append(number)
                    weight += _BYTES_PER_ID
                elif type(item) is Search:
                    if type(item.doc_ids) is list:
                        item = replace(item, doc_ids=tuple(item.doc_ids))
                    if type(item.context) is dict:
                        item = replace(item, context=dict(item.context))
                    searches.append(astuple(item))
                    searches_at.append(number)
                    if type(item.doc_ids) is tuple:
                        weight += _BYTES_PER_ID * len(item.doc_ids)
                else:
                    self._pass_over(item, number)
            if type(record) is str:
                weight += len(record)
            if weight > _BATCH_BYTES:
                break

    def _pass_over(self, item: object, number: int) -> None:
        line = self.lines[number]
        if item is None:
            self._skipped["other"] += 1
        elif not isinstance(item, Rejection):
            raise PluginError(
                f"The parser returned {shorten(item)} for {self._place}, line {line}. "
                "It should return a Search, an Interaction, a Rejection, a list of those, or None."
            )
        elif item.kind and item.kind not in self._kinds:
            self._skipped[item.kind] += 1
        else:
            self._rejects.append((number, Reject(self._place, line, item.reason, item.detail)))

    def batch(self, limit: int | None) -> ParsedBatch:
        found = Checked(np.arange(len(self.lines)), rejects=self._rejects)
        for kind, fields in self._fields.items():
            if fields:
                columns = dict(zip(_NAMES[kind], zip(*fields, strict=True), strict=True))
                for number, rejection in found.add(kind, columns, np.array(self._records[kind])):
                    self._pass_over(rejection, number)
        batch = found.batch(self._kinds, limit)
        batch.skipped += self._skipped
        return batch


def _as_rejection(error: Exception, place: str, line: int) -> Rejection:
    if isinstance(error, Rejection):
        return error
    description = plugins.describe(error) or f"{type(error).__name__}: {error}"
    if isinstance(error, _BUGS):
        raise PluginError(f"{description} (while reading {place}, line {line})") from error
    return Rejection("parser-error", description[:300])
