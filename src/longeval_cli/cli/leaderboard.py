"""The `leaderboard` command."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.analysis import leaderboard as ranking
from longeval_cli.analysis.report.leaderboard import format_leaderboard, write_leaderboard
from longeval_cli.analysis.significance import Significance
from longeval_cli.cli.compare import compare
from longeval_cli.cli.options import FOLDER, NEW_FOLDER

_TESTING = vars(Significance())
_SHARED = {*_TESTING, "judgments", "model_grades", "holes", "level", "withheld", "style", "as_json"}


@click.command(params=[option for option in compare.params if option.name in _SHARED])
@click.argument("release", type=FOLDER)
@click.argument("submissions", type=click.Path(exists=True, path_type=Path))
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
    click.echo(format_leaderboard(result, "json" if as_json else style))
    failed = [each for each in result.submissions if each.errors]
    total = len(result.submissions)
    click.echo(f"\nSubmissions that pass: {total - len(failed):,} of {total:,}.", err=True)
    if output:
        write_leaderboard(result, output)
        click.echo(f"Wrote {output / 'leaderboard.html'} and {output / 'findings'}.", err=True)
    else:
        for each in failed:
            click.echo(f"Note: {each.name}: {each.fault}", err=True)
        if any(each.findings for each in result.submissions):
            click.echo("For all findings, add: --output DIR", err=True)
    raise SystemExit(int(len(failed) == total))
