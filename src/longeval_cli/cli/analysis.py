"""agreement, diff, report and leaderboard."""

import re
from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.analysis import agreement as agreeing
from longeval_cli.analysis import diff as diffing
from longeval_cli.analysis import leaderboard as ranking
from longeval_cli.analysis.agreement import Confusion, Grade
from longeval_cli.analysis.scores import MEASURES
from longeval_cli.analysis.significance import Significance
from longeval_cli.cli.compare import compare
from longeval_cli.cli.options import (
    EXISTING,
    FILE,
    FOLDER,
    NEW_FILE,
    NEW_FOLDER,
    POSITIVE,
    judgments_option,
    model_grades_option,
)
from longeval_cli.cli.output import counted, json_option, show
from longeval_cli.support.errors import shorten
from longeval_cli.support.terminal import logger, printable, table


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
@click.option(
    "-m",
    "--measure",
    "measures",
    metavar="NAME",
    multiple=True,
    default=MEASURES,
    help="A measure to order the runs by, named as for eval. Repeatable.",
)
@click.option("-l", "--level", type=POSITIVE, default=1, help="The lowest relevant grade.")
@click.option(
    "--regrade-a",
    metavar="OLD=NEW,...",
    type=_regrading,
    help="Replace grades of A first, as in -2=0,3=2.",
)
@click.option("--regrade-b", metavar="OLD=NEW,...", type=_regrading, help="The same for B.")
@json_option
def agreement(
    qrels_a: Path, qrels_b: Path, runs: tuple[Path, ...], as_json: bool, **settings: Any
) -> None:
    """Show how far two sets of labels agree.

    Each is qrels, a sheet that is at least partly filled, or a model's grades. Prints their
    overlap, a confusion matrix and Cohen's kappa. With runs, it also scores them by both, on the
    shared queries, and gives Kendall's tau between the two orderings.
    """
    result = agreeing.agreement(qrels_a, qrels_b, runs, **settings)
    overlap = [(name, *vars(getattr(result, name)).values()) for name in ("queries", "pairs")]
    kappas = [
        (f"binary, relevant from {result.level}", _figure(result.kappa.binary)),
        ("linear weights", _figure(result.kappa.linear)),
        ("quadratic weights", _figure(result.kappa.quadratic)),
    ]
    parts = [
        f"A: {printable(result.a)}\nB: {printable(result.b)}",
        table(("judged", "in both", "only in A", "only in B"), overlap),
        f"Pairs of the shared queries, by grade:\n{matrix(result.confusion)}",
        table(("on the pairs in both", "kappa"), kappas),
        _orderings(result.orderings) if result.orderings else "",
    ]
    show(result, as_json, "\n\n".join(filter(None, parts)))


def matrix(confusion: Confusion) -> str:
    """No file lists the pairs that are unjudged on both sides, so their cell is a dash."""
    rows: list[list[object]] = [
        [_grade(grade), *counts]
        for grade, counts in zip(confusion.rows, confusion.counts, strict=True)
    ]
    rows[-1][-1] = "-"
    return table(("A \\ B", *map(_grade, confusion.columns)), rows)


def _orderings(orderings: dict[str, agreeing.Ordering]) -> str:
    columns = {
        f"{measure} {letter}": means
        for measure, ordering in orderings.items()
        for letter, means in (("A", ordering.a), ("B", ordering.b))
    }
    first = next(iter(columns.values()))
    scores = [
        (printable(run), *(means[run] for means in columns.values()))
        for run in sorted(first, key=lambda run: -first[run])
    ]
    taus = [(measure, _figure(ordering.tau)) for measure, ordering in orderings.items()]
    return f"{table(('run', *columns), scores)}\n\n{table(('ordering by', 'tau'), taus)}"


def _grade(grade: Grade) -> str:
    return "unjudged" if grade is None else str(grade)


def _figure(value: float | None) -> float | str:
    return "undefined" if value is None else value


_MOVES = 10
_WIDEST = 70


@click.command()
@click.argument("snapshot_a", type=FOLDER)
@click.argument("snapshot_b", type=FOLDER)
@click.option(
    "--withheld",
    metavar="DIR",
    type=FOLDER,
    help="The folder of withheld qrels. Without it, withheld labels are not compared.",
)
@json_option
def diff(snapshot_a: Path, snapshot_b: Path, withheld: Path | None, as_json: bool) -> None:
    """Show what changed from one snapshot to another.

    Counts the queries, documents and labels that were added, removed or changed, and lists the
    labels that moved most. --json has the whole lists.
    """
    result = diffing.diff(snapshot_a, snapshot_b, withheld=withheld)
    compared = {"queries": result.queries, "documents": result.documents, "labels": result.labels}
    counts = [
        (name, len(part.added), len(part.removed), len(part.changed), part.unchanged)
        for name, part in compared.items()
        if part is not None
    ]
    counts += [(n, k.added, k.removed, k.changed, k.unchanged) for n, k in result.kinds.items()]
    parts = [
        f"A: {printable(result.a)}\nB: {printable(result.b)}",
        table(("from A to B", "added", "removed", "changed", "unchanged"), counts),
        *(f"The {n} are not compared: {printable(why)}." for n, why in result.not_compared.items()),
    ]
    if result.documents and result.documents.fields:
        parts.append(f"Documents by changed field: {printable(counted(result.documents.fields))}")
    if result.labels:
        parts += _labels(result.labels)
    show(result, as_json, "\n\n".join(parts))


def _labels(labels: diffing.Labels) -> list[str]:
    if not any(map(any, labels.confusion.counts)):
        return ["Labels are compared on the queries that both snapshots have, and there are none."]
    parts = [f"Labels of the shared queries, by grade:\n{matrix(labels.confusion)}"]
    if moves := labels.changed[:_MOVES]:
        rows = [(_cell(move.query), _cell(move.document), move.a, move.b) for move in moves]
        parts.append(
            f"The largest moves ({len(moves)} of {len(labels.changed):,}):\n"
            + table(("query", "document", "A", "B"), rows, left=2)
        )
    return parts


def _cell(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."


@click.command()
@click.argument("release", metavar="RELEASE|SNAPSHOT", type=FOLDER)
@click.option(
    "--runs",
    metavar="RUNS_DIR",
    type=FOLDER,
    help="Score the runs in RUNS_DIR/SNAPSHOT/runs/SYSTEM/run.txt, where `build` writes them.",
)
@judgments_option
@model_grades_option
@click.option("--output", default="report.html", type=NEW_FILE, help="The page to write.")
def report(output: Path, **options: Any) -> None:
    """Write one HTML page about a release, fit to publish with it.

    The page needs no network, and shows nothing that is derived from withheld qrels.
    """
    library.write_report(output=output, **options)
    logger.info(f"The report is in {output}.")


_TESTING = vars(Significance())
_SHARED = {*_TESTING, "judgments", "model_grades", "holes", "level", "withheld", "style", "as_json"}


@click.command(params=[option for option in compare.params if option.name in _SHARED])
@click.argument("release", type=FOLDER)
@click.argument("submissions", type=EXISTING)
@click.option(
    "-m",
    "--measure",
    "measures",
    metavar="NAME",
    multiple=True,
    default=ranking.MEASURES,
    help="A measure, named as for eval. Repeat it for more: the first decides the places.",
)
@click.option(
    "--snapshot",
    "snapshots",
    metavar="NAME",
    multiple=True,
    help="A snapshot that counts over time. Repeat it for more.  "
    "[default: those with withheld qrels, or else all that have runs]",
)
@click.option(
    "--output",
    metavar="DIR",
    type=NEW_FOLDER,
    help="Write leaderboard.html there, and each team's findings.",
)
def leaderboard(output: Path | None, style: str, as_json: bool, **settings: Any) -> None:
    """Validate a campaign's submissions, and rank those that pass.

    SUBMISSIONS holds a folder or a zip from each team, with ir-metadata.yml and
    SNAPSHOT/run.txt.gz for each snapshot. It may also be one submission, as when a team checks its
    own. The exit status is 1 only if no submission passes.
    """
    significance = Significance(**{name: settings.pop(name) for name in _TESTING})
    result = ranking.leaderboard(significance=significance, **settings)
    click.echo(library.format_leaderboard(result, "json" if as_json else style))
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
