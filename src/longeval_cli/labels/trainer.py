"""Fitting a click model to a selection, judging it on held-out sessions, and keeping its scores."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import AnyFilter, as_filter
from longeval_cli.labels.clax import CLAX_MODELS
from longeval_cli.labels.click_export import read_export
from longeval_cli.labels.models import DEFAULT_MODEL, MODELS, WITHOUT_SAMPLE
from longeval_cli.labels.models.base import ClickModel, Fit, Sessions, clipped
from longeval_cli.labels.models.examination import fit_pbm, read_examination
from longeval_cli.labels.scores import (
    CLICK_SCORE,
    CLICKS_ONLY,
    RAISED,
    gate_columns,
    scores_bytes,
    scores_path,
    to_save,
)
from longeval_cli.labels.shrinkage import fit_factors
from longeval_cli.selection.counts import FOLDS, Counts, with_pairs
from longeval_cli.selection.funnel import Remaining
from longeval_cli.selection.people import SIGNALS
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.store.results import StoredRun, write_run
from longeval_cli.support.columns import Floats, Ints, numbers, total_by
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json, fingerprint, write_bytes
from longeval_cli.support.plugins import require
from longeval_cli.support.terminal import logger, notice

# Strong signals: what people did after a click reorders the scores, and raises grades.
# The chance that a clicker gives a signal is a power of the pair's click score, times a factor for
# its query, times a factor of its own. The log decides the power and how much the factors vary, so
# the fewer signals there are, the closer the order stays to that of the clicks.

# All equally likely beforehand. None is near 0: clicks tell of relevance even where they do not
# predict the signal.
_POWERS = np.linspace(1 / 3, 1, 21)
_LEAST_USERS = 2  # on a pair, for its grade to rise


def with_strong_signals(fit: Fit, summary: Summary) -> Fit:
    """Labels come from `CLICK_SCORE` and `RAISED`, since one person can move `score`."""
    pairs, least = summary.counts.pairs, summary.min_users
    named = {name: each for name, each in SIGNALS.items() if each[0] in pairs.column_names}
    if not named:
        return fit
    score, raised = fit.score, np.zeros(len(pairs), bool)
    for signal, columns in named.items():
        tried, gave, on_query = (numbers(pairs[name]) for name in columns)
        if not gave.any():
            notice(f"No selected click meets `strong: {signal}`, so that changes nothing.")
            continue
        share = gave.sum() / tried.sum()
        raised |= (on_query >= least) & (gave >= min(least, _LEAST_USERS)) & (gave > share * tried)
        chance = _chance(score, tried, gave, numbers(pairs["query"]))
        # The same values in a new order, so they keep the scale of the click model.
        score = np.interp(chance, np.sort(chance), np.sort(score))
    evidence = {**fit.evidence, CLICK_SCORE: fit.score, RAISED: raised}
    # Manifests publish the parameters, so the site's conversion rate is not among them.
    parameters = fit.parameters | {"raised_pairs": int(raised.sum())}
    return replace(fit, score=score, evidence=evidence, parameters=parameters)


def _chance(score: Floats, tried: Ints, gave: Ints, query: Ints) -> Floats:
    """The posterior mean of each pair's chance."""
    some = tried > 0
    score = np.maximum(score, 1e-9)
    logs, total = np.log(score[some]), gave.sum()
    exposure = np.array([(tried[some] * np.exp(power * logs)).sum() for power in _POWERS])
    likelihood = _POWERS * (gave[some] * logs).sum() - total * np.log(exposure)
    power = float(np.average(_POWERS, weights=np.exp(likelihood - likelihood.max())))
    typical = score**power * total / (tried * score**power).sum()
    factors = fit_factors(gave[some], (typical * tried)[some], tried[some], query[some])
    of_query = np.ones(query.max() + 1)
    of_query[query[some]] = factors.query
    prior, shape = typical * of_query[query], 1 / factors.pair_variance
    chance: Floats = prior * (shape + gave) / (shape + prior * tried)
    return chance


# How well a model predicts the clicks of sessions that it was not fitted to.

BASELINE = "rank only"

_SUREST = 1e-6  # so that a click which a model rules out has a finite cost
AMPLE_CELLS = 300_000  # to tell a model from the baseline
AMPLE_CELLS_TO_COMPARE = 2_000_000  # models differ from each other far less


@dataclass(frozen=True)
class Prediction:
    """Per shown result, given the clicks above it. Perplexity is exp(-log_likelihood)."""

    model: str
    log_likelihood: float
    perplexity: float


@dataclass(frozen=True)
class Split:
    """Nothing in `training` comes from a held-out session. A pair that it lacks is -1 there."""

    training: Counts
    held_out: Sessions

    def baseline(self) -> Prediction:
        """Every result is clicked at the rate of its rank."""
        cells = self.training.cells
        place = numbers(cells["rank"]) - 1
        clicks, shown = (np.bincount(place, numbers(cells[n])) for n in ("clicks", "impressions"))
        rate = (clicks + (clicks.sum() + 1) / (shown.sum() + 2)) / (shown + 1)
        return self._judged(BASELINE, rate[clipped(self.held_out.rank - 1, len(rate))])

    def check(self, name: str, model: ClickModel) -> Prediction:
        with _quietly():  # what was assumed is said once, of the fit to all sessions
            return self.judge(name, model(self.training))

    def judge(self, name: str, fit: Fit) -> Prediction:
        """`fit` is to `training`."""
        if fit.browsing is None:
            raise TypeError(f"The model {name} does not predict clicks.")
        chance = fit.browsing.predict_any(self.held_out, fit.evidence["mean_rank"])
        return self._judged(name, chance)

    def _judged(self, name: str, chance: Floats) -> Prediction:
        sessions = self.held_out
        outcome = np.maximum(np.where(sessions.clicked, chance, 1 - chance), _SUREST)
        total = (np.add.reduceat(np.log(outcome), sessions.starts) * sessions.weight).sum()
        mean = float(total / (sessions.length * sessions.weight).sum())
        return Prediction(name, mean, float(np.exp(-mean)))


def thinned(counts: Counts, cells: int) -> Counts:
    """Every nth query of a large log, with all its sessions. Their order is that of a hash."""
    step = counts.cells.num_rows // cells + 1
    if step == 1:
        return counts
    query = np.arange(numbers(counts.pairs["query"])[-1] + 1)
    return counts.renumbered(np.where(query % step == 0, query, -1))


def split(counts: Counts) -> Split | None:
    """Hold out a tenth of the sessions. None unless some are held out, and the rest has a click."""
    held = numbers(counts.sample["draw"]) % FOLDS == 0
    cells = counts.cells.filter(pa.array(~numbers(counts.cells["held_out"])))
    if held.all() or not held.any() or not numbers(cells["clicks"]).any():
        return None
    pair, known = numbers(cells["pair"]), np.zeros(counts.pairs.num_rows, bool)
    known[pair] = True
    new_pair = np.where(known, np.cumsum(known, dtype=np.int32) - 1, -1)
    pairs, cells = counts.pairs.filter(known), cells.set_column(0, "pair", [new_pair[pair]])
    sample = with_pairs(counts.sample.filter(~held), new_pair)
    training = Counts(pairs, cells, sample, _volume(counts, pairs, cells, sample))
    sessions = Sessions.of(counts, held)
    return Split(training, replace(sessions, pair=new_pair[sessions.pair]))


def _volume(counts: Counts, pairs: pa.Table, cells: pa.Table, sample: pa.Table) -> pa.Table:
    """A row per query. The sessions of a query that outgrew the sample are an estimate."""
    volume, query = counts.volume, numbers(pairs["query"])
    logged = np.bincount(numbers(volume["query"]), numbers(volume["sessions"]))
    sampled, kept = (
        np.bincount(numbers(table["query"]), minlength=len(logged))
        for table in (counts.sample, sample)
    )
    clicks = total_by(query[numbers(cells["pair"])], numbers(cells["clicks"]), len(logged))
    left = np.flatnonzero(kept)
    columns = (left, np.zeros_like(left), (logged * kept)[left] // sampled[left], clicks[left])
    return pa.table([column.astype(np.int32) for column in columns], schema=volume.schema)


@contextmanager
def _quietly() -> Iterator[None]:
    def drop(_: logging.LogRecord) -> bool:
        return False

    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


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
    funnel: tuple[Remaining, ...]
    model: Json  # the name, and what was fitted or assumed
    pairs: int
    held_out: HeldOut | None  # None if it was not asked for, or the log is too small


def train(
    db: Database,
    snapshot_filter: AnyFilter,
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
    output, known = _checked_request(output, model, engine, examination)
    summary = summarize(db, snapshot_filter := as_filter(snapshot_filter), need_clicks=True)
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
    output, known = _checked_request(output, model, engine, examination)
    summary = read_export(folder).summary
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
                f"Only the {other} engine has the model {model}. Use --engine {other}."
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


def _checked_request(
    output: Path | str, model: str, engine: str, examination: Path | str | None
) -> tuple[Path, Curve]:
    """Before the slow part."""
    _model_named(model, engine)
    return scores_path(output), known_examination(examination, model, engine)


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
