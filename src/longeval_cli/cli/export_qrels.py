"""export qrels, and the label options that it shares with export snapshot."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import FILE, NEW_FILE, Command
from longeval_cli.cli.output import json_option, show
from longeval_cli.labels.discretizers import DISCRETIZERS, ROUNDINGS
from longeval_cli.labels.qrels import LabelCounts, make_qrels, write_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.settings import MIN_CLICKS, LabelSettings
from longeval_cli.support.errors import InputError


def _numbers(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 0.1,0.9.") from None


def label_options(required: bool) -> Callable[[Command], Command]:
    """Add --discretizer and its options, and pass them on as `settings`."""
    kinds = (f"{n}: {(kind.__doc__ or n).splitlines()[0]}" for n, kind in DISCRETIZERS.items())
    options = (
        click.option(
            "--discretizer",
            type=click.Choice(DISCRETIZERS),
            required=required,
            help=" ".join(kinds),
        ),
        click.option(
            "--thresholds",
            metavar="A,B,...",
            callback=_numbers,
            help="For threshold: the score at which each grade starts.  [default: 0.1,0.9]",
        ),
        click.option(
            "--gmax", type=int, help="For chapelle and posterior: the top grade.  [default: 2]"
        ),
        click.option(
            "--rounding", type=click.Choice(ROUNDINGS), help="For chapelle.  [default: nearest]"
        ),
        click.option(
            "--score-column",
            metavar="NAME",
            help="The column to read.  [default: score; for any-click, clicks if the file has it]",
        ),
        click.option(
            "--min-clicks",
            type=int,
            help="The evidence floor: a query with fewer clicks gets no labels. "
            f"Not for any-click.  [default: {MIN_CLICKS}]",
        ),
        click.option(
            "--keep-all-queries", is_flag=True, help="Keep queries that have no label above 0."
        ),
    )

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(*arguments: Any, **named: Any) -> Any:
            given = {name: named.pop(name) for name in LabelSettings.__struct_fields__}
            try:
                settings = LabelSettings(**given)
            except InputError as error:
                raise click.UsageError(f"{error}.") from error
            return command(*arguments, settings=settings, **named)

        decorated: Command = run
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def describe_labels(counts: LabelCounts) -> str:
    """What was labelled, and what was left out."""
    lines = [
        f"Labelled {counts.qrels_pairs:,} of {counts.scored_pairs:,} scored pairs, "
        f"for {counts.queries:,} queries."
    ]
    if counts.grades:
        grades = ", ".join(
            f"{n:,} of grade {label} ({n / counts.qrels_pairs:.0%})"
            for label, n in counts.grades.items()
        )
        lines.append(f"Labels: {grades}.")
    left_out = {
        "queries below the evidence floor (--min-clicks)": counts.queries_below_floor,
        "queries on which fewer than min_users users clicked": counts.queries_with_few_clickers,
        "pairs that fewer than min_users users were shown": counts.pairs_shown_to_few,
        "pairs that the clicks leave unjudged": counts.unjudged_pairs,
        "pairs whose document is missing": counts.qrels_pairs_without_document,
        "queries with no label above 0": counts.queries_without_positive_label,
    }
    lines += [f"Left out {n:,} {what}." for what, n in left_out.items() if n]
    lines += [
        f"With --min-clicks {floor}, {n:,} queries would reach the floor, on less evidence."
        for floor, n in counts.queries_at_lower_floor.items()
    ]
    return "\n".join(lines)


@click.command()
@click.argument("scores", type=FILE)
@click.option("--output", required=True, type=NEW_FILE, help="The qrels file, maybe .gz.")
@label_options(required=False)
@json_option
def qrels(scores: Path, output: Path, settings: LabelSettings, as_json: bool) -> None:
    """Turn a scores file into TREC qrels.

    Without --discretizer, the scores themselves are the labels.
    """
    result = make_qrels(read_scores(scores), settings)
    write_qrels(result, output)
    show(result.counts, as_json, describe_labels(result.counts), f"Wrote {output}.")
