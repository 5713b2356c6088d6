"""From runs to a sheet to fill in, and from the filled sheet to qrels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.errors import InputError, some
from longeval_cli.evaluation import read_rankings
from longeval_cli.files import Json, write_text
from longeval_cli.judging.design import Design, Frame, Pair, Rankings
from longeval_cli.judging.runs import name_runs
from longeval_cli.judging.sheet import lay_out, read_grades
from longeval_cli.progress import notice
from longeval_cli.release.contents import document_files, documents_in, read_queries
from longeval_cli.release.opening import is_snapshot, open_snapshot
from longeval_cli.sheets import write_sheet

FIELDS = ("title", "abstract")
_FEW = 15  # pairs a query; see docs/benchmarks.md
_LONGEST = 16_000  # characters; an Excel cell holds 32,767 UTF-16 units


@dataclass(frozen=True)
class Written:
    path: Path
    queries: int
    pairs: int
    certain: int  # pairs with probability 1
    lowest_probability: float


def sample(
    runs: Sequence[str | Path],
    output: str | Path,
    *,
    budget: int | None = None,
    pool_depth: int | None = None,
    seed: int = 0,
    snapshot: str | Path | None = None,
    fields: Sequence[str] = FIELDS,
) -> Written:
    """Write a sheet of `budget` sampled pairs, or of every pair down to `pool_depth`.

    With a `snapshot`, it shows each query's text and each document's `fields`.
    """
    if (budget is None) == (pool_depth is None):
        raise InputError("Choose either --budget N for a sample, or --pool-depth K for a pool.")
    if not name_runs(runs) or (pool_depth is not None and pool_depth < 1):
        raise InputError("Name at least one run, and a depth of at least 1.")
    output = _new_file(output)
    frame = Frame.of(map(_rankings, runs), pool_depth)
    pairs = frame.pool() if budget is None else Design(frame, budget).draw(seed)
    if len(pairs) < min(len(frame), _FEW * len(frame.documents)):
        notice(
            f"With fewer than {_FEW} pairs a query, estimates are rough, and AP and nDCG tend to "
            "be too low. To order the runs on this budget, --pool-depth is likely to do better."
        )
    if snapshot is None:
        write_sheet(output, *lay_out(pairs))
    else:
        texts = _texts(Path(snapshot), pairs, fields)
        columns = ["query", *(f"doc_{field}" for field in fields)]
        write_sheet(output, *lay_out(pairs, columns=columns, texts=texts))
    return _written(output, pairs)


def sample_qrels(sheet: str | Path, output: str | Path) -> Written:
    """Write TREC qrels for a pool. For a sample, write the sheet without its texts.

    That keeps the weights, and has five columns, so that no reader takes it for complete qrels.
    """
    output, grades = _new_file(output), read_grades(Path(sheet))
    pairs = sorted(grades, key=lambda pair: (pair.topic, pair.document))
    if all(pair.probability == 1 for pair in pairs):
        with write_text(output) as stream:
            stream.writelines(f"{p.topic} 0 {p.document} {grades[p]}\n" for p in pairs)
    else:
        write_sheet(output, *lay_out(pairs, grades=grades))
    return _written(output, pairs)


def _new_file(output: str | Path) -> Path:
    path = Path(output)
    if path.is_file() and path.stat().st_size:
        raise InputError(f"{path} exists, and may hold grades. Remove it, or choose another name.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} would hold plain text. Name it .tsv or .csv.")
    return path


def _rankings(run: str | Path) -> Rankings:
    rankings = read_rankings(run)
    try:
        for topic, documents in rankings.items():
            "".join([topic, *documents]).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{run} has ids that are not UTF-8. Save it as UTF-8.") from error
    return rankings


def _written(path: Path, pairs: Sequence[Pair]) -> Written:
    probabilities = [pair.probability for pair in pairs]
    queries = len({pair.topic for pair in pairs})
    return Written(path, queries, len(pairs), probabilities.count(1), min(probabilities))


def _texts(
    folder: Path, pairs: Sequence[Pair], fields: Sequence[str]
) -> Callable[[Pair], list[str]]:
    wanted = {pair.document for pair in pairs}
    if (folder / "manifest.json").is_file() and is_snapshot(folder):
        snapshot = open_snapshot(folder)
        queries, documents = snapshot.queries, snapshot.lookup(wanted)
    else:
        queries = read_queries(folder)
        documents = {found["id"]: found for found in _documents(folder) if found["id"] in wanted}
    topics = {pair.topic for pair in pairs}
    for kind, missing in (
        ("queries", topics - set(queries)),
        ("documents", wanted - set(documents)),
    ):
        if missing:
            raise InputError(
                f"{folder} lacks {len(missing):,} of the {kind} to judge ({some(sorted(missing))})."
                " Name the snapshot that the runs were made on."
            )
    _check_texts(documents, fields)
    return lambda pair: [
        _cell(queries[pair.topic]),
        *(_cell(documents[pair.document].get(field)) for field in fields),
    ]


def _check_texts(documents: Mapping[str, Json], fields: Sequence[str]) -> None:
    if blank := [name for name, found in documents.items() if not any(map(found.get, fields))]:
        names = sorted({field for name in blank for field in documents[name]} - {"id"})
        message = (
            f"{len(blank):,} of the documents to judge have no text in {some(fields)} "
            f"({some(blank)}). Choose --fields from: {some(names, 20)}."
        )
        if len(blank) == len(documents):
            raise InputError(message)
        notice(message)


def _documents(folder: Path) -> Iterator[Json]:
    single = [path for end in ("", ".gz") if (path := folder / f"documents.jsonl{end}").is_file()]
    if not (files := document_files(folder) or single):
        raise InputError(f"{folder} holds neither documents/*.jsonl nor documents.jsonl.")
    return documents_in(files)


def _cell(value: object) -> str:
    """One line, short enough for a spreadsheet."""
    parts = value if isinstance(value, list) else [] if value is None else [value]
    text = " ".join(", ".join(map(str, parts)).split())
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]} [cut]"
