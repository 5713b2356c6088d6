"""The `judge` command."""

from pathlib import Path

import click

from longeval_cli.cli.options import FILE, NEW_FILE, NEW_FOLDER
from longeval_cli.cli.output import json_option, show
from longeval_cli.judging import judges


@click.command()
@click.argument("sheet", type=FILE)
@click.option(
    "--judge",
    "settings",
    type=FILE,
    required=True,
    help="A YAML file that names a chat endpoint or a cross-encoder.",
)
@click.option(
    "--output", type=NEW_FILE, required=True, help="A new .tsv or .csv file, or an earlier output."
)
@click.option(
    "--cache",
    metavar="DIR",
    type=NEW_FOLDER,
    help="Where an endpoint's replies are kept.  [default: judge-cache beside the output]",
)
@json_option
def judge(sheet: Path, settings: Path, output: Path, cache: Path | None, as_json: bool) -> None:
    """Have a model grade a sheet's pairs.

    SHEET is from `sample --snapshot`. The output is marked as model-labelled: it is evidence for
    `compare --model-grades`, and never counts as a person's judgments.
    """
    result = judges.judge(sheet, output, judge=settings, cache=cache)
    skipped = {"refused by the model": result.refused, "without text": result.without_text}
    show(
        result,
        as_json,
        f"Wrote {result.graded:,} pairs, model-labelled by {result.model}, to {output}.",
        *(f"Skipped {count:,} {reason}." for reason, count in skipped.items() if count),
        f"Next: longeval-cli compare SNAPSHOT RUN... --model-grades {output}",
    )
