"""Runs of several models on a snapshot, redoing only what changed."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from longeval_cli.indexing.analysis import Analysis
from longeval_cli.indexing.index import own_manifest
from longeval_cli.indexing.models import MODELS, Model, Values, model_named
from longeval_cli.indexing.search import DEPTH, check_depth
from longeval_cli.retrieval.builtin import Builtin
from longeval_cli.retrieval.runs import RUN_FORMAT, save_run
from longeval_cli.retrieval.tira import Tira
from longeval_cli.snapshot.reader import read_queries
from longeval_cli.support import progress
from longeval_cli.support.errors import InputError, one_of, some
from longeval_cli.support.files import Json, fingerprint


class Backend(Protocol):
    """A search engine with a snapshot's index."""

    source: str  # changes whenever the index would
    documents: int
    index_reused: bool

    def method(self, model: Model) -> Json:
        """The section `method` of the run's ir_metadata."""

    def run(self, stream: BinaryIO, queries: dict[str, str], model: Model) -> list[str]:
        """Write a TREC run, and return the queries without results."""


@dataclass(frozen=True)
class Baselines:
    """What `retrieve` left in its output folder. Runs are named by their model."""

    runs: dict[str, Path]
    reused: tuple[str, ...]
    removed: tuple[str, ...]  # out of date, and not asked for
    index_reused: bool
    documents: int
    queries: int
    queries_without_results: tuple[str, ...]


def retrieve(
    snapshot: Path,
    output: Path,
    *,
    models: Sequence[str] = tuple(MODELS),
    parameters: Mapping[str, Values] | None = None,
    analysis: Analysis | None = None,
    depth: int = DEPTH,
    backend: str = "builtin",
    metadata: bool = False,
    recompute: bool = False,
) -> Baselines:
    """Index a snapshot into `output/index`, and write `output/runs/<model>/run.txt` per model.

    `parameters` holds values by model, such as `{"BM25": {"k1": 0.9}}`.
    `backend` is `builtin` or `tira`. `metadata` starts each run with an ir_metadata header.
    """
    chosen = _choose(models, parameters or {})
    check_depth(depth)
    queries = read_queries(snapshot)
    analysis = analysis or Analysis()
    engine: Backend
    if backend == "builtin":
        engine = Builtin(snapshot, output / "index", analysis, depth, recompute)
    elif backend == "tira":
        if parameters or depth != DEPTH or analysis != Analysis(fields=analysis.fields):
            raise InputError(
                "TIRA's approaches have fixed settings. Leave out --param, --depth, --language, "
                "--stemmer and --stopwords, or leave out --backend tira."
            )
        engine = Tira(snapshot, output / "index", analysis.fields, recompute)
    else:
        raise InputError(f"No backend {backend!r}. {one_of(backend, ['builtin', 'tira'])}")
    inputs = fingerprint(engine.source, list(queries.items()))
    removed = [name for name in _remove_stale(output / "runs", inputs) if name not in chosen]
    if removed:
        progress.notice(f"Removed runs that were out of date: {', '.join(removed)}.")

    runs, reused, unanswered = {}, [], []
    for name, model in chosen.items():
        path = runs[name] = output / "runs" / name / "run.txt"
        current, unanswered = save_run(
            path,
            partial(engine.run, queries=queries, model=model),
            inputs=inputs,
            method=engine.method(model),
            collection=snapshot.resolve().name if metadata else None,
            reuse=not recompute,
        )
        reused += [name] * current
    if unanswered:
        progress.notice(
            f"No document matches {len(unanswered):,} of {len(queries):,} queries: "
            f"{some(queries[query_id] for query_id in unanswered)}."
        )
    return Baselines(
        runs=runs,
        reused=tuple(reused),
        removed=tuple(removed),
        index_reused=engine.index_reused,
        documents=engine.documents,
        queries=len(queries),
        queries_without_results=tuple(unanswered),
    )


def _choose(names: Sequence[str], parameters: Mapping[str, Values]) -> dict[str, Model]:
    chosen = {model.name: model for model in map(model_named, names)}
    for spelling, values in parameters.items():
        name = model_named(spelling).name
        if name not in chosen:
            raise InputError(f"{name} has parameters set, but is not run. Add --model {name}.")
        chosen[name] = chosen[name].tuned(values)
    return chosen


def _remove_stale(runs: Path, inputs: str) -> list[str]:
    """Remove our own runs of other documents, queries or analysis, lest they pass for current."""
    removed = []
    for name in MODELS:
        manifest = own_manifest(runs / name, RUN_FORMAT)
        if manifest and manifest.get("inputs") != inputs:
            shutil.rmtree(runs / name)
            removed.append(name)
    return removed
