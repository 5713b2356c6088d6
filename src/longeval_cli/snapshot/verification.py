"""Verifying a snapshot, or a release: each of its snapshots, and that they belong together."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from longeval_cli.config.filters import add_period
from longeval_cli.snapshot.contents import parse_labels, parse_model_grades
from longeval_cli.snapshot.findings import Finding, Findings, Folder
from longeval_cli.snapshot.manifest import (
    CARD,
    CLICK_LABELS,
    FORMAT,
    FORMAT_VERSIONS,
    JUDGMENTS,
    LABELS,
    MANIFEST,
    MODEL_GRADES,
    QRELS,
    QUERIES,
    QUERIES_HEADER,
    QUERY_LABELS,
    REVEALING,
    TOPICS,
    Counts,
    Documents,
    Manifest,
    Sections,
    Topics,
    Withheld,
    is_litter,
    withheld_home,
)
from longeval_cli.snapshot.originals import to_convert
from longeval_cli.snapshot.relevance import Grades, Grading, ModelGrades, pairs
from longeval_cli.snapshot.timeline import Span, on_grid
from longeval_cli.snapshot.topics import Topic, parse_topics
from longeval_cli.support.errors import shorten, some
from longeval_cli.support.files import sha256

T = TypeVar("T")

_QREL = re.compile(r"(\S+) 0 (\S+) (-?[0-9]{1,9})")
_QUERY = re.compile(r"(\S+)\t([^\t\r]*)")
# What publishers put beside the snapshots.
_FRONT_MATTER = re.compile(r"(readme|licen[cs]e|citation)(\.\w+)?|\.git(ignore|attributes)?", re.I)


@dataclass(frozen=True)
class VerifiedSnapshot:
    """What was counted in the files. None stands for what is absent, withheld or unreadable."""

    path: Path
    queries: int | None
    labels: int | None
    documents: int | None


@dataclass(frozen=True)
class Verification:
    ok: bool
    snapshots: list[VerifiedSnapshot]
    faults: list[Finding]
    notes: list[Finding]


@dataclass(frozen=True)
class _Checked:
    """What could be read of a snapshot. The rest is None."""

    path: Path
    span: Span | None = None
    queries: dict[str, str] | None = None
    documents: int | None = None
    labels: int | None = None
    manifest: Manifest | None = None


class _Document(msgspec.Struct):
    id: str


def verify(path: Path | str, *, withheld: Path | str | None = None) -> Verification:
    """Check a release or one snapshot. Damage is reported as faults, not raised.

    `withheld` is the folder that was given as `withhold_qrels`, or one snapshot's folder in it.
    """
    path, hidden, findings = Path(path), Path(withheld) if withheld else None, Findings()
    folders = [path] if _is_snapshot(path) else _snapshots_of(path, findings)
    checked = [_check_snapshot(folder, hidden, findings) for folder in folders]
    _check_versions(checked, findings)
    _check_times(checked, findings)
    _check_texts(checked, findings)
    if hidden and not any(each.manifest and each.manifest.withheld for each in checked):
        findings.note("withheld", hidden, "is not checked, as no snapshot withholds its qrels.")
    snapshots = [
        VerifiedSnapshot(
            c.path, None if c.queries is None else len(c.queries), c.labels, c.documents
        )
        for c in checked
    ]
    return Verification(not findings.faults, snapshots, findings.faults, findings.notes)


def _is_snapshot(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (MANIFEST, QUERIES))


def _snapshots_of(root: Path, findings: Findings) -> list[Path]:
    entries = sorted(entry for entry in root.iterdir() if not is_litter(entry.name))
    folders = [each for each in entries if _is_snapshot(each) and not each.name.startswith(".")]
    if not folders:
        advice = "Name a release, such as DIR/release, or one snapshot's folder."
        findings.fault("missing", root, f"holds no snapshot. {to_convert(root) or advice}")
        return []
    for entry in sorted(set(entries) - set(folders)):
        if not _FRONT_MATTER.fullmatch(entry.name):
            hint = " It holds qrels." if os.path.lexists(entry / QRELS) else ""
            findings.fault("unlisted", entry, f"is not a snapshot of this release.{hint}")
    return folders


def _check_versions(checked: list[_Checked], findings: Findings) -> None:
    """An earlier version may have been withdrawn, so only those that are there are compared."""
    manifests = {each.path: each.manifest for each in checked if each.manifest}
    folders: dict[tuple[str, int], Path] = {}
    for path, manifest in manifests.items():
        if (other := folders.setdefault((manifest.snapshot, manifest.version), path)) != path:
            findings.fault("same-name", path, f"has the same snapshot name and version as {other}.")
    for path, manifest in manifests.items():
        old = folders.get((manifest.snapshot, manifest.version - 1))
        if old and sha256(old / MANIFEST) != (
            manifest.revises and manifest.revises.manifest_sha256
        ):
            findings.fault("revision", path, f"revises another manifest than that of {old}.")


def _check_times(checked: list[_Checked], findings: Findings) -> None:
    spans = [(each.span, each.path) for each in checked if each.span]
    spans.sort(key=lambda pair: pair[0].start)
    for place, (span, path) in enumerate(spans):
        for earlier, _ in spans[:place]:
            if span.start < earlier.end and earlier.snapshot != span.snapshot:
                findings.fault("overlap", path, f"{span} overlaps {earlier}.")
        first = spans[0][0]
        if span.period != first.period or not on_grid(span, first):
            message = (
                f"{span}, with the period {span.period}, is off the time grid that {first} starts "
                f"with the period {first.period}. Loaders that count periods will misplace it."
            )
            findings.note("off-grid", path, message)


def _check_texts(checked: list[_Checked], findings: Findings) -> None:
    known: dict[str, tuple[str, Path]] = {}
    for each in checked:
        # Others' ids are not made from the text, so two collections may both have a query 1.
        queries = {} if each.manifest and each.manifest.imported else each.queries or {}
        changed = [
            key
            for key, text in queries.items()
            if known.setdefault(key, (text, each.path))[0] != text
        ]
        if changed:
            key = changed[0]
            text, where = known[key]
            message = (
                f"gives query ids another text ({len(changed):,}): {shorten(key)} is "
                f"{shorten(queries[key])} here, and {shorten(text)} in {where}."
            )
            findings.fault("query-text", each.path / QUERIES, message)


def _check_snapshot(path: Path, withheld: Path | None, findings: Findings) -> _Checked:
    folder = Folder(path, findings)
    if MANIFEST not in folder.files:
        folder.fault("missing", "", f"lacks {MANIFEST}.")
    if (manifest := folder.json(MANIFEST, Manifest)) is None:
        return _Checked(path)
    if manifest.format != FORMAT or manifest.format_version not in FORMAT_VERSIONS:
        folder.fault("manifest", MANIFEST, f"is not of the format {FORMAT} 2 or 3.")
        return _Checked(path)
    span = _span(folder, manifest)
    folder.check_files(manifest.files, besides=MANIFEST)
    _require(folder, manifest.files, CARD, QUERIES)
    _require(folder, (manifest.withheld or manifest).files, *manifest.revealing)
    queries, documents = _read(folder, QUERIES, _parse_queries), _documents(folder, manifest)
    if queries is not None:
        _compare(folder, QUERIES, "queries", len(queries), manifest.counts.queries)
    _query_labels(folder, manifest, queries)
    labels = None
    if not manifest.withheld:
        labels = _labels(folder, manifest, manifest.counts, queries, documents)
    elif hidden := _hidden(folder, manifest, manifest.withheld, span, withheld):
        hidden.check_files(manifest.withheld.files)
        if full := hidden.json(LABELS, Sections):
            labels = _labels(hidden, manifest, full.counts, queries, documents)
    size = None if documents is None else len(documents)
    return _Checked(path, span, queries, size, labels, manifest)


def _span(folder: Folder, manifest: Manifest) -> Span | None:
    name = manifest.snapshot
    try:
        if name in ("", ".", "..") or re.search(r"[/\\]", name) or not name.isprintable():
            raise ValueError(f"{shorten(name)} is no name for a snapshot")
        if not manifest.start:
            return None
        span = Span.of(manifest)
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


def _refuse(folder: Folder, code: str, name: str, what: str, ids: set[str]) -> None:
    if ids:
        folder.fault(code, name, f"{what} ({len(ids):,}): {some(sorted(ids))}.")


def _hidden(
    folder: Folder, manifest: Manifest, withheld: Withheld, span: Span | None, root: Path | None
) -> Folder | None:
    """The folder of the withheld files, if it is at hand. None of them may be in the snapshot."""
    for name in sorted(folder.files & (REVEALING | withheld.files.keys())):
        folder.fault("leak", name, "should be withheld, but is in the release. Remove it.")
    if root is None:
        advice = "the qrels are withheld, so they are not checked. To do so, pass --withheld DIR."
        folder.findings.note("withheld", folder.path, advice)
    elif span:
        return Folder(withheld_home(root, manifest), folder.findings)
    return None


def _parse_queries(lines: Iterable[tuple[int, str]]) -> dict[str, str]:
    if next(lines := iter(lines), None) != (1, QUERIES_HEADER):
        raise ValueError(f"line 1 is not the header {QUERIES_HEADER!r}")
    queries: dict[str, str] = {}
    for number, line in lines:
        if not (found := _QUERY.fullmatch(line)):
            raise ValueError(f"line {number} is not an id, a tab and a query")
        if found[1] in queries:
            raise ValueError(f"line {number} repeats the id {shorten(found[1])}")
        queries[found[1]] = found[2]
    return queries


def _query_labels(folder: Folder, manifest: Manifest, queries: dict[str, str] | None) -> None:
    if manifest.query_labels:
        _require(folder, manifest.files, QUERY_LABELS)
    if (parsed := _read(folder, QUERY_LABELS, parse_labels)) is None:
        return
    ids, labels = parsed
    found = {name: (len(of), len({*of.values()})) for name, of in labels.items()}
    stated = {name: (of.queries, of.values) for name, of in manifest.query_labels.items()}
    _compare(folder, QUERY_LABELS, "queries and values per label", found, stated)
    if queries is not None:
        unknown = ids - queries.keys()
        _refuse(
            folder, "unknown-query", QUERY_LABELS, "names queries that are not released", unknown
        )
        if not unknown:
            _compare(folder, QUERY_LABELS, "queries", len(ids), len(queries))


def _documents(folder: Folder, manifest: Manifest) -> set[str] | None:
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
    own = folder.json(index, Documents)
    if own and (own.shards, own.counts) != (packed.shards, packed.counts):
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


def _labels(
    folder: Folder,
    manifest: Manifest,
    counts: Counts,
    queries: dict[str, str] | None,
    documents: set[str] | None,
) -> int | None:
    """Check all that reveals the labels, which lies in `folder`. Gives the size of the qrels."""
    refuse = partial(_refuse, folder)

    def check(name: str, what: str, grades: ModelGrades | None, stated: int) -> None:
        if grades is None:
            return
        _compare(folder, name, what, pairs(grades), stated)
        if queries is not None:
            unknown = grades.keys() - queries
            refuse("unknown-query", name, "names queries that are not released", unknown)
        if documents is not None:
            unknown = set().union(*grades.values()) - documents
            if not manifest.imported:
                refuse("unknown-document", name, "names documents that are not released", unknown)
            elif unknown and name == QRELS:  # as in the original, whose scores depend on them
                message = f"names absent documents ({len(unknown):,}): {some(sorted(unknown))}."
                folder.findings.note("unknown-document", folder.path / name, message)

    qrels, clicks, judgments = (
        _read(folder, name, _parse_qrels) for name in (QRELS, CLICK_LABELS, JUDGMENTS)
    )
    check(QRELS, "labels", qrels, counts.qrels_pairs)
    check(CLICK_LABELS, "click labels", clicks, counts.click_labels)
    check(JUDGMENTS, "judgments", judgments, counts.judgments)
    models = _read(folder, MODEL_GRADES, parse_model_grades)
    check(MODEL_GRADES, "model grades", models, counts.model_grades)
    if (topics := _read(folder, TOPICS, parse_topics)) is not None:
        for what, ids in _topic_faults(topics, manifest.topics, queries).items():
            refuse("topics", TOPICS, what, ids)
    if qrels is None:
        return None
    grades = Counter(grade for each in qrels.values() for grade in each.values())
    _compare(folder, QRELS, "labels per grade", dict(sorted(grades.items())), counts.grades)
    if queries is not None:
        refuse("unjudged-query", QRELS, "lacks released queries", queries.keys() - qrels)
    clicks = {} if manifest.imported else clicks
    if clicks is not None and judgments is not None:
        scale = manifest.relevance.judgment_scale or {}
        mapped = all(grade in scale for each in judgments.values() for grade in each.values())
        if not mapped or Grading(clicks, judgments, scale).qrels != qrels:
            message = "is not the click labels with the judgments over them, on the stated scale."
            folder.fault("judgments", QRELS, message)
    return grades.total()


def _read(folder: Folder, name: str, parse: Callable[[Iterable[tuple[int, str]]], T]) -> T | None:
    if name in folder.files:
        with folder.reading(name):
            return parse(folder.lines(name))
    return None


def _parse_qrels(lines: Iterable[tuple[int, str]]) -> Grades:
    qrels: dict[str, dict[str, int]] = {}
    for number, line in lines:
        if not (found := _QREL.fullmatch(line)):
            raise ValueError(f"line {number} is not a query, 0, a document and a grade")
        query, doc, grade = found.groups()
        if doc in (seen := qrels.setdefault(query, {})):
            raise ValueError(f"line {number} labels the document {shorten(doc)} again")
        seen[doc] = int(grade)
    return qrels


def _topic_faults(
    topics: dict[str, Topic], entry: Topics | None, queries: dict[str, str] | None
) -> dict[str, set[str]]:
    if entry is None:
        return {"has topics, but the manifest says that there are none": set(topics)}
    foreign = {key for key, topic in topics.items() if topic.generator != entry.generator}
    faults = {"names another generator than the manifest": foreign}
    if queries is not None:
        faults["names queries that are not released"] = topics.keys() - queries
        faults["lacks released queries"] = queries.keys() - topics
        faults["has titles that are not the query"] = {
            key for key in topics.keys() & queries if topics[key].title != queries[key].strip()
        }
    return faults
