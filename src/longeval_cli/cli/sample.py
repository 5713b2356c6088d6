"""sample, sample-qrels and judge."""

import re
import shlex
from pathlib import Path
from typing import Any

import click

import longeval_cli as library
from longeval_cli.cli.options import (
    EXISTING,
    FILE,
    FOLDER,
    NEW_FILE,
    NEW_FOLDER,
    POSITIVE,
    is_given,
    names_in,
    option,
)
from longeval_cli.cli.output import json_option, show
from longeval_cli.judging.sample import Written
from longeval_cli.judging.sheet import CANNOT_JUDGE
from longeval_cli.snapshot.reader import open_snapshot
from longeval_cli.support.errors import shorten


def _share(text: str) -> float:
    found = re.fullmatch(r"\s*(\d*[.,]?\d+)\s*(%?)\s*", text)
    if not found or (share := float(found[1].replace(",", ".")) / (100 if found[2] else 1)) > 1:
        raise click.BadParameter(f"{shorten(text)} is not a share, such as 0.2 or 20%.")
    return share


@click.command()
@click.argument("runs", metavar="RUN...|SUBMISSIONS", type=EXISTING, nargs=-1, required=True)
@option("--budget N", "How many pairs to judge in all.", POSITIVE)
@option("--seed", "The seed of the draw.", click.IntRange(min=0), default=0)
@option("--pool-depth K", "Take every run's top K, instead of a sample.", POSITIVE)
@option("--snapshot DIR", "Show its texts in the sheet, and let its labels guide the draw.", FOLDER)
@option("--source", "A document source, for results outside the snapshot.", FILE)
@option(
    "--fields A,B", "The fields to show.  [default: title, and abstract or else the text]", names_in
)
@option("--judgments ...", "A filled sheet or qrels, whose pairs are skipped.", FILE)
@option("--assessors N", "Split the work into N files.", POSITIVE, default=1)
@option("--overlap SHARE", "What two assessors both get, such as 0.2 or 20%.", _share, default="0")
@option("--output", "A new .tsv, .csv or .xlsx sheet, or an .html page.", NEW_FILE, required=True)
@json_option
def sample(runs: tuple[Path, ...], output: Path, as_json: bool, **how: Any) -> None:
    """Draw query-document pairs to judge.

    The sample is random, and weighted to the top ranks. Fill in the sheet's grade column, and give
    it to `compare SNAPSHOT RUN... --judgments SHEET`, or without a snapshot to
    `compare SHEET RUN...`. With --snapshot, a folder of submissions as for `leaderboard` can stand
    for the runs.
    """
    for name, needed in (("seed", "budget"), ("fields", "snapshot")):
        if how[needed] is None and is_given(name):
            raise click.UsageError(f"--{name} needs --{needed}.")
    result = library.sample(runs, output, **how)
    show(result, as_json, *_summary(result), *_next_steps(result, runs[0], how))


@click.command("sample-qrels")
@click.argument("sheets", metavar="SHEET...", type=FILE, nargs=-1, required=True)
@option("--output", "A new file.", NEW_FILE, required=True)
@json_option
def sample_qrels(sheets: tuple[Path, ...], output: Path, as_json: bool) -> None:
    """Turn a filled sheet, or those of its assessors, into qrels.

    A pool becomes TREC qrels. A sample becomes weighted qrels, which `compare` reads and `eval`
    refuses. Neither holds the sheet's texts.
    """
    result = library.sample_qrels(sheets, output)
    weighted = result.certain < result.pairs
    kind = "weighted qrels, for `compare` only" if weighted else "TREC qrels"
    show(result, as_json, *_summary(result), f"These are {kind}.")


def _summary(result: Written) -> list[str]:
    files = ", ".join(f"{path} ({rows:,} rows)" for path, rows in result.files.items())
    where = files if len(result.files) > 1 else result.path
    lines = [f"Wrote {result.pairs:,} pairs of {result.queries:,} queries to {where}."]
    if result.certain < result.pairs and not result.snapshot:
        lines.append(
            f"Pairs with probability 1: {result.certain:,}. "
            f"Lowest probability: {result.lowest_probability:.2g}."
        )
    return lines


def _next_steps(result: Written, first: Path, how: dict[str, Any]) -> list[str]:
    sheets = [*result.files]
    task = f'Fill in the grades, with 0 for not relevant and {CANNOT_JUDGE} for "cannot judge".'
    if result.path.suffix.lower() == ".html":
        task = "Open the page in a browser, grade the pairs, and save the filled sheet."
        sheets = [str(Path(page).with_suffix(".tsv")) for page in sheets]
    if result.snapshot or how["judgments"]:
        command = ["compare", how["snapshot"] if result.snapshot else "QRELS", "RUN..."]
        if first.is_dir() or first.suffix.lower() == ".zip":
            command = ["leaderboard", how["snapshot"].parent, first]
            command += ["--withheld", "DIR"] * open_snapshot(how["snapshot"]).is_withheld
        commands = [command]
        for sheet in (*how["judgments"], *sheets):
            command += ["--judgments", sheet]
    elif len(sheets) > 1:
        joined = "joined.qrels"
        commands = [["sample-qrels", *sheets, "--output", joined], ["compare", joined, "RUN..."]]
    else:
        commands = [["compare", *sheets, "RUN..."]]
    return [f"{task} Then:", *(f"  longeval-cli {shlex.join(map(str, c))}" for c in commands)]


@click.command()
@click.argument("sheet", type=FILE)
@option("--judge", "A YAML file with a chat endpoint or a cross-encoder.", FILE, required=True)
@option("--output", "A new .tsv or .csv file, or an earlier output.", NEW_FILE, required=True)
@option("--cache DIR", "For replies.  [default: judge-cache beside the output]", NEW_FOLDER)
@json_option
def judge(sheet: Path, output: Path, as_json: bool, **how: Any) -> None:
    """Have a model grade a sheet's pairs.

    SHEET is from `sample --snapshot`. The output is marked as model-labelled: it is evidence for
    `compare --model-grades`, and never counts as a person's judgments.
    """
    result = library.judge(sheet, output, **how)
    skipped = {"refused by the model": result.refused, "without text": result.without_text}
    show(
        result,
        as_json,
        f"Wrote {result.graded:,} pairs, model-labelled by {result.model}, to {output}.",
        *(f"Skipped {count:,} {reason}." for reason, count in skipped.items() if count),
        f"Next: longeval-cli compare SNAPSHOT RUN... --model-grades {output}",
    )
