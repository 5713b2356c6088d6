"""The section about grades, and the evidence for them."""

from collections import Counter

from longeval_cli.analysis.report.charts import Axis, Chart, columns, short
from longeval_cli.analysis.report.release import Release
from longeval_cli.snapshot.manifest import Bin
from longeval_cli.support.files import Json

_LONGEST_RANGE = 7  # in characters; with longer ones, too few bars would get a label
_HISTOGRAMS = {
    "searches": "Searches per query",
    "clicks": "Clicks per query",
    "judged_documents": "Labelled documents per query",
    "relevant_documents": "Relevant documents per query",
}


def grades(release: Release) -> Json:
    totals: Counter[int] = Counter()
    for snapshot in release.labelled:
        totals.update(snapshot.facts.counts.grades)
    histograms = {
        snapshot.name: {
            title: bins
            for key, title in _HISTOGRAMS.items()
            if (bins := snapshot.facts.statistics.per_query.get(key))
        }
        for snapshot in release.labelled
    }
    latest = next(reversed(histograms.values()), {})
    return {
        "grades": {grade: f"Grade {grade}" for grade in sorted(totals)},
        "totals": totals,
        "labels": totals.total(),
        "relevant": sum(count for grade, count in totals.items() if grade > 0),
        "histograms": histograms,
        "charts": {title: (_histogram(bins), _median(bins)) for title, bins in latest.items()},
    }


def _histogram(bins: list[Bin]) -> Chart:
    labels = [short(b.min) + (f"–{short(b.max)}" if b.max > b.min else "") for b in bins]
    if max(map(len, labels)) > _LONGEST_RANGE:
        labels = [f"{short(each.min)}+" for each in bins]
    heights = [each.queries for each in bins]
    return columns(labels, heights, Axis.over([0, *heights]))


def _median(bins: list[Bin]) -> Bin:
    """The bin of the middle query, or of the lower of two."""
    left = sum(each.queries for each in bins) / 2
    for each in bins:
        if (left := left - each.queries) <= 0:
            break
    return each
