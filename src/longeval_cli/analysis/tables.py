"""What a comparison shows, in each format."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

from longeval_cli.analysis import formats
from longeval_cli.analysis.comparison import Comparison, Contrast, Estimate, System
from longeval_cli.analysis.formats import UNDEFINED, Table
from longeval_cli.analysis.gate import QueryChange
from longeval_cli.analysis.groups import Breakdown
from longeval_cli.analysis.persistence import ReleaseComparison
from longeval_cli.evaluation import Interval
from longeval_cli.judging.pool import TOP
from longeval_cli.support.errors import InputError, one_of

FORMATS = ("text", "json", "csv", "markdown", "latex")
_STYLES = {"text": formats.text, "markdown": formats.markdown, "latex": formats.latex}
_CORRECTIONS = {"holm": "Holm's", "bonferroni": "Bonferroni's", "none": "no"}
_CHANGES = {
    "relative_drop": "relative drop",
    "effect_ratio": "effect ratio",
    "delta_ri": "delta RI",
    "rmse": "RMSE",
    "rbo": "RBO",
}
_TESTED = ("wins", "ties", "losses", "p", "corrected_p", "significant")
COLUMNS = (
    *("system", "measure", "topics", "missing_topics", "judged", "mean", "lower", "upper"),
    *("baseline", "difference", "difference_lower", "difference_upper", *_TESTED),
)

_NO_VALUE = "(no value)"
OUTCOMES = {
    "worse": "The loss is significant, and larger than any tolerance that was set.",
    "open": "Results that nobody has judged decide whether it is worse.",
    "untestable": "There are too few queries for the test.",
    "passes": "There is no significant loss, or none larger than the tolerance.",
}

Record = dict[str, object]
Result = Comparison | ReleaseComparison | Breakdown


def format_comparison(result: Result, format: str = "text") -> str:
    """As `text`, `json`, `csv`, `markdown` or `latex`."""
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. {one_of(format, FORMATS)}")
    if format == "json":
        return json.dumps(asdict(result), indent=2, allow_nan=False)
    if format == "csv":
        return formats.comma_separated(*as_rows(result))
    if isinstance(result, Comparison):
        tables = [
            score_table(result, result.systems),
            *([] if result.ordered_by else [_contrasts(result)]),
        ]
    elif isinstance(result, Breakdown):
        tables = [_groups(result, snapshot) for snapshot in result.snapshots]
    else:
        tables = list(_release_tables(result))
    tables += [_queries(*each) for each in _by_system(result)] + verdict_tables(result)
    return "\n\n".join(_STYLES[format](table) for table in tables if table.rows)


def _snapshots(result: Result) -> dict[str, Comparison]:
    if isinstance(result, Breakdown):
        return {}
    return {"": result} if isinstance(result, Comparison) else result.snapshots


def _by_system(result: Result) -> Iterator[tuple[str, str | None, list[QueryChange]]]:
    for name, each in _snapshots(result).items():
        for _, changes in groupby(each.per_query, lambda change: change.system):
            yield name, each.baseline, list(changes)


def _queries(snapshot: str, baseline: str | None, changes: list[QueryChange]) -> Table:
    first, traffic = changes[0], any(change.traffic for change in changes)
    losses, wins = (sum(sign * change.difference > 0 for change in changes) for sign in (-1, 1))
    rows = [
        [_clipped(c.query or c.query_id), *[c.traffic or _NO_VALUE] * traffic]
        + [_figure(score) for score in (c.baseline_score, c.score)]
        + [f"{c.difference:+.4f} {' ?'[c.open]}"]
        for c in changes
        if c.difference
    ]
    notes = [f"Losses: {losses:,}. Wins: {wins:,}. Ties: {len(changes) - losses - wins:,}."]
    if any(change.open and change.difference for change in changes):
        notes.append("A ? marks a change that judging the query's holes could undo.")
    if first.query is not None and not traffic:
        notes.append("There is no traffic, since the snapshot lacks the query label frequency.")
    return Table(
        f"{snapshot and snapshot + ': '}{first.system} against {baseline} on {first.measure}, "
        "the worst loss first.",
        ["query", *["traffic"] * traffic, "baseline", "score", "difference"],
        rows or [["(none differs)", *[""] * (3 + traffic)]],
        names=1 + traffic,
        notes=notes,
    )


def _clipped(text: str) -> str:
    """So that one long query does not widen every row."""
    return text if len(text) <= 70 else f"{text[:69]}…"


def verdict_tables(result: Result) -> list[Table]:
    return [
        Table(
            f"{name and name + ': '}Is a system worse than {each.baseline}?",
            ["system", "verdict", "measure", "difference"],
            [[v.system, v.outcome, v.measure, _figure(v.difference)] for v in each.verdicts],
            names=3,
            notes=[
                f"{outcome.capitalize()}: {meaning[0].lower()}{meaning[1:]}"
                for outcome, meaning in OUTCOMES.items()
                if any(verdict.outcome == outcome for verdict in each.verdicts)
            ],
            after=_next_step([each] * any(v.outcome == "open" for v in each.verdicts)),
        )
        for name, each in _snapshots(result).items()
        if each.verdicts
    ]


def _release_tables(result: ReleaseComparison) -> Iterator[Table]:
    for name, comparison in result.snapshots.items():
        yield score_table(comparison, _all_systems(result), f"{name}: ")
    first, comparison = next(iter(result.snapshots.items()))
    measures = [comparison.ordered_by] if comparison.ordered_by else comparison.measures
    for measure in measures:
        yield Table(
            f"Change in {measure} since {first}, with {result.baseline} as the baseline.",
            ["system", "snapshot", "shared topics", *_CHANGES.values()],
            [
                [c.system, c.snapshot, f"{c.shared_topics:,}"]
                + [_figure(getattr(c, field)) for field in _CHANGES]
                for c in sorted(result.changes, key=lambda change: change.system)
                if c.measure == measure
            ],
            names=2,
        )
    pairs: dict[tuple[str, str, str], list[str]] = {}
    for c in (c for c in result.correlations if c.measure in measures):
        pairs.setdefault((c.earlier, c.later, str(c.systems)), []).append(_figure(c.tau))
    yield Table(
        "Kendall's tau between the orderings of the systems.",
        ["earlier", "later", "systems", *measures],
        [[*pair, *taus] for pair, taus in pairs.items()],
        names=2,
    )


def _all_systems(result: ReleaseComparison) -> list[str]:
    return sorted({name for comparison in result.snapshots.values() for name in comparison.systems})


def score_table(result: Comparison, names: Iterable[str], place: str = "") -> Table:
    kind = "" if result.queries == "all" else f"{result.queries} "
    topics = f"{result.topics:,} {kind}topic{'s' * (result.topics != 1)}"
    marked = _marked([result])
    header = ["system", *_header(result)]
    rows = {name: [name, *[UNDEFINED] * (len(header) - 1)] for name in names}
    if result.ordered_by:
        rows = {name: rows[name] for name in (*result.ranking(), *rows)}
    rows |= {name: [name, *_cells(result, name, marked)] for name in result.systems}
    notes = [*_verdicts([result]), *_untested(result)]
    title = place + _title(result, f" of {topics}")
    later = any(verdict.outcome == "open" for verdict in result.verdicts)  # below those, then
    after = [] if later else _next_step([result])
    return Table(title, header, list(rows.values()), notes=notes, after=after)


def _groups(result: Breakdown, snapshot: str) -> Table:
    groups = result.snapshots[snapshot]
    results = [group.comparison for group in groups]
    marked, notes = _marked(results), list(_verdicts(results))
    kind = "" if result.queries == "all" else f" of {result.queries} topics"
    return Table(
        f"{snapshot}: {_title(results[0], f'{kind} by {result.label}')}",
        [result.label, "system", "topics", *_header(results[0])],
        [
            [group.value or _NO_VALUE, name, f"{each.topics:,}", *_cells(each, name, marked)]
            for group, each in zip(groups, results, strict=True)
            for name in each.ranking()
        ],
        names=2,
        notes=[*notes, "Each group is tested and corrected by itself."] if notes else [],
        after=_next_step(results),
    )


def _title(result: Comparison, of: str) -> str:
    intervals = f"with {100 * (1 - result.significance.alpha):g}% intervals"
    if result.provisional:
        return f"Means{of}, by the estimate. Without judgments it is provisional."
    if result.ordered_by:
        return f"Means{of}, by the estimate from {result.judgments:,} judgments, {intervals}."
    return f"Means{of}, {intervals}."


def _header(result: Comparison) -> list[str]:
    """With an estimate to go by, that and its difference lead, and the rest is kept narrow."""
    if (first := result.ordered_by) is None:
        return [*result.measures, f"judged@{TOP}", "missing"]
    others = [measure for measure in result.measures if measure != first]
    return [first, "difference", *others, f"judged@{TOP}", "missing"]


def _cells(result: Comparison, name: str, marked: set[str]) -> list[str]:
    system = result.systems[name]
    coverage = [_figure(system.judged), f"{system.missing_topics:,}"]

    def mark(measure: str) -> str:
        sign = _mark(system.measures[measure].against_baseline)
        return f" {sign or ' '}" if measure in marked else ""

    if (first := result.ordered_by) is None:
        means = system.measures.items()
        return [*(f"{_figure(e.mean)} {_span(e.interval)}{mark(m)}" for m, e in means), *coverage]
    return [
        _figure(system.measures[first].mean),
        "baseline" if name == result.baseline else _difference(system.measures[first]),
        *(_figure(e.mean) + mark(m) for m, e in system.measures.items() if m != first),
        *coverage,
    ]


def _difference(estimate: Estimate) -> str:
    if (contrast := estimate.against_baseline) is None or contrast.difference is None:
        return UNDEFINED
    span = f" {_span(contrast.interval)}" if contrast.interval else ""
    return f"{contrast.difference:+.4f}{span} {_mark(contrast) or ' '}"


def _mark(contrast: Contrast | None) -> str:
    return "" if contrast is None else "*" if contrast.significant else "?" * contrast.open


def _marks(results: Iterable[Comparison]) -> set[tuple[str, str]]:
    return {
        (measure, mark)
        for result in results
        for system in result.systems.values()
        for measure, estimate in system.measures.items()
        if (mark := _mark(estimate.against_baseline))
    }


def _marked(results: Sequence[Comparison]) -> set[str]:
    """The measures whose columns leave room for a mark."""
    return set(results[0].measures) if _marks(results) else set()


def _verdicts(results: Sequence[Comparison]) -> Iterator[str]:
    first, marks = results[0], {mark for _, mark in _marks(results)}
    if first.baseline is not None and len(first.systems) > 1:
        verdict = (
            "A star marks a significant difference" if "*" in marks else "No significant difference"
        )
        alpha = first.significance.alpha
        yield f"{verdict} from {first.baseline} ({_method(first)}, alpha {alpha:g})."
    if "?" in marks:
        yield "A ? marks a difference that is open: results that nobody has judged could change it."
    if first.unestimated:
        yield f"There is no estimate of {', '.join(first.unestimated)}: holes count as 0 there."


def _untested(result: Comparison) -> Iterator[str]:
    untested = [
        f"{name} on {measure}"
        for name, system in result.systems.items()
        for measure, estimate in system.measures.items()
        if (c := estimate.against_baseline) and c.p is None and c.difference != 0 and not c.open
    ]
    if untested:
        yield f"The test is undefined for {', '.join(untested)}."


def _next_step(results: Iterable[Comparison]) -> list[str]:
    for result in results:
        if result.settle:
            unsettled = {v.measure for v in result.verdicts if v.outcome == "open"}
            how = "add the sheet with --judgments"
            if plain := ", ".join(sorted(unsettled.intersection(result.unestimated))):
                how = f"add their grades to the qrels, since {plain} cannot use --judgments"
            return [f"To settle what is open, have these pairs judged, and {how}:", result.settle]
    return []


def _contrasts(result: Comparison) -> Table:
    rows = [
        [measure, name, f"{_figure(c.difference)} {_span(c.interval)}"]
        + [f"{count:,}" for count in (c.wins, c.ties, c.losses)]
        + [_p(c.p), _p(c.corrected_p)]
        for measure in result.measures
        for name, system in result.systems.items()
        if (c := system.measures[measure].against_baseline)
    ]
    header = ["measure", "system", "difference", "wins", "ties", "losses", "p", "corrected p"]
    return Table(f"Against {result.baseline} ({_method(result)}).", header, rows, names=2)


def _method(result: Comparison) -> str:
    chosen = result.significance
    return f"paired {chosen.test} test, {_CORRECTIONS[chosen.correction]} correction"


def _figure(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.4f}"


def _span(interval: Interval | None) -> str:
    return f"[{', '.join(map(_figure, interval)) if interval else UNDEFINED}]"


def _p(value: float | None) -> str:
    return "<0.0001" if value is not None and value < 0.0001 else _figure(value)


def as_rows(result: Result) -> tuple[Sequence[str], list[list[object]]]:
    """One table, so that a spreadsheet can sort it. What a row lacks is undefined."""
    header: tuple[str, ...]
    records: list[Record] = [
        {"snapshot": name, "baseline": baseline} | vars(change)
        for name, baseline, changes in _by_system(result)
        for change in changes
    ]
    if records:
        header = tuple(records[0])[isinstance(result, Comparison) :]
    elif isinstance(result, Comparison):
        header, records = COLUMNS, list(records_of(result, result.systems))
    elif isinstance(result, Breakdown):
        header = ("snapshot", "label", "value", *COLUMNS)
        records = [
            record | {"snapshot": name, "label": result.label, "value": group.value or ""}
            for name, groups in result.snapshots.items()
            for group in groups
            for record in records_of(group.comparison, group.comparison.systems)
        ]
    else:
        header = ("snapshot", *COLUMNS, "shared_topics", *_CHANGES, "tau")
        records = list(_release_records(result))
    return header, [[*map(record.get, header)] for record in records]


def _release_records(result: ReleaseComparison) -> Iterator[Record]:
    first = next(iter(result.snapshots))
    changes: dict[object, Record] = {
        (c.snapshot, c.system, c.measure): asdict(c) for c in result.changes
    }
    taus: dict[object, float | None] = {
        (c.later, c.measure): c.tau for c in result.correlations if c.earlier == first
    }
    for name, comparison in result.snapshots.items():
        for record in records_of(comparison, _all_systems(result)):
            change = changes.get((name, record["system"], record["measure"]), {})
            yield record | change | {"snapshot": name, "tau": taus.get((name, record["measure"]))}


def records_of(result: Comparison, names: Iterable[str]) -> Iterator[Record]:
    common: Record = {"topics": result.topics, "baseline": result.baseline}
    for name in names:
        for measure in result.measures:
            figures = _figures(result.systems[name], measure) if name in result.systems else {}
            yield common | {"system": name, "measure": measure} | figures


def _figures(system: System, measure: str) -> Record:
    estimate = system.measures[measure]
    record: Record = {"missing_topics": system.missing_topics, "judged": system.judged}
    record["mean"] = estimate.mean
    record["lower"], record["upper"] = estimate.interval or (None, None)
    if contrast := estimate.against_baseline:
        record |= asdict(contrast)
        record["difference_lower"], record["difference_upper"] = contrast.interval or (None, None)
    return record
