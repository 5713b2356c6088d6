"""The section about runs: estimated nDCG@10 per snapshot, and what can be said of the lead."""

from collections.abc import Iterable
from pathlib import Path

from longeval_cli.analysis.report.charts import Axis, Chart, Point
from longeval_cli.analysis.report.release import Part, Release
from longeval_cli.analysis.report.standings import Score
from longeval_cli.analysis.report.text import day
from longeval_cli.analysis.scoring import kendall_tau
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.support.files import Json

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
