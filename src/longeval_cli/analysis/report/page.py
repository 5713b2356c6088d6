"""The page: its sections in order, and their rendering."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Unpack

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from longeval_cli import __version__
from longeval_cli.analysis.evidence import Evidence
from longeval_cli.analysis.report import charts, sections
from longeval_cli.analysis.report.release import Release, Remember, Runs, Scored
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.withheld import within
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, write_text


@dataclass(frozen=True)
class Section:
    """`templates/<name>.html` gets `release`, and what `figures` returns."""

    name: str
    title: str
    figures: Callable[[Release], Json] = lambda release: {}


SECTIONS = (
    Section("collection", "The collection"),
    Section("scores", "Baseline scores", sections.scores),
    Section("kinds", "Kinds of query", sections.kinds),
    Section("funnel", "From log to queries"),
    Section("volume", "Volume over time", sections.volume),
    Section("ranks", "Clicks by rank", sections.ranks),
    Section("grades", "Grades and evidence", sections.grades),
    Section("overlap", "Overlap between snapshots", sections.overlap),
    Section("changed", "Queries that changed most", sections.changed),
)


def write_report(
    release: Path | str,
    output: Path | str,
    *,
    runs: Path | str | Runs | None = None,
    scored: Mapping[str, Scored] | None = None,
    remember: Remember | None = None,
    **evidence: Unpack[Evidence],
) -> None:
    """Write one HTML file about a release or a snapshot. Equal inputs give equal bytes.

    `runs` is a folder as `build` writes it, or paths by snapshot and system.
    `judgments` and `model_grades` are as for `compare`. `scored` has the snapshots whose runs
    are estimated already, and `remember` keeps figures for the next report.
    Withheld qrels are never read.
    """
    if "holes" in evidence:
        raise TypeError("unexpected keyword argument 'holes'")
    opened = Release.open(Path(release), runs, evidence, scored or {}, remember)
    output = Path(output)
    check_output(output, opened.snapshots)
    absent = [] if any(s.facts.statistics.ranks for s in opened.snapshots) else ["ranks"]
    if imported := [each.name for each in opened.snapshots if each.is_imported]:
        if len(imported) < len(opened.snapshots):
            raise InputError(f"{imported[0]} is imported, and others are not. Report on it alone.")
        absent += ["kinds", "funnel", "volume", *["overlap", "changed"] * (len(imported) == 1)]
    sections = [
        (each, Markup(render(f"{each.name}.html", **each.figures(opened) | {"release": opened})))
        for each in SECTIONS
        if each.name not in absent
    ]
    page = render("page.html", release=opened, sections=sections)
    with write_text(output) as stream:
        stream.write(page)


def check_output(output: Path, snapshots: Iterable[Snapshot]) -> None:
    for snapshot in snapshots:
        if within(output, snapshot.folder):
            raise InputError(
                f"{output} is inside the snapshot {snapshot.folder}, whose files are fixed by its "
                "manifest. Write the page to another folder."
            )


def render(template: str, /, **values: object) -> str:
    """One of `templates/`, which also gets `version`. Users' text stays text."""
    return _environment().get_template(template).render({"version": __version__} | values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: charts.visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    filters = (charts.clipped, charts.counted, charts.day, charts.number, charts.percent)
    environment.filters.update({each.__name__: each for each in filters})
    return environment
