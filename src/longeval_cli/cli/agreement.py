"""The `agreement` command."""

import re
from pathlib import Path
from typing import Any

import click

from longeval_cli.analysis import agreement as agreeing
from longeval_cli.analysis.confusion import Confusion, Grade
from longeval_cli.analysis.scoring import MEASURES
from longeval_cli.cli.options import FILE, POSITIVE
from longeval_cli.cli.output import json_option, show
from longeval_cli.support.errors import shorten
from longeval_cli.support.layout import printable, table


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
