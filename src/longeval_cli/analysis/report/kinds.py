"""The section about query labels: each group's size, and the systems' scores in it."""

from dataclasses import dataclass
from itertools import islice

from longeval_cli.analysis.groups import places_by_value
from longeval_cli.analysis.report.release import Part, Release
from longeval_cli.analysis.report.standings import Scored, Standing
from longeval_cli.snapshot.contents import MAKERS
from longeval_cli.support.files import Json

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
