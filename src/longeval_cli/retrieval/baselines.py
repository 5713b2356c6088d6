"""Runs of several models on a snapshot, redoing only what changed."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow.compute as pc

from longeval_cli import __version__
from longeval_cli.indexing import models, search
from longeval_cli.indexing.analysis import LIBRARIES, Analysis
from longeval_cli.indexing.index import FORMAT, FORMAT_VERSION, Index, build_index, own_manifest
from longeval_cli.indexing.models import DENSE, HYBRID, MODELS, Baseline, Model, model_named
from longeval_cli.indexing.search import DEPTH, Ranking
from longeval_cli.retrieval.dense import Encoder
from longeval_cli.retrieval.runs import RUN_FORMAT, RunFiles, Texts, save_run, write_run
from longeval_cli.retrieval.tira import Tira
from longeval_cli.snapshot import reader
from longeval_cli.snapshot.reader import Queries, Snapshot
from longeval_cli.support.columns import among, numbers
from longeval_cli.support.errors import InputError, one_of, some
from longeval_cli.support.files import Json, fingerprint
from longeval_cli.support.terminal import bar, notice

_OWN_ID = re.compile(r"(\S+) \S+ \1 (\d+) ")


@dataclass(frozen=True)
class RetrievalSettings:
    """Which baselines `retrieve` runs, and how."""

    # By default the five weighting models and, given a `dense_model`, Dense and Hybrid.
    models: Sequence[str] | None = None
    parameters: Mapping[str, Mapping[str, float]] | None = None  # such as {"BM25": {"k1": 0.9}}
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
    snapshot, output = reader.folder_of(snapshot), Path(output)
    settings = replace(settings or RetrievalSettings(), **changes)
    chosen, analysis = _choose(settings), settings.analysis or Analysis()
    analysis = replace(analysis, language=analysis.language or reader.language_of(snapshot))
    queries = reader.read_queries(snapshot if queries is None else queries)
    _check(settings, analysis, chosen.keys())
    texts = Texts(snapshot, analysis.fields)
    engine: Tira | _Builtin
    if settings.backend == "tira":
        engine = Tira(output / "index", texts, settings.recompute)
    else:
        engine = _Builtin(output, texts, analysis, settings, chosen.keys())
    inputs = fingerprint(engine.source, list(queries.items()))
    removed = [name for name in _remove_stale(output / "runs", inputs) if name not in chosen]
    if removed:
        notice(f"Removed runs that were out of date: {', '.join(removed)}.")

    runs, reused, unanswered = {}, [], list[str]()
    collection = snapshot.resolve().name if settings.metadata else None
    for name, model in chosen.items():
        path = runs[name] = output / "runs" / name / "run.txt"
        write, method = partial(engine.run, queries, model), engine.method(model)
        kept, unanswered = save_run(path, write, inputs, method, collection, not settings.recompute)
        reused += [name] * kept
    if unanswered:
        notice(
            f"No document matches {len(unanswered):,} of {len(queries):,} queries: "
            f"{some(queries[query_id] for query_id in unanswered)}."
        )
    may_have_own = isinstance(engine, Tira) or among(engine.index.sorted_ids, [*queries]).any()
    indexed = own_manifest(output / "index", FORMAT)
    return Baselines(
        runs=runs,
        reused=tuple(reused),
        removed=tuple(removed),
        index_reused=engine.index_reused,
        documents=indexed["documents"],
        queries=len(queries),
        queries_without_results=tuple(unanswered),
        fields=indexed.get("fields", {}),
        embedded=engine.encoder.embedded if isinstance(engine, _Builtin) and engine.encoder else 0,
        queries_with_own_id=_own_ids(runs.values(), queries) if may_have_own else (),
    )


def _choose(settings: RetrievalSettings) -> dict[str, Baseline]:
    if (names := settings.models) is None:
        names = models.default_baselines(settings.dense_model)
    chosen = {m.name: m for m in map(model_named, [names] if isinstance(names, str) else names)}
    for spelling, values in (settings.parameters or {}).items():
        if (name := model_named(spelling).name) not in chosen:
            raise InputError(f"{name} has parameters set, but is not run. Add --model {name}.")
        chosen[name] = chosen[name].tuned(values)
    return chosen


def _check(settings: RetrievalSettings, analysis: Analysis, chosen: Set[str]) -> None:
    search.check_depth(settings.depth)
    if settings.dense_model and chosen.isdisjoint({DENSE, HYBRID}):
        raise InputError(f"No chosen model uses the dense model. Add --model {DENSE}.")
    if (backend := settings.backend) == "builtin":
        return
    if backend != "tira":
        raise InputError(f"No backend {backend!r}. {one_of(backend, ['builtin', 'tira'])}")
    tuned = settings.parameters or settings.skip_own_id or settings.depth != DEPTH
    if tuned or chosen - MODELS.keys() or analysis != Analysis("english", fields=analysis.fields):
        raise InputError(
            f"TIRA runs only {', '.join(MODELS)}, with fixed settings. Leave out --param, --depth, "
            "--stemmer, --stopwords and --skip-own-id, and make --language english."
        )


def _remove_stale(runs: Path, inputs: str) -> Iterator[str]:
    """Remove our own runs of other documents, queries or analysis, lest they pass for current."""
    for name in models.BASELINES:
        if (manifest := own_manifest(runs / name, RUN_FORMAT)) and manifest.get("inputs") != inputs:
            shutil.rmtree(runs / name)
            yield name


def _own_ids(runs: Iterable[Path], queries: dict[str, str]) -> tuple[str, ...]:
    """Where the queries are documents too, as in ArguAna and Quora, each finds itself first."""
    at_top: dict[str, bool] = {}
    for run in runs:
        with open(run, encoding="utf-8", errors="replace") as lines:
            for match in filter(None, map(_OWN_ID.match, lines)):
                at_top[match[1]] = at_top.get(match[1]) or int(match[2]) <= 1
    if own := tuple(query for query in queries if query in at_top):
        notice(
            f"{len(own):,} of {len(queries):,} queries retrieve the document with their own id, "
            f"{sum(at_top.values()):,} of them at the top: {some(own)}. If such a document is the "
            "query itself, not a coincidence of numbers, drop it with `retrieve --skip-own-id`."
        )
    return own


class _Builtin:
    """Our own index and models. It indexes the texts, unless a current index is there."""

    def __init__(
        self,
        output: Path,
        texts: Texts,
        analysis: Analysis,
        settings: RetrievalSettings,
        chosen: Set[str],
    ) -> None:
        self._texts, self._settings, self.encoder = texts, settings, None
        if chosen & {DENSE, HYBRID}:
            store = Path(settings.embeddings or output) / "embeddings.sqlite3"
            self.encoder = Encoder(settings.dense_model, analysis.language, store, texts)
        versions = __version__, FORMAT_VERSION, LIBRARIES
        self.source = fingerprint(texts.checksums, analysis.settings(), versions)
        self.index_reused, folder = False, output / "index"
        with suppress(InputError):  # a missing or damaged index is built again
            self.index_reused = not settings.recompute and Index(folder).source == self.source
        if not self.index_reused:
            build_index(folder, texts, analysis, source=self.source, fields=texts.used)
        self.index = Index(folder)

    def method(self, model: Baseline) -> Json:
        """That section of the run's ir_metadata."""
        step = {"name": model.name, "method": "longeval-cli", **model.values}
        step["depth"] = self._settings.depth
        if self.encoder and model.name in (DENSE, HYBRID):
            step |= {"model": self.encoder.name, "digest": self.encoder.digest[:16]}
        if self._settings.skip_own_id:
            step["skip_own_id"] = True
        return {"indexing": self.index.analysis.described(), "retrieval": [step]}

    def run(self, queries: dict[str, str], model: Baseline, stream: BinaryIO) -> list[str]:
        """Write a TREC run, and return the queries without results."""
        depth, skips = self._settings.depth, self._settings.skip_own_id

        def without(doc_id: str, ranking: Ranking) -> Ranking:
            kept = np.flatnonzero(numbers(pc.not_equal(ranking.ids, doc_id)))[:depth]
            return Ranking(ranking.ids.take(kept), ranking.scores[kept])

        rankings = self._rankings(list(queries.values()), model, depth + skips)
        rankings = map(without, queries, rankings) if skips else rankings
        with bar(model.name, "queries", len(queries)) as progress:
            progress.iterable = zip(queries, rankings, strict=True)
            return write_run(progress, model.name, stream)

    def _rankings(self, texts: list[str], model: Baseline, depth: int) -> Iterator[Ranking]:
        index, values, bm25 = self.index, model.values, MODELS["BM25"]
        if isinstance(model, Model):
            return search.search(index, texts, model, depth)
        bm25 = bm25.tuned({name: values[name] for name in bm25.parameters if name in values})
        if model.name == models.RM3:
            return search.search_with_feedback(index, texts, bm25, values, depth)
        assert self.encoder
        scored = self.encoder.scores(texts)
        if model.name == HYBRID:
            lexical = map(search.Scorer(index, bm25).score, search.query_terms(index, texts))
            top = max(self._settings.depth, DEPTH)  # a short run is the top of the usual one
            both = zip(lexical, scored, strict=True)
            scored = (search.fused(index, lists, values["k"], top) for lists in both)
        return (search.ranked(index, *each, depth) for each in scored)
