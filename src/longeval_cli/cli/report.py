"""The `report` command."""

from pathlib import Path

import click

from longeval_cli.analysis.report import write_report
from longeval_cli.cli.options import FOLDER, NEW_FILE
from longeval_cli.progress import logger


@click.command()
@click.argument("release", metavar="RELEASE|SNAPSHOT", type=FOLDER)
@click.option(
    "--runs",
    metavar="RUNS_DIR",
    type=FOLDER,
    help="Score the runs in RUNS_DIR/SNAPSHOT/runs/SYSTEM/run.txt, where `build` writes them.",
)
@click.option("--output", default="report.html", type=NEW_FILE, help="The page to write.")
def report(release: Path, runs: Path | None, output: Path) -> None:
    """Write one HTML page about a release, fit to publish with it.

    The page needs no network, and shows nothing that is derived from withheld qrels.
    """
    write_report(release, output, runs=runs)
    logger.info(f"The report is in {output}.")
