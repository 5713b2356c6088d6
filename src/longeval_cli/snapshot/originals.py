"""Collections that others made: BEIR's, LongEval's and TREC's folders, read as they are."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import date
from heapq import merge
from itertools import pairwise, starmap
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from longeval_cli.config.filters import add_period
from longeval_cli.snapshot import contents
from longeval_cli.snapshot import manifest as spec
from longeval_cli.snapshot.topics import Topic
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, read_json, read_text
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import to_micros, to_text

LAYOUTS = {"beir": "BEIR", "longeval": "LongEval", "trec": "TREC"}

_QUERIES = "queries.tsv", "queries.txt", "queries.jsonl"
_SORTED_AT_ONCE, _READ_AT_ONCE = 2**25, 2**17  # bytes


@dataclass(frozen=True)
class Original:
    """The files of a collection."""

    layout: str
    queries: Path
    qrels: Path | None
    documents: list[Path]
    encoding: str  # of queries and documents; empty if nobody could choose one

    def read_queries(self, judged: Collection[str]) -> tuple[dict[str, str], dict[str, Topic]]:
        """The texts, and the topics if they say more, under the ids that the qrels have."""
        path = self.queries
        ids = {key.lstrip("0"): key for key in judged}  # TREC's 051 is 51
        tagged = contents.tagged_topics(path, self.encoding) if self.layout == "trec" else ()
        if rows := [(n, ids.get(t.query_id.lstrip("0"), t.query_id), t) for n, t in tagged]:
            topics = {key: replace(topic, query_id=key) for _, key, topic in rows}
            texts = contents.checked_queries(((n, key, t.title) for n, key, t in rows), path)
            return texts, topics if any(t.description or t.narrative for *_, t in rows) else {}
        texts = contents.queries_in(path, self.encoding)
        if self.layout == "beir" and judged:  # it keeps the queries of all splits in one file
            texts = {key: text for key, text in texts.items() if key in judged}
        if not texts:
            raise InputError(f"{self.qrels} names no query of {path}. Ids must match exactly.")
        return texts, {}

    def unordered(self) -> Iterator[Json]:
        return map(contents.with_abstract, contents.documents_in(self.documents, self.encoding))

    def by_id(self) -> Iterator[Json]:
        """Merged from sorted runs in a temporary file, since a corpus may not fit into memory."""

        def run(start: int, end: int) -> Iterator[bytes]:
            while start < end:
                spill.seek(start)
                lines = spill.readlines(min(_READ_AT_ONCE, end - start - 1))  # to a line's end
                start = spill.tell()
                yield from lines

        with TemporaryFile(buffering=_READ_AT_ONCE) as spill:
            spill.writelines(msgspec.json.encode(each) + b"\n" for each in self.unordered())
            bounds = [spill.seek(0)]
            while lines := spill.readlines(_SORTED_AT_ONCE):
                spill.seek(bounds[-1])
                spill.writelines(sorted(lines, key=contents.id_in))
                bounds.append(spill.tell())
            runs = starmap(run, pairwise(bounds))
            yield from map(msgspec.json.decode, merge(*runs, key=contents.id_in))


def is_original(folder: Path) -> bool:
    """A snapshot that lost its manifest is none, or its click labels would pass for judgments."""
    ours = _found(folder, spec.QUERIES, spec.QRELS, f"documents/{spec.MANIFEST}")
    theirs = _found(folder, *_QUERIES) and files_of_documents(folder)
    return bool(theirs) and not ours and not spec.has_manifest(folder)


def to_convert(folder: Path) -> str:
    """Advice for a command that needs a manifest, if the folder can get one."""
    if not is_original(folder):
        return ""
    command = f"convert {shlex.quote(str(folder))} OUT --from {original(folder).layout}"
    return f"Make a snapshot of it first: longeval-cli {command}"


def original(
    folder: Path, queries: Path | None = None, qrels: Path | None = None, encoding: str = ""
) -> Original:
    """BEIR's or LongEval's layout, whichever the folder has."""
    if beir := bool(_found(folder, "corpus.jsonl")):
        splits = _found(folder, "qrels/test.tsv") or _found(folder, "qrels/dev.tsv")
        judged = splits or sorted(folder.glob("qrels/[!.]*.tsv"))
    else:
        judged = _found(folder, "qrels.txt", "qrels.trec")
    queries, qrels = queries or queries_file(folder), qrels or _only(judged, folder)
    layout = "beir" if beir else "longeval"
    return Original(layout, queries, qrels, files_of_documents(folder), encoding)


def tagged_original(
    folder: Path, queries: Path | None, qrels: Path | None, encoding: str
) -> Original:
    """TREC has no layout, so the files are known by their tags, and the qrels by their name."""
    kinds: dict[str, list[Path]] = {"qrels": [], "doc": [], "top": [], "": []}
    for name in spec.files_in(folder):
        if any(part.startswith(".") or spec.is_litter(part) for part in name.split("/")):
            continue
        if "qrel" in (path := folder / name).name.lower():
            kinds["qrels"].append(path)
        elif not re.match("readme|licen[cs]e", path.name, re.I):
            if re.fullmatch(r"\.\d?z|\.bz2|\.xz|\.zip|\.tgz|\.tar", path.suffix, re.I):
                raise InputError(f"{path} is packed, but not with gzip. Unpack it, or remove it.")
            with read_text(path, encoding) as stream:
                head = stream.read(2**16)
            tags = [tag for tag in ("doc", "top") if contents.opening(tag).search(head)]
            kinds[tags[0] if tags else ""].append(path)
    named = {path.resolve() for path in (queries, qrels) if path}
    if others := [path.name for path in kinds[""] if path.resolve() not in named]:
        notice(f"Files left out, with neither <DOC> nor <top>: {len(others):,} ({some(others)})")
    if not (queries := queries or _only(kinds["top"], folder, "--queries")):
        raise InputError(f"{folder} holds no topics in <top> tags. Name them with --queries.")
    qrels = qrels or _only(kinds["qrels"], folder, "--qrels")
    return Original("trec", queries, qrels, kinds["doc"], encoding)


def queries_file(folder: Path) -> Path:
    for name in _QUERIES:
        if path := _only(_found(folder, name), folder):
            return path
    raise InputError(
        f"{folder} holds no queries.tsv or queries.tsv.gz, nor LongEval's queries.txt or BEIR's "
        "queries.jsonl. Name one snapshot's folder, such as release/snapshot-1."
    )


def files_of_documents(folder: Path) -> list[Path]:
    ends = (".jsonl", ".jsonl.gz", ".trec", ".trec.gz")
    shards = sorted(path for path in folder.glob("documents/[!.]*") if path.name.endswith(ends))
    return _found(folder, "corpus.jsonl") or shards or _found(folder, "documents.jsonl")


def dates(folder: Path) -> Json:
    """The manifest's `from`, `to` and `period`, if LongEval's metadata gives a month."""
    for path in _found(folder, "etc/metadata.json", "metadata.json"):
        if (month := read_json(path).get("timestamp")) is not None:
            try:
                start = to_micros(str(date.fromisoformat(f"{month}-01")))
                end = add_period(start, "P1M")
            except ValueError:
                raise InputError(f"{path}: {shorten(month)} is no month (YYYY-MM).") from None
            return {"from": to_text(start), "to": to_text(end), "period": "P1M"}
    return {}


def _found(folder: Path, *names: str) -> list[Path]:
    paths = (folder / f"{name}{end}" for name in names for end in ("", ".gz"))
    return [path for path in paths if path.is_file()]


def _only(paths: list[Path], folder: Path, option: str = "") -> Path | None:
    if len(paths) > 1:
        first, second, *_ = (path.relative_to(folder) for path in paths)
        advice = f"Choose with {option}" if option else "Remove one"
        raise InputError(f"{folder} holds both {first} and {second}. {advice}.")
    return paths[0] if paths else None
