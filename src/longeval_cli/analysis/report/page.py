"""The report's sections in order, and the rendering of any page."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from longeval_cli import __version__
from longeval_cli.analysis.formats import clipped
from longeval_cli.analysis.report import charts, sections
from longeval_cli.analysis.report.release import Part, Release, Remember, Scored, score
from longeval_cli.analysis.settings import Settings
from longeval_cli.evaluation.trec.reader import Sources
from longeval_cli.judging.pool import find_runs
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.snapshot.withheld import within
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, write_text

# `templates/<name>.html` gets `release`, and what the function returns.
SECTIONS: dict[str, tuple[str, Callable[[Release], Json] | None]] = {
    "collection": ("The collection", None),
    "scores": ("Baseline scores", sections.scores),
    "kinds": ("Kinds of query", sections.kinds),
    "funnel": ("From log to queries", None),
    "volume": ("Volume over time", sections.volume),
    "ranks": ("Clicks by rank", sections.ranks),
    "grades": ("Grades and evidence", sections.grades),
    "overlap": ("Overlap between snapshots", sections.overlap),
    "changed": ("Queries that changed most", sections.changed),
}
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: charts.visible(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_FILTERS = (clipped, charts.counted, charts.day, charts.number, charts.percent)
_TEMPLATES.filters.update({each.__name__: each for each in _FILTERS})


def write_report(
    release: Path | str,
    output: Path | str,
    *,
    runs: Path | str | Mapping[str, Mapping[str, Path]] | None = None,
    judgments: Sources = (),
    model_grades: Sources = (),
    scored: Mapping[str, Scored] | None = None,
    remember: Remember | None = None,
) -> None:
    """Write one HTML file about a release or a snapshot. Equal inputs give equal bytes.

    `runs` is a folder as `build` writes it, or paths by snapshot and system.
    `judgments` and `model_grades` are as for `compare`. `scored` has the snapshots whose runs
    are estimated already, and `remember` keeps figures for the next report.
    Withheld qrels are never read.
    """
    parts = [Part(snapshot.folder) for snapshot in open_release(release)]
    if isinstance(runs, Path | str):
        runs = find_runs(runs, [each.name for each in parts])
    public = {s: runs[s.name] for s in parts if runs and runs.get(s.name) and not s.is_withheld}
    evidence = Settings(judgments=judgments, model_grades=model_grades).evidence
    if not public and (evidence["judgments"] or evidence["model_grades"]):
        raise InputError(
            "Judgments and model grades serve to score runs. Name runs with --runs, for a "
            "snapshot whose labels are public."
        )
    absent = [] if any(each.facts.statistics.ranks for each in parts) else ["ranks"]
    if imported := [each.name for each in parts if each.is_imported]:
        if len(imported) < len(parts):
            raise InputError(f"{imported[0]} is imported, and others are not. Report on it alone.")
        absent += ["kinds", "funnel", "volume", *["overlap", "changed"] * (len(imported) == 1)]
    known = dict(scored or {})
    known |= score({s: public[s] for s in public if s.name not in known}, evidence, release=parts)
    opened, shown = Release(parts, {each: known[each.name] for each in public}, remember), []
    for name, (title, figures) in SECTIONS.items():
        if name not in absent:
            template = _TEMPLATES.get_template(f"{name}.html")
            body = template.render(figures(opened) if figures else {}, release=opened)
            shown.append((name, title, Markup(body)))
    write_page(Path(output), "page.html", parts, release=opened, sections=shown)


def write_page(output: Path, template: str, fixed: Iterable[Snapshot], /, **values: object) -> None:
    """One of `templates/`, outside the `fixed` snapshots. Users' text stays text."""
    for snapshot in fixed:
        if within(output, snapshot.folder):
            raise InputError(
                f"{output} is inside the snapshot {snapshot.folder}, whose files are fixed by its "
                "manifest. Write the page to another folder."
            )
    page = _TEMPLATES.get_template(template).render(values, version=__version__)
    with write_text(output) as stream:
        stream.write(page)
