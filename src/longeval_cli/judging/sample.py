"""From runs to sheets to fill in, and from the filled sheets to qrels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from longeval_cli.evaluation import read_rankings
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.evaluation.trec.fields import FilePath
from longeval_cli.evaluation.trec.loader import Source, Sources, is_path, listed
from longeval_cli.judging.design import IdLists, Pair, draw, frame_of, pooled
from longeval_cli.judging.judgments import known_judgments, read_judgments
from longeval_cli.judging.pool import Named, Runs, name_runs
from longeval_cli.judging.sheet import lay_out, read_grades, read_rows, write_page
from longeval_cli.judging.submissions import open_campaign
from longeval_cli.snapshot.manifest import has_manifest
from longeval_cli.snapshot.originals import is_original, original
from longeval_cli.snapshot.reader import Snapshot, open_snapshot, read_documents, read_queries
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import Json, write_text
from longeval_cli.support.sheets import write_sheet
from longeval_cli.support.terminal import notice

# Each column shows the first of these fields that has text.
_FIELDS = {"title": ["title"], "abstract": ["abstract", "fullText", "text", "contents", "body"]}
_FEW = 15  # pairs a query; see docs/benchmarks.md
_LONGEST = 16_000  # characters; an Excel cell holds 32,767 UTF-16 units
_WORKERS = 4


@dataclass(init=False)
class Written:
    path: Path  # the first, if there are several
    queries: int
    pairs: int
    certain: int  # pairs with probability 1
    lowest_probability: float
    files: dict[str, int]  # how many rows each has
    snapshot: str | None  # the name of the released one that the pairs are for
    __slots__ = ("__dict__", "_drawn")  # which keeps the pairs out of what is printed

    def __init__(self, files: Mapping[Path, int], pairs: Sequence[Pair], snapshot: str) -> None:
        self.path, self.queries = next(iter(files)), len({pair.topic for pair in pairs})
        self._drawn, chances = pairs, [pair.probability for pair in pairs]
        self.pairs, self.certain = len(pairs), chances.count(1)
        self.lowest_probability = min(chances)
        self.files, self.snapshot = {str(path): files[path] for path in files}, snapshot or None

    def to_table(self) -> pa.Table:
        """A row for each pair, with its probability of being drawn."""
        rows = sorted((pair.topic, pair.document, pair.probability) for pair in self._drawn)
        return arrow_table(["query_id", "doc_id", "probability"], rows)


def sample(
    runs: Runs,
    output: str | Path,
    *,
    budget: int | None = None,
    pool_depth: int | None = None,
    seed: int = 0,
    snapshot: str | Path | None = None,
    source: str | Path | None = None,
    fields: Sequence[str] | None = None,
    judgments: Sources = (),
    assessors: int = 1,
    overlap: float = 0,
) -> Written:
    """Write a sheet of `budget` sampled pairs, or of every pair down to `pool_depth`.

    Among `runs` may be a folder of submissions, or a zip, of which the valid runs are taken.
    With a `snapshot`, it shows each query's text and each document's `fields`; `source` has the
    documents that the snapshot lacks. Pairs in `judgments` are skipped. Several `assessors` get a
    file each, and the share `overlap` of the pairs is in two of them.
    """
    if (budget is None) == (pool_depth is None):
        raise InputError("Choose either --budget N for a sample, or --pool-depth K for a pool.")
    if not (named := name_runs(runs)) or (pool_depth is not None and pool_depth < 1):
        raise InputError("Name at least one run, and a depth of at least 1.")
    if assessors < 1 or not 0 <= overlap <= 1 or (overlap and assessors == 1):
        raise InputError("--overlap takes a share from 0 to 1, and needs --assessors 2 or more.")
    is_page = Path(output).suffix.lower() == ".html"
    if snapshot is None and (is_page or source):
        what = "A judging page" if is_page else "--source"
        raise InputError(f"{what} needs --snapshot, which has the queries' texts.")
    paths = [_new_file(path, ".xls", ".ods") for path in _numbered(Path(output), assessors)]
    folder = None if snapshot is None else Path(snapshot)
    released = None  # a bare folder without qrels gives only texts
    if folder and (has_manifest(folder) or (is_original(folder) and original(folder).qrels)):
        released = open_snapshot(folder)
    queries = released.queries if released else read_queries(folder) if folder else None
    name, seen, texts = released.name if released else "", _seen(listed(judgments), released), None
    with ExitStack() as stack:  # runs from a zip last only so long
        files = dict(_run_files(named, released, not source, stack))
        rankings = (_rankings(*run, queries) for run in files.items())
        if budget is not None:
            topics = sorted(released.queries) if released else None
            pairs = draw(rankings, budget, seed, queries=topics, judged=seen)
        elif not (pairs := pooled(frame_of(rankings, pool_depth, seen))):
            raise InputError(f"Every pair down to rank {pool_depth} is judged. Raise --pool-depth.")
        if assessors > len(pairs):
            raise InputError(f"{len(pairs):,} pairs are too few for {assessors:,} assessors.")
        if folder and queries:
            documents = _look_up({p.document for p in pairs}, released or folder, source, files)
            texts = _texts(queries, documents, fields)
    few = len(pairs) < _FEW * len({pair.topic for pair in pairs})
    if few and not released and not seen and any(pair.probability < 1 for pair in pairs):
        notice(
            f"With fewer than {_FEW} pairs a query, estimates are rough, and AP and nDCG tend to "
            "be too low. To order the runs on this budget, --pool-depth is likely to do better."
        )
    header, rows = lay_out(pairs, texts=texts, snapshot=name, later_round=bool(seen))
    shares = dict(zip(paths, _share_out(len(rows), assessors, overlap), strict=True))
    for path, share in shares.items():
        (write_page if is_page else write_sheet)(path, header, [rows[row] for row in share])
    return Written({path: len(share) for path, share in shares.items()}, pairs, name)


def sample_qrels(sheet: str | Path | Sequence[str | Path], output: str | Path) -> Written:
    """Write TREC qrels for a pool. For a sample, write the sheet without its texts.

    That keeps the weights, and has five columns, so that no reader takes it for complete qrels.
    Several sheets are the shares of one draw's assessors.
    """
    output = _new_file(Path(output), ".xls", ".ods", ".xlsx", ".html")
    if not (sheets := [Path(sheet)] if isinstance(sheet, str | Path) else [*map(Path, sheet)]):
        raise InputError("Name at least one sheet.")
    grades, snapshot = read_grades(*sheets), read_rows(sheets[0])[0].snapshot
    pairs = sorted(grades, key=lambda pair: (pair.topic, pair.document))
    if all(pair.probability == 1 for pair in pairs):
        with write_text(output) as stream:
            stream.writelines(f"{p.topic} 0 {p.document} {grades[p]}\n" for p in pairs)
    else:
        write_sheet(output, *lay_out(pairs, grades=grades, snapshot=snapshot))
    return Written({output: len(pairs)}, pairs, snapshot)


def _numbered(path: Path, count: int) -> list[Path]:
    """sheet.tsv.gz becomes sheet-1.tsv.gz, sheet-2.tsv.gz and so on."""
    if count == 1:
        return [path]
    stem = Path(path.name.removesuffix(".gz")).stem
    return [path.with_name(f"{stem}-{n + 1}{path.name[len(stem) :]}") for n in range(count)]


def _new_file(path: Path, *unwritten: str) -> Path:
    if path.is_file() and path.stat().st_size:
        raise InputError(f"{path} exists, and may hold grades. Remove it, or choose another name.")
    if path.suffix.lower() in unwritten:
        raise InputError(f"{path} would hold plain text. Name it .tsv or .csv.")
    return path


def _seen(sources: list[Source], snapshot: Snapshot | None) -> dict[str, set[str]]:
    if snapshot:
        return known_judgments(sources, [snapshot])[snapshot].seen
    seen = defaultdict[str, set[str]](set)
    for source in sources:  # one by one: one may be the qrels, on another scale than the others
        for query, documents in read_judgments(source).seen.items():
            seen[query] |= documents
    return seen


def _run_files(
    runs: Named, snapshot: Snapshot | None, check_documents: bool, stack: ExitStack
) -> Iterator[tuple[str, Source]]:
    """With what messages call them. A folder or a zip stands for its valid submissions."""
    for name, run in runs.items():
        if not is_path(run) or not (Path(run).is_dir() or Path(run).suffix.lower() == ".zip"):
            yield str(run) if is_path(run) else name, run
            continue
        if snapshot is None:
            raise InputError(f"To take the submissions in {run}, name a released --snapshot.")
        campaign = stack.enter_context(open_campaign(run, [snapshot], [snapshot], check_documents))
        for each in campaign.submissions:
            if not each.passed:
                notice(f"{each.name} is left out. {each.fault}")
        if not (valid := campaign.runs[snapshot]):
            raise InputError(f"{run} holds no valid run of {snapshot.name}.")
        yield from ((f"{system} in {run}", path) for system, path in valid.items())


def _rankings(name: str, run: Source, queries: Collection[str] | None) -> IdLists:
    rankings = read_rankings(run)
    try:
        for topic, documents in rankings.items():
            "".join([topic, *documents]).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} has ids that are not UTF-8. Save it as UTF-8.") from error
    if queries is not None and (missing := [topic for topic in rankings if topic not in queries]):
        raise InputError(
            f"The snapshot lacks {len(missing):,} of the queries of {name} ({some(missing)}). "
            "Name the snapshot that the runs were made on."
        )
    return rankings


def _share_out(rows: int, assessors: int, overlap: float) -> list[list[int]]:
    """Equal stretches of the rows, which are by query. Each also gets the start of the next."""
    own = np.array_split(np.arange(rows), assessors)
    twice = np.array_split(np.arange(round(overlap * rows)), assessors)
    starts = [stretch[: len(extra)] for stretch, extra in zip(own, twice, strict=True)]
    return [np.union1d(own[n], starts[(n + 1) % assessors]).tolist() for n in range(assessors)]


def _look_up(
    wanted: set[str], snapshot: Snapshot | Path, source: FilePath | None, runs: Named
) -> dict[str, Json]:
    """A document that has left the source too gets no fields, as it must not stop the judging."""
    if isinstance(snapshot, Snapshot):
        found = snapshot.lookup(wanted) if snapshot.has_documents else {}
    else:
        found = {doc["id"]: doc for doc in read_documents(snapshot) if doc["id"] in wanted}
    if not (missing := sorted(lacked := wanted - found.keys())):
        return found
    if not source:
        wrong = [n for n in runs if not lacked.isdisjoint(chain(*read_rankings(runs[n]).values()))]
        raise InputError(
            f"The snapshot lacks {len(missing):,} of the documents to judge ({some(missing)}). "
            f"They are in {some(wrong, 20, 200)}. Name the snapshot that the runs were made on, "
            "or give the texts with --source."
        )
    found |= _fetched(Path(source), missing)
    if gone := [name for name in missing if name not in found]:
        message = f"The snapshot and {source} lack {len(gone):,} of the documents ({some(gone)})."
        if gone == missing and len(gone) > len(found):
            raise InputError(f"{message} Name the source that the runs were made on.")
        notice(f'{message} Their rows have no text: mark them "cannot judge".')
    return found


def _fetched(source: Path, ids: list[str]) -> dict[str, Json]:
    # Only here, as they load the libraries for HTTP and for the database.
    from longeval_cli.documents.source import DocumentSourceError, fetch_all
    from longeval_cli.documents.source_file import load_source
    from longeval_cli.documents.versions import to_released, to_version

    found: dict[str, Json] = {}
    with closing(fetch_all(load_source(source), ids, _WORKERS)) as replies:
        for batch, reply in replies:
            if isinstance(reply, DocumentSourceError):
                raise DocumentSourceError(
                    f"{source} failed to give {some(batch)}: {reply}. Nothing was written."
                )
            asked = (record for record in reply if record.id in batch)
            found |= {each.id: to_released(to_version(each, None, Counter())) for each in asked}
    return found


def _texts(
    queries: Mapping[str, str], documents: Mapping[str, Json], names: Sequence[str] | None
) -> Callable[[Pair], dict[str, str]]:
    """A pair's cells of text, by column."""
    fields = _FIELDS if names is None else {name: [name] for name in names}

    def cells(document: Json) -> dict[str, str]:
        found = {name: (_cell(document.get(each)) for each in fields[name]) for name in fields}
        return {f"doc_{name}": next(filter(None, texts), "") for name, texts in found.items()}

    shown = defaultdict(lambda: cells({}), {name: cells(each) for name, each in documents.items()})
    if blank := sorted(name for name in documents if not any(shown[name].values())):
        others = sorted({field for name in blank for field in documents[name]} - {"id"})
        message = (
            f"{len(blank):,} of the documents to judge have no text in {some(fields)} "
            f"({some(blank)}). Choose --fields from: {some(others, 20)}."
        )
        if len(blank) == len(documents):
            raise InputError(message)
        notice(message)
    return lambda pair: {"query": _cell(queries[pair.topic]), **shown[pair.document]}


def _cell(value: object) -> str:
    """One line, short enough for a spreadsheet."""
    parts = value if isinstance(value, list) else [] if value is None else [value]
    text = " ".join(", ".join(map(str, parts)).split())
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]} [cut]"
