"""Running a parser over records. Pure: the local import and a cluster both use it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from longeval_cli import plugins
from longeval_cli.errors import PluginError, shorten
from longeval_cli.ingest.parser import Parsed
from longeval_cli.ingest.records import (
    Interaction,
    InteractionRow,
    Kind,
    Rejection,
    Search,
    SearchRow,
    interaction_row,
    search_row,
)

KINDS: tuple[Kind, ...] = ("searches", "interactions")

# A mistake in a plug-in's code, as opposed to a line that its code did not expect.
_BUGS = (NameError, ImportError, OSError, MemoryError)
_BATCH_BYTES = 32 * 2**20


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


def parse_batches(
    parse: Callable[[Any], Parsed],
    records: Iterable[tuple[int, Any]],
    place: str,
    kinds: Collection[Kind] = KINDS,
    size: int = 5000,
) -> Iterator[ParsedBatch]:
    """Checked rows of the wanted `kinds`, from up to `size` records at a time."""
    want_searches, want_interactions = ("searches" in kinds, "interactions" in kinds)
    batch, weight = ParsedBatch(), 0
    for line, record in records:
        try:
            result = record if type(record) is Rejection else parse(record)
            single = isinstance(result, _SINGLE) or not isinstance(result, Iterable)
            results = (result,) if single else [*result] or (None,)  # type: ignore[misc]
        except Exception as error:
            results = (_as_rejection(error, place, line),)
        for item in results:
            try:
                if type(item) is Search:
                    if want_searches:
                        row = search_row(item)
                        batch.searches.append(row)
                        weight += len(row[2]) + len(row[6])
                    else:
                        batch.skipped["searches"] += 1
                elif type(item) is Interaction:
                    if want_interactions:
                        rows = batch.alternatives if item.alternative else batch.interactions
                        rows.append(interaction_row(item))
                    elif not item.alternative:
                        batch.skipped["interactions"] += 1
                elif item is None:
                    batch.skipped["other"] += 1
                else:
                    raise _expect_rejection(item, place, line)
            except Rejection as rejection:
                if rejection.kind and rejection.kind not in kinds:
                    batch.skipped[rejection.kind] += 1
                elif not getattr(item, "alternative", False):
                    batch.rejects.append(Reject(place, line, rejection.reason, rejection.detail))
        batch.records += 1
        if batch.records == size or weight > _BATCH_BYTES:
            yield batch
            batch, weight = ParsedBatch(), 0
    if batch.records:
        yield batch


_SINGLE = (Search, Interaction, dict, str)


def _as_rejection(error: Exception, place: str, line: int) -> Rejection:
    if isinstance(error, Rejection):
        return error
    description = plugins.describe(error) or f"{type(error).__name__}: {error}"
    if isinstance(error, _BUGS):
        raise PluginError(f"{description} (while reading {place}, line {line})") from error
    return Rejection("parser-error", description[:300])


def _expect_rejection(item: object, place: str, line: int) -> Exception:
    if isinstance(item, Rejection):
        return item.with_traceback(None)
    return PluginError(
        f"The parser returned {shorten(item)} for {place}, line {line}. "
        "It should return a Search, an Interaction, a Rejection, a list of those, or None."
    )
