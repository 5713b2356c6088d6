"""Runs of several models on a snapshot, redoing only what changed."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from longeval_cli import __version__, progress
from longeval_cli.errors import InputError, one_of, some
from longeval_cli.files import Json, fingerprint, sha256, write_folder, write_json
from longeval_cli.indexing.analysis import DEFAULT_FIELDS, Analysis, library_versions
from longeval_cli.indexing.index import FORMAT_VERSION, Index, build_index, own_manifest
from longeval_cli.indexing.models import MODELS, Model, Values, model_named
from longeval_cli.indexing.search import DEPTH, check_depth, search
from longeval_cli.release.contents import document_files, read_documents, read_queries
from longeval_cli.retrieval.runs import write_run

_RUN_FORMAT = "longeval-run"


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
    recompute: bool = False,
) -> Baselines:
    """Index a snapshot into `output/index`, and write `output/runs/<model>/run.txt` per model.

    `parameters` holds values by model, such as `{"BM25": {"k1": 0.9}}`.
    """
    chosen = _choose(models, parameters or {})
    check_depth(depth)
    queries = read_queries(snapshot)
    index, index_reused = _index(snapshot, output / "index", analysis or Analysis(), recompute)
    inputs = fingerprint(index.source, list(queries.items()))
    removed = [name for name in _remove_stale(output / "runs", inputs) if name not in chosen]
    if removed:
        progress.notice(f"Removed runs that were out of date: {', '.join(removed)}.")

    runs, reused, unanswered = {}, [], []
    for name, model in chosen.items():
        path = runs[name] = output / "runs" / name / "run.txt"
        settings = {"inputs": inputs, "model": name, "parameters": model.values, "depth": depth}
        if not recompute and _is_current(path, settings):
            reused.append(name)
        else:
            _run(path, index, queries, model, settings)
        unanswered = own_manifest(path.parent, _RUN_FORMAT)["queries_without_results"]
    if unanswered:
        progress.notice(
            f"No document matches {len(unanswered):,} of {len(queries):,} queries: "
            f"{some(queries[query_id] for query_id in unanswered)}."
        )
    return Baselines(
        runs=runs,
        reused=tuple(reused),
        removed=tuple(removed),
        index_reused=index_reused,
        documents=index.documents,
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


def _index(snapshot: Path, folder: Path, analysis: Analysis, recompute: bool) -> tuple[Index, bool]:
    """The snapshot's index, and whether it was there already."""
    files = document_files(snapshot)
    if not files:
        raise InputError(
            f"{snapshot} has no documents/*.jsonl[.gz] to search. "
            "Export the snapshot with `export snapshot --documents`."
        )
    versions = __version__, FORMAT_VERSION, library_versions()
    source = fingerprint([sha256(path) for path in files], analysis.settings(), versions)
    with suppress(InputError):  # a missing or damaged index is built again
        if not recompute and (index := Index(folder)).source == source:
            return index, True
    return build_index(folder, _texts(snapshot, analysis.fields), analysis, source=source), False


def _texts(snapshot: Path, fields: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    keys: set[str] = set()
    for document in read_documents(snapshot):
        keys.update(document)
        yield document["id"], " ".join([_text(document.get(name)) for name in fields])
    place = snapshot / "documents"
    if not keys:
        raise InputError(f"The files in {place} hold no documents.")
    missing = [name for name in fields if name not in keys]
    # One of the default fields is enough: nobody asked for the other.
    if len(missing) > (1 if fields == DEFAULT_FIELDS else 0):
        raise InputError(
            f"No document in {place} has the field {missing[0]!r}. "
            f"Set --fields. {one_of(missing[0], keys)}"
        )


def _text(value: object) -> str:
    """A field's text, also where it is a list such as the authors."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return "" if value is None else str(value)


def _remove_stale(runs: Path, inputs: str) -> list[str]:
    """Remove our own runs of other documents, queries or analysis, lest they pass for current."""
    removed = []
    for name in MODELS:
        manifest = own_manifest(runs / name, _RUN_FORMAT)
        if manifest and manifest.get("inputs") != inputs:
            shutil.rmtree(runs / name)
            removed.append(name)
    return removed


def _is_current(path: Path, settings: Json) -> bool:
    manifest = own_manifest(path.parent, _RUN_FORMAT)
    same = all(manifest.get(key) == value for key, value in settings.items())
    return same and path.is_file() and manifest.get("sha256") == sha256(path)


def _run(path: Path, index: Index, queries: dict[str, str], model: Model, settings: Json) -> None:
    ours = bool(own_manifest(path.parent, _RUN_FORMAT))
    with write_folder(path.parent, replace=ours) as partial:
        bar = progress.bar(model.name, "queries", len(queries))
        rankings = search(index, list(queries.values()), model, settings["depth"])
        with bar, open(partial / path.name, "wb") as stream:
            bar.iterable = zip(queries, rankings, strict=True)
            unanswered = write_run(stream, bar, model.name)
        manifest = {
            "format": _RUN_FORMAT,
            "tool_version": __version__,
            **settings,
            "sha256": sha256(partial / path.name),
            "queries_without_results": unanswered,
        }
        write_json(partial / "manifest.json", manifest)
