"""build."""

from pathlib import Path
from typing import Any

import click

from longeval_cli.analysis.report.standings import ESTIMATE
from longeval_cli.cli.options import FILE, NEW_FOLDER
from longeval_cli.cli.output import json_option, show
from longeval_cli.pipeline import building
from longeval_cli.pipeline.assessment import MEASURES, BuiltSnapshot
from longeval_cli.support import layout


@click.command()
@click.argument("collection", type=FILE)
@click.option("--output", required=True, type=NEW_FOLDER, help="The folder to build in.")
@click.option(
    "--database-url",
    metavar="URL",
    envvar="LONGEVAL_DATABASE_URL",
    help="[default: $LONGEVAL_DATABASE_URL, else a database in OUTPUT/private]",
)
@click.option("--spark-master", metavar="URL", help="Aggregate the logs on this Spark master.")
@click.option(
    "--refresh",
    metavar="NAME",
    multiple=True,
    help="Give this draft the source's documents as they are now. Can be repeated.",
)
@json_option
def build(collection: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Run every stage for every snapshot of a collection file, score the baselines, and report.

    Run again, it redoes only what changed, and never a published snapshot. A query
    without results scores 0.
    """
    built = building.build(collection, output, **options)
    sizes = [
        (s.snapshot, _state(s), s.queries, s.qrels_pairs, s.documents) for s in built.snapshots
    ]
    scores = [
        (snapshot.snapshot, model, estimate, *snapshot.scores[model].values())
        for snapshot in built.snapshots
        for model, estimate in snapshot.estimates.items()
    ]
    show(
        built,
        as_json,
        "" if built.redone else "Nothing has changed.",
        "\n" + layout.table(("snapshot", "state", "queries", "labels", "documents"), sizes, left=2),
        "\n" + layout.table(("snapshot", "baseline", ESTIMATE, *MEASURES), scores, left=2),
        "Ordered by the estimate, which is provisional without judgments." if scores else "",
        *(_verdict(snapshot) for snapshot in built.snapshots if len(snapshot.scores) > 1),
        f"\nThe release is in {built.release}, and a page about it in {built.report}.",
        f"Do not publish {output / 'private'}.",
    )


def _state(built: BuiltSnapshot) -> str:
    state = "published" if built.published else "draft"
    state += f" v{built.version}" if built.version > 1 else ""
    return f"{state}, to revise" if built.published and built.corrections else state


def _verdict(built: BuiltSnapshot) -> str:
    if built.settle:
        return f"{built.snapshot}: which is best is open. To settle it, judge:\n  {built.settle}"
    return f"{built.snapshot}: {f'{built.best} is best' if built.best else 'no clear lead'}."
