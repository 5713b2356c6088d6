"""The snapshots of one release share a period and a time grid, and do not overlap."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from longeval_cli.config.filters import Filter, add_period
from longeval_cli.snapshot.manifest import Manifest
from longeval_cli.support.errors import InputError
from longeval_cli.support.times import DAY, to_micros, to_text


@dataclass(frozen=True)
class Span:
    """A snapshot's place in time."""

    snapshot: str
    start: int
    end: int
    period: str

    @classmethod
    def of(cls, manifest: Manifest) -> "Span":
        start, end = to_micros(manifest.start), to_micros(manifest.end)
        return cls(manifest.snapshot, start, end, manifest.period)

    def __str__(self) -> str:
        return f"{self.snapshot} ({to_text(self.start)} to {to_text(self.end)})"

    def after(self, periods: int) -> int:
        return add_period(self.start, self.period, periods)

    def is_on_grid(self, first: "Span") -> bool:
        """Whether it starts a whole number of periods after `first`."""

        def start(periods: int) -> int:
            try:
                return first.after(periods)
            except (ValueError, OverflowError):  # after the year 9999
                return self.start + 1

        most = (self.start - first.start) // DAY + 1
        return start(bisect_left(range(most), self.start, key=start)) == self.start


def span_of(snapshot_filter: Filter) -> Span:
    start, end, period = snapshot_filter.start, snapshot_filter.end, snapshot_filter.period
    if start is None or end is None or period is None:
        source = snapshot_filter.source
        raise InputError(f"{source} needs `from` and `to`, whole days apart, to be released.")
    return Span(snapshot_filter.named(), start, end, period)


def misfits(spans: Iterable[Span]) -> Iterator[tuple[Span, str, str]]:
    """Each span that does not fit, with the code and the words for it. Gaps are allowed."""
    ordered = sorted(spans, key=lambda span: span.start)
    for earlier, span in combinations(ordered, 2):
        if span.start < earlier.end and earlier.snapshot != span.snapshot:
            yield span, "overlap", f"{span} overlaps {earlier}."
    for span in ordered:
        if span.period != (first := ordered[0]).period or not span.is_on_grid(first):
            message = (
                f"{span} has the period {span.period}, and is off the time grid that {first} "
                f"starts with the period {first.period}. Loaders that count periods misplace it."
            )
            yield span, "off-grid", message


def check_fits(new: Span, others: Sequence[Span], root: Path) -> None:
    """Refuse a snapshot that cannot join `others`."""
    advice = "Change the filter, or export to another folder."
    if any(other.snapshot == new.snapshot for other in others):
        raise InputError(f"{root} has a snapshot named {new.snapshot} already. {advice}")
    for _, _, message in misfits([*others, new]):
        raise InputError(f"In {root}, {message} {advice}")
