"""Verifying a snapshot, or a release: each of its snapshots, and that they belong together."""

import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import TypeVar

import msgspec

from longeval_cli.snapshot import contents
from longeval_cli.snapshot import manifest as spec
from longeval_cli.snapshot.manifest import MANIFEST, QRELS, QUERIES, QUERY_LABELS, TOPICS, Manifest
from longeval_cli.snapshot.originals import to_convert
from longeval_cli.snapshot.relevance import Grading, documents_of, pairs, tally
from longeval_cli.snapshot.timeline import Span, misfits
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import read_text, sha256
from longeval_cli.support.terminal import printable

T = TypeVar("T")

_MIB = 2**20
_LARGEST_JSON, _LONGEST_LINE = 64 * _MIB, 256 * _MIB
_ALWAYS_READ, _MOST_PACKED = 32 * _MIB, 200  # real text shrinks far less
_UNREADABLE = (OSError, EOFError, ValueError, RecursionError, zlib.error, msgspec.DecodeError)
_NOTES = {"absent-document", "cache", "off-grid", "withheld"}  # the other codes are faults
# What publishers put beside the snapshots.
_FRONT_MATTER = re.compile(r"(readme|licen[cs]e|citation)(\.\w+)?|\.git(ignore|attributes)?", re.I)


@dataclass(frozen=True)
class Flaw:
    code: str
    path: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.message}")


@dataclass
class VerifiedSnapshot:
    """What was counted in the files. None stands for what is absent, withheld or unreadable."""

    path: Path
    queries: int | None = None
    labels: int | None = None
    documents: int | None = None


@dataclass(frozen=True)
class Verification:
    ok: bool
    snapshots: list[VerifiedSnapshot]
    faults: list[Flaw]
    notes: list[Flaw]


def verify(path: Path | str, *, withheld: Path | str | None = None) -> Verification:
    """Check a release or one snapshot. Damage is reported as faults, not raised.

    `withheld` is the folder that was given as `withhold_qrels`, or one snapshot's folder in it.
    """
    path, hidden = Path(path), Path(withheld) if withheld else None
    findings: list[Flaw] = []
    folders = [path] if _is_snapshot(path) else _snapshots_of(path, findings)
    snapshots = [_Snapshot(folder, findings) for folder in folders]
    described = [each for each in snapshots if each.check(hidden)]
    _check_versions(described)
    dated = {each.span: each for each in described if each.span}  # versions share one
    for span, code, message in misfits(dated):
        dated[span].report(code, "", message)
    _check_texts(described)
    if hidden and not any(each.manifest.withheld for each in described):
        message = "is not checked, as no snapshot withholds its qrels."
        findings.append(Flaw("withheld", str(hidden), message))
    faults = [each for each in findings if each.code not in _NOTES]
    notes = [each for each in findings if each.code in _NOTES]
    return Verification(not faults, [each.counted for each in snapshots], faults, notes)


def _is_snapshot(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (MANIFEST, QUERIES))


def _snapshots_of(root: Path, findings: list[Flaw]) -> list[Path]:
    entries = sorted(entry for entry in root.iterdir() if not spec.is_litter(entry.name))
    folders = [each for each in entries if _is_snapshot(each) and not each.name.startswith(".")]
    if not folders:
        advice = to_convert(root) or "Name a release, such as DIR/release, or one snapshot in it."
        findings.append(Flaw("missing", str(root), f"holds no snapshot. {advice}"))
        return []
    for entry in entries:
        if entry not in folders and not _FRONT_MATTER.fullmatch(entry.name):
            hint = " It holds qrels." if os.path.lexists(entry / QRELS) else ""
            message = f"is not a snapshot of this release.{hint}"
            findings.append(Flaw("unlisted", str(entry), message))
    return folders


class _Folder:
    """A folder that may be damaged or hostile. What cannot be read is None, and a finding says why.

    Only plain files found below it are opened, whatever its manifest names.
    """

    def __init__(self, path: Path, findings: list[Flaw]) -> None:
        self.path, self.findings = path, findings
        self.files: set[str] = set()
        self._irregular: set[str] = set()
        self._enter("")

    def _enter(self, prefix: str) -> None:
        with self._reading(prefix):
            for entry in filterfalse(spec.is_litter, sorted(os.listdir(self.path / prefix))):
                mode = (self.path / (name := prefix + entry)).lstat().st_mode
                if stat.S_ISREG(mode):
                    self.files.add(name)
                elif not stat.S_ISDIR(mode):
                    self._irregular.add(name)
                    self.report("not-a-file", name, "is a link or a device, not a plain file.")
                elif name == "documents/docstore.pklz4":
                    what = "is a loader's cache of pickles, which is not checked"
                    self.report("cache", name, f"{what}. Do not pass it on.")
                else:
                    self._enter(f"{name}/")

    def report(self, code: str, name: str, message: str) -> None:
        self.findings.append(Flaw(code, str(self.path / name), message))

    def report_ids(self, code: str, name: str, what: str, ids: Set[str]) -> None:
        if ids:
            self.report(code, name, f"{what} ({len(ids):,}): {some(sorted(ids))}.")

    def compare(self, name: str, what: str, found: object, stated: object) -> None:
        if found != stated:
            said = f"the manifest says {shorten(stated)}"
            self.report("count", name, f"the count of {what} is {shorten(found)}; {said}.")

    def check_files(self, listed: dict[str, str], *besides: str) -> None:
        for name, expected in sorted(listed.items()):
            if name in self.files:
                with self._reading(name):
                    if (found := sha256(self.path / name)) != expected:
                        message = f"has the SHA-256 {found}; the manifest says {expected[:64]}."
                        self.report("checksum", name, message)
            elif name not in self._irregular:
                self.report("missing", "", f"lacks {name[:200]!r}, which the manifest lists.")
        for name in sorted(self.files.difference(listed, besides)):
            self.report("unlisted", name, "is not listed in the manifest.")

    def json(self, name: str, kind: type[T]) -> T | None:
        if name in self.files:
            with self._reading(name), read_text(path := self.path / name) as stream:
                if path.stat().st_size > _LARGEST_JSON:
                    raise ValueError(f"it is larger than {_LARGEST_JSON // _MIB} MiB")
                return msgspec.json.decode(stream.read(), type=kind)
        return None

    def read(self, name: str, parse: contents.Parser[T]) -> T | None:
        if name in self.files:
            with self._reading(name):
                return contents.parsed(_lines(self.path / name), parse)
        return None

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        """Turn a failure to read `name` into a fault, and go on after the block."""
        try:
            yield
        except (*_UNREADABLE, InputError) as error:
            why = getattr(error, "strerror", None) or error
            self.report("unreadable", name, f"cannot be read: {str(why)[:300]}.")


def _lines(path: Path) -> Iterator[str]:
    left = _ALWAYS_READ + _MOST_PACKED * path.stat().st_size
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
        while line := stream.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise ValueError(f"it is longer than {_LONGEST_LINE // _MIB} MiB")
            if (left := left - len(line)) < 0:
                raise ValueError(f"the file unpacks to more than {_MOST_PACKED} times its size")
            yield line.decode()


class _Snapshot(_Folder):
    manifest: Manifest
    span: Span | None = None
    queries: dict[str, str] | None = None

    def check(self, withheld: Path | None) -> bool:
        """Check it by itself, and say whether it has a manifest to go by."""
        self.counted = VerifiedSnapshot(self.path)
        if MANIFEST not in self.files:
            self.report("missing", "", f"lacks {MANIFEST}.")
        if (manifest := self.json(MANIFEST, Manifest)) is None:
            return False
        if manifest.format != spec.FORMAT or manifest.format_version not in spec.FORMAT_VERSIONS:
            self.report("manifest", MANIFEST, f"is not of the format {spec.FORMAT} 2 or 3.")
            return False
        self.manifest = manifest
        self._check_span()
        self.check_files(manifest.files, MANIFEST)
        self._require(manifest.files, spec.CARD, QUERIES)
        self._require((manifest.withheld or manifest).files, *manifest.revealing)
        if (queries := self.read(QUERIES, contents.parse_queries)) is not None:
            self.queries, self.counted.queries = queries, len(queries)
            self.compare(QUERIES, "queries", len(queries), manifest.counts.queries)
        documents = self._documents()
        self._check_query_labels()
        if not manifest.withheld:
            self._check_labels(self, manifest.counts, documents)
            return True
        for name in sorted(self.files & (spec.REVEALING | manifest.withheld.files.keys())):
            self.report("leak", name, "should be withheld, but is in the release. Remove it.")
        if withheld is None:
            what = "the qrels are withheld, so they are not checked"
            self.report("withheld", "", f"{what}. To do so, pass --withheld DIR.")
        elif self.span:  # without one, its name may lead anywhere
            hidden = _Folder(spec.withheld_home(withheld, manifest), self.findings)
            hidden.check_files(manifest.withheld.files)
            if full := hidden.json(spec.LABELS, spec.Sections):
                self._check_labels(hidden, full.counts, documents)
        return True

    def _check_span(self) -> None:
        name = self.manifest.snapshot
        try:
            if name in ("", ".", "..") or re.search(r"[/\\]", name) or not name.isprintable():
                raise ValueError(f"{shorten(name)} is no name for a snapshot")
            if self.manifest.start:
                span = Span.of(self.manifest)
                span.after(1)  # fails on what is no period
                told = str(span)  # and this on a time whose offset puts it beyond the year 9999
                if span.start >= span.end:
                    raise ValueError(f"{told} does not end after its start")
                self.span = span
        except (ValueError, OverflowError) as error:
            self.report("manifest", MANIFEST, f"{str(error)[:300]}.")

    def _require(self, listed: dict[str, str], *names: str) -> None:
        for name in names:
            if name not in listed:
                self.report("manifest", MANIFEST, f"does not list {shorten(name)}.")

    def _match_queries(
        self, folder: _Folder, name: str, ids: Set[str], unknown: str, lacking: str = ""
    ) -> None:
        """Under the code `unknown`, and under `lacking` if the file must have every query."""
        if self.queries is not None:
            released = self.queries.keys()
            folder.report_ids(unknown, name, "names queries that are not released", ids - released)
            if lacking:
                folder.report_ids(lacking, name, "lacks released queries", released - ids)

    def _check_query_labels(self) -> None:
        stated = {name: (of.queries, of.values) for name, of in self.manifest.query_labels.items()}
        if stated:
            self._require(self.manifest.files, QUERY_LABELS)
        if parsed := self.read(QUERY_LABELS, contents.parse_labels):
            ids, labels = parsed
            found = {name: (len(of), len({*of.values()})) for name, of in labels.items()}
            self.compare(QUERY_LABELS, "queries and values per label", found, stated)
            self._match_queries(self, QUERY_LABELS, ids, "unknown-query", "count")

    def _documents(self) -> Set[str] | None:
        """The ids, if the snapshot has documents and all of them can be read."""
        manifest, packed, index = self.manifest, self.manifest.documents, f"documents/{MANIFEST}"
        shards = {f"documents/{s.path}": s.records for s in packed.shards} if packed else {}
        for name in sorted(manifest.files.keys() - {index, *shards}):
            if name.startswith("documents/"):
                self.report("manifest", MANIFEST, f"lists {shorten(name)}, but not as a shard.")
        if packed is None:
            self.compare("", "documents", None, manifest.counts.documents)
            return None
        self._require(manifest.files, index, *shards)
        own = self.json(index, spec.Documents)
        if own and (own.shards, own.counts) != (packed.shards, packed.counts):
            self.report("manifest", index, "disagrees with the snapshot's manifest.")
        ids: dict[str, None] = {}

        def add_ids(lines: Iterator[str]) -> int:
            before, new = len(ids), ((contents.id_in(line), None) for line in lines)
            return len(contents.add_new(ids, new)) - before

        sizes = {name: size for name in shards if (size := self.read(name, add_ids)) is not None}
        for name, size in sizes.items():
            self.compare(name, "documents", size, shards[name])
        if len(sizes) < len(shards):
            return None
        for stated in dict.fromkeys((manifest.counts.documents, packed.counts.get("documents"))):
            self.compare("documents", "documents", len(ids), stated)
        self.counted.documents = len(ids)
        return ids.keys()

    def _check_labels(self, folder: _Folder, counts: spec.Counts, held: Set[str] | None) -> None:
        """Check all that reveals the labels, which lies in `folder`. `held` are the documents."""
        imported, scale = self.manifest.imported, self.manifest.relevance.judgment_scale or {}
        qrels = folder.read(QRELS, contents.parse_qrels)
        clicks = folder.read(spec.CLICK_LABELS, contents.parse_qrels)
        judgments = folder.read(spec.JUDGMENTS, contents.parse_qrels)
        modelled = folder.read(spec.MODEL_GRADES, contents.parse_model_grades)
        for name, grades, stated in (
            (QRELS, qrels, counts.qrels_pairs),
            (spec.CLICK_LABELS, clicks, counts.click_labels),
            (spec.JUDGMENTS, judgments, counts.judgments),
            (spec.MODEL_GRADES, modelled, counts.model_grades),
        ):
            if grades is None:
                continue
            folder.compare(name, "labels", pairs(grades), stated)
            lacking = "unjudged-query" if name == QRELS else ""
            self._match_queries(folder, name, grades.keys(), "unknown-query", lacking)
            if held is not None and (name == QRELS or not imported):
                # An original's qrels stay whole, as its scores depend on them.
                code = "absent-document" if imported else "unknown-document"
                unknown = {doc for doc in documents_of(grades) if doc not in held}
                folder.report_ids(code, name, "names documents that are not released", unknown)
        self._check_topics(folder)
        if qrels is None:
            return
        self.counted.labels = pairs(qrels)
        folder.compare(QRELS, "labels per grade", tally(qrels), counts.grades)
        clicks = {} if imported else clicks
        if clicks is None or judgments is None:
            return
        if tally(judgments).keys() - scale or Grading(clicks, judgments, scale).qrels != qrels:
            message = "is not the click labels with the judgments over them, on the stated scale."
            folder.report("judgments", QRELS, message)

    def _check_topics(self, folder: _Folder) -> None:
        if (topics := folder.read(TOPICS, contents.parse_topics)) is None:
            return
        stated, queries = self.manifest.topics and self.manifest.topics.generator, self.queries
        foreign = {key for key, topic in topics.items() if topic.generator != stated}
        folder.report_ids("topics", TOPICS, "names another generator than the manifest", foreign)
        self._match_queries(folder, TOPICS, topics.keys(), "topics", "topics")
        if queries:
            odd = {k for k in topics.keys() & queries if topics[k].title != queries[k].strip()}
            folder.report_ids("topics", TOPICS, "has titles that are not the query", odd)


def _check_versions(snapshots: list[_Snapshot]) -> None:
    """An earlier version may have been withdrawn, so only those that are there are compared."""
    folders: dict[tuple[str, int], Path] = {}
    for each in sorted(snapshots, key=lambda each: each.manifest.version):
        name, version = each.manifest.snapshot, each.manifest.version
        if (other := folders.setdefault((name, version), each.path)) != each.path:
            each.report("same-name", "", f"has the same snapshot name and version as {other}.")
        old, revises = folders.get((name, version - 1)), each.manifest.revises
        if old and sha256(old / MANIFEST) != (revises and revises.manifest_sha256):
            each.report("revision", "", f"revises another manifest than that of {old}.")


def _check_texts(snapshots: list[_Snapshot]) -> None:
    known: dict[str, tuple[str, Path]] = {}
    for each in snapshots:
        # Others' ids are not made from the text, so two collections may both have a query 1.
        queries = {} if each.manifest.imported else each.queries or {}
        known |= {key: (text, each.path) for key, text in queries.items() if key not in known}
        if changed := [key for key, text in queries.items() if known[key][0] != text]:
            text, where = known[key := changed[0]]
            message = (
                f"gives query ids another text ({len(changed):,}): {shorten(key)} is "
                f"{shorten(queries[key])} here, and {shorten(text)} in {where}."
            )
            each.report("query-text", QUERIES, message)
