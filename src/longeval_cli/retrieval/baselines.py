"""Runs of several models on a snapshot, redoing only what changed."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from longeval_cli.indexing.analysis import Analysis
from longeval_cli.indexing.index import FORMAT, own_manifest
from longeval_cli.indexing.models import (
    BASELINES,
    DENSE,
    HYBRID,
    MODELS,
    Baseline,
    Values,
    default_baselines,
    model_named,
)
from longeval_cli.indexing.search import DEPTH, check_depth
from longeval_cli.retrieval.builtin import Builtin
from longeval_cli.retrieval.dense import Encoder, default_model
from longeval_cli.retrieval.runs import RUN_FORMAT, RunFiles, save_run
from longeval_cli.retrieval.tira import Tira
from longeval_cli.snapshot.reader import Queries, Snapshot, folder_of, read_queries
from longeval_cli.support import terminal
from longeval_cli.support.columns import among
from longeval_cli.support.errors import InputError, one_of, some
from longeval_cli.support.files import Json, fingerprint

_OWN_ID = re.compile(r"(\S+) \S+ \1 (\d+) ")


class Backend(Protocol):
    """A search engine with a snapshot's index."""

    source: str  # changes whenever the index would
    documents: int
    index_reused: bool

    def method(self, model: Baseline) -> Json:
        """The section `method` of the run's ir_metadata."""

    def run(self, stream: BinaryIO, queries: dict[str, str], model: Baseline) -> list[str]:
        """Write a TREC run, and return the queries without results."""


@dataclass(frozen=True)
class RetrievalSettings:
    """Which baselines `retrieve` runs, and how."""

    # By default the five weighting models and, given a `dense_model`, Dense and Hybrid.
    models: Sequence[str] | None = None
    parameters: Mapping[str, Values] | None = None  # by model, such as {"BM25": {"k1": 0.9}}
    analysis: Analysis | None = None
    depth: int = DEPTH
    backend: str = "builtin"  # or "tira"
    metadata: bool = False  # start each run with an ir_metadata header
    recompute: bool = False
    dense_model: str | Path | None = None
    embeddings: str | Path | None = None  # the folder that keeps them, by default the output
    skip_own_id: bool = False


@dataclass(frozen=True)
class Baselines(RunFiles):
    """What `retrieve` left in its output folder. Runs are named by their model."""

    reused: tuple[str, ...]
    removed: tuple[str, ...]  # out of date, and not asked for
    index_reused: bool
    documents: int
    queries: int
    queries_without_results: tuple[str, ...]
    fields: dict[str, int]  # those indexed, and how many documents gave text from each
    embedded: int  # texts whose embeddings were not yet stored
    queries_with_own_id: tuple[str, ...]  # a run gives each the document of the same id


def retrieve(
    snapshot: str | Path | Snapshot,
    output: str | Path,
    settings: RetrievalSettings | None = None,
    *,
    queries: Queries | None = None,
    **changes: Any,
) -> Baselines:
    """Index a snapshot into `output/index`, and write `output/runs/<model>/run.txt` per model.

    `queries` replace the snapshot's: a file, texts by id, an Arrow table or a data frame.
    Any other keyword sets that field of `settings`, as in `models=["BM25"]`.
    """
    snapshot, output = folder_of(snapshot), Path(output)
    settings = replace(settings or RetrievalSettings(), **changes)
    chosen = _choose(settings)
    check_depth(settings.depth)
    queries = read_queries(snapshot if queries is None else queries)
    engine = _backend(snapshot, output, settings, chosen.keys())
    inputs = fingerprint(engine.source, list(queries.items()))
    removed = [name for name in _remove_stale(output / "runs", inputs) if name not in chosen]
    if removed:
        terminal.notice(f"Removed runs that were out of date: {', '.join(removed)}.")

    runs, reused, unanswered = {}, [], list[str]()
    for name, model in chosen.items():
        path = runs[name] = output / "runs" / name / "run.txt"
        current, unanswered = save_run(
            path,
            partial(engine.run, queries=queries, model=model),
            inputs=inputs,
            method=engine.method(model),
            collection=snapshot.resolve().name if settings.metadata else None,
            reuse=not settings.recompute,
        )
        reused += [name] * current
    if unanswered:
        terminal.notice(
            f"No document matches {len(unanswered):,} of {len(queries):,} queries: "
            f"{some(queries[query_id] for query_id in unanswered)}."
        )
    own: list[str] = []
    if not isinstance(engine, Builtin) or among(engine.index.sorted_ids, list(queries)).any():
        own = _notice_own_ids(runs.values(), queries)
    return Baselines(
        runs=runs,
        reused=tuple(reused),
        removed=tuple(removed),
        index_reused=engine.index_reused,
        documents=engine.documents,
        queries=len(queries),
        queries_without_results=tuple(unanswered),
        fields=own_manifest(output / "index", FORMAT).get("fields", {}),
        embedded=engine.embedded if isinstance(engine, Builtin) else 0,
        queries_with_own_id=tuple(own),
    )


def _backend(
    snapshot: Path, output: Path, settings: RetrievalSettings, models: Set[str]
) -> Backend:
    index, analysis = output / "index", settings.analysis or Analysis()
    depth, recompute, skip_own_id = settings.depth, settings.recompute, settings.skip_own_id
    dense = None
    if settings.dense_model and models.isdisjoint({DENSE, HYBRID}):
        raise InputError(f"No chosen model uses the dense model. Add --model {DENSE}.")
    if settings.backend == "builtin":
        if models & {DENSE, HYBRID}:
            encoder = Encoder(settings.dense_model or default_model(analysis.language))
            dense = encoder, Path(settings.embeddings or output) / "embeddings.sqlite3"
        return Builtin(snapshot, index, analysis, depth, recompute, dense, skip_own_id)
    if (backend := settings.backend) != "tira":
        raise InputError(f"No backend {backend!r}. {one_of(backend, ['builtin', 'tira'])}")
    if skip_own_id or models - MODELS.keys():
        raise InputError(
            f"TIRA runs only {', '.join(MODELS)}, and without --skip-own-id. "
            "Leave out --backend tira."
        )
    if settings.parameters or depth != DEPTH or analysis != Analysis(fields=analysis.fields):
        raise InputError(
            "TIRA's approaches have fixed settings. Leave out --param, --depth, --language, "
            "--stemmer and --stopwords, or leave out --backend tira."
        )
    return Tira(snapshot, index, analysis.fields, recompute)


def _notice_own_ids(runs: Iterable[Path], queries: dict[str, str]) -> list[str]:
    """Where the queries are documents too, as in ArguAna and Quora, each finds itself first."""
    found, first = set(), set()
    for run in runs:
        with open(run, encoding="utf-8", errors="replace") as lines:
            for match in filter(None, map(_OWN_ID.match, lines)):
                found.add(match[1])
                if match[2] in ("0", "1"):
                    first.add(match[1])
    own = [query for query in queries if query in found]
    if own:
        terminal.notice(
            f"{len(own):,} of {len(queries):,} queries retrieve the document with their own id, "
            f"{len(first):,} of them at the top: {some(own)}. If such a document is the query "
            "itself, and no coincidence of numbers, leave it out with `retrieve --skip-own-id`."
        )
    return own


def _choose(settings: RetrievalSettings) -> dict[str, Baseline]:
    names = default_baselines(settings.dense_model) if settings.models is None else settings.models
    chosen = {m.name: m for m in map(model_named, [names] if isinstance(names, str) else names)}
    for spelling, values in (settings.parameters or {}).items():
        name = model_named(spelling).name
        if name not in chosen:
            raise InputError(f"{name} has parameters set, but is not run. Add --model {name}.")
        chosen[name] = chosen[name].tuned(values)
    return chosen


def _remove_stale(runs: Path, inputs: str) -> list[str]:
    """Remove our own runs of other documents, queries or analysis, lest they pass for current."""
    removed = []
    for name in BASELINES:
        manifest = own_manifest(runs / name, RUN_FORMAT)
        if manifest and manifest.get("inputs") != inputs:
            shutil.rmtree(runs / name)
            removed.append(name)
    return removed
