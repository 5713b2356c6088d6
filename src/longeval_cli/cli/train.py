"""train."""

from collections.abc import Iterator
from pathlib import Path

import click

from longeval_cli.cli.options import NEW_FILE, filter_argument, with_database
from longeval_cli.cli.output import json_option, show
from longeval_cli.config.filters import Filter
from longeval_cli.files import Json
from longeval_cli.labels import training
from longeval_cli.labels.models import DEFAULT_MODEL, MODELS
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.store.database import Database

_RANKS_SHOWN = 10


@click.command()
@filter_argument
@click.option("--output", required=True, type=NEW_FILE, help="The scores file (Parquet).")
@click.option(
    "--model",
    type=click.Choice(MODELS),
    default=DEFAULT_MODEL,
    help=" ".join(
        f"{name}: {(fit.__doc__ or name).splitlines()[0]}" for name, fit in MODELS.items()
    ),
)
@json_option
@with_database
def train(db: Database, snapshot_filter: Filter, output: Path, model: str, as_json: bool) -> None:
    """Fit a click model, and score every pair that was shown.

    `export qrels` and `export snapshot` turn the scores into labels.
    """
    result = training.train(db, snapshot_filter, output, model=model)
    done = f"\nWrote {model} scores for {result.pairs:,} pairs to {output}."
    show(result, as_json, funnel_table(result.funnel), done, *_fitted(result.model))


def _fitted(model: Json) -> Iterator[str]:
    if examination := model.get("examination"):
        curve = " ".join(f"{value:.2f}" for value in examination["curve"][:_RANKS_SHOWN])
        more = " ..." if len(examination["curve"]) > _RANKS_SHOWN else ""
        source = {
            "assumed": "assumed to be 1/rank",
            "smoothed": f"estimated, and smoothed towards 1/rank^{examination['exponent']:g}",
            "estimated": "estimated",
        }[examination["source"]]
        yield f"Examination by rank ({source}): {curve}{more}"
    if "levels" in model:
        levels = zip(model["levels"], model["shares"], strict=True)
        listed = ", ".join(f"{level:.3f} ({share:.0%} of pairs)" for level, share in levels)
        yield f"Levels of attraction: {listed}"
