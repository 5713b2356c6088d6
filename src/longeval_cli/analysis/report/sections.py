"""The report's sections, each as the values that its template shows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import date
from heapq import nsmallest
from itertools import groupby, islice, pairwise
from pathlib import Path
from statistics import fmean

from longeval_cli.analysis.groups import places_by_value
from longeval_cli.analysis.report.charts import (
    Axis,
    Chart,
    Point,
    category_ticks,
    centre,
    columns,
    day,
    short,
)
from longeval_cli.analysis.report.release import Part, Release, Score, Scored, Standing
from longeval_cli.analysis.scores import kendall_tau
from longeval_cli.snapshot.contents import MAKERS
from longeval_cli.snapshot.manifest import Bin, folder_name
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


# The section about grades, and the evidence for them.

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


# The section about query labels: each group's size, and the systems' scores in it.

_LABELS, _VALUES, _SYSTEMS = 8, 10, 4  # shown at most


@dataclass(frozen=True)
class Row:
    value: str | None  # None for several values, or for none
    values: int
    queries: int
    standing: Standing


def kinds(release: Release) -> Json:
    """Of the latest snapshot with query labels, and if any has them, with scores."""
    carrying = [each for each in release.snapshots if each.facts.query_labels]
    if not carrying:
        return {"snapshot": None}
    snapshot = ([each for each in carrying if each.name in release.scored] or carrying)[-1]
    scored = release.scored.get(snapshot.name, Scored([], None))
    topics = scored.scores.topics if scored.scores else list(snapshot.queries)
    overall = scored.standing()
    return {
        "snapshot": snapshot,
        "total": len(topics),
        "systems": list(overall.scores)[:_SYSTEMS],
        "judgments": overall.judgments,
        "all_systems": len(scored.systems),
        "makers": {n: MAKERS.get(e.made_by) for n, e in snapshot.facts.query_labels.items()},
        "tables": {
            name: _rows(snapshot, name, topics, scored)
            for name in islice(snapshot.query_labels, _LABELS)
        },
    }


def _rows(snapshot: Part, label: str, topics: list[str], scored: Scored) -> list[Row]:
    """The commonest values, then the others together, then the queries without a value."""

    def row(value: str | None, values: int, places: list[int]) -> Row:
        return Row(value, values, len(places), scored.standing(places))

    groups = places_by_value(topics, snapshot.query_labels[label])
    without = groups.pop(None, [])
    by_size = sorted(groups, key=lambda value: -len(groups[value]))
    rare = by_size[_VALUES - 1 :] if len(groups) > _VALUES else []
    others = [place for value in rare for place in groups.pop(value)]
    rows = [row(value, 1, places) for value, places in groups.items()]
    return rows + [
        row(None, n, places) for n, places in ((len(rare), others), (0, without)) if places
    ]


# The sections about change: what snapshots share, and the queries whose labels moved most.

_QUERIES = 10


@dataclass(frozen=True)
class Share:
    part: int
    whole: int

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


@dataclass(frozen=True)
class Overlap:
    """How much of a snapshot an earlier one had. None where that is not public."""

    snapshot: str
    queries: Share
    queries_of_first: Share
    documents: Share | None
    labels: Share | None
    same_grade: Share | None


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


def overlap(release: Release) -> Json:
    parts = release.snapshots
    return {"rows": [release.figures(Overlap, _overlap, parts[0], *two) for two in pairwise(parts)]}


def _overlap(first: Part, before: Part, after: Part) -> Overlap:
    public = not before.is_withheld and not after.is_withheld
    old_ids, new_ids = before.document_ids, after.document_ids
    del before.document_ids  # only two snapshots' ids are held at a time
    return Overlap(
        after.name,
        _known(after.queries.keys(), before.queries.keys()),
        _known(after.queries.keys(), first.queries.keys()),
        _known(new_ids, old_ids) if old_ids and new_ids else None,
        *(_shared_labels(before, after) if public else (None, None)),
    )


def _known(new: Set[str], old: Set[str]) -> Share:
    return Share(len(new & old), len(new))


def _shared_labels(before: Part, after: Part) -> tuple[Share, Share]:
    both = same = 0
    for query, grades in after.qrels.items():
        if old := before.qrels.get(query):
            both += len(grades.keys() & old.keys())
            same += len(grades.items() & old.items())
    return Share(both, sum(map(len, after.qrels.values()))), Share(same, both)


def changed(release: Release) -> Json:
    """Each query's largest change from one snapshot with public labels to the next."""
    largest: dict[str, Change] = {}
    compared: set[str] = set()
    for two in pairwise(release.labelled):
        for query, change in release.figures(dict[str, Change | None], _changes, *two).items():
            compared.add(query)
            if change:
                largest[query] = min(largest.get(query, change), change, key=_order)
    return {
        "compared": len(compared),
        "moved": len(largest),
        "rows": nsmallest(_QUERIES, largest.values(), key=_order),
    }


def _changes(before: Part, after: Part) -> dict[str, Change | None]:
    shared = before.qrels.keys() & after.qrels.keys() & after.queries.keys()
    return {query: _change(query, before, after) for query in sorted(shared)}


def _order(change: Change) -> tuple[float, int, str, str]:
    return -change.distance, -change.moved, change.query, change.after


def _change(query: str, before: Part, after: Part) -> Change | None:
    """The weighted Jaccard distance, sum |a - b| / sum max(a, b). No label counts as 0."""
    old, new = (
        {doc: grade for doc, grade in each.qrels[query].items() if grade > 0}
        for each in (before, after)
    )
    if old == new:
        return None
    both = old.keys() & new.keys()
    common = sum(min(old[doc], new[doc]) for doc in both)
    union = sum(old.values()) + sum(new.values()) - common
    return Change(
        after.queries[query],
        before.name,
        after.name,
        moved=union - common,
        distance=(union - common) / union,
        gained=len(new) - len(both),
        lost=len(old) - len(both),
        regraded=sum(old[doc] != new[doc] for doc in both),
    )


# The section about runs: estimated nDCG@10 per snapshot, and what can be said of the lead.

_PANELS = 12

Table = dict[Part, dict[str, Score]]  # each snapshot's systems, the highest estimate first


def scores(release: Release) -> Json:
    standings = {
        each: release.scored[each.name].standing()
        for each in release.labelled
        if each.name in release.scored
    }
    table = {snapshot: standing.scores for snapshot, standing in standings.items()}
    if not table:
        return {"scored": {}}
    first, last = table[next(iter(table))], table[next(reversed(table))]
    means = [{system: score.mean for system, score in each.items()} for each in (first, last)]
    systems = list(dict.fromkeys(system for each in reversed(table.values()) for system in each))
    return {
        "scored": table,
        "standings": standings,
        # The page is published, so it names the folders as a build does, not as they lie here.
        "commands": {
            snapshot.name: command
            for snapshot, standing in standings.items()
            if (
                command := standing.settle(
                    Path("retrieval"),
                    snapshot.name,
                    Path("release", folder_name(snapshot.name, snapshot.version)),
                )
            )
        },
        "scale": _axis(last.values()),
        "tau": kendall_tau(*means) if len(table) > 1 else None,
        "systems": systems,
        "panels": _panels(table, systems[:_PANELS]) if len({s.start for s in table}) > 1 else {},
    }


def _axis(shown: Iterable[Score]) -> Axis:
    ends = [end for score in shown for end in score.ends]
    return Axis.over([min(*ends, 0.99), *ends], least_step=0.01)  # so that it cannot pass 1


def _panels(table: Table, systems: list[str]) -> dict[str, Chart]:
    """A chart per system on shared axes, so that no line needs a colour to be told apart."""
    first, *_, last = table
    x = {
        s: round(4 + 92 * ((s.start - first.start) / (last.start - first.start)), 2) for s in table
    }
    series = {name: {x[s]: of[name] for s, of in table.items() if name in of} for name in systems}
    y = _axis(score for each in series.values() for score in each.values())
    lines: dict[str, list[Point]] = {
        name: [(at, y.at(score.mean)) for at, score in each.items()]
        for name, each in series.items()
    }
    return {
        name: Chart(
            y,
            [(0, day(first.start)), (100, day(last.start))],
            line=lines[name],
            behind=[line for other, line in lines.items() if other != name],
            whiskers=[
                (at, y.at(s.ends[0]), y.at(s.ends[1])) for at, s in each.items() if s.interval
            ],
        )
        for name, each in series.items()
    }
