"""Compare our PBM and DBN with CLAX's stock Trainer: held-out log-likelihood, and CPU time.

Both train on the same nine sessions in ten. The log-likelihood is the mean, over all results of the
other sessions, of the log probability of the click or skip, given the clicks above it. Reading the
sessions and importing the libraries is not timed. The log must show ranks up to 10 only.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import clax
import numpy as np
import optax
from flax import nnx
from timing import CLI, log_options, measure, simulated_log

from longeval_cli import loaders_from_file
from longeval_cli.labels.browsing import Sessions
from longeval_cli.labels.click_export import Export
from longeval_cli.labels.click_models import MODELS
from longeval_cli.labels.trainer import split
from longeval_cli.selection.counts import FOLDS, QuerySessions, count_all

RANKS = 10


def log_likelihood(chance: np.ndarray, clicked: np.ndarray) -> float:
    return float(np.log(np.where(clicked, chance, 1 - chance)).mean())


def stock_trainer(name: str, pairs: int, train: list, validation: list) -> tuple[float, float, int]:
    """CLAX's defaults, with the optimiser of its README: (CPU s, log-likelihood, epochs)."""
    sizes = {"query_doc_pairs": pairs, "rngs": nnx.Rngs(0)}
    if name == "pbm":
        model = clax.PositionBasedModel(positions=RANKS, **sizes)
    else:
        model = clax.DynamicBayesianNetwork(**sizes)
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        epochs = clax.Trainer(optax.adamw(0.003)).train(model, train, validation)
    seconds = time.process_time() - start
    predict = nnx.jit(lambda model, batch: model.predict_conditional_clicks(batch))
    logs = np.concatenate([np.asarray(predict(model, b), float)[b["mask"]] for b in validation])
    return seconds, log_likelihood(np.exp(logs), items(validation, "clicks") > 0), len(epochs)


def items(batches: list, name: str) -> np.ndarray:
    return np.concatenate([batch[name][batch["mask"]] for batch in batches])


def in_the_loaders_folds(batches: list[QuerySessions]) -> Iterator[QuerySessions]:
    """The loaders hold out by place in the export, and our models by the last digit of a draw."""
    done = 0
    for batch in batches:
        fold = (done + np.arange(len(batch.draw))) % FOLDS
        yield replace(batch, draw=batch.draw - batch.draw % FOLDS + fold)
        done += len(batch.draw)


def benchmark(export: Path) -> None:
    ids, *loaders = loaders_from_file(export, holdout=FOLDS, max_positions=RANKS)
    train, validation = map(list, loaders)
    batches = list(Export(export).sessions())
    start = time.process_time()
    counts = count_all(in_the_loaders_folds(batches))
    counting = time.process_time() - start
    training = split(counts)[0]
    if training.cells["impressions"].to_numpy().sum() != len(items(train, "mask")):
        sys.exit(f"The log shows ranks below {RANKS}, so the two would not train on the same.")

    trained = np.isin(np.arange(len(ids)), items(train, "query_doc_ids") - 1)
    pair = np.where(trained, np.cumsum(trained) - 1, -1)[items(validation, "query_doc_ids") - 1]
    length = np.concatenate([batch["n"] for batch in validation]).astype(np.int64)
    clicked = items(validation, "clicks") > 0
    held_out = Sessions(length, np.ones(len(length)), pair, items(validation, "positions"), clicked)

    print(f"{loaders[0].size:,} sessions train and {len(length):,} validate; {len(ids):,} pairs.")
    print(f"Reducing the sessions to counts, once for all our models: {counting:.1f} CPU s.")
    print("               CPU s  log-likelihood")
    for name in ("pbm", "dbn"):
        start = time.process_time()
        fit = MODELS[name](training)
        ours = time.process_time() - start
        chance = fit.browsing.predict_any(held_out, fit.evidence["mean_rank"])
        print(f"{name}, ours {ours:10.1f}{log_likelihood(chance, clicked):16.5f}", flush=True)
        theirs, reached, epochs = stock_trainer(name, len(ids), train, validation)
        print(f"{name}, CLAX {theirs:10.1f}{reached:16.5f}  ({epochs} epochs)")
        print(
            f"  1/{theirs / ours:.0f} of its time; 1/{theirs / (ours + counting):.0f} with counting"
        )


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, parents=[log_options()]).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        log, snapshot_filter = simulated_log(options, scratch)
        for arguments in (
            ["import", log, "--parser", "longeval"],
            ["classify", "--filter", snapshot_filter],
            ["export", "clicks", scratch / "clicks", "--filter", snapshot_filter],
        ):
            measure([CLI, *arguments, "--database-url", f"sqlite:///{scratch}/log.sqlite3"])
        benchmark(scratch / "clicks")


if __name__ == "__main__":
    main()
