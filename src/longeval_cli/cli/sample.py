"""The `sample` and `sample-qrels` commands."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.cli.options import FILE, FOLDER, NEW_FILE, POSITIVE
from longeval_cli.cli.output import json_option, show
from longeval_cli.judging import sample as drawing


@click.command()
@click.argument("runs", metavar="RUN...", type=FILE, nargs=-1, required=True)
@click.option("--budget", metavar="N", type=POSITIVE, help="How many pairs to judge in all.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed of the draw.")
@click.option(
    "--pool-depth", metavar="K", type=POSITIVE, help="Take every run's top K, instead of a sample."
)
@click.option(
    "--snapshot", metavar="DIR", type=FOLDER, help="Show its query and document texts in the sheet."
)
@click.option(
    "--fields",
    metavar="A,B",
    default=",".join(drawing.FIELDS),
    help="The document fields to show, with --snapshot.",
)
@click.option("--output", type=NEW_FILE, required=True, help="A new .tsv or .csv file.")
@json_option
def sample(runs: tuple[Path, ...], output: Path, fields: str, as_json: bool, **how: Any) -> None:
    """Draw query-document pairs to judge.

    The sample is stratified, and weighted to the top ranks. Fill in the sheet's grade column, and
    `compare SHEET RUN...` estimates AP, P@k and nDCG.
    """
    given = click.get_current_context().get_parameter_source
    for name, needed in (("seed", "budget"), ("fields", "snapshot")):
        if how[needed] is None and given(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name} needs --{needed}.")
    names = [name.strip() for name in fields.split(",") if name.strip()]
    result = drawing.sample(runs, output, fields=names, **how)
    show(
        result,
        as_json,
        *_summary(result),
        f"Grade every row, with 0 for not relevant. Then: longeval-cli compare {output} RUN...",
    )


@click.command("sample-qrels")
@click.argument("sheet", type=FILE)
@click.option("--output", type=NEW_FILE, required=True, help="A new file.")
@json_option
def sample_qrels(sheet: Path, output: Path, as_json: bool) -> None:
    """Turn a filled sheet into qrels.

    A pool becomes TREC qrels. A sample becomes weighted qrels, which `compare` reads and `eval`
    refuses. Neither holds the sheet's texts.
    """
    result = drawing.sample_qrels(sheet, output)
    weighted = result.certain < result.pairs
    kind = "weighted qrels, for `compare` only" if weighted else "TREC qrels"
    show(result, as_json, *_summary(result), f"These are {kind}.")


def _summary(result: drawing.Written) -> list[str]:
    lines = [f"Wrote {result.pairs:,} pairs of {result.queries:,} queries to {result.path}."]
    if result.certain < result.pairs:
        lines.append(
            f"Pairs with probability 1: {result.certain:,}. "
            f"Lowest probability: {result.lowest_probability:.2g}."
        )
    return lines
