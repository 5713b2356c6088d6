"""Fitting a click model to a selection, judging it on held-out sessions, and keeping its scores."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import AnyFilter, as_filter
from longeval_cli.labels.browsing import Sessions
from longeval_cli.labels.click_export import Export
from longeval_cli.labels.click_models import (
    DEFAULT_MODEL,
    MODELS,
    ClickModel,
    fit_pbm,
    read_examination,
)
from longeval_cli.labels.scores import CLICKS_ONLY, scores_bytes, scores_path, to_save
from longeval_cli.labels.shrinkage import with_strong_signals
from longeval_cli.selection.counts import FOLDS, Counts, with_pairs
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.store.results import StoredRun, write_run
from longeval_cli.support.arrays import Reals
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json, fingerprint, write_bytes
from longeval_cli.support.plugins import require
from longeval_cli.support.terminal import logger, notice

CLAX_MODELS = ("pbm", "dctr", "cm", "dcm", "sdbn", "ubm", "dbn", "ccm")
ENGINES = {"native": tuple(MODELS), "clax": CLAX_MODELS}  # and the models of each
DEFAULT_ENGINE = "native"

Curve = tuple[float, ...]  # examination by rank, from 1; () if it is not known

_WITHOUT_SAMPLE = {"dctr", "coec", "cm", "pbm", "ubm"}  # these read no whole sessions
_SUREST = 1e-6  # so that a click which a model rules out has a finite cost
_AMPLE_CELLS = 300_000  # to tell a model from the baseline
_AMPLE_CELLS_TO_COMPARE = 2_000_000  # models differ from each other far less


@dataclass(frozen=True)
class Prediction:
    """Per shown result, given the clicks above it. Perplexity is exp(-log_likelihood)."""

    model: str
    log_likelihood: float
    perplexity: float


@dataclass(frozen=True)
class HeldOut:
    sessions: int
    baseline: Prediction
    models: list[Prediction]  # the best first


@dataclass(frozen=True)
class Training:
    run: str | None  # its key in the database
    funnel: tuple[Remaining, ...]
    model: Json  # the name, and what was fitted or assumed
    pairs: int
    held_out: HeldOut | None  # None if it was not asked for, or the log is too small


def train(
    db: Database | Path,
    snapshot_filter: AnyFilter | None,
    output: Path | str,
    *,
    model: str = DEFAULT_MODEL,
    engine: str = DEFAULT_ENGINE,
    check: bool = True,
    compare: bool = False,
    examination: Path | str | None = None,
) -> Training:
    """Fit `model` to what the filter selects, store the run, and write the scores file.

    `check` also judges the model on held-out sessions, and `compare` all models of the engine.
    The scores come from all sessions either way. `examination` is a sheet of known position bias.
    A click export in place of `db` is its own selection, takes no filter, and stores no run.
    """
    _model_named(model, engine)  # these fail before the slow part
    output, known = scores_path(output), known_examination(examination, model, engine)
    if isinstance(db, Path) and snapshot_filter is None:
        if not numbers((summary := Export(db).summary).counts.cells["clicks"]).any():
            raise InputError(f"{db} holds no click. Check the `click_types` of its filter.")
    elif isinstance(db, Database) and snapshot_filter is not None:
        summary = summarize(db, rules := as_filter(snapshot_filter), need_clicks=True)
    else:
        raise InputError("Train on an open database with a filter, or on an export without one.")
    held_out, key, pairs = None, None, len(summary.counts.pairs)
    if (check or compare) and summary.ranked:
        names = ENGINES[engine] if compare else (model,)
        models = {name: _model_named(name, engine, known) for name in names}
        ample = _AMPLE_CELLS_TO_COMPARE if compare else _AMPLE_CELLS
        held_out = cross_check(thinned(summary.counts, ample), models)
    # Columns in one piece are not copied each time that numpy reads them. The sample is largest.
    slim = {name: getattr(summary.counts, name).combine_chunks() for name in ("pairs", "cells")}
    if engine == "native" and model in _WITHOUT_SAMPLE:
        slim["sample"] = summary.counts.sample.schema.empty_table()
    summary = replace(summary, counts=replace(summary.counts, **slim))
    pa.default_memory_pool().release_unused()
    fitted, content = fit_scores(summary, model, engine, known)
    with write_bytes(output) as stream:
        stream.write(content)
        if isinstance(db, Database):
            name = rules.snapshot
            key = fingerprint(name, summary.selection, summary.digest, model, engine, *known)
            details = {"digest": summary.digest, "selection": summary.selection, "model": fitted}
            write_run(db, StoredRun(key, name, fitted["name"], pairs), details, content)
    return Training(key, summary.funnel, fitted, pairs, held_out)


def train_from_export(folder: Path | str, output: Path | str, **keywords: Any) -> Training:
    """`train`, with its keywords, on a folder that `export clicks` wrote."""
    return train(Path(folder), None, output, **keywords)


def fit_scores(
    summary: Summary, model: str = DEFAULT_MODEL, engine: str = DEFAULT_ENGINE, known: Curve = ()
) -> tuple[Json, bytes]:
    """What was fitted, and the scores file. Without rankings there is nothing to fit."""
    if summary.ranked:
        fit = _model_named(model, engine, known)(summary.counts)
        columns, parameters = to_save(with_strong_signals(fit, summary))
        fitted = {"name": model, "engine": engine, **parameters}
    else:
        notice("The log has no rankings, so it can give only any-click labels.")
        clicks = numbers(summary.counts.cells["clicks"])
        searches = numbers(summary.queries["searches"].take(summary.counts.pairs["query"]))
        columns = {"score": clicks / searches, "clicks": clicks}
        fitted = {"name": CLICKS_ONLY, "engine": "native"}
    return fitted, scores_bytes(summary, columns, fitted)


def check_names(model: str, engine: str) -> None:
    """Refuse an unknown engine, and a model that the engine does not have."""
    if engine not in ENGINES:
        raise InputError(f"There is no engine {engine!r}. {one_of(engine, ENGINES)}")
    if not (owners := [name for name, models in ENGINES.items() if model in models]):
        raise InputError(f"There is no click model {model!r}. {one_of(model, ENGINES[engine])}")
    if engine not in owners:
        other = owners[0]
        raise InputError(f"Only the {other} engine has the model {model}. Use --engine {other}.")


def known_examination(path: Path | str | None, model: str, engine: str) -> Curve:
    """The curve in that sheet, or () without one."""
    if path is not None and (model, engine) != ("pbm", "native"):
        raise InputError(
            f"A known examination is for the model pbm of the native engine, not {model} of "
            f"{engine}. Choose that model, or leave out the examination."
        )
    return () if path is None else read_examination(path)


def _model_named(model: str, engine: str, known: Curve = ()) -> ClickModel:
    check_names(model, engine)
    if engine == "native":
        return partial(fit_pbm, known=known) if model == "pbm" else MODELS[model]
    require("clax", extra="clax")
    return partial(import_module("longeval_cli.labels.clax_engine").fit_clax, model=model)


def thinned(counts: Counts, cells: int) -> Counts:
    """Every nth query of a large log, with all its sessions. Their order is that of a hash."""
    step = len(counts.cells) // cells + 1
    query = np.arange(numbers(counts.pairs["query"])[-1] + 1)
    return counts if step == 1 else counts.renumbered(np.where(query % step == 0, query, -1))


def split(counts: Counts) -> tuple[Counts, Sessions] | None:
    """The counts without a tenth of the sessions, and that tenth, where a pair new to it is -1.

    None unless some sessions are held out, and the rest has a click.
    """
    query, held = numbers(counts.sample["query"]), numbers(counts.sample["draw"]) % FOLDS == 0
    cells = counts.cells.filter(~numbers(counts.cells["held_out"]))
    if held.all() or not held.any() or not numbers(cells["clicks"]).any():
        return None
    pair, known = numbers(cells["pair"]), np.zeros(len(counts.pairs), bool)
    known[pair] = True
    new_pair = np.where(known, np.cumsum(known, dtype=np.int32) - 1, -1)
    pairs, cells = counts.pairs.filter(known), cells.set_column(0, "pair", [new_pair[pair]])
    # For the weights of `Sessions`. Those left of a query that outgrew the sample are an estimate.
    logged = np.bincount(numbers(counts.volume["query"]), numbers(counts.volume["sessions"]))
    left = logged * np.bincount(query, ~held) // np.maximum(np.bincount(query), 1)
    volume = pa.table({"query": np.arange(len(left)), "sessions": left})
    training = Counts(pairs, cells, with_pairs(counts.sample.filter(~held), new_pair), volume)
    sessions = Sessions.of(counts, held)
    return training, replace(sessions, pair=new_pair[sessions.pair])


def cross_check(counts: Counts, models: dict[str, ClickModel]) -> HeldOut | None:
    """How well the models, and one click rate per rank, predict sessions that are new to them."""
    if (parts := split(counts)) is None:
        return None
    training, sessions = parts

    def judged(name: str, chance: Reals) -> Prediction:
        outcome = np.maximum(np.where(sessions.clicked, chance, 1 - chance), _SUREST)
        total = (np.add.reduceat(np.log(outcome), sessions.starts) * sessions.weight).sum()
        mean = float(total / (sessions.length * sessions.weight).sum())
        return Prediction(name, mean, float(np.exp(-mean)))

    def predicted(name: str) -> Prediction:
        fit = models[name](training)
        return judged(name, fit.browsing.predict_any(sessions, fit.evidence["mean_rank"]))

    logger.addFilter(mute := lambda _: False)  # the fit to all sessions says what was assumed
    try:
        ranked = sorted(map(predicted, models), key=lambda each: each.perplexity)
    finally:
        logger.removeFilter(mute)
    _, rank, _, _, impressions, clicks = map(numbers, training.cells.columns)
    clicks, shown = np.bincount(rank - 1, clicks), np.bincount(rank - 1, impressions)
    rate = (clicks + (clicks.sum() + 1) / (shown.sum() + 2)) / (shown + 1)
    baseline = judged("rank only", rate.take(sessions.rank - 1, mode="clip"))
    return HeldOut(len(sessions.length), baseline, ranked)
