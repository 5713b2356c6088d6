"""Runs of a running search engine: each query is sent to each variant of an engine file."""

import json
import time
from collections.abc import Container, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli.indexing.index import own_manifest
from longeval_cli.indexing.search import Ranking, check_depth
from longeval_cli.retrieval.engine_file import NO_ID, EngineFile
from longeval_cli.retrieval.runs import RUN_FORMAT, RunFiles, current_run, save_run, write_run
from longeval_cli.snapshot import reader
from longeval_cli.snapshot.reader import Queries, Snapshot
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import fingerprint
from longeval_cli.support.http import HttpError
from longeval_cli.support.terminal import bar, notice
from longeval_cli.support.workers import in_parallel

_RESUMABLE = 24 * 3600  # seconds; older answers are of another index
_TOP, _SAMPLED = 10, 200  # the ranks and the queries whose ids are looked up in the snapshot

_Task = tuple[str, str]  # a query's id and a variant


@dataclass(frozen=True)
class EngineRuns(RunFiles):
    """What `retrieve_engine` left in its output folder, by variant."""

    queries: int
    queries_without_results: dict[str, list[str]]
    asked: int  # requests, without retries; none if the runs were kept


def retrieve_engine(
    snapshot: str | Path | Snapshot,
    output: str | Path,
    engine: str | Path | EngineFile,
    *,
    queries: Queries | None = None,
    depth: int | None = None,
    metadata: bool = False,
    resume: bool = True,
    keep: bool = False,
) -> EngineRuns:
    """Write `output/runs/<variant>/run.txt` for each variant of an engine file, or else none.

    An engine can change unseen, so it is asked anew each time. Only an unfinished call is resumed,
    and with `keep`, runs of the same queries and requests stay.
    `queries` replace the snapshot's: a file, texts by id, an Arrow table or a data frame.
    """
    snapshot, folder = reader.folder_of(snapshot), Path(output) / "runs"
    engine = engine if isinstance(engine, EngineFile) else EngineFile(engine)
    check_depth(depth := engine.settings.depth if depth is None else depth)
    queries = reader.read_queries(snapshot if queries is None else queries)
    inputs = fingerprint(engine.variants, engine.reading, depth, queries)
    runs = {name: folder / name / "run.txt" for name in engine.variants}
    for name, run in runs.items():
        is_live = "live engine" in own_manifest(run.parent, RUN_FORMAT).get("method", ())
        if any(run.parent.glob("*")) and not is_live:
            raise InputError(f"{run.parent} holds another run. Rename the variant {name!r}.")
    if keep and all((kept := {n: current_run(runs[n], inputs=inputs) for n in runs}).values()):
        empty = {name: each["queries_without_results"] for name, each in kept.items()}
        return EngineRuns(runs, len(queries), empty, 0)

    journal = folder / f".answers-{inputs[:16]}.jsonl"
    answers = _resumed(journal) if resume else {}
    # Query by query, so that an index that changes meanwhile does so for all variants alike.
    due = [task for task in product(queries, runs) if task not in answers]
    _ask(engine, queries, depth, due, answers, journal)
    for each in folder.glob(".answers-*.jsonl"):  # also those of requests that were given up
        if each == journal or time.time() - each.stat().st_mtime > _RESUMABLE:
            each.unlink()
    by_variant = {name: {query: answers[query, name] for query in queries} for name in runs}
    _check_ids(snapshot, by_variant)
    method, empty = {"live engine": engine.kind, "depth": depth}, {}
    collection = snapshot.resolve().name if metadata else None
    for name, run in runs.items():
        write = partial(write_run, _rankings(name, by_variant[name]), name)
        _, empty[name] = save_run(run, write, inputs, method, collection, reuse=False)
        if empty[name]:
            examples = some(queries[query] for query in empty[name])
            notice(f"{name} finds nothing for {len(empty[name]):,} queries: {examples}.")
    return EngineRuns(runs, len(queries), empty, len(due))


def _resumed(journal: Path) -> dict[_Task, str]:
    answers = {}
    with suppress(FileNotFoundError), open(journal, "rb") as lines:
        for line in lines:
            with suppress(ValueError):  # a kill has cut it short
                when, query, name, ids = json.loads(line)
                if time.time() - when <= _RESUMABLE:
                    answers[query, name] = ids
    if answers:
        notice(f"Resuming with {len(answers):,} answers. To ask anew, delete {journal}.")
    return answers


def _ask(
    engine: EngineFile,
    queries: dict[str, str],
    depth: int,
    due: list[_Task],
    answers: dict[_Task, str],
    journal: Path,
) -> None:
    """Add to `answers` the ids of each task that is due, with spaces between them."""
    clients, read = engine.connects(), partial(engine.ids_in, depth=depth)

    def ask(task: _Task) -> str:
        text, template = queries[task[0]], engine.variants[task[1]]
        try:
            return template.send(clients[template.url], text, depth, read)
        except HttpError as error:
            window = " Lower `depth`." if "max_result_window" in getattr(error, "body", "") else ""
            raise HttpError(
                f"{task[1]} has no answer to {shorten(text)}: {error}{window}\n"
                "No run was written. Run this again, and it goes on from here."
            ) from None

    journal.parent.mkdir(parents=True, exist_ok=True)
    with (
        open(journal, "a" if answers else "w", buffering=1, encoding="utf-8") as stream,
        bar("Searching", "requests", len(due)) as progress,
        closing(in_parallel(ask, due, engine.settings.concurrency)) as replies,
    ):
        for task, ids in replies:
            answers[task] = ids
            stream.write(f"\n{json.dumps([time.time(), *task, ids])}\n")  # after any broken line
            progress.update()


def _check_ids(snapshot: Path, answers: dict[str, dict[str, str]]) -> None:
    """Wrong ids would score zero in every variant, and so pass any comparison."""
    tops = {}
    for name, each in answers.items():
        sampled = islice(filter(None, each.values()), _SAMPLED)
        tops[name] = [doc for ids in sampled for doc in ids.split(maxsplit=_TOP)[:_TOP]]
    named = {doc for top in tops.values() for doc in top if not doc.startswith(NO_ID)}
    known: Container[str] = named
    if reader.is_snapshot(snapshot) and (opened := reader.open_snapshot(snapshot)).has_documents:
        known = opened.lookup(named)
    for name, top in tops.items():
        if not top:
            raise InputError(f"{name} finds nothing for any query. Check its request and index.")
        if len(outside := [doc for doc in top if doc not in known]) == len(top):
            raise InputError(
                f"None of the top results of {name} is in the snapshot: {some(outside)}. "
                "In the engine file, set `id` to the field whose values the log has."
            )
        if outside:
            notice(
                f"{len(outside):,} of {len(top):,} top results of {name} are not in the snapshot, "
                f"such as {shorten(outside[0])}. They keep their ranks, and have no label."
            )


def _rankings(name: str, answers: dict[str, str]) -> Iterator[tuple[str, Ranking]]:
    """Scores count down, as an engine's own may be tied, absent, or overruled by a sort."""
    repeats = 0
    for query, answer in answers.items():
        ids = list(dict.fromkeys(listed := answer.split()))
        repeats += len(listed) - len(ids)
        scores = np.arange(len(ids), 0, -1, dtype=np.float32)
        yield query, Ranking(pa.array(ids, pa.large_string()), scores)
    if repeats:
        notice(f"{name} repeats {repeats:,} results. Each keeps its first place only.")
