"""Checking one snapshot against its manifest: checksums, counts, and the ids in its qrels."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec

from longeval_cli.config.periods import add_period
from longeval_cli.errors import shorten, some
from longeval_cli.snapshot.inspecting import Findings, Folder
from longeval_cli.snapshot.label_file import QUERY_LABELS, Listed, parse_labels
from longeval_cli.snapshot.manifest import CARD, MANIFEST, QRELS, QUERIES, QUERIES_HEADER, TOPICS
from longeval_cli.snapshot.timeline import FORMAT, FORMAT_VERSION, Span
from longeval_cli.snapshot.topics.checking import check_topics
from longeval_cli.snapshot.topics.records import TopicsEntry
from longeval_cli.snapshot.withholding import LABELS, REVEALING
from longeval_cli.times import to_micros

_QREL = re.compile(r"(\S+) 0 (\S+) (-?[0-9]{1,9})")
_QUERY = re.compile(r"(\S+)\t([^\t\r]*)")


class _Counts(msgspec.Struct):
    queries: int
    documents: int | None
    qrels_pairs: int | None = None
    grades: dict[int, int] | None = None


class _Labels(msgspec.Struct):
    counts: _Counts


class _Shard(msgspec.Struct):
    path: str
    records: int
    sha256: str


class _Documents(msgspec.Struct):
    counts: dict[str, int]
    shards: list[_Shard]


class _Withheld(msgspec.Struct):
    files: dict[str, str]


class _Manifest(msgspec.Struct, rename={"start": "from", "end": "to"}):
    format: str
    format_version: int
    snapshot: str
    start: str
    end: str
    period: str
    counts: _Counts
    documents: _Documents | None
    withheld: _Withheld | None
    files: dict[str, str]
    query_labels: dict[str, Listed] = {}
    topics: TopicsEntry | None = None


class _Document(msgspec.Struct):
    id: str


@dataclass(frozen=True)
class Checked:
    """What could be read of a snapshot. The rest is None."""

    path: Path
    span: Span | None = None
    queries: dict[str, str] | None = None
    documents: int | None = None
    labels: int | None = None
    withheld: bool = False


def check_snapshot(path: Path, withheld: Path | None, findings: Findings) -> Checked:
    folder = Folder(path, findings)
    if MANIFEST not in folder.files:
        folder.fault("missing", "", f"lacks {MANIFEST}.")
    if (manifest := folder.json(MANIFEST, _Manifest)) is None:
        return Checked(path)
    if (manifest.format, manifest.format_version) != (FORMAT, FORMAT_VERSION):
        folder.fault("manifest", MANIFEST, f"is not of the format {FORMAT} {FORMAT_VERSION}.")
        return Checked(path)
    span = _span(folder, manifest)
    folder.check_files(manifest.files, besides=MANIFEST)
    _require(folder, manifest.files, CARD, QUERIES, *([] if manifest.withheld else [QRELS]))
    queries, documents = _queries(folder), _documents(folder, manifest)
    if queries is not None:
        _compare(folder, QUERIES, "queries", len(queries), manifest.counts.queries)
    if manifest.topics:
        _require(folder, (manifest.withheld or manifest).files, TOPICS)
    _query_labels(folder, manifest, queries)
    labels = None
    if not manifest.withheld:
        labels = _qrels(folder, manifest.counts, queries, documents)
        check_topics(folder, manifest.topics, queries)
    elif hidden := _hidden(folder, manifest.withheld, span, withheld):
        hidden.check_files(manifest.withheld.files)
        check_topics(hidden, manifest.topics, queries)
        if full := hidden.json(LABELS, _Labels):
            labels = _qrels(hidden, full.counts, queries, documents)
    size = None if documents is None else len(documents)
    return Checked(path, span, queries, size, labels, manifest.withheld is not None)


def _span(folder: Folder, manifest: _Manifest) -> Span | None:
    name = manifest.snapshot
    try:
        if name in ("", ".", "..") or re.search(r"[/\\]", name) or not name.isprintable():
            raise ValueError(f"{shorten(name)} is no name for a snapshot")
        span = Span(name, to_micros(manifest.start), to_micros(manifest.end), manifest.period)
        add_period(span.start, span.period)
        if span.start >= span.end:
            raise ValueError(f"{span} does not end after its start")
        str(span)  # a time with an offset can lie beyond the years that can be written
    except (ValueError, OverflowError) as error:
        folder.fault("manifest", MANIFEST, f"{str(error)[:300]}.")
        return None
    return span


def _require(folder: Folder, listed: dict[str, str], *names: str) -> None:
    for name in names:
        if name not in listed:
            folder.fault("manifest", MANIFEST, f"does not list {shorten(name)}.")


def _compare(folder: Folder, name: str, what: str, found: object, stated: object) -> None:
    if found != stated:
        message = f"the count of {what} is {shorten(found)}; the manifest says {shorten(stated)}."
        folder.fault("count", name, message)


def _hidden(
    folder: Folder, withheld: _Withheld, span: Span | None, root: Path | None
) -> Folder | None:
    """The folder of the withheld files, if it is at hand. None of them may be in the snapshot."""
    _require(folder, withheld.files, QRELS, LABELS)
    for name in sorted(folder.files & (REVEALING | withheld.files.keys())):
        folder.fault("leak", name, "should be withheld, but is in the release. Remove it.")
    if root is None:
        advice = "the qrels are withheld, so they are not checked. To do so, pass --withheld DIR."
        folder.findings.note("withheld", folder.path, advice)
    elif span:
        own = (root / LABELS).exists()
        return Folder(root if own else root / span.snapshot, folder.findings)
    return None


def _queries(folder: Folder) -> dict[str, str] | None:
    if QUERIES in folder.files:
        with folder.reading(QUERIES):
            queries: dict[str, str] = {}
            lines = folder.lines(QUERIES)
            if next(lines, None) != (1, QUERIES_HEADER):
                raise ValueError(f"line 1 is not the header {QUERIES_HEADER!r}")
            for number, line in lines:
                if not (found := _QUERY.fullmatch(line)):
                    raise ValueError(f"line {number} is not an id, a tab and a query")
                if found[1] in queries:
                    raise ValueError(f"line {number} repeats the id {shorten(found[1])}")
                queries[found[1]] = found[2]
            return queries
    return None


def _query_labels(folder: Folder, manifest: _Manifest, queries: dict[str, str] | None) -> None:
    if manifest.query_labels:
        _require(folder, manifest.files, QUERY_LABELS)
    if QUERY_LABELS in folder.files:
        with folder.reading(QUERY_LABELS):
            ids, labels = parse_labels(folder.lines(QUERY_LABELS))
            found = {name: (len(of), len({*of.values()})) for name, of in labels.items()}
            stated = {name: (of.queries, of.values) for name, of in manifest.query_labels.items()}
            _compare(folder, QUERY_LABELS, "queries and values per label", found, stated)
            if queries is not None and (unknown := sorted(ids - queries.keys())):
                message = (
                    f"names queries that are not released ({len(unknown):,}): {some(unknown)}."
                )
                folder.fault("unknown-query", QUERY_LABELS, message)
            elif queries is not None:
                _compare(folder, QUERY_LABELS, "queries", len(ids), len(queries))


def _documents(folder: Folder, manifest: _Manifest) -> set[str] | None:
    """The ids, if the snapshot has documents and all of them can be read."""
    packed, index = manifest.documents, f"documents/{MANIFEST}"
    shards = {f"documents/{shard.path}": shard for shard in packed.shards} if packed else {}
    for name in sorted(manifest.files.keys() - shards.keys() - {index}):
        if name.startswith("documents/"):
            folder.fault("manifest", MANIFEST, f"lists {shorten(name)}, but not as a shard.")
    if packed is None:
        _compare(folder, "", "documents", None, manifest.counts.documents)
        return None
    _require(folder, manifest.files, index, *shards)
    if folder.json(index, _Documents) not in (None, packed):
        folder.fault("manifest", index, "disagrees with the snapshot's manifest.")
    ids: set[str] = set()
    whole = [_shard(folder, name, shard.records, ids) for name, shard in shards.items()]
    if not all(whole):
        return None
    for stated in dict.fromkeys((manifest.counts.documents, packed.counts.get("documents"))):
        _compare(folder, "documents", "documents", len(ids), stated)
    return ids


def _shard(folder: Folder, name: str, records: int, ids: set[str]) -> bool:
    """Add the shard's ids to `ids`, and say whether it could be read to its end."""
    decode, before = msgspec.json.Decoder(_Document).decode, len(ids)
    if name in folder.files:
        with folder.reading(name):
            for number, line in folder.lines(name):
                try:
                    doc_id = decode(line).id
                except msgspec.DecodeError as error:
                    raise ValueError(f"line {number} is not a document ({error})") from error
                if doc_id in ids:
                    raise ValueError(f"line {number} repeats the id {shorten(doc_id)}")
                ids.add(doc_id)
            _compare(folder, name, "documents", len(ids) - before, records)
            return True
    return False


def _qrels(
    folder: Folder, counts: _Counts, queries: dict[str, str] | None, documents: set[str] | None
) -> int | None:
    if (read := _read_qrels(folder)) is None:
        return None
    judged, grades = read
    _compare(folder, QRELS, "labels", grades.total(), counts.qrels_pairs)
    _compare(folder, QRELS, "labels per grade", dict(sorted(grades.items())), counts.grades)

    def refuse(code: str, what: str, ids: set[str]) -> None:
        if ids:
            folder.fault(code, QRELS, f"{what} ({len(ids):,}): {some(sorted(ids))}.")

    if queries is not None:
        refuse("unknown-query", "names queries that are not released", judged.keys() - queries)
        refuse("unjudged-query", "lacks released queries", queries.keys() - judged)
    if documents is not None:
        unknown = set().union(*judged.values()) - documents
        refuse("unknown-document", "names documents that are not released", unknown)
    return grades.total()


def _read_qrels(folder: Folder) -> tuple[dict[str, set[str]], Counter[int]] | None:
    """Each query's judged documents, and the number of labels per grade."""
    if QRELS in folder.files:
        with folder.reading(QRELS):
            judged: dict[str, set[str]] = {}
            grades: Counter[int] = Counter()
            for number, line in folder.lines(QRELS):
                if not (found := _QREL.fullmatch(line)):
                    raise ValueError(f"line {number} is not a query, 0, a document and a grade")
                query, doc, grade = found.groups()
                if doc in (seen := judged.setdefault(query, set())):
                    raise ValueError(f"line {number} labels the document {shorten(doc)} again")
                seen.add(doc)
                grades[int(grade)] += 1
            return judged, grades
    return None
