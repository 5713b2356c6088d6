"""Runs of a running search engine: each query is sent to each variant of an engine file."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from longeval_cli.indexing.index import own_manifest
from longeval_cli.indexing.search import Ranking, check_depth
from longeval_cli.retrieval.engine_file import EngineFile
from longeval_cli.retrieval.runs import RUN_FORMAT, RunFiles, save_run, write_run
from longeval_cli.snapshot.reader import (
    Queries,
    Snapshot,
    folder_of,
    is_snapshot,
    open_snapshot,
    read_queries,
)
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import fingerprint, sha256
from longeval_cli.support.http import HttpError
from longeval_cli.support.ids import document_id
from longeval_cli.support.terminal import bar, notice
from longeval_cli.support.workers import in_parallel

_RESUMABLE = 24 * 3600  # seconds; older answers are of another index
_NO_ID = "no-id-"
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
    snapshot, folder = folder_of(snapshot), Path(output) / "runs"
    engine = engine if isinstance(engine, EngineFile) else EngineFile(engine)
    check_depth(depth := engine.settings.depth if depth is None else depth)
    queries = read_queries(snapshot if queries is None else queries)
    templates = {name: astuple(each) for name, each in engine.variants.items()}
    inputs = fingerprint(templates, engine.reading, depth, queries)
    runs = {name: folder / name / "run.txt" for name in engine.variants}
    before = {name: own_manifest(run.parent, RUN_FORMAT) for name, run in runs.items()}
    for name, run in runs.items():
        if any(run.parent.glob("*")) and "live engine" not in before[name].get("method", ()):
            raise InputError(f"{run.parent} holds another run. Rename the variant {name!r}.")
    if keep and all(
        before[name].get("inputs") == inputs
        and run.is_file()
        and before[name]["sha256"] == sha256(run)
        for name, run in runs.items()
    ):
        empty = {name: each["queries_without_results"] for name, each in before.items()}
        return EngineRuns(runs, len(queries), empty, 0)

    journal = folder / f".answers-{inputs[:16]}.tsv"
    answers = _resumed(journal) if resume else {}
    # Query by query, so that an index that changes meanwhile does so for all variants alike.
    due = [task for task in product(queries, runs) if task not in answers]
    _ask(engine, queries, depth, due, answers, journal)
    for each in folder.glob(".answers-*.tsv"):  # also those of requests that were given up
        if each == journal or time.time() - each.stat().st_mtime > _RESUMABLE:
            each.unlink()
    by_variant = {name: {query: answers[query, name] for query in queries} for name in runs}
    _check_ids(snapshot, by_variant)
    empty = {}
    for name, run in runs.items():
        _, empty[name] = save_run(
            run,
            partial(write_run, rankings=_rankings(name, by_variant[name]), tag=name),
            inputs=inputs,
            method={"live engine": engine.kind, "depth": depth},
            collection=snapshot.resolve().name if metadata else None,
            reuse=False,
        )
        if empty[name]:
            examples = some(queries[query] for query in empty[name])
            notice(f"{name} finds nothing for {len(empty[name]):,} queries: {examples}.")
    return EngineRuns(runs, len(queries), empty, len(due))


def _resumed(journal: Path) -> dict[_Task, str]:
    """The journal has a line for each answer, after one with the time of the first request."""
    try:
        began, *lines, _cut_short = journal.read_text("utf-8", "replace").split("\n")
        if time.time() - float(began) > _RESUMABLE:
            return {}
        answers = {(query, name): ids for query, name, ids in (n.split("\t") for n in lines)}
    except (FileNotFoundError, ValueError):
        return {}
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
    clients = engine.connects()

    def read(reply: object) -> str:
        return " ".join(map(_run_id, engine.ids_in(reply), range(1, depth + 1)))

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

    def receive(task: _Task, ids: str) -> None:
        answers[task] = ids
        stream.write("\t".join((*task, ids)) + "\n")
        progress.update()

    journal.parent.mkdir(parents=True, exist_ok=True)
    whole = journal.read_bytes().rpartition(b"\n")[0] if answers else str(time.time()).encode()
    journal.write_bytes(whole + b"\n")
    with (
        open(journal, "a", buffering=1, encoding="utf-8", newline="\n") as stream,
        bar("Searching", "requests", len(due)) as progress,
    ):
        in_parallel(ask, due, receive, engine.settings.concurrency)


def _run_id(value: object, rank: int) -> str:
    """A result that no run can name keeps its place, as dropping it would promote the next."""
    try:
        return document_id(value)
    except ValueError:
        return quote(str(value), errors="replace")[:200] if value else f"{_NO_ID}{rank}"


def _check_ids(snapshot: Path, answers: dict[str, dict[str, str]]) -> None:
    """Wrong ids would score zero in every variant, and so pass any comparison."""
    tops = {
        name: [
            doc
            for ids in islice(filter(None, each.values()), _SAMPLED)
            for doc in ids.split(maxsplit=_TOP)[:_TOP]
        ]
        for name, each in answers.items()
    }
    known: Iterable[str] = {d for top in tops.values() for d in top if not d.startswith(_NO_ID)}
    if is_snapshot(snapshot) and (opened := open_snapshot(snapshot)).has_documents:
        known = opened.lookup(known)
    for name, top in tops.items():
        if not top:
            raise InputError(f"{name} finds nothing for any query. Check its request and index.")
        outside = [doc for doc in top if doc not in known]
        if len(outside) == len(top):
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
