"""The pages: a release's report, and a comparison with each query's two rankings side by side."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from longeval_cli import __version__
from longeval_cli.analysis.choices import Choices
from longeval_cli.analysis.comparison import OUTCOMES, Comparison
from longeval_cli.analysis.formats import clipped, counted, day, number, percent, visible
from longeval_cli.analysis.grids import score_table
from longeval_cli.analysis.report import sections
from longeval_cli.analysis.report.release import Part, Release, Remember, Scored, score
from longeval_cli.analysis.run_scores import RunScores
from longeval_cli.evaluation.trec.loader import Sources
from longeval_cli.judging.pool import find_runs
from longeval_cli.snapshot.reader import Snapshot, open_release
from longeval_cli.snapshot.withheld import within
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, write_text
from longeval_cli.support.terminal import logger

_QUERIES = 300  # on a page, shared among its snapshots and systems
_DEEPEST = 20  # ranks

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
    finalize=lambda value: visible(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update({f.__name__: f for f in (clipped, counted, day, number, percent)})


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
    evidence = Choices(judgments=judgments, model_grades=model_grades).evidence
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


def write_comparison(
    results: Mapping[str, Comparison],
    scores: Mapping[str, RunScores],
    output: Path,
    tolerance: float,
) -> None:
    """Both are by snapshot, earliest first, and the results have `per_query`."""
    snapshots = [each.snapshot for each in scores.values() if each.snapshot]
    withheld = [each for each in snapshots if each.is_withheld]
    if any(output.resolve().parent == each.folder.resolve().parent for each in withheld):
        raise InputError(
            f"{output} would show withheld labels, in the folder of the release. "
            "Write the page to another folder."
        )
    pairs = sum(len(result.systems) - 1 for result in results.values())
    limit = max(_QUERIES // max(pairs, 1), 1)
    parts = [_part(name, results[name], scores[name], limit) for name in reversed([*results])]
    values = {"parts": parts, "withheld": withheld, "outcomes": OUTCOMES, "tolerance": tolerance}
    write_page(output, "comparison.html", snapshots, **values)
    logger.info(f"The page is in {output}.")


def _part(name: str, result: Comparison, scores: RunScores, limit: int) -> Json:
    pool, snapshot, systems, titles = scores.tops.pool(_DEEPEST), scores.snapshot, [], {}
    places = {topic: place for place, topic in enumerate(pool.topics)}

    def top(system: str, topic: str) -> list[str]:
        slots = pool.slots[scores.systems.index(system), places[topic]]
        return [pool.documents[place] for place in pool.document[slots[slots >= 0]]]

    def sides(system: str, topic: str) -> list[list[tuple[str, float, bool, int]]]:
        """Document, grade (negative for a hole), whether a person gave it, and other rank or 0."""
        old, new = top(result.baseline or "", topic), top(system, topic)
        titles.update(dict.fromkeys(old + new, ""))
        judged = scores.grades.get(topic, {})
        grades = {**scores.qrels.get(topic, {}), **judged}
        return [
            [(d, grades.get(d, -1), d in judged, d in other and other.index(d) + 1) for d in side]
            for side, other in ((old, new), (new, old))
        ]

    for (system, measure), group in groupby(result.per_query, lambda c: (c.system, c.measure)):
        changes = list(group)
        losses = [each for each in changes if each.difference < 0]
        wins = [each for each in reversed(changes) if each.difference > 0]
        lost = min(len(losses), limit - min(len(wins), limit // 4))
        kinds = [
            {"title": title, "count": len(whole)}
            | {"queries": [(each, sides(system, each.query_id)) for each in whole[:shown]]}
            for title, whole, shown in (("Losses", losses, lost), ("Wins", wins, limit - lost))
        ]
        ties = len(changes) - len(losses) - len(wins)
        systems.append({"name": system, "measure": measure, "kinds": kinds, "ties": ties})
    if snapshot and (packed := snapshot.facts.documents):
        for doc_id, document in snapshot.lookup(titles).items():
            texts = map(document.get, ("title", *packed.text_fields))  # or the start of its text
            title = next((each for each in texts if isinstance(each, str) and each.strip()), "")
            titles[doc_id] = " ".join(title[:1000].split())
    part = {"name": name, "result": result, "table": score_table(result), "systems": systems}
    return part | {"clicks": scores.clicks or snapshot is not None, "titles": titles}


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
