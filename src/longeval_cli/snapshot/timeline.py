"""The snapshots of one release share a period and a time grid, and do not overlap."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.config.filters import Filter, add_period
from longeval_cli.snapshot.manifest import Manifest
from longeval_cli.support.errors import InputError
from longeval_cli.support.times import DAY, to_micros, to_text

_ELSEWHERE = "Change the filter, or export to another folder."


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
    if start is None or end is None:
        raise InputError(f"{snapshot_filter.source} needs `from` and `to` to be released.")
    if period is None:
        raise InputError(
            f"{snapshot_filter.source}: `from` and `to` must be whole days apart to be released."
        )
    return Span(snapshot_filter.named(), start, end, period)


def check_fits(new: Span, others: Sequence[Span], root: Path) -> None:
    """Refuse a snapshot that cannot join `others`. Gaps between snapshots are allowed."""
    for other in others:
        if other.snapshot == new.snapshot:
            raise InputError(f"{root} has a snapshot named {new.snapshot} already. {_ELSEWHERE}")
        if other.period != new.period:
            raise InputError(
                f"{new} has the period {new.period}, but {other} in {root} has {other.period}. "
                f"The snapshots of a release share one `period`. {_ELSEWHERE}"
            )
        if other.start < new.end and new.start < other.end:
            raise InputError(f"{new} overlaps {other} in {root}. {_ELSEWHERE}")
    first, *later = sorted([new, *others], key=lambda span: span.start)
    for span in later:
        if not span.is_on_grid(first):
            raise InputError(
                f"{span} is off the time grid of {root}: it does not start a whole number of "
                f"periods ({new.period}) after {first}. {_ELSEWHERE}"
            )
