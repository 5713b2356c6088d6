"""A campaign's submissions: found in folders and zips as teams pack them, and validated.

Nothing is unpacked by a path that an archive gives. Findings use no qrels, so a team may see them.
"""

import hashlib
import os
import re
import shutil
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple
from uuid import uuid4

import yaml

from longeval_cli.evaluation.trec.fields import FilePath, blocks
from longeval_cli.evaluation.validation import Finding, validate
from longeval_cli.snapshot.manifest import is_litter
from longeval_cli.snapshot.reader import Snapshot, read_document_ids
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import read_text
from longeval_cli.support.terminal import printable

MOST_FILES, MOST_SYSTEMS = 100_000, 50  # in one team's folder or zip
RUN_BYTES, BYTES_A_QUERY = 2**24, 2**19  # a run may unpack to the first, plus the second a query
_METADATA_BYTES, _LONGEST_NAME, _SHOWN = 2**20, 60, 5
_RUN = re.compile(r"run(\.(txt|trec|run|tsv))*(\.gz)?", re.I)
_METADATA = re.compile(r"ir[-_]metadata\.ya?ml(\.txt)?", re.I)
_ARCHIVE = re.compile(r".*\.(zip|tar(\.\w+)?|tgz|7z|rar)$", re.I)
_LOOSE_RUN = re.compile(r"(\.gz|\.run|\.trec|run\.txt)$", re.I)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)

Parts = tuple[str, ...]


@dataclass
class Submission:
    """One system. Its `name` is `team/tag` if no other has that, and else says where it lies."""

    name: str
    source: str  # its folder or zip among the submissions
    team: str | None = None
    tag: str | None = None
    passed: list[str] = field(default_factory=list)  # the snapshots that it has a valid run of
    findings: list[Finding] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def fault(self) -> str:
        """The first error, with its likely cause."""
        causes = [each.message for each in self.findings if each.code == "id_mismatch"]
        return " ".join([describe(self.errors[0]), *map(printable, causes[:1])])


class Campaign(NamedTuple):
    submissions: list[Submission]
    runs: dict[Snapshot, dict[str, Path]]  # the valid ones, by the submission's name
    required: list[Snapshot]


class _File(NamedTuple):
    parts: Parts
    source: Path | Callable[[], IO[bytes]]
    size: int

    def __str__(self) -> str:
        return "/".join(self.parts)


@contextmanager
def open_campaign(
    path: FilePath, release: list[Snapshot], required: list[Snapshot], check_documents: bool = True
) -> Iterator[Campaign]:
    """Validate a folder of submissions, or a single one. The runs' paths hold until the end.

    To lack a run of a `required` snapshot is an error. If none is, all are that have any run.
    """
    with TemporaryDirectory(prefix="longeval-") as scratch:
        reader = _Reader(release, Path(scratch), check_documents)
        found = [each for entry in _entries(Path(path), release) for each in reader.read(entry)]
        if not found:
            raise InputError(f"{path} holds no submission. {reader.advice}")
        _name([submission for submission, _ in found])
        required = required or [s for s in release if any(s in runs for _, runs in found)]
        valid: dict[Snapshot, dict[str, Path]] = {snapshot: {} for snapshot in release}
        for submission, runs in found:
            for snapshot in release if runs else ():
                if run := runs.get(snapshot):
                    valid[snapshot][submission.name] = run
                    submission.passed.append(snapshot.name)
                elif snapshot in required and snapshot not in runs:
                    message = f"There is no {snapshot.name}/run.txt.gz."
                    submission.findings.append(Finding("error", "missing_run", message))
        yield Campaign([submission for submission, _ in found], valid, required)


def describe(finding: Finding) -> str:
    ids = {"query": finding.query_id, "document": finding.document_id}
    place = [finding.file, f"line {finding.line:,}" if finding.line else None]
    place += [f"{kind} {name[:200]}" for kind, name in ids.items() if name]
    where = ", ".join(filter(None, place))
    return printable(f"{where}: {finding.message}" if where else finding.message)


def _entries(path: Path, release: Sequence[Snapshot]) -> list[Path]:
    """Loose files, such as the organiser's notes, are passed over unless they look like runs."""
    if not path.is_dir() or any((path / snapshot.name).is_dir() for snapshot in release):
        return [Path(os.path.abspath(path))]
    entries = (entry for entry in sorted(path.iterdir()) if not _is_hidden(entry.name))
    return [e for e in entries if e.is_dir() or _ARCHIVE.match(e.name) or _LOOSE_RUN.search(e.name)]


def _is_hidden(name: str) -> bool:
    return is_litter(name) or (name.startswith(".") and name != "..")


def _name(submissions: Sequence[Submission]) -> None:
    """Teams write their own metadata, so it cannot take another's name."""
    wishes = ["/".join(filter(None, (each.team, each.tag))) for each in submissions]
    claims = Counter(wishes) + Counter(each.name for each in submissions)
    for each, wish in zip(submissions, wishes, strict=True):
        if each.team and claims[wish] == 1 + (wish == each.name):
            each.name = wish
        elif each.team:
            message = "Another submission has this team and tag, so the file's name stands for it."
            each.findings.append(Finding("warning", "duplicate_name", message))
    while taken := [n for n, count in Counter(s.name for s in submissions).items() if count > 1]:
        for number, each in enumerate((s for s in submissions if s.name == taken[0]), 1):
            each.name += f" ({number})"


class _Reader:
    def __init__(self, release: Sequence[Snapshot], scratch: Path, check_documents: bool) -> None:
        self.scratch = scratch
        self.snapshots = {n.casefold(): s for s in release for n in (s.folder.name, s.name)}
        self.advice = (
            "A submission is a folder or a zip with ir-metadata.yml, and SNAPSHOT/run.txt.gz for "
            f"each snapshot: {some((snapshot.name for snapshot in release), 12)}."
        )
        self.documents = cache(read_document_ids) if check_documents else lambda _: None

    def read(self, entry: Path) -> Iterator[tuple[Submission, dict[Snapshot, Path | None]]]:
        """Each system of one team's folder or zip, with its runs. None stands for a broken one."""
        name = printable(re.sub(r"(?i)\.zip$", "", entry.name))
        with ExitStack() as stack:
            notes: list[Finding] = []
            files = list(islice(_files(entry, (entry.name,), stack, notes), MOST_FILES + 1))
            systems = self._systems(files, notes)
            if len(files) > MOST_FILES or len(systems) > MOST_SYSTEMS:
                limits = f"{MOST_FILES:,} files or {MOST_SYSTEMS} systems"
                notes = [Finding("error", "too_large", f"It is over the limit of {limits}.")]
                systems = {}
            if not systems:
                if not any(note.severity == "error" for note in notes):
                    message = f"No run is among its files ({some(map(str, files))}). {self.advice}"
                    notes.append(Finding("error", "no_run", message))
                yield Submission(name, entry.name, findings=notes), {}
            shared = len([*takewhile(lambda at: len({*at}) == 1, zip(*systems, strict=False))])
            metadata = {f.parts[:-1]: f for f in files if _METADATA.fullmatch(f.parts[-1])}
            for home, runs in sorted(systems.items()):
                own = [re.sub(r"(?i)\.zip$", "", part) for part in home[shared:]]
                each = Submission(printable("/".join([name, *own])), entry.name, findings=notes[:])
                # The nearest above the runs, or else one beside them.
                places = [home[:n] for n in range(len(home), 0, -1)]
                places += [file.parts[:-1] for copies in runs.values() for file in copies]
                self._introduce(each, next(filter(None, map(metadata.get, places)), None))
                yield each, {s: self._checked(each, s, copies) for s, copies in runs.items()}

    def _systems(
        self, files: Sequence[_File], notes: list[Finding]
    ) -> dict[Parts, dict[Snapshot, list[_File]]]:
        """By the folder above `SNAPSHOT/run.txt`. `SNAPSHOT/runs/SYSTEM/run.txt` counts too."""
        systems: dict[Parts, dict[Snapshot, list[_File]]] = defaultdict(lambda: defaultdict(list))
        strays = []
        for file in files:
            *home, folder, name = ("", *file.parts)
            if len(home) > 2 and home[-1] == "runs" and home[-2].casefold() in self.snapshots:
                home, folder = [*home[:-2], folder], home[-2]
            if (snapshot := self.snapshots.get(folder.casefold())) and _RUN.fullmatch(name):
                systems[tuple(home[1:])][snapshot].append(file)
            elif _RUN.fullmatch(name) or (snapshot and _LOOSE_RUN.search(name)):
                strays.append(str(file))
        if strays and systems:
            message = f"Not read: {some(strays, _SHOWN)}. {self.advice}"
            notes.append(Finding("warning", "stray_run", message))
        return systems

    def _introduce(self, submission: Submission, file: _File | None) -> None:
        problem = "There is no ir-metadata.yml."
        if file:
            path = self._place(file)
            try:
                _unpack(file, path, _METADATA_BYTES)
                with read_text(path) as stream:
                    content = yaml.load(stream.read(), yaml.BaseLoader)  # all values stay text
                team, tag = _filled(content, "actor", "team"), _filled(content, "tag")
                submission.team, submission.tag = team, tag
                problem = "" if team and tag else "Fill in tag and actor.team."
            except (InputError, yaml.YAMLError, *_UNREADABLE) as error:
                problem = str(error).replace(str(path), "It")
        if problem:
            place = str(file) if file else None
            submission.findings.append(Finding("warning", "metadata", problem, place))

    def _checked(
        self, submission: Submission, snapshot: Snapshot, copies: Sequence[_File]
    ) -> Path | None:
        label, limit = str(copies[0]), RUN_BYTES + BYTES_A_QUERY * len(snapshot.queries)
        paths, digests = [*map(self._place, copies[:2])], set()
        try:
            for file, path in zip(copies, paths, strict=False):
                digests.add(_unpack(file, path, limit))
            if len(digests) > 1 or len(copies) > 2:
                raise InputError(f"There are several runs: {some(map(str, copies))}. Keep one.")
        except (InputError, *_UNREADABLE) as error:
            message = str(error).replace(str(path), "It")
            submission.findings.append(Finding("error", "file_read_error", message, label))
            return None
        report = validate(
            run=paths[0],
            queries=snapshot.queries,
            documents=self.documents(snapshot.folder),
            limit=_SHOWN,
        )
        submission.findings += (replace(finding, file=label) for finding in report.findings)
        for code, shown in Counter(finding.code for finding in report.findings).items():
            if more := report.counts[code] - shown:
                message = f"{more:,} more of this kind."
                submission.findings.append(Finding(report.severities[code], code, message, label))
        return paths[0] if report.ok else None

    def _place(self, file: _File) -> Path:
        return file.source if isinstance(file.source, Path) else self.scratch / uuid4().hex


def _unpack(file: _File, path: Path, limit: int) -> bytes:
    """Put a zip's member at `path`. Gives a digest of the file's unpacked content."""
    too_large = InputError(f"It unpacks to more than the limit of {limit / 2**20:,.0f} MiB.")
    if file.size > limit:  # `zipfile` reads no more than the size that a member declares
        raise too_large
    if not isinstance(file.source, Path):
        with file.source() as member, open(path, "xb") as copy:
            shutil.copyfileobj(member, copy)
    digest, size = hashlib.sha256(), 0
    for chunk in blocks(path):  # before any of it is kept in memory
        if (size := size + len(chunk)) > limit:
            raise too_large
        digest.update(chunk)
    return digest.digest()


def _files(path: Path, parts: Parts, stack: ExitStack, notes: list[Finding]) -> Iterator[_File]:
    """A link that a team made is not followed, as it could lead to the withheld qrels."""
    label = "/".join(parts)
    try:
        if len(parts) > 1 and path.is_symlink():
            if path.is_dir() or _RUN.fullmatch(path.name) or _METADATA.fullmatch(path.name):
                notes.append(Finding("warning", "link", "A link is not followed.", label))
        elif path.is_dir():
            for child in sorted(path.iterdir()):
                if not _is_hidden(child.name):
                    yield from _files(child, (*parts, child.name), stack, notes)
        elif path.is_file() and path.suffix.lower() == ".zip":
            yield from _members(stack.enter_context(zipfile.ZipFile(path)), parts)
        elif path.is_file():
            yield _File(parts, path, path.stat().st_size)
    except _UNREADABLE as error:
        message = f"It cannot be read: {getattr(error, 'strerror', None) or error}. Pack it again."
        notes.append(Finding("error", "file_read_error", message, label))


def _members(archive: zipfile.ZipFile, above: Parts) -> Iterator[_File]:
    for member in archive.infolist():
        parts = [part for part in re.split(r"[/\\]", member.filename) if part not in ("", ".")]
        if parts and member.filename[-1] not in "/\\" and not any(map(_is_hidden, parts)):
            yield _File((*above, *parts), partial(_opened, archive, member), member.file_size)


def _opened(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """With any other method, `zipfile` does not bound the memory that unpacking takes."""
    if member.flag_bits & 1 or member.compress_type not in _METHODS:
        raise InputError("Pack the zip with Deflate, and without a password.")
    return archive.open(member)


def _filled(value: object, *keys: str) -> str | None:
    """The text under these keys. LongEval's skeleton has ENTER_VALUE_HERE in every field."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    text = printable(" ".join(value.split())[:_LONGEST_NAME]) if isinstance(value, str) else ""
    return None if text in ("", "ENTER_VALUE_HERE") else text
