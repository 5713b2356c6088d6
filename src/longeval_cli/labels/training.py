"""Fitting a click model to a selection, and keeping its scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from longeval_cli.config.filters import Filter
from longeval_cli.labels.clax import CLAX_MODELS
from longeval_cli.labels.exported import summary_of_export
from longeval_cli.labels.gate import gate_columns
from longeval_cli.labels.held_out import (
    AMPLE_CELLS,
    AMPLE_CELLS_TO_COMPARE,
    Prediction,
    split,
    thinned,
)
from longeval_cli.labels.models import DEFAULT_MODEL, MODELS, WITHOUT_SAMPLE
from longeval_cli.labels.models.base import ClickModel, Fit
from longeval_cli.labels.models.examination import read_examination
from longeval_cli.labels.models.pbm import fit_pbm
from longeval_cli.labels.saved import to_save
from longeval_cli.labels.scores import CLICKS_ONLY, scores_bytes
from longeval_cli.labels.signals import with_strong_signals
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.store.results import StoredRun, write_run
from longeval_cli.support.columns import numbers
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.extras import require
from longeval_cli.support.files import Json, fingerprint, is_gzip, write_bytes
from longeval_cli.support.progress import notice

ENGINES = {"native": tuple(MODELS), "clax": CLAX_MODELS}  # and the models of each
DEFAULT_ENGINE = "native"

Curve = tuple[float, ...]  # examination by rank, from 1; () if it is not known

_ROW_GROUP = 131_072  # query ids are spelt out for only this many rows at once


@dataclass(frozen=True)
class HeldOut:
    sessions: int
    baseline: Prediction
    models: list[Prediction]  # the best first


@dataclass(frozen=True)
class Training:
    run: str | None  # its key in the database
    funnel: tuple[Step, ...]
    model: Json  # the name, and what was fitted or assumed
    pairs: int
    held_out: HeldOut | None  # None if it was not asked for, or the log is too small


def train(
    db: Database,
    snapshot_filter: Filter,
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
    """
    _check_request(output := Path(output), model, engine)
    known = known_examination(examination, model, engine)
    summary = summarize(db, snapshot_filter, need_clicks=True)
    judged = (check or compare) and summary.ranked
    held_out = _held_out(summary, model, engine, compare, known) if judged else None
    summary = _slimmed(summary, model, engine)
    pa.default_memory_pool().release_unused()
    fitted, content = fit_scores(summary, model, engine, known)
    inputs = (summary.selection, summary.digest, model, engine, *known)
    key = fingerprint(snapshot_filter.snapshot, *inputs)
    run = StoredRun(key, snapshot_filter.snapshot, fitted["name"], summary.counts.pairs.num_rows)
    details = {"digest": summary.digest, "selection": summary.selection, "model": fitted}
    with write_bytes(output) as stream:
        stream.write(content)
        write_run(db, run, details, content)
    return Training(key, summary.funnel, fitted, run.pairs, held_out)


def train_from_export(
    folder: Path | str,
    output: Path | str,
    *,
    model: str = DEFAULT_MODEL,
    engine: str = DEFAULT_ENGINE,
    check: bool = True,
    compare: bool = False,
    examination: Path | str | None = None,
) -> Training:
    """`train` on a folder that `export clicks` wrote, with no database."""
    _check_request(output := Path(output), model, engine)
    known = known_examination(examination, model, engine)
    summary = summary_of_export(folder)
    if not numbers(summary.counts.cells["clicks"]).any():
        raise InputError(f"{folder} holds no click. Check the `click_types` of its filter.")
    held_out = _held_out(summary, model, engine, compare, known) if check or compare else None
    fitted, content = fit_scores(summary, model, engine, known)
    with write_bytes(output) as stream:
        stream.write(content)
    return Training(None, summary.funnel, fitted, summary.counts.pairs.num_rows, held_out)


def fit_scores(
    summary: Summary, model: str = DEFAULT_MODEL, engine: str = DEFAULT_ENGINE, known: Curve = ()
) -> tuple[Json, bytes]:
    """What was fitted, and the scores file. Without rankings there is nothing to fit."""
    if not summary.ranked:
        notice("The log has no rankings, so it can give only any-click labels.")
        clicks = numbers(summary.counts.cells["clicks"])
        searches = numbers(summary.queries["searches"].take(summary.counts.pairs["query"]))
        return scores_of(summary, Fit(clicks / searches, {"clicks": clicks}), CLICKS_ONLY, "native")
    return scores_of(summary, _model_named(model, engine, known)(summary.counts), model, engine)


def scores_of(summary: Summary, fit: Fit, model: str, engine: str) -> tuple[Json, bytes]:
    """What was fitted, and the scores file, with its rows in the order of the ids."""
    fit = with_strong_signals(fit, summary)
    columns, saved = to_save(fit)
    fitted = {"name": model, "engine": engine, **fit.parameters, **saved}
    scored = {"doc_id": summary.counts.pairs["doc_id"], "score": fit.score, **fit.evidence}
    table = pa.table({**scored, **columns, **gate_columns(summary)})
    return fitted, scores_bytes(
        _row_groups(summary, table),
        digest=summary.digest,
        selection=summary.selection,
        model=fitted,
    )


def check_names(model: str, engine: str) -> None:
    """Refuse an unknown engine, and a model that the engine does not have."""
    if engine not in ENGINES:
        raise InputError(f"There is no engine {engine!r}. {one_of(engine, ENGINES)}")
    if model in ENGINES[engine]:
        return
    for other, models in ENGINES.items():
        if model in models:
            raise InputError(
                f"Only the {other} engine has the model {model}. "
                f"Use --engine {other}, or `engine: {other}` in a collection file."
            )
    raise InputError(f"There is no click model {model!r}. {one_of(model, ENGINES[engine])}")


def known_examination(path: Path | str | None, model: str, engine: str) -> Curve:
    """The curve in that sheet, or () without one."""
    if path is None:
        return ()
    if (model, engine) != ("pbm", "native"):
        raise InputError(
            f"A known examination is for the model pbm of the native engine, not {model} of "
            f"{engine}. Choose that model, or leave out the examination."
        )
    return read_examination(path)


def _check_request(output: Path, model: str, engine: str) -> None:
    """Before the slow part."""
    _model_named(model, engine)
    if is_gzip(output):
        raise InputError(f"{output}: a scores file is compressed already. Name it *.parquet.")


def _model_named(model: str, engine: str, known: Curve = ()) -> ClickModel:
    check_names(model, engine)
    if engine == "native":
        return partial(fit_pbm, known=known) if model == "pbm" else MODELS[model]
    require("clax", extra="clax")
    return partial(import_module("longeval_cli.labels.clax.engine").fit_clax, model=model)


def _slimmed(summary: Summary, model: str, engine: str) -> Summary:
    """Without the sample, the largest part, if the model needs none. Columns that are in one
    piece are not copied each time that numpy reads them."""
    counts = summary.counts
    if engine == "native" and model in WITHOUT_SAMPLE:
        counts = replace(counts, sample=counts.sample.schema.empty_table())
    pairs, cells = counts.pairs.combine_chunks(), counts.cells.combine_chunks()
    return replace(summary, counts=replace(counts, pairs=pairs, cells=cells))


def _held_out(
    summary: Summary, model: str, engine: str, compare: bool, known: Curve
) -> HeldOut | None:
    ample = AMPLE_CELLS_TO_COMPARE if compare else AMPLE_CELLS
    if (parts := split(thinned(summary.counts, ample))) is None:
        return None
    names = ENGINES[engine] if compare else (model,)
    checked = [parts.check(name, _model_named(name, engine, known)) for name in names]
    checked.sort(key=lambda each: each.perplexity)
    return HeldOut(len(parts.held_out.length), parts.baseline(), checked)


def _row_groups(summary: Summary, table: pa.Table) -> Iterator[pa.Table]:
    query = summary.counts.pairs["query"]
    for start in range(0, table.num_rows, _ROW_GROUP):
        query_id = summary.queries["query_id"].take(query.slice(start, _ROW_GROUP))
        # Where Parquet's pages end depends on the chunks, and the bytes must not.
        yield table.slice(start, _ROW_GROUP).add_column(0, "query_id", query_id).combine_chunks()
