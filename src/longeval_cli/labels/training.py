"""Fitting a click model to a selection, and keeping its scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from longeval_cli.config.filters import Filter
from longeval_cli.errors import InputError, one_of
from longeval_cli.files import Json, fingerprint, is_gzip, write_bytes
from longeval_cli.labels.models import DEFAULT_MODEL, MODELS
from longeval_cli.labels.models.base import ClickModel, Fit
from longeval_cli.labels.scores import scores_bytes
from longeval_cli.selection.funnel import Step
from longeval_cli.selection.select import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.store.database import Database
from longeval_cli.store.results import StoredRun, write_run

_ROW_GROUP = 131_072  # query ids are spelt out for only this many rows at once


@dataclass(frozen=True)
class Training:
    run: str  # its key in the database
    funnel: tuple[Step, ...]
    model: Json  # the name, and what was fitted or assumed
    pairs: int


def train(
    db: Database, snapshot_filter: Filter, output: Path, *, model: str = DEFAULT_MODEL
) -> Training:
    """Fit `model` to what the filter selects, store the run, and write the scores file."""
    _model_named(model)  # before the slow part
    if is_gzip(output):
        raise InputError(f"{output}: a scores file is compressed already. Name it *.parquet.")
    summary = summarize(db, snapshot_filter, need_clicks=True)
    fitted, content = fit_scores(summary, model)
    key = fingerprint(snapshot_filter.snapshot, summary.selection, summary.digest, model)
    run = StoredRun(key, snapshot_filter.snapshot, model, summary.counts.pairs.num_rows)
    details = {"digest": summary.digest, "selection": summary.selection, "model": fitted}
    with write_bytes(output) as stream:
        stream.write(content)
        write_run(db, run, details, content)
    return Training(key, summary.funnel, fitted, run.pairs)


def fit_scores(summary: Summary, model: str = DEFAULT_MODEL) -> tuple[Json, bytes]:
    """What was fitted, and the scores file, with its rows in the order of the ids."""
    fit = _model_named(model)(summary.counts)
    fitted = {"name": model, **fit.parameters}
    parts = _row_groups(summary, fit)
    return fitted, scores_bytes(
        parts, digest=summary.digest, selection=summary.selection, model=fitted
    )


def _model_named(name: str) -> ClickModel:
    if name not in MODELS:
        raise InputError(f"There is no click model {name!r}. {one_of(name, MODELS)}")
    return MODELS[name]


def _row_groups(summary: Summary, fit: Fit) -> Iterator[pa.Table]:
    pairs = summary.counts.pairs
    table = pa.table({"doc_id": pairs["doc_id"], "score": fit.score, **fit.evidence})
    for start in range(0, pairs.num_rows, _ROW_GROUP):
        query_id = summary.queries["query_id"].take(pairs["query"].slice(start, _ROW_GROUP))
        # Where Parquet's pages end depends on the chunks, and the bytes must not.
        yield table.slice(start, _ROW_GROUP).add_column(0, "query_id", query_id).combine_chunks()
