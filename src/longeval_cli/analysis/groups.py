"""Comparing systems within each group of queries that share a label's value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longeval_cli.analysis.choices import Choices
from longeval_cli.analysis.comparison import COLUMNS, Comparison, compare_scores, score_chosen
from longeval_cli.analysis.formats import Rows, Tabular
from longeval_cli.analysis.persistence import score_release
from longeval_cli.analysis.run_scores import MEASURES, RunScores
from longeval_cli.evaluation.trec.loader import Source, is_path
from longeval_cli.judging.pool import Runs
from longeval_cli.snapshot.contents import BANDS
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_release, open_snapshot
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.terminal import notice


@dataclass(frozen=True)
class Group:
    value: str | None  # None for the queries without one
    comparison: Comparison


@dataclass(frozen=True)
class Breakdown(Tabular):
    label: str
    queries: str
    snapshots: dict[str, list[Group]]  # earliest first

    def rows(self) -> Rows:
        return ("snapshot", "label", "value", *COLUMNS), [
            record | {"snapshot": name, "label": self.label, "value": group.value or ""}
            for name, groups in self.snapshots.items()
            for group in groups
            for record in group.comparison.records(group.comparison.systems)
        ]


def compare_by(
    label: str,
    qrels: Source,
    runs: Runs,
    measures: Iterable[str] = MEASURES,
    *,
    snapshot: str | Path | None = None,
    **settings: Any,
) -> Breakdown:
    """`compare` for each value of a query label of `snapshot`, by default the qrels' folder."""
    chosen, name = _settings(measures, settings), qrels if is_path(qrels) else "the table of qrels"
    if snapshot is None and is_path(qrels):
        snapshot = next(filter(is_snapshot, (Path(qrels), Path(qrels).parent)), None)
    if snapshot is None:
        raise InputError(
            f"{name} does not lie in a snapshot, so its queries have no labels. "
            "Name the snapshot with --labels-from."
        )
    _require(label, [opened := open_snapshot(snapshot)])
    scores, baseline = score_chosen(qrels, runs, chosen)
    if foreign := set(scores.topics) - opened.queries.keys():
        raise InputError(
            f"{opened.name} lacks {len(foreign):,} of the {len(scores.topics):,} queries of "
            f"{name}. Take the labels from the snapshot that these qrels judge."
        )
    return _breakdown(label, {opened: scores}, baseline, chosen)


def compare_release_by(
    label: str,
    release: str | Path,
    runs: str | Path,
    measures: Iterable[str] = MEASURES,
    **settings: Any,
) -> Breakdown:
    """The systems of `compare_release`, in each snapshot, for each value of a query label."""
    chosen = _settings(measures, settings)
    _require(label, snapshots := open_release(release, chosen.withheld))
    scores, baseline, _ = score_release(snapshots, runs, chosen)
    _require(label, scored := [each for each in snapshots if each.name in scores])
    return _breakdown(label, {each: scores[each.name] for each in scored}, baseline, chosen)


def _settings(measures: Iterable[str], given: Mapping[str, Any]) -> Choices:
    chosen = Choices(measures=measures, **given)
    if chosen.per_query or chosen.output or chosen.fail_if_worse:
        raise InputError("--per-query, --output and --fail-if-worse do not go with --by.")
    return chosen


def _require(label: str, snapshots: list[Snapshot]) -> None:
    if label not in (carried := {name for each in snapshots for name in each.query_labels}):
        choices = f" {one_of(label, carried)}" if carried else ""
        raise InputError(
            f"There is no query label {shorten(label)} in "
            f"{', '.join(snapshot.name for snapshot in snapshots)}.{choices} "
            "A publisher adds one with: longeval-cli export snapshot --query-label NAME"
        )


def _breakdown(
    label: str, scored: Mapping[Snapshot, RunScores], baseline: str, chosen: Choices
) -> Breakdown:
    groups = {}
    for each, scores in scored.items():
        if label in each.query_labels:
            groups[each.name] = [
                Group(value, compare_scores(scores.at(kept), baseline, chosen.testing))
                for value, kept in places_by_value(scores.topics, each.query_labels[label]).items()
            ]
        else:
            notice(f"{each.name} is left out, because it does not carry the query label {label!r}.")
    return Breakdown(label, chosen.queries, groups)


def places_by_value(
    topics: Sequence[str], values: Mapping[str, str]
) -> dict[str | None, list[int]]:
    """Head, torso and tail in that order, numbers by size, then text, and None last."""
    places: dict[str | None, list[int]] = {}
    for place, topic in enumerate(topics):
        places.setdefault(values.get(topic), []).append(place)
    texts = sorted(filter(None, places), key=lambda v: (0, len(v), v) if v.isdecimal() else (1, v))
    return {value: places[value] for value in (*BANDS, *texts, "", None) if value in places}
