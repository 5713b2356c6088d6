"""The `compare` command."""

import traceback
from pathlib import Path
from typing import Any

import click

from longeval_cli.analysis import comparison, formats, grids, groups, persistence
from longeval_cli.analysis.choices import HOLES, QUERIES
from longeval_cli.analysis.run_scores import MEASURES
from longeval_cli.analysis.significance import CORRECTIONS, TESTS, Significance
from longeval_cli.cli import options
from longeval_cli.cli.options import EXISTING, FOLDER, NEW_FILE, is_given, option
from longeval_cli.cli.output import json_option
from longeval_cli.support.errors import LongevalError

_DEFAULT = Significance()
MEASURE = "-m --measure measures NAME ..."


def take_format(settings: dict[str, Any]) -> str:
    """Make one keyword of the options of the test, and take the format out."""
    settings["significance"] = Significance(**{name: settings.pop(name) for name in vars(_DEFAULT)})
    for name in ("permutations", "seed"):
        if settings["significance"].test == "t" and is_given(name):
            raise click.UsageError(f"--{name} needs --test permutation.")
    style, as_json = str(settings.pop("style")), settings.pop("as_json")
    if as_json and style not in ("text", "json"):
        raise click.UsageError(f"Choose --json or --format {style}, not both.")
    return "json" if as_json else style


@click.command()
@click.argument("labels", metavar="QRELS|SNAPSHOT|RELEASE", type=EXISTING)
@click.argument("runs", metavar="RUN...|RUNS_DIR", type=EXISTING, nargs=-1, required=True)
@option(MEASURE, "A measure, named as for eval, such as ndcg@10.", default=MEASURES)
@option("--baseline NAME", "The system to test against.  [default: the first; in a release, BM25]")
@options.judgments_option
@options.model_grades_option
@option("--holes", "Estimate unlabelled results, or count them as zero.", HOLES, default=HOLES[0])
@option("--test", "The paired test.", TESTS, default=_DEFAULT.test)
@option("--correction", "For testing several systems.", CORRECTIONS, default=_DEFAULT.correction)
@option("--alpha", "The significance level. 0.05 gives 95% intervals.", default=_DEFAULT.alpha)
@option("--permutations", "How many, with --test permutation.", default=_DEFAULT.permutations)
@option("--seed", "The seed of the permutations.", default=_DEFAULT.seed)
@option("-l --level", "The lowest grade that counts as relevant.", default=1)
@option(
    "--queries",
    "All of a snapshot's queries, those judged in every snapshot of the release, or those that no "
    "earlier snapshot has public labels for.",
    QUERIES,
    default="all",
)
@option("--withheld DIR", "For a release or a snapshot: the folder of withheld qrels.", FOLDER)
@option("--by LABEL", "Break the scores down by a query label, such as frequency.")
@option("--labels-from SNAPSHOT", "Where --by finds it for QRELS.  [default: their folder]", FOLDER)
@option("--per-query", "List each system's losses and wins against the baseline.")
@option("--output PAGE.html", "Write each query's two rankings, the worst loss first.", NEW_FILE)
@option(
    "--fail-if-worse",
    "Exit with 1 if a system is significantly worse than the baseline, with 3 if unjudged results "
    "leave that open, and with 2 after any error. It goes by ndcg@10, or by each -m.",
)
@option("--tolerance", "With --fail-if-worse: the mean loss that still passes.", default=0.0)
@option("--format style", "How to print.", formats.FORMATS, default="text")
@json_option
def compare(**settings: Any) -> None:
    """Say which system is better, and whether that lasts.

    `compare SNAPSHOT RUN...` estimates each run's scores, since clicks label only what the site's
    engine showed, and tests each run against the baseline. A difference that the unlabelled results
    could reverse stays open, until --judgments settle it.

    `compare RELEASE RUNS_DIR` does so for each snapshot, and adds the change over time.
    RUNS_DIR holds SNAPSHOT/runs/SYSTEM/run.txt, as `build` writes it.

    `compare QRELS RUN...` gives means with intervals. A judged topic that a run lacks counts as 0.
    QRELS may be a filled sheet of `sample`, by default for map, P@10 and ndcg@10.
    """
    try:
        style = take_format(settings)
        result = _compared(**settings)
        click.echo(grids.format_comparison(result, style))
        for table in grids.verdict_tables(result) if style in ("json", "csv") else ():
            click.echo(formats.text(table), err=True)
    except (Exception, KeyboardInterrupt) as error:
        if not settings["fail_if_worse"] or isinstance(error, click.UsageError):
            raise
        expected = isinstance(error, LongevalError | OSError)
        click.echo(f"Error: {error}" if expected else traceback.format_exc(), err=True)
        raise SystemExit(2) from error  # since for a gate, status 1 means worse
    if not isinstance(result, groups.Breakdown) and result.status:
        raise SystemExit(result.status)


def _compared(
    labels: Path, runs: tuple[Path, ...], by: str | None, labels_from: Path | None, **settings: Any
) -> grids.Compared:
    if not is_given("measures"):
        del settings["measures"]  # as a sample and a gate have defaults of their own
    if labels_from and (by is None or labels.is_dir()):
        raise click.UsageError("--labels-from needs --by, and a qrels file.")
    if labels.is_dir() and len(runs) == 1 and runs[0].is_dir():
        if by is None:
            return persistence.compare_release(labels, runs[0], **settings)
        return groups.compare_release_by(by, labels, runs[0], **settings)
    if folder := next(filter(Path.is_dir, runs), None):
        raise click.UsageError(
            f"{folder} is a folder. Name a snapshot or a qrels file, and run files, "
            "or else a release's folder and one folder of runs."
        )
    if settings["queries"] == "shared":
        raise click.UsageError("Shared queries need a release: compare RELEASE RUNS_DIR.")
    if settings["withheld"] and not labels.is_dir():
        raise click.UsageError("--withheld needs the folder of a release or a snapshot.")
    if by is None:
        return comparison.compare(labels, runs, **settings)
    return groups.compare_by(by, labels, runs, snapshot=labels_from, **settings)
