"""The report's sections, each as the values and the charts that its template shows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from heapq import nsmallest
from itertools import accumulate, groupby, islice, pairwise
from math import ceil, floor, log10
from pathlib import Path
from statistics import fmean

from longeval_cli.analysis.formats import day
from longeval_cli.analysis.groups import places_by_value
from longeval_cli.analysis.report.release import Part, Release, Score, Scored
from longeval_cli.analysis.run_scores import kendall_tau
from longeval_cli.snapshot.contents import MAKERS
from longeval_cli.snapshot.manifest import Bin, folder_name
from longeval_cli.support.files import Json

_PANELS, _LABELS, _VALUES, _SYSTEMS, _RANKS, _QUERIES = 12, 8, 10, 4, 20, 10  # shown at most
_DAYS_IN_FULL = 200  # beyond this, single days are too narrow to see
_LONGEST_RANGE = 7  # in characters; with longer ones, too few bars would get a label
_INTERVALS = 4  # between an axis's grid lines, at most
_CHARACTERS = 33  # that fit under the narrowest chart
_HISTOGRAMS = {
    "searches": "Searches per query",
    "clicks": "Clicks per query",
    "judged_documents": "Labelled documents per query",
    "relevant_documents": "Relevant documents per query",
}

Point = tuple[float, float]
Tick = tuple[float, str]


class Axis:
    """Between round values around `values`. Positions count from its high end, as SVG's do."""

    def __init__(self, values: list[float], least_step: float = 1, percent: bool = False) -> None:
        low, high = min(values), max(values)
        rough = max((high - low) / _INTERVALS, least_step)
        power = 10.0 ** floor(log10(rough))
        step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough * (1 - 1e-9))
        if high == 1 and low == 0 and least_step < 1:
            step = 0.25
        first = floor(low / step + 1e-9)
        count = max(ceil(high / step - 1e-9) - first, 1)
        self.low, self.high = first * step, (first + count) * step
        label = "{:.0%}".format if percent else _short if step >= 1 else "{:.2f}".format
        self.ticks = [(self.at(at := self.low + n * step), label(at)) for n in range(count + 1)]

    def at(self, value: float) -> float:
        return round(100 * (self.high - value) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Chart:
    """In percent of its width and height, for `templates/charts.html` to draw.

    So it takes any width while its text keeps its size, which a scaled drawing cannot on a phone.
    """

    y: Axis
    x: Sequence[Tick]
    bars: Sequence[Point] = ()  # centre and top; they share the width equally
    areas: Sequence[Sequence[Point]] = ()
    line: Sequence[Point] = ()
    behind: Sequence[Sequence[Point]] = ()  # lines to compare with
    whiskers: Sequence[tuple[float, float, float]] = ()  # x, and both ends
    dividers: Sequence[float] = ()


def _columns(labels: Sequence[str], values: Sequence[float], y: Axis) -> Chart:
    centres, ticks = _categories(labels)
    return Chart(y, ticks, bars=list(zip(centres, map(y.at, values), strict=True)))


def _categories(labels: Sequence[str]) -> tuple[list[float], list[Tick]]:
    """Their centres, and as many of the labels as fit side by side."""
    centres = [round(100 * (n + 0.5) / len(labels), 2) for n in range(len(labels))]
    every = ceil(len(labels) / max(_CHARACTERS // (max(2, *map(len, labels)) + 1), 1))
    return centres, list(zip(centres, labels, strict=True))[::every]


def _short(value: float) -> str:
    """1,500 as 1.5k."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.0f}"


def scores(release: Release) -> Json:
    """Estimated nDCG@10 per snapshot, and what can be said of the lead."""
    standings = {snapshot: scored.standing() for snapshot, scored in release.scored.items()}
    if not (table := {snapshot: standing.scores for snapshot, standing in standings.items()}):
        return {"scored": {}}
    first, last = table[next(iter(table))], table[next(reversed(table))]
    means = [{system: score.mean for system, score in each.items()} for each in (first, last)]
    systems = list(dict.fromkeys(system for each in reversed(table.values()) for system in each))
    # The page is published, so it names the folders as a build does, not as they lie here.
    commands = (
        standing.settle(Path("retrieval"), s.name, Path("release", folder_name(s.name, s.version)))
        for s, standing in standings.items()
    )
    return {
        "scored": table,
        "standings": standings,
        "commands": list(filter(None, commands)),
        "scale": _axis(last.values()),
        "tau": kendall_tau(*means) if len(table) > 1 else None,
        "systems": systems,
        "panels": _panels(table, systems[:_PANELS]) if len({s.start for s in table}) > 1 else {},
    }


def _axis(shown: Iterable[Score]) -> Axis:
    ends = [end for score in shown for end in score.ends]
    return Axis([min(*ends, 0.99), *ends], least_step=0.01)  # so that it cannot pass 1


def _panels(table: Mapping[Part, Mapping[str, Score]], systems: list[str]) -> dict[str, Chart]:
    """A chart per system on shared axes, so that no line needs a colour to be told apart."""
    start, *_, end = (snapshot.start for snapshot in table)
    x = {each: round(4 + 92 * ((each.start - start) / (end - start)), 2) for each in table}
    series = {name: {x[s]: of[name] for s, of in table.items() if name in of} for name in systems}
    y = _axis(score for each in series.values() for score in each.values())
    drawn = {name: [(at, y.at(s.mean)) for at, s in series[name].items()] for name in systems}
    ticks, panels = [(0, day(start)), (100, day(end))], {}
    for name, each in series.items():
        others = [drawn[other] for other in systems if other != name]
        whiskers = [(at, y.at(s.ends[0]), y.at(s.ends[1])) for at, s in each.items() if s.interval]
        panels[name] = Chart(y, ticks, line=drawn[name], behind=others, whiskers=whiskers)
    return panels


def kinds(release: Release) -> Json:
    """Groups by query label, of the latest snapshot with labels and, if any has them, scores."""
    if not (carrying := [each for each in release.snapshots if each.facts.query_labels]):
        return {"snapshot": None}
    snapshot = ([each for each in carrying if each in release.scored] or carrying)[-1]
    scored = release.scored.get(snapshot, Scored([], None))
    topics = scored.scores.topics if scored.scores else list(snapshot.queries)
    overall, labels = scored.standing(), islice(snapshot.query_labels.items(), _LABELS)
    return {
        "snapshot": snapshot,
        "total": len(topics),
        "systems": list(overall.scores)[:_SYSTEMS],
        "judgments": overall.judgments,
        "all_systems": len(scored.systems),
        "makers": {n: MAKERS.get(e.made_by) for n, e in snapshot.facts.query_labels.items()},
        "tables": {name: _groups(topics, values, scored) for name, values in labels},
    }


def _groups(topics: list[str], values: Mapping[str, str], scored: Scored) -> list[Json]:
    """The commonest values, then the others merged, then the queries without a value."""
    groups = places_by_value(topics, values)
    without = groups.pop(None, [])
    by_size = sorted(groups, key=lambda value: -len(groups[value]))
    rare = by_size[_VALUES - 1 :] if len(groups) > _VALUES else []
    others = [place for value in rare for place in groups.pop(value)]
    rows = [(value, 0, places) for value, places in groups.items()]
    return [
        {"value": value, "merged": merged, "queries": len(kept), "standing": scored.standing(kept)}
        for value, merged, kept in (*rows, (None, len(rare), others), (None, 0, without))
        if kept
    ]


def volume(release: Release) -> Json:
    searches, clicks = Counter[date](), Counter[date]()
    for snapshot in release.snapshots:  # two of them can share a day
        for each in snapshot.facts.statistics.days:
            searches[each.day] += each.searches
            clicks[each.day] += each.clicks
    starts = [snapshot.start.date() for snapshot in release.snapshots[1:]]
    weekly = (max(searches) - min(searches)).days >= _DAYS_IN_FULL
    plots = {"Searches": _daily(searches, starts, weekly), "Clicks": _daily(clicks, starts, weekly)}
    return {"weekly": weekly, "searches": searches, "clicks": clicks, "charts": plots}


def _daily(counts: Mapping[date, int], starts: list[date], weekly: bool) -> Chart:
    """A step a day, or the mean of its week's recorded days. Days between snapshots stay empty."""
    days, heights = sorted(counts), dict[date, float]()
    for _, group in groupby(days, lambda when: when.isocalendar()[:2] if weekly else when):
        together = list(group)
        heights |= dict.fromkeys(together, fmean(counts[when] for when in together))
    y, length = Axis([0, *heights.values()]), (days[-1] - days[0]).days + 1

    def x(when: date, after: int = 0) -> float:
        return round(100 * ((when - days[0]).days + after) / length, 2)

    areas = [
        [(x(when, after), y.at(heights[when])) for _, when in stretch for after in (0, 1)]
        for _, stretch in groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])
    ]
    ends = [(0, day(days[0])), (100, day(days[-1]))]
    return Chart(y, ends, areas=areas, dividers=[x(start) for start in starts])


def ranks(release: Release) -> Json:
    shown, clicks, curves, sources = Counter[int](), Counter[int](), {}, {}
    for snapshot in release.snapshots:
        for each in snapshot.facts.statistics.ranks:
            shown[each.rank] += each.impressions
            clicks[each.rank] += each.clicks
        if (model := snapshot.facts.relevance.model) and (found := model.examination):
            curves[snapshot.name], sources[snapshot.name] = found.curve[:_RANKS], found.source
    places = range(min(shown), max(shown) + 1)[:_RANKS]
    rates = {rank: clicks[rank] / shown[rank] for rank in places if shown[rank]}
    y = Axis([0, *rates.values()], least_step=0.01, percent=True)
    return {
        "shown": shown,
        "clicks": clicks,
        "rates": rates,
        "deeper": max(shown) > places[-1],
        "rate_chart": _columns(list(map(str, places)), [rates.get(n, 0) for n in places], y),
        "curves": curves,
        "sources": sources,
        "curve_chart": curves and _curves(list(curves.values())),
    }


def _curves(curves: Sequence[Sequence[float]]) -> Chart:
    """Of shares by rank, the last one in front."""
    centres, ticks = _categories([str(n + 1) for n in range(max(map(len, curves)))])
    y = Axis([0, 1, *map(max, curves)], least_step=0.01, percent=True)
    *earlier, latest = (list(zip(centres, map(y.at, each), strict=False)) for each in curves)
    return Chart(y, ticks, line=latest, behind=earlier)


def grades(release: Release) -> Json:
    totals, histograms, latest = Counter[int](), {}, {}
    for snapshot in release.labelled:
        totals.update(snapshot.facts.counts.grades)
        found = snapshot.facts.statistics.per_query
        latest = {title: found[key] for key, title in _HISTOGRAMS.items() if found.get(key)}
        histograms[snapshot.name] = latest
    return {
        "grades": {grade: f"Grade {grade}" for grade in sorted(totals)},
        "totals": totals,
        "labels": totals.total(),
        "relevant": sum(count for grade, count in totals.items() if grade > 0),
        "histograms": histograms,
        "charts": {title: _histogram(bins) for title, bins in latest.items()},
    }


def _histogram(bins: list[Bin]) -> tuple[Chart, Bin]:
    """With the bin of the middle query, or of the lower of two."""
    labels = [_short(b.min) + (f"–{_short(b.max)}" if b.max > b.min else "") for b in bins]
    if max(map(len, labels)) > _LONGEST_RANGE:
        labels = [f"{_short(each.min)}+" for each in bins]
    heights = [each.queries for each in bins]
    median = sum(2 * total < sum(heights) for total in accumulate(heights))
    return _columns(labels, heights, Axis([0, *heights])), bins[median]


@dataclass(frozen=True)
class Share:
    part: int
    whole: int

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


def overlap(release: Release) -> Json:
    """How much of each snapshot an earlier one had, as far as that is public."""
    first, pairs = release.snapshots[0], pairwise(release.snapshots)
    rows = {b.name: release.figures(dict[str, Share], _shares, first, a, b) for a, b in pairs}
    return {"rows": rows}


def _shares(first: Part, before: Part, after: Part) -> dict[str, Share]:
    def known(new: Set[str], old: Set[str]) -> Share:
        return Share(len(new & old), len(new) if old else 0)

    shares = {
        "queries": known(after.queries.keys(), before.queries.keys()),
        "queries_of_first": known(after.queries.keys(), first.queries.keys()),
        "documents": Share(0, 0),
    }
    if before.has_documents and after.has_documents:
        same, theirs = after.shards_also_in(before), before.shards_also_in(after)
        kept = sum(same.values()) + len(after.document_ids(same) & before.document_ids(theirs))
        shares["documents"] = Share(kept, after.document_count)
    if before.is_withheld or after.is_withheld:
        return shares
    pairs = [(new, before.qrels.get(query, {})) for query, new in after.qrels.items()]
    both = sum(len(new.keys() & old.keys()) for new, old in pairs)
    equal = sum(len(new.items() & old.items()) for new, old in pairs)
    labels = sum(map(len, after.qrels.values()))
    return shares | {"labels": Share(both, labels), "same_grade": Share(equal, both)}


@dataclass(frozen=True)
class Change:
    query: str
    before: str
    after: str
    moved: int  # grade points
    distance: float
    gained: int
    lost: int
    regraded: int

    def order(self) -> tuple[float, int, str, str]:
        return -self.distance, -self.moved, self.query, self.after


def changed(release: Release) -> Json:
    """Each query's largest change from one snapshot with public labels to the next."""
    largest, compared = dict[str, Change](), set[str]()
    for two in pairwise(release.labelled):
        for query, change in release.figures(dict[str, Change | None], _changes, *two).items():
            compared.add(query)
            if change:
                largest[query] = min(largest.get(query, change), change, key=Change.order)
    rows = nsmallest(_QUERIES, largest.values(), key=Change.order)
    return {"compared": len(compared), "moved": len(largest), "rows": rows}


def _changes(before: Part, after: Part) -> dict[str, Change | None]:
    """The weighted Jaccard distance, sum |a - b| / sum max(a, b). No label counts as 0."""
    changes: dict[str, Change | None] = {}
    for query in sorted(before.qrels.keys() & after.qrels.keys() & after.queries.keys()):
        old, new = ({d: g for d, g in s.qrels[query].items() if g > 0} for s in (before, after))
        both = old.keys() & new.keys()
        common = sum(min(old[doc], new[doc]) for doc in both)
        moved = sum(old.values()) + sum(new.values()) - 2 * common
        counts = len(new) - len(both), len(old) - len(both), sum(old[d] != new[d] for d in both)
        about = after.queries[query], before.name, after.name
        changes[query] = Change(*about, moved, moved / (moved + common), *counts) if moved else None
    return changes
