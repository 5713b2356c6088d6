"""The tables that a comparison shows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby

from longeval_cli.analysis.comparison import OUTCOMES, Comparison, Contrast
from longeval_cli.analysis.formats import UNDEFINED, Grid, clipped, counted, figure, formatted
from longeval_cli.analysis.groups import Breakdown
from longeval_cli.analysis.persistence import CHANGES, ReleaseComparison
from longeval_cli.evaluation import Interval
from longeval_cli.judging.pool import TOP

_CORRECTIONS = {"holm": "Holm's", "bonferroni": "Bonferroni's", "none": "no"}
_NO_VALUE = "(no value)"
_OPEN = "A ? marks a difference that is open: results that nobody has judged could change it."
_WIDEST = 70  # so that one long query does not widen every row

Compared = Comparison | ReleaseComparison | Breakdown


def format_comparison(result: Compared, format: str = "text") -> str:
    """As `text`, `json`, `csv`, `markdown` or `latex`."""
    if isinstance(result, Breakdown):
        tables = [_groups(result, snapshot) for snapshot in result.snapshots]
    elif isinstance(result, ReleaseComparison):
        tables = [score_table(each, place, result.systems) for place, each in _parts(result)]
        tables += _over_time(result)
    else:
        tables = [score_table(result), *([] if result.ordered_by else [_contrasts(result)])]
    queries = (table for place, each in _parts(result) for table in _queries(each, place))
    return formatted(result, format, chain(tables, queries, verdict_tables(result)))


def _parts(result: Compared) -> list[tuple[str, Comparison]]:
    """Each comparison that can have verdicts and queries, and how its titles start."""
    if isinstance(result, ReleaseComparison):
        return [(f"{name}: ", each) for name, each in result.snapshots.items()]
    return [("", result)] if isinstance(result, Comparison) else []


def score_table(result: Comparison, place: str = "", everyone: Iterable[str] = ()) -> Grid:
    """Those of `everyone` that the comparison lacks have undefined figures."""
    kind = "" if result.queries == "all" else f"{result.queries} "
    table = _means([result], place, f" of {counted(result.topics, kind + 'topic')}")
    found = {row[0]: row for row in table.rows}
    rows = {name: [name, *[UNDEFINED] * (len(table.header) - 1)] for name in everyone}
    rows = (found if result.ordered_by else {}) | rows | found
    untested = ", ".join(
        f"{name} on {measure}"
        for name, system in result.systems.items()
        for measure, estimate in system.measures.items()
        if (c := estimate.against_baseline) and c.p is None and c.difference != 0 and not c.open
    )
    notes = [*table.notes, f"The test is undefined for {untested}."] if untested else table.notes
    later = any(verdict.outcome == "open" for verdict in result.verdicts)  # below those, then
    return replace(table, rows=[*rows.values()], notes=notes, after=() if later else table.after)


def _groups(result: Breakdown, snapshot: str) -> Grid:
    groups = result.snapshots[snapshot]
    kind = "" if result.queries == "all" else f" of {result.queries} topics"
    table = _means([g.comparison for g in groups], f"{snapshot}: ", f"{kind} by {result.label}")
    owners = (group for group in groups for _ in group.comparison.systems)
    rows = [
        [group.value or _NO_VALUE, name, f"{group.comparison.topics:,}", *cells]
        for group, (name, *cells) in zip(owners, table.rows, strict=True)
    ]
    notes = table.notes and [*table.notes, "Each group is tested and corrected by itself."]
    header = [result.label, "system", "topics", *table.header[1:]]
    return replace(table, header=header, rows=rows, names=2, notes=notes)


def _means(results: Sequence[Comparison], place: str, of: str) -> Grid:
    """The systems of one comparison after another, which differ only in their topics."""
    first, alpha, lead = results[0], results[0].significance.alpha, results[0].ordered_by
    systems = (system for result in results for system in result.systems.values())
    marks = {_mark(each.against_baseline) for s in systems for each in s.measures.values()} - {" "}
    how = f"with {100 * (1 - alpha):g}% intervals"
    if first.provisional:
        how = "by the estimate. Without judgments it is provisional"
    elif lead:
        how = f"by the estimate from {first.judgments:,} judgments, {how}"
    notes = []
    if first.baseline is not None and len(first.systems) > 1:
        start = "A star marks a" if "*" in marks else "No"
        method = f"{_method(first)}, alpha {alpha:g}"
        notes += [f"{start} significant difference from {first.baseline} ({method})."]
    if "?" in marks:
        notes.append(_OPEN)
    if unestimated := ", ".join(first.unestimated):
        notes += [f"There is no estimate of {unestimated}: holes count as 0 there."]
    rows = [_cells(result, name, bool(marks)) for result in results for name in result.ranking()]
    lines = [list(row.values()) for row in rows]
    advice = next(filter(None, map(_advice, results)), ())
    return Grid(f"{place}Means{of}, {how}.", [*rows[0]], lines, 1, notes, advice)


def _cells(result: Comparison, name: str, marked: bool) -> dict[str, str]:
    """By column. With an estimate to go by, that and its difference lead, and the rest is slim."""
    system, lead, cells = result.systems[name], result.ordered_by, {"system": name}
    if lead:
        cells[lead] = figure(system.measures[lead].mean)
        cells["difference"] = "baseline" if name == result.baseline else UNDEFINED
        if (c := system.measures[lead].against_baseline) and c.difference is not None:
            cells["difference"] = f"{c.difference:+.4f}{_span(c.interval, '')} {_mark(c)}"
    for measure, each in system.measures.items():
        mark = f" {_mark(each.against_baseline)}" if marked else ""
        cells.setdefault(measure, figure(each.mean) + ("" if lead else _span(each.interval)) + mark)
    return cells | {f"judged@{TOP}": figure(system.judged), "missing": f"{system.missing_topics:,}"}


def _contrasts(result: Comparison) -> Grid:
    rows = [
        [measure, name, figure(c.difference) + _span(c.interval)]
        + [f"{count:,}" for count in (c.wins, c.ties, c.losses)]
        + ["<0.0001" if p is not None and p < 0.0001 else figure(p) for p in (c.p, c.corrected_p)]
        for measure in result.measures
        for name, system in result.systems.items()
        if (c := system.measures[measure].against_baseline)
    ]
    header = ["measure", "system", "difference", "wins", "ties", "losses", "p", "corrected p"]
    return Grid(f"Against {result.baseline} ({_method(result)}).", header, rows, names=2)


def _over_time(result: ReleaseComparison) -> Iterator[Grid]:
    first, comparison = next(iter(result.snapshots.items()))
    measures = [comparison.ordered_by] if comparison.ordered_by else comparison.measures
    changes = ["relative drop", "effect ratio", "delta RI", "RMSE", "RBO"]
    for measure in measures:
        rows = [
            [c.system, c.snapshot, f"{c.shared_topics:,}", *(figure(vars(c)[k]) for k in CHANGES)]
            for c in sorted(result.changes, key=lambda change: change.system)
            if c.measure == measure
        ]
        title = f"Change in {measure} since {first}, with {result.baseline} as the baseline."
        yield Grid(title, ["system", "snapshot", "shared topics", *changes], rows, 2)
    pairs: dict[tuple[str, str], list[str]] = {}
    for c in (c for c in result.correlations if c.measure in measures):
        row = pairs.setdefault((c.earlier, c.later), [c.earlier, c.later, str(c.systems)])
        row.append(figure(c.tau))
    title = "Kendall's tau between the orderings of the systems."
    yield Grid(title, ["earlier", "later", "systems", *measures], [*pairs.values()], names=2)


def _queries(result: Comparison, place: str) -> Iterator[Grid]:
    for (system, measure), group in groupby(result.per_query, lambda c: (c.system, c.measure)):
        changes = list(group)
        moved, traffic = [c for c in changes if c.difference], any(c.traffic for c in changes)
        rows = [
            [clipped(c.query or c.query_id, _WIDEST), *[c.traffic or _NO_VALUE] * traffic]
            + [figure(score) for score in (c.baseline_score, c.score)]
            + [f"{c.difference:+.4f} {'?' if c.open else ' '}"]
            for c in moved
        ] or [["(none differs)", *[""] * (3 + traffic)]]
        losses, wins = (sum(sign * c.difference > 0 for c in moved) for sign in (-1, 1))
        notes = [f"Losses: {losses:,}. Wins: {wins:,}. Ties: {len(changes) - losses - wins:,}."]
        if any(change.open for change in moved):
            notes += ["A ? marks a change that judging the query's holes could undo."]
        if changes[0].query is not None and not traffic:
            notes += ["There is no traffic, since the snapshot lacks the query label frequency."]
        title = f"{place}{system} against {result.baseline} on {measure}, the worst loss first."
        header = ["query", *["traffic"] * traffic, "baseline", "score", "difference"]
        yield Grid(title, header, rows, 1 + traffic, notes)


def verdict_tables(result: Compared) -> Iterator[Grid]:
    header = ["system", "verdict", "measure", "difference"]
    for place, each in _parts(result):
        if rows := [[v.system, v.outcome, v.measure, figure(v.difference)] for v in each.verdicts]:
            found = [kind for kind in OUTCOMES if any(v.outcome == kind for v in each.verdicts)]
            notes = [f"{kind.capitalize()}: {OUTCOMES[kind].lower()}" for kind in found]
            title = f"{place}Is a system worse than {each.baseline}?"
            yield Grid(title, header, rows, 3, notes, _advice(each) if "open" in found else ())


def _advice(result: Comparison) -> list[str]:
    unsettled = {verdict.measure for verdict in result.verdicts if verdict.outcome == "open"}
    how = "add the sheet with --judgments"
    if plain := ", ".join(sorted(unsettled.intersection(result.unestimated))):
        how = f"add their grades to the qrels, since {plain} cannot use --judgments"
    advice = f"To settle what is open, have these pairs judged, and {how}:"
    return [advice, result.settle] if result.settle else []


def _method(result: Comparison) -> str:
    chosen = result.significance
    return f"paired {chosen.test} test, {_CORRECTIONS[chosen.correction]} correction"


def _mark(contrast: Contrast | None) -> str:
    return "*" if contrast and contrast.significant else "?" if contrast and contrast.open else " "


def _span(interval: Interval | None, undefined: str = f" [{UNDEFINED}]") -> str:
    return f" [{', '.join(map(figure, interval))}]" if interval else undefined
