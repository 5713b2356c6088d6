"""What a comparison shows, in each format."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from longeval_cli.analysis import typesetting
from longeval_cli.analysis.comparing import Comparison, Estimate, System
from longeval_cli.analysis.groups import Breakdown
from longeval_cli.analysis.persistence import ReleaseComparison
from longeval_cli.analysis.scoring import TOP
from longeval_cli.analysis.typesetting import UNDEFINED, Table
from longeval_cli.errors import InputError, one_of
from longeval_cli.evaluation import Interval

FORMATS = ("text", "json", "csv", "markdown", "latex")
_STYLES = {"text": typesetting.text, "markdown": typesetting.markdown, "latex": typesetting.latex}
_CORRECTIONS = {"holm": "Holm's", "bonferroni": "Bonferroni's", "none": "no"}
_CHANGES = {
    "relative_drop": "relative drop",
    "effect_ratio": "effect ratio",
    "delta_ri": "delta RI",
    "rmse": "RMSE",
    "rbo": "RBO",
}
_TESTED = ("wins", "ties", "losses", "p", "corrected_p", "significant")
_COLUMNS = (
    *("system", "measure", "topics", "missing_topics", "judged", "mean", "lower", "upper"),
    *("baseline", "difference", "difference_lower", "difference_upper", *_TESTED),
)

_NO_VALUE = "(no value)"

Record = dict[str, object]
Result = Comparison | ReleaseComparison | Breakdown


def format_comparison(result: Result, format: str = "text") -> str:
    """As `text`, `json`, `csv`, `markdown` or `latex`."""
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. {one_of(format, FORMATS)}")
    if format == "json":
        return json.dumps(asdict(result), indent=2, allow_nan=False)
    if format == "csv":
        return _csv(result)
    if isinstance(result, Comparison):
        tables = [_systems(result, result.systems), _contrasts(result)]
    elif isinstance(result, Breakdown):
        tables = [_groups(result, snapshot) for snapshot in result.snapshots]
    else:
        tables = list(_release_tables(result))
    return "\n\n".join(_STYLES[format](table) for table in tables if table.rows)


def _release_tables(result: ReleaseComparison) -> Iterator[Table]:
    shared = "shared " if result.queries == "shared" else ""
    for name, comparison in result.snapshots.items():
        yield _systems(comparison, _all_systems(result), f"{name}: ", shared)
    first, measures = next((name, c.measures) for name, c in result.snapshots.items())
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
    for c in result.correlations:
        pairs.setdefault((c.earlier, c.later, str(c.systems)), []).append(_figure(c.tau))
    yield Table(
        "Kendall's tau between the orderings of the systems.",
        ["earlier", "later", "systems", *measures],
        [[*pair, *taus] for pair, taus in pairs.items()],
        names=2,
    )


def _all_systems(result: ReleaseComparison) -> list[str]:
    return sorted({name for comparison in result.snapshots.values() for name in comparison.systems})


def _systems(result: Comparison, names: Iterable[str], place: str = "", kind: str = "") -> Table:
    alpha = result.significance.alpha
    topics = f"{result.topics:,} {kind}topic{'s' * (result.topics != 1)}"
    title = f"{place}Means of {topics}, with {100 * (1 - alpha):g}% intervals."
    starred = any(_is_significant(e) for s in result.systems.values() for e in s.measures.values())
    header = ["system", *result.measures, f"judged@{TOP}", "missing"]
    rows = []
    for name in names:
        if (system := result.systems.get(name)) is None:
            rows.append([name, *[UNDEFINED] * (len(header) - 1)])
            continue
        rows.append([name, *_cells(system, starred)])
    return Table(title, header, rows, notes=list(_verdicts(result, starred)))


def _cells(system: System, starred: bool) -> list[str]:
    means = (
        f"{_figure(e.mean)} {_span(e.interval)}" + (" *" if _is_significant(e) else "  " * starred)
        for e in system.measures.values()
    )
    return [*means, _figure(system.judged), f"{system.missing_topics:,}"]


def _groups(result: Breakdown, snapshot: str) -> Table:
    groups = result.snapshots[snapshot]
    first = groups[0].comparison
    systems = [(g, *each) for g in groups for each in g.comparison.systems.items()]
    starred = any(_is_significant(e) for *_, system in systems for e in system.measures.values())
    notes = []
    if first.baseline is not None and len(first.systems) > 1:
        notes = [_verdict(first, starred), "Each group is tested and corrected by itself."]
    kind = " of shared topics" if result.queries == "shared" else ""
    return Table(
        f"{snapshot}: Means{kind} by {result.label}, "
        f"with {100 * (1 - first.significance.alpha):g}% intervals.",
        [result.label, "system", "topics", *first.measures, f"judged@{TOP}", "missing"],
        [
            [g.value or _NO_VALUE, name, f"{g.comparison.topics:,}", *_cells(system, starred)]
            for g, name, system in systems
        ],
        names=2,
        notes=notes,
    )


def _verdict(result: Comparison, starred: bool) -> str:
    verdict = "A star marks a significant difference" if starred else "No significant difference"
    alpha = result.significance.alpha
    return f"{verdict} from {result.baseline} ({_method(result)}, alpha {alpha:g})."


def _verdicts(result: Comparison, starred: bool) -> Iterator[str]:
    if result.baseline is None or len(result.systems) == 1:
        return
    yield _verdict(result, starred)
    untested = [
        f"{name} on {measure}"
        for name, system in result.systems.items()
        for measure, estimate in system.measures.items()
        if (c := estimate.against_baseline) and c.p is None and c.difference != 0
    ]
    if untested:
        yield f"The test is undefined for {', '.join(untested)}."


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


def _is_significant(estimate: Estimate) -> bool:
    return estimate.against_baseline is not None and estimate.against_baseline.significant


def _figure(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.4f}"


def _span(interval: Interval | None) -> str:
    return f"[{', '.join(map(_figure, interval)) if interval else UNDEFINED}]"


def _p(value: float | None) -> str:
    return "<0.0001" if value is not None and value < 0.0001 else _figure(value)


def _csv(result: Result) -> str:
    """One table, so that a spreadsheet can sort it. What a row lacks is undefined."""
    header: tuple[str, ...]
    if isinstance(result, Comparison):
        header, records = _COLUMNS, list(_records(result, result.systems))
    elif isinstance(result, Breakdown):
        header = ("snapshot", "label", "value", *_COLUMNS)
        records = [
            record | {"snapshot": name, "label": result.label, "value": group.value or ""}
            for name, groups in result.snapshots.items()
            for group in groups
            for record in _records(group.comparison, group.comparison.systems)
        ]
    else:
        header = ("snapshot", *_COLUMNS, "shared_topics", *_CHANGES, "tau")
        records = list(_release_records(result))
    return typesetting.comma_separated(header, ([*map(r.get, header)] for r in records))


def _release_records(result: ReleaseComparison) -> Iterator[Record]:
    first = next(iter(result.snapshots))
    changes: dict[object, Record] = {
        (c.snapshot, c.system, c.measure): asdict(c) for c in result.changes
    }
    taus: dict[object, float | None] = {
        (c.later, c.measure): c.tau for c in result.correlations if c.earlier == first
    }
    for name, comparison in result.snapshots.items():
        for record in _records(comparison, _all_systems(result)):
            change = changes.get((name, record["system"], record["measure"]), {})
            yield record | change | {"snapshot": name, "tau": taus.get((name, record["measure"]))}


def _records(result: Comparison, names: Iterable[str]) -> Iterator[Record]:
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
