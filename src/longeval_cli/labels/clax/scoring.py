"""The scores file for a CLAX model that the user trained."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from longeval_cli.labels.clax.batches import LEAST_EXAMINED, Batch
from longeval_cli.labels.clax.ids import QueryDocIdMap
from longeval_cli.labels.clax.loaders import Loader
from longeval_cli.labels.gate import gate_columns
from longeval_cli.labels.scores import scores_bytes
from longeval_cli.support.columns import Floats
from longeval_cli.support.errors import InputError
from longeval_cli.support.extras import require
from longeval_cli.support.files import is_gzip, write_bytes

_SESSIONS_AT_ONCE = 32_768


def write_clax_scores(model: Any, ids: QueryDocIdMap, loader: Loader, output: Path | str) -> None:
    """Score the pairs of both loaders, given either one. `ids` is the map that `model` learnt.

    A pair's score is the mean of exp(`model.predict_relevance`) over its showings. The file also
    says how often the model takes each pair to be examined, if it can tell.
    """
    if is_gzip(output := Path(output)):
        raise InputError(f"{output}: a scores file is compressed already. Name it *.parquet.")
    summary = loader.summary
    if ids != QueryDocIdMap.of(summary):
        raise InputError(
            "The id map is of other sessions than the loader, so the model's scores would go to "
            "the wrong pairs. Load the sessions that it was trained on, or train it again."
        )
    sums = _sums(model, loader, len(ids))
    scored = sums["shown"] > 0  # the others lie below `max_positions`
    sums = {name: values[scored] for name, values in sums.items()}
    if not all(np.isfinite(values).all() for values in sums.values()):
        raise InputError(
            f"The model predicts NaN. It needs query_doc_pairs={len(ids)} and as many positions as "
            "the loader has; if it has those, its training diverged."
        )
    shown = sums["shown"]
    columns: dict[str, Any] = {
        "score": sums["relevance"] / shown,
        "query_sessions": shown.astype(np.int32),
        "clicks": sums["clicks"].astype(np.int32),
        "mean_rank": sums["rank"] / shown,
    }
    if "examined" in sums:
        columns["examinations"] = sums["examined"].clip(shown * LEAST_EXAMINED, shown)
    columns |= {name: flags[scored] for name, flags in gate_columns(summary).items()}
    table = ids.pairs.filter(scored)
    for name, values in columns.items():
        table = table.append_column(name, [values])
    described = {"name": getattr(model, "name", type(model).__name__).lower(), "engine": "user"}
    content = scores_bytes(
        [table], digest=summary.digest, selection=summary.selection, model=described
    )
    with write_bytes(output) as stream:
        stream.write(content)


def _sums(model: Any, loader: Loader, pairs: int) -> dict[str, Floats]:
    clax, nnx = require("clax", extra="clax"), require("flax.nnx", extra="clax")

    def predict(model: Any, batch: Batch) -> dict[str, Any]:
        logs = {"relevance": model.predict_relevance(batch | {"labels": batch["clicks"]})}
        if isinstance(model, clax.DocumentCTRModel) or hasattr(model, "attraction"):
            attraction = model.attraction if hasattr(model, "attraction") else model.ctr
            # The cascade model rules out a second click, which is evidence all the same.
            cascade = isinstance(model, clax.CascadeModel)
            click = model.predict_clicks if cascade else model.predict_conditional_clicks
            logs["examined"] = click(batch) - attraction.log_prob(batch)
        return logs

    compiled = nnx.jit(predict)
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(pairs))
    halves = (replace(loader, batch_size=_SESSIONS_AT_ONCE, validates=v) for v in (False, True))
    for batch in chain(*halves):
        real = batch["mask"]
        logs = compiled(model, batch)
        values = {name: np.exp(np.asarray(log, np.float64)[real]) for name, log in logs.items()}
        values |= {
            "shown": real[real],
            "clicks": batch["clicks"][real],
            "rank": batch["positions"][real],
        }
        for name, each in values.items():
            sums[name] += np.bincount(batch["query_doc_ids"][real] - 1, each, pairs)
    return sums
