"""Comparing systems within each group of queries that share a label's value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longeval_cli.analysis.comparison import Comparison, compare_scores, score_chosen
from longeval_cli.analysis.persistence import score_release
from longeval_cli.analysis.scores import MEASURES, Scores
from longeval_cli.analysis.settings import Settings, on_queries
from longeval_cli.analysis.significance import Significance
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.evaluation.trec.reader import Source, is_path
from longeval_cli.judging.pool import Runs
from longeval_cli.snapshot.contents import BANDS
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_release, open_snapshot
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Group:
    value: str | None  # None for the queries without one
    comparison: Comparison


@dataclass(frozen=True)
class Breakdown:
    label: str
    queries: str
    snapshots: dict[str, list[Group]]  # earliest first

    def to_table(self) -> "pa.Table":
        """As for a `Comparison`, by snapshot and the label's value."""
        from longeval_cli.analysis.tables import as_rows  # which imports this module

        return arrow_table(*as_rows(self))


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
    chosen = _settings(settings)
    name = qrels if is_path(qrels) else "the table of qrels"
    if snapshot is None and is_path(qrels):
        home = Path(qrels) if Path(qrels).is_dir() else Path(qrels).parent
        snapshot = home if is_snapshot(home) else None
    if snapshot is None:
        raise InputError(
            f"{name} does not lie in a snapshot, so its queries have no labels. "
            "Name the snapshot with --labels-from."
        )
    opened = open_snapshot(snapshot)
    _require(label, [opened])
    scores, baseline = score_chosen(qrels, runs, measures, chosen)
    if foreign := set(scores.topics) - opened.queries.keys():
        raise InputError(
            f"{opened.name} lacks {len(foreign):,} of the {len(scores.topics):,} queries of "
            f"{name}. Take the labels from the snapshot that these qrels judge."
        )
    groups = _groups(scores, opened.query_labels[label], baseline, chosen.testing)
    return Breakdown(label, chosen.queries, {opened.name: groups})


def compare_release_by(
    label: str,
    release: str | Path,
    runs: str | Path,
    measures: Iterable[str] = MEASURES,
    **settings: Any,
) -> Breakdown:
    """The systems of `compare_release`, in each snapshot, for each value of a query label."""
    chosen = _settings(settings)
    everything = open_release(release, chosen.withheld)
    snapshots = {snapshot.name: snapshot for snapshot in everything}
    _require(label, everything)
    scored = score_release(
        everything, runs, measures, chosen.baseline, chosen.level, chosen.evidence
    )
    _require(label, [snapshots[name] for name in scored.scores])
    groups = {}
    for name, scores in on_queries(scored.scores, chosen.queries, everything).items():
        if (values := snapshots[name].query_labels.get(label)) is None:
            notice(f"{name} is left out, because it does not carry the query label {label!r}.")
        else:
            groups[name] = _groups(scores, values, scored.baseline, chosen.testing)
    return Breakdown(label, chosen.queries, groups)


def _settings(given: Mapping[str, Any]) -> Settings:
    chosen = Settings(**given)
    if chosen.per_query or chosen.output or chosen.fail_if_worse:
        raise InputError("--per-query, --output and --fail-if-worse do not go with --by.")
    return chosen


def places_by_value(
    topics: Sequence[str], values: Mapping[str, str]
) -> dict[str | None, list[int]]:
    """Head, torso and tail in that order, numbers by size, then text, and None last."""
    places: dict[str | None, list[int]] = {}
    for place, topic in enumerate(topics):
        places.setdefault(values.get(topic), []).append(place)
    return {value: places[value] for value in sorted(places, key=_order)}


def _order(value: str | None) -> tuple[int, int, str]:
    if value is None:
        return 3, 0, ""
    if value in BANDS:
        return 0, BANDS.index(value), value
    return (1, len(value), value) if value.isdecimal() else (2, 0, value)


def _groups(
    scores: Scores, values: Mapping[str, str], baseline: str, significance: Significance
) -> list[Group]:
    present = baseline if baseline in scores.systems else None
    return [
        Group(value, compare_scores(scores.at(places), present, significance))
        for value, places in places_by_value(scores.topics, values).items()
    ]


def _require(label: str, snapshots: list[Snapshot]) -> None:
    carried = sorted({name for snapshot in snapshots for name in snapshot.query_labels})
    if label not in carried:
        choices = f" {one_of(label, carried)}" if carried else ""
        raise InputError(
            f"There is no query label {shorten(label)} in "
            f"{', '.join(snapshot.name for snapshot in snapshots)}.{choices} "
            "A publisher adds one with: longeval-cli export snapshot --query-label NAME"
        )
