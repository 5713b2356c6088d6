"""train."""

from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from longeval_cli.cli.options import FILE, FILTER, FOLDER, NEW_FILE, database_option, option
from longeval_cli.cli.output import json_option, show
from longeval_cli.labels import trainer
from longeval_cli.labels.click_models import DEFAULT_MODEL, MODELS
from longeval_cli.labels.scores import CLICKS_ONLY
from longeval_cli.labels.trainer import DEFAULT_ENGINE, ENGINES, Training
from longeval_cli.selection.funnel import funnel_table
from longeval_cli.store.database import open_database
from longeval_cli.support.terminal import table

_RANKS_SHOWN = 10
_MODELS = dict.fromkeys(name for names in ENGINES.values() for name in names)
_ABOUT = [f"{name}: {(fit.__doc__ or name).splitlines()[0]}" for name, fit in MODELS.items()]
_ABOUT.append("ccm: The click chain model, with --engine clax.")
_SOURCES = {
    "assumed": "assumed to be 1/rank",
    "smoothed": "estimated, and smoothed towards 1/rank^{exponent:g}",
    "implied": "as the model implies",
}


@click.command()
@click.argument("snapshot_filter", metavar="[FILTER]", type=FILTER, required=False)
@option("--output", "The scores file (Parquet).", NEW_FILE, required=True)
@option("--model", " ".join(_ABOUT), _MODELS, default=DEFAULT_MODEL)
@option("--engine", "clax needs the extra of that name.", ENGINES, default=DEFAULT_ENGINE)
@option("--examination", "For pbm: a sheet of each rank and its known examination.", FILE)
@option("--compare", "Judge all models on the same held-out searches.")
@option("--from-export", "A folder of `export clicks`, in place of FILTER and a database.", FOLDER)
@json_option
@database_option
def train(output: Path, as_json: bool, from_export: Path | None, **choices: Any) -> None:
    """Fit a click model, and score every pair that was shown.

    A second fit leaves out a tenth of the sessions, and is judged on those.
    `export qrels` and `export snapshot` turn the scores into labels.
    """
    # Arrow and numpy then reuse each other's freed memory, which is both smaller and faster.
    pa.set_memory_pool(pa.system_memory_pool())
    snapshot_filter, database_url = choices.pop("snapshot_filter"), choices.pop("database_url")
    if from_export and not (snapshot_filter or database_url):
        result = trainer.train_from_export(from_export, output, **choices)
    elif snapshot_filter and not from_export:
        with open_database(database_url) as db:
            result = trainer.train(db, snapshot_filter, output, **choices)
    else:
        raise click.UsageError(
            "Name a FILTER, or else --from-export, which takes neither FILTER nor --database-url."
        )
    show(result, as_json, *_described(result, output))


def _described(result: Training, output: Path) -> Iterator[str]:
    model = result.model
    if result.funnel:
        yield funnel_table(result.funnel) + "\n"
    if held := result.held_out:
        header = (f"on {held.sessions:,} held-out searches", "log-likelihood", "perplexity")
        yield table(header, map(astuple, (*held.models, held.baseline)))
    elif model["name"] != CLICKS_ONLY:
        yield "There are too few sessions to hold some out."
    yield f"\nWrote {model['name']} scores for {result.pairs:,} pairs to {output}."
    if examination := model.get("examination"):
        curve = " ".join(f"{value:.2f}" for value in examination["curve"][:_RANKS_SHOWN])
        more = " ..." if len(examination["curve"]) > _RANKS_SHOWN else ""
        source = _SOURCES.get(examination["source"], examination["source"]).format(**examination)
        yield f"Examination by rank ({source}): {curve}{more}"
    if "stop_after_click" in model:
        yield f"Chance that a click ends the search: {model['stop_after_click']:.2f}"
    if onward := model.get("perseverance"):
        yield f"Chance to read on otherwise ({onward['source']}): {onward['value']:.2f}"
    if "raised_pairs" in model:
        yield f"Pairs whose grade the strong signals raise: {model['raised_pairs']:,}"
    if "levels" in model:
        levels = zip(model["levels"], model["shares"], strict=True)
        listed = ", ".join(f"{level:.3f} ({share:.0%} of pairs)" for level, share in levels)
        yield f"Levels of attraction: {listed}"
