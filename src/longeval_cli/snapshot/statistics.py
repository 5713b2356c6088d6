"""A manifest's `statistics`: sums over the queries that passed the privacy gate, naming none."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.relevance import Grades
from longeval_cli.snapshot.timeline import Span
from longeval_cli.support.columns import Ints, numbers, total_by
from longeval_cli.support.files import Json
from longeval_cli.support.times import DAY, to_text

_MOST_BINS = 30


def log_statistics(summary: Summary, released: pa.Table, span: Span) -> Json:
    return {
        "days": _days(summary.counts.volume, span),
        "ranks": _ranks(summary.counts.cells) if summary.ranked else [],
        "per_query": {
            name: doubling_bins(numbers(released[name])) for name in ("searches", "clicks")
        },
    }


def label_histograms(qrels: Grades) -> Json:
    relevant = [sum(grade > 0 for grade in each.values()) for each in qrels.values()]
    return {
        "judged_documents": equal_bins(np.array([*map(len, qrels.values())])),
        "relevant_documents": equal_bins(np.array(relevant)),
    }


def _days(volume: pa.Table, span: Span) -> list[Json]:
    days = range(span.start // DAY, (span.end - 1) // DAY + 1)
    place = numbers(volume["day"]) - days.start
    searches, clicks = (
        total_by(place, numbers(volume[name]), len(days)).tolist()
        for name in ("sessions", "clicks")
    )
    return [
        {"day": to_text(day * DAY), "searches": searched, "clicks": clicked}
        for day, searched, clicked in zip(days, searches, clicks, strict=True)
    ]


def _ranks(cells: pa.Table) -> list[Json]:
    rank = numbers(cells["rank"])
    impressions, clicks = (
        total_by(rank, numbers(cells[name]), int(rank.max()) + 1).tolist()
        for name in ("impressions", "clicks")
    )
    return [
        {"rank": place, "impressions": shown, "clicks": clicks[place]}
        for place, shown in enumerate(impressions)
        if shown
    ]


def doubling_bins(values: Ints) -> list[Json]:
    """A histogram over 0, 1, 2 to 3, 4 to 7 and so on, for counts with a long tail."""
    return _histogram(values, [0, *(2**n for n in range(int(values.max()).bit_length() + 1))])


def equal_bins(values: Ints) -> list[Json]:
    """A histogram with a bin per value, or wider bins where those would be too many."""
    top = int(values.max())
    width = top // _MOST_BINS + 1
    return _histogram(values, range(0, top + width + 1, width))


def _histogram(values: Ints, edges: Sequence[int]) -> list[Json]:
    counts = np.bincount(np.searchsorted(edges, values, side="right") - 1).tolist()
    bins = [{"min": edges[n], "max": edges[n + 1] - 1, "queries": q} for n, q in enumerate(counts)]
    return [each for each in bins if each["max"] >= values.min()]
