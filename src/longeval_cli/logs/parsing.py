"""Running a parser over records. Pure: the local import and a cluster both use it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple, replace

from longeval_cli.logs.checks import Fields, interaction_rows, search_rows
from longeval_cli.logs.parser import Parsed
from longeval_cli.logs.records import (
    Interaction,
    Kind,
    Rejection,
    Search,
)
from longeval_cli.store.segments import INTERACTIONS, SEARCHES
from longeval_cli.support import plugins
from longeval_cli.support.errors import PluginError, shorten

KINDS: tuple[Kind, ...] = ("searches", "interactions")

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BATCH_BYTES = 32 * 2**20
_GROUP_BYTES = 2**18
_BYTES_PER_ID = 64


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


def count_records(rows: pa.Table) -> int:
    """An alternative reading of an interaction is no record of its own."""
    if "alternative" not in rows.column_names:
        return len(rows)
    return len(rows) - int(pc.sum(rows["alternative"], min_count=0).as_py())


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
    records, left = iter(records), math.inf if limit is None else limit
    while True:
        batch, weight = ParsedBatch(), 0
        searches: list[Fields] = []
        interactions: list[Fields] = []
        while batch.records < size and weight < _BATCH_BYTES and left > 0:
            group = _Group(batch, place, kinds)
            if not group.read(parse, islice(records, size - batch.records if limit is None else 1)):
                break
            new_searches, new_interactions = group.checked()
            searches += new_searches
            interactions += new_interactions
            weight += sum(len(row[2]) + _BYTES_PER_ID * len(row[6]) for row in new_searches)
            left -= len(new_searches) + sum(not row[4] for row in new_interactions)
        if not batch.records:
            return
        batch.searches = _from_rows(searches, SEARCHES)
        batch.interactions = _from_rows(interactions, INTERACTIONS)
        batch.rejects.sort(key=lambda reject: reject.line)
        yield batch


def _from_rows(rows: list[Fields], schema: pa.Schema) -> pa.Table:
    columns = zip(zip(*rows, strict=True), schema.types, strict=False)
    return to_table(schema, [pa.array(*column) for column in columns])


def to_table(schema: pa.Schema, columns: list[pa.Array]) -> pa.Table:
    """The columns that are left out at the end are null."""
    size = len(columns[0]) if columns else 0
    nulls = (pa.nulls(size, kind) for kind in schema.types[len(columns) :])
    return pa.table([*columns, *nulls], schema=schema)


class _Group:
    """A few records, whose fields wait to be checked together. `batch` gets the counts."""

    def __init__(self, batch: ParsedBatch, place: str, kinds: Collection[Kind]) -> None:
        self._batch, self._place, self._kinds = batch, place, kinds
        self._searches: list[Fields] = []
        self._interactions: list[Fields] = []
        self._search_lines: list[int] = []
        self._interaction_lines: list[int] = []

    def read(self, parse: Callable[[Any], Parsed], records: Iterable[tuple[int, Any]]) -> int:
        """Parse records until the group is full, and say how many. This is the hottest loop."""
        count = weight = skipped = 0
        unwanted_kind = next((kind for kind in KINDS if kind not in self._kinds), "")
        unwanted = {"searches": Search, "interactions": Interaction}.get(unwanted_kind)
        for line, record in records:
            try:
                result = record if type(record) is Rejection else parse(record)
                single = isinstance(result, _SINGLE) or not isinstance(result, Iterable)
                results = (result,) if single else [*result] or (None,)  # type: ignore[misc]
            except Exception as error:
                results = (_as_rejection(error, self._place, line),)
            for item in results:  # copied, since a parser may use its objects again
                if type(item) is unwanted:
                    skipped += not (type(item) is Interaction and item.alternative)
                elif type(item) is Search:
                    if type(item.doc_ids) is list:
                        item = replace(item, doc_ids=tuple(item.doc_ids))
                    self._searches.append(astuple(item))
                    self._search_lines.append(line)
                elif type(item) is Interaction:
                    self._interactions.append(astuple(item))
                    self._interaction_lines.append(line)
                else:
                    self._pass_over(item, line)
            count += 1
            weight += len(record) if type(record) is str else _GROUP_BYTES // 128
            if weight > _GROUP_BYTES:
                break
        self._batch.records += count
        if skipped:
            self._batch.skipped[unwanted_kind] += skipped
        return count

    def _pass_over(self, item: object, line: int) -> None:
        if item is None:
            self._batch.skipped["other"] += 1
        elif not isinstance(item, Rejection):
            raise PluginError(
                f"The parser returned {shorten(item)} for {self._place}, line {line}. "
                "It should return a Search, an Interaction, a Rejection, a list of those, or None."
            )
        elif item.kind and item.kind not in self._kinds:
            self._batch.skipped[item.kind] += 1
        else:
            self._batch.rejects.append(Reject(self._place, line, item.reason, item.detail))

    def checked(self) -> tuple[list[Fields], list[Fields]]:
        """The rows of the good searches, and of the good interactions."""
        searches, bad = search_rows(self._searches) if self._searches else ([], {})
        for place, rejection in bad.items():
            self._pass_over(rejection, self._search_lines[place])
        interactions, bad = interaction_rows(self._interactions) if self._interactions else ([], {})
        for place, rejection in bad.items():
            if not Interaction(*self._interactions[place]).alternative:
                self._pass_over(rejection, self._interaction_lines[place])
        return searches, interactions


_SINGLE = (Search, Interaction, dict, str)


def _as_rejection(error: Exception, place: str, line: int) -> Rejection:
    if isinstance(error, Rejection):
        return error
    description = plugins.describe(error) or f"{type(error).__name__}: {error}"
    if isinstance(error, _BUGS):
        raise PluginError(f"{description} (while reading {place}, line {line})") from error
    return Rejection("parser-error", description[:300])
