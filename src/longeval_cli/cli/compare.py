"""The `compare` command."""

import traceback
from functools import wraps
from pathlib import Path
from typing import Any

import click

from longeval_cli.analysis import (
    comparison,
    evidence,
    formats,
    groups,
    persistence,
    scores,
    significance,
    tables,
)
from longeval_cli.analysis.settings import QUERIES
from longeval_cli.cli.options import (
    EXISTING,
    FOLDER,
    NEW_FILE,
    Command,
    is_given,
    judgments_option,
    model_grades_option,
)
from longeval_cli.cli.output import json_option
from longeval_cli.support.errors import LongevalError

_DEFAULT = significance.Significance()


def _errors_apart(command: Command) -> Command:
    """For a gate, status 1 means worse, so whatever goes wrong ends with 2."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except (Exception, KeyboardInterrupt) as error:
            if not arguments["fail_if_worse"] or isinstance(error, click.UsageError):
                raise
            expected = isinstance(error, LongevalError | OSError)
            click.echo(f"Error: {error}" if expected else traceback.format_exc(), err=True)
            raise SystemExit(2) from error

    return run


@click.command()
@click.argument("labels", metavar="QRELS|SNAPSHOT|RELEASE", type=EXISTING)
@click.argument("runs", metavar="RUN...|RUNS_DIR", type=EXISTING, nargs=-1, required=True)
@click.option(
    "-m",
    "--measure",
    "measures",
    metavar="NAME",
    multiple=True,
    default=scores.MEASURES,
    help="A measure, named as for eval, such as ndcg@10. Repeat it for more.",
)
@click.option(
    "--baseline",
    metavar="NAME",
    help="The system that the others are tested against.  "
    "[default: the first; for a release, BM25 if it is there]",
)
@judgments_option
@model_grades_option
@click.option(
    "--holes",
    type=click.Choice(evidence.HOLES),
    default=evidence.HOLES[0],
    help="What to make of results without a label. zero counts them as not relevant.",
)
@click.option(
    "--test", type=click.Choice(significance.TESTS), default=_DEFAULT.test, help="The paired test."
)
@click.option(
    "--correction",
    type=click.Choice(significance.CORRECTIONS),
    default=_DEFAULT.correction,
    help="The correction for testing several systems on one measure.",
)
@click.option(
    "--alpha", default=_DEFAULT.alpha, help="The significance level. 0.05 gives 95% intervals."
)
@click.option(
    "--permutations", default=_DEFAULT.permutations, help="How many, with --test permutation."
)
@click.option("--seed", default=_DEFAULT.seed, help="The seed of the permutations.")
@click.option("-l", "--level", default=1, help="The lowest grade that counts as relevant.")
@click.option(
    "--queries",
    type=click.Choice(QUERIES),
    default="all",
    help="All of a snapshot's queries, those judged in every snapshot of the release, or those "
    "that no earlier snapshot has public labels for.",
)
@click.option(
    "--withheld",
    metavar="DIR",
    type=FOLDER,
    help="For a release or a snapshot: the folder that was given to --withhold-qrels.",
)
@click.option(
    "--by", metavar="LABEL", help="Break the scores down by a query label, such as frequency."
)
@click.option(
    "--labels-from",
    metavar="SNAPSHOT",
    type=FOLDER,
    help="With --by and QRELS: the snapshot that has the label.  [default: the qrels' folder]",
)
@click.option(
    "--per-query", is_flag=True, help="List each system's losses and wins against the baseline."
)
@click.option(
    "--output",
    metavar="PAGE.html",
    type=NEW_FILE,
    help="Write a page with each query's two rankings side by side, the worst losses first.",
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 1 if a system is significantly worse than the baseline, with 3 if unjudged "
    "results leave that open, and with 2 after any error. It goes by ndcg@10, or by each -m.",
)
@click.option(
    "--tolerance", default=0.0, help="With --fail-if-worse: the mean loss that still passes."
)
@click.option(
    "--format", "style", type=click.Choice(tables.FORMATS), default="text", help="How to print."
)
@json_option
@_errors_apart
def compare(
    labels: Path,
    runs: tuple[Path, ...],
    measures: tuple[str, ...],
    by: str | None,
    labels_from: Path | None,
    style: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Say which system is better, and whether that lasts.

    `compare SNAPSHOT RUN...` estimates each run's scores, since clicks label only what the site's
    engine showed, and tests each run against the baseline. A difference that the unlabelled results
    could reverse stays open, until --judgments settle it.

    `compare RELEASE RUNS_DIR` does so for each snapshot, and adds the change over time.
    RUNS_DIR holds SNAPSHOT/runs/SYSTEM/run.txt, as `build` writes it.

    `compare QRELS RUN...` gives means with intervals. A judged topic that a run lacks counts as 0.
    QRELS may be a filled sheet of `sample`, by default for map, P@10 and ndcg@10.
    """
    testing = {name: settings.pop(name) for name in vars(_DEFAULT)}
    chosen = settings["significance"] = significance.Significance(**testing)
    for name in ("permutations", "seed"):
        if chosen.test == "t" and is_given(name):
            raise click.UsageError(f"--{name} needs --test permutation.")
    if not is_given("measures"):
        measures = scores.MEASURES  # itself, so that a sample can put its own defaults in place
    if as_json and style not in ("text", "json"):
        raise click.UsageError(f"Choose --json or --format {style}, not both.")
    if labels_from and (by is None or labels.is_dir()):
        raise click.UsageError("--labels-from needs --by, and a qrels file.")
    result: tables.Result
    if labels.is_dir() and len(runs) == 1 and runs[0].is_dir():
        if by is None:
            result = persistence.compare_release(labels, runs[0], measures, **settings)
        else:
            result = groups.compare_release_by(by, labels, runs[0], measures, **settings)
    elif folder := next(filter(Path.is_dir, runs), None):
        raise click.UsageError(
            f"{folder} is a folder. Name a snapshot or a qrels file, and run files, "
            "or else a release's folder and one folder of runs."
        )
    elif settings["queries"] == "shared":
        raise click.UsageError("Shared queries need a release: compare RELEASE RUNS_DIR.")
    elif settings["withheld"] and not labels.is_dir():
        raise click.UsageError("--withheld needs the folder of a release or a snapshot.")
    elif by is not None:
        result = groups.compare_by(by, labels, runs, measures, snapshot=labels_from, **settings)
    else:
        result = comparison.compare(labels, runs, measures, **settings)
    click.echo(tables.format_comparison(result, "json" if as_json else style))
    if as_json or style in ("json", "csv"):
        for table in tables.verdict_tables(result):
            click.echo(formats.text(table), err=True)
    if not isinstance(result, groups.Breakdown) and result.status:
        raise SystemExit(result.status)
