"""The sections about the log: its volume, and clicks by rank."""

from collections import Counter
from collections.abc import Mapping
from datetime import date
from itertools import groupby
from statistics import fmean

from longeval_cli.analysis.report.charts import Axis, Chart, category_ticks, centre, columns
from longeval_cli.analysis.report.release import Release
from longeval_cli.analysis.report.text import day
from longeval_cli.support.files import Json

_RANKS = 20
_DAYS_IN_FULL = 200  # beyond this, single days are too narrow to see


def volume(release: Release) -> Json:
    searches: Counter[date] = Counter()
    clicks: Counter[date] = Counter()
    for snapshot in release.snapshots:  # two of them can share a day
        for each in snapshot.facts.statistics.days:
            searches[each.day] += each.searches
            clicks[each.day] += each.clicks
    starts = [snapshot.start.date() for snapshot in release.snapshots[1:]]
    weekly = (max(searches) - min(searches)).days >= _DAYS_IN_FULL
    charts = {
        title: _daily(_weekly_means(counts) if weekly else counts, starts)
        for title, counts in (("Searches", searches), ("Clicks", clicks))
    }
    return {
        "weekly": weekly,
        "searches": searches,
        "clicks": clicks,
        "charts": charts,
    }


def _weekly_means(counts: Counter[date]) -> dict[date, float]:
    """Each day with the mean of the recorded days of its week."""
    means: dict[date, float] = {}
    for _, week in groupby(sorted(counts), lambda when: when.isocalendar()[:2]):
        days = list(week)
        means |= dict.fromkeys(days, fmean(counts[when] for when in days))
    return means


def _daily(counts: Mapping[date, float], starts: list[date]) -> Chart:
    """A step a day. Days between snapshots stay empty."""
    days, y = sorted(counts), Axis.over([0, *counts.values()])
    length = (days[-1] - days[0]).days + 1

    def x(when: date, after: int = 0) -> float:
        return round(100 * ((when - days[0]).days + after) / length, 2)

    stretches = groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])
    areas = [
        [(x(when, after), y.at(counts[when])) for _, when in stretch for after in (0, 1)]
        for _, stretch in stretches
    ]
    ends = [(0, day(days[0])), (100, day(days[-1]))]
    return Chart(y, ends, areas=areas, dividers=[x(start) for start in starts])


def ranks(release: Release) -> Json:
    shown: Counter[int] = Counter()
    clicks: Counter[int] = Counter()
    for snapshot in release.snapshots:
        for each in snapshot.facts.statistics.ranks:
            shown[each.rank] += each.impressions
            clicks[each.rank] += each.clicks
    places = range(min(shown), min(max(shown) + 1, min(shown) + _RANKS))
    rates = {rank: clicks[rank] / shown[rank] for rank in places if shown[rank]}
    y = Axis.over([0, *rates.values()], least_step=0.01, percent=True)
    curves = {
        snapshot.name: model.examination
        for snapshot in release.snapshots
        if (model := snapshot.facts.relevance.model) and model.examination
    }
    cut = {name: each.curve[:_RANKS] for name, each in curves.items()}
    return {
        "shown": shown,
        "clicks": clicks,
        "rates": rates,
        "deeper": max(shown) > places[-1],
        "rate_chart": columns(list(map(str, places)), [rates.get(n, 0) for n in places], y),
        "curves": cut,
        "sources": {name: each.source for name, each in curves.items()},
        "curve_chart": cut and _examination(list(cut.values())),
    }


def _examination(curves: list[list[float]]) -> Chart:
    depth = max(map(len, curves))
    y = Axis.over([0, 1, *map(max, curves)], least_step=0.01, percent=True)
    *earlier, latest = (
        [(centre(n, depth), y.at(value)) for n, value in enumerate(curve)] for curve in curves
    )
    labels = [str(n + 1) for n in range(depth)]
    return Chart(y, category_ticks(labels), line=latest, behind=earlier)
