"""agreement, diff, report and leaderboard."""

import re
from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.analysis import leaderboard as ranking
from longeval_cli.analysis.agreement import Confusion
from longeval_cli.analysis.formats import clipped, figure
from longeval_cli.analysis.run_scores import MEASURES
from longeval_cli.analysis.significance import Significance
from longeval_cli.cli import options
from longeval_cli.cli.compare import MEASURE, compare, take_format
from longeval_cli.cli.options import EXISTING, FILE, FOLDER, NEW_FILE, NEW_FOLDER, POSITIVE, option
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.support.errors import shorten
from longeval_cli.support.terminal import logger, printable, table

_MOVES, _WIDEST = 10, 70  # of those that `diff` prints


def _regrading(text: str) -> dict[int, int]:
    grades: dict[int, int] = {}
    for item in text.split(","):
        if not (found := re.fullmatch(r"\s*(-?\d{1,9})\s*=\s*(-?\d{1,9})\s*", item)):
            raise click.BadParameter(f"{shorten(item)} is not OLD=NEW, as in -2=0,3=2.")
        if int(found[1]) in grades:
            raise click.BadParameter(f"the grade {found[1]} is replaced twice. Keep one.")
        grades[int(found[1])] = int(found[2])
    return grades


@click.command()
@click.argument("qrels_a", type=FILE)
@click.argument("qrels_b", type=FILE)
@click.argument("runs", metavar="[RUN]...", type=FILE, nargs=-1)
@option(MEASURE, "A measure to order the runs by, named as for eval.", default=MEASURES)
@option("-l --level", "The lowest relevant grade.", POSITIVE, default=1)
@option("--regrade-a OLD=NEW,...", "Replace grades of A first, as in -2=0,3=2.", _regrading)
@option("--regrade-b OLD=NEW,...", "The same for B.", _regrading)
@json_option
def agreement(as_json: bool, **settings: Any) -> None:
    """Show how far two sets of labels agree.

    Each is qrels, a sheet that is at least partly filled, or a model's grades. Prints their
    overlap, a confusion matrix and Cohen's kappa. With runs, it also scores them by both, on the
    shared queries, and gives Kendall's tau between the two orderings.
    """
    result = library.agreement(**settings)
    overlap = [(name, *vars(getattr(result, name)).values()) for name in ("queries", "pairs")]
    weights = f"binary, relevant from {result.level}", "linear weights", "quadratic weights"
    kappas = zip(weights, map(figure, vars(result.kappa).values()), strict=True)
    parts = [
        f"A: {printable(result.a)}\nB: {printable(result.b)}",
        table(("judged", "in both", "only in A", "only in B"), overlap),
        f"Pairs of the shared queries, by grade:\n{_matrix(result.confusion)}",
        table(("on the pairs in both", "kappa"), kappas),
    ]
    if found := result.orderings.items():
        means = {f"{m} {side.upper()}": vars(each)[side] for m, each in found for side in "ab"}
        first = next(iter(means.values()))
        runs = sorted(first, key=lambda run: -first[run])
        rows = [(printable(run), *(column[run] for column in means.values())) for run in runs]
        taus = [(measure, figure(each.tau)) for measure, each in found]
        parts += table(("run", *means), rows), table(("ordering by", "tau"), taus)
    show(result, as_json, "\n\n".join(parts))


def _matrix(found: Confusion) -> str:
    """No file lists the pairs that are unjudged on both sides, so their cell is a dash."""
    a, b = ([*map(str, grades[:-1]), "unjudged"] for grades in (found.rows, found.columns))
    *rows, last = ([grade, *counts] for grade, counts in zip(a, found.counts, strict=True))
    return table(("A \\ B", *b), [*rows, [*last[:-1], "-"]])


@click.command()
@click.argument("snapshot_a", type=FOLDER)
@click.argument("snapshot_b", type=FOLDER)
@option("--withheld DIR", "The folder of withheld qrels, to compare those labels too.", FOLDER)
@json_option
def diff(as_json: bool, **settings: Any) -> None:
    """Show what changed from one snapshot to another.

    Counts the queries, documents and labels that were added, removed or changed, and lists the
    labels that moved most. --json has the whole lists.
    """
    result = library.diff(**settings)
    compared = {"queries": result.queries, "documents": result.documents, "labels": result.labels}
    counts: list[tuple[object, ...]] = [
        (name, len(part.added), len(part.removed), len(part.changed), part.unchanged)
        for name, part in compared.items()
        if part is not None
    ]
    counts += [(name, *vars(each).values()) for name, each in result.kinds.items()]
    parts = [
        f"A: {printable(result.a)}\nB: {printable(result.b)}",
        table(("from A to B", "added", "removed", "changed", "unchanged"), counts),
        *(f"The {n} are not compared: {printable(why)}." for n, why in result.not_compared.items()),
    ]
    if result.documents and result.documents.fields:
        parts.append(f"Documents by changed field: {printable(counted(result.documents.fields))}")
    if result.labels and not any(map(any, result.labels.confusion.counts)):
        parts += ["Labels are compared on queries that both snapshots have, and there are none."]
    elif labels := result.labels:
        parts.append(f"Labels of the shared queries, by grade:\n{_matrix(labels.confusion)}")
        if moves := [
            (*(clipped(printable(text), _WIDEST) for text in (m.query, m.document)), m.a, m.b)
            for m in labels.changed[:_MOVES]
        ]:
            largest = table(("query", "document", "A", "B"), moves, left=2)
            parts.append(f"The largest moves ({len(moves)} of {len(labels.changed):,}):\n{largest}")
    show(result, as_json, "\n\n".join(parts))


@click.command()
@click.argument("release", metavar="RELEASE|SNAPSHOT", type=FOLDER)
@option("--runs RUNS_DIR", "Score each RUNS_DIR/SNAPSHOT/runs/SYSTEM/run.txt of a build.", FOLDER)
@options.judgments_option
@options.model_grades_option
@option("--output", "The page to write.", NEW_FILE, default="report.html")
def report(output: Path, **settings: Any) -> None:
    """Write one HTML page about a release, fit to publish with it.

    The page needs no network, and shows nothing that is derived from withheld qrels.
    """
    library.write_report(output=output, **settings)
    logger.info(f"The report is in {output}.")


_TESTING = vars(Significance())
_SHARED = {*_TESTING, "judgments", "model_grades", "holes", "level", "withheld", "style", "as_json"}


@click.command(params=[option for option in compare.params if option.name in _SHARED])
@click.argument("release", type=FOLDER)
@click.argument("submissions", type=EXISTING)
@option(MEASURE, "The first decides the places. Named as for eval.", default=ranking.MEASURES)
@option(
    "--snapshot snapshots NAME ...",
    "A snapshot that counts over time.  "
    "[default: those with withheld qrels, or else all that have runs]",
)
@option("--output DIR", "Write leaderboard.html there, and each team's findings.", NEW_FOLDER)
def leaderboard(output: Path | None, **settings: Any) -> None:
    """Validate a campaign's submissions, and rank those that pass.

    SUBMISSIONS holds a folder or a zip from each team, with ir-metadata.yml and
    SNAPSHOT/run.txt.gz for each snapshot. It may also be one submission, as when a team checks its
    own. The exit status is 1 only if no submission passes.
    """
    style = take_format(settings)
    result = ranking.leaderboard(**settings)
    click.echo(library.format_leaderboard(result, style))
    failed = [each for each in result.submissions if each.errors]
    total = len(result.submissions)
    click.echo(f"\nSubmissions that pass: {total - len(failed):,} of {total:,}.", err=True)
    if output:
        library.write_leaderboard(result, output)
        click.echo(f"Wrote {output / 'leaderboard.html'} and {output / 'findings'}.", err=True)
    else:
        for each in failed:
            click.echo(f"Note: {each.name}: {each.fault}", err=True)
        if any(each.findings for each in result.submissions):
            click.echo("For all findings, add: --output DIR", err=True)
    raise SystemExit(int(len(failed) == total))
