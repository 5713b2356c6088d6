"""Running a parser over records. Pure: the local import and a cluster both use it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, filterfalse, islice
from operator import itemgetter
from typing import Any

from msgspec.structs import astuple, replace

from longeval_cli.logs.checks import Fields, interaction_rows, search_rows
from longeval_cli.logs.parser import Parsed
from longeval_cli.logs.records import (
    Interaction,
    InteractionRow,
    Kind,
    Rejection,
    Search,
    SearchRow,
)
from longeval_cli.support import plugins
from longeval_cli.support.errors import PluginError, shorten

KINDS: tuple[Kind, ...] = ("searches", "interactions")

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BATCH_BYTES = 32 * 2**20
_GROUP_BYTES = 2**18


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
    searches: list[SearchRow] = field(default_factory=list)
    interactions: list[InteractionRow] = field(default_factory=list)
    alternatives: list[InteractionRow] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    records: int = 0

    @property
    def accepted(self) -> int:
        return len(self.searches) + len(self.interactions)

    @property
    def understood(self) -> bool:
        """Whether any record was in the parser's format."""
        return bool(self.accepted or self.skipped.keys() - {"other"})


def parse_batches(
    parse: Callable[[Any], Parsed],
    records: Iterable[tuple[int, Any]],
    place: str,
    kinds: Collection[Kind] = KINDS,
    size: int = 5000,
) -> Iterator[ParsedBatch]:
    """Checked rows of the wanted `kinds`, from up to `size` records at a time."""
    records = iter(records)
    while True:
        batch, weight = ParsedBatch(), 0
        while batch.records < size and weight < _BATCH_BYTES:
            group = _Group(batch, place, kinds)
            if not group.read(parse, islice(records, size - batch.records)):
                break
            weight += group.check()
        if not batch.records:
            return
        batch.rejects.sort(key=lambda reject: reject.line)
        yield batch


class _Group:
    """A few records, whose fields wait to be checked together and added to `batch`."""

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

    def check(self) -> int:
        """Add the rows to the batch, and say how much text the searches hold."""
        batch, weight = self._batch, 0
        if self._searches:
            rows, bad = search_rows(self._searches)
            batch.searches += rows
            weight = sum(map(len, chain.from_iterable(map(_LONG_FIELDS, rows))))
            for place, rejection in bad.items():
                self._pass_over(rejection, self._search_lines[place])
        if self._interactions:
            rows, bad = interaction_rows(self._interactions)
            batch.interactions += filterfalse(_ROW_IS_ALTERNATIVE, rows)
            batch.alternatives += filter(_ROW_IS_ALTERNATIVE, rows)
            for place, rejection in bad.items():
                if not _IS_ALTERNATIVE(self._interactions[place]):
                    self._pass_over(rejection, self._interaction_lines[place])
        return weight


_SINGLE = (Search, Interaction, dict, str)
_LONG_FIELDS = itemgetter(2, 6)  # a search row's query and ranking
_IS_ALTERNATIVE, _ROW_IS_ALTERNATIVE = itemgetter(6), itemgetter(4)


def _as_rejection(error: Exception, place: str, line: int) -> Rejection:
    if isinstance(error, Rejection):
        return error
    description = plugins.describe(error) or f"{type(error).__name__}: {error}"
    if isinstance(error, _BUGS):
        raise PluginError(f"{description} (while reading {place}, line {line})") from error
    return Rejection("parser-error", description[:300])
