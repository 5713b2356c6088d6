"""Importing log files. Doing it twice, in any order or under any name, changes nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from longeval_cli.logs.batches import KINDS, ParsedBatch, Reject
from longeval_cli.logs.logfiles import READ_ERRORS, Paths, find_files
from longeval_cli.logs.merger import Merged, Merger, open_merger
from longeval_cli.logs.merger import OtherLogsError as OtherLogsError
from longeval_cli.logs.reader import AnyParser, as_parser, cut_short, read_log
from longeval_cli.logs.records import BaseLogParser, Kind
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, LongevalError
from longeval_cli.support.sheets import from_text, read_sheet, sheet_writer
from longeval_cli.support.terminal import bar, notice

_EXAMPLES_PER_REASON = 3
_MAX_EXAMPLES = 30


@dataclass
class ImportSummary:
    files: int = 0
    records: int = 0
    searches: Merged = field(default_factory=Merged)
    interactions: Merged = field(default_factory=Merged)
    skipped: dict[str, int] = field(default_factory=Counter)
    rejected: dict[str, int] = field(default_factory=Counter)
    examples: list[Reject] = field(default_factory=list)


class UnreadableFilesError(InputError):
    """Some files could not be read. The others were imported, as `summary` tells."""

    def __init__(self, problems: list[str], summary: ImportSummary) -> None:
        super().__init__("\n".join(problems))
        self.summary = summary


def import_logs(
    db: Database,
    paths: Paths,
    parser: AnyParser,
    *,
    encoding: str | None = None,
    kinds: Collection[Kind] = KINDS,
    batch_size: int = 5000,
    strict: bool = False,
    max_errors: int | None = None,
    limit: int | None = None,
    rejects: Path | str | None = None,
    keep_rejects: bool = False,
    exclusive: bool = False,
    on_batch: Callable[[Path, ParsedBatch], None] | None = None,
) -> ImportSummary:
    """Import the searches and interactions in files and folders, in one transaction.

    Bad records are counted and the rest is imported, unless there are more than `max_errors`,
    or with `strict` any bad or conflicting record: then nothing is. Until a file has been read to
    its end, it is marked as unfinished, and later stages refuse to run. With `exclusive`, a
    database that holds records from anywhere else is refused. With `keep_rejects`, the rows that
    `rejects` has stay in it. `on_batch` is shown all that is read, with its file.
    """
    log.require_searches(db)
    parser, files = as_parser(parser, encoding), find_files(paths)
    rejects = Path(rejects) if rejects else None
    marks = {file: {(_stored_path(file), kind) for kind in kinds} for file in files}
    new_marks = set().union(*marks.values()) - log.unfinished(db)
    with ExitStack() as stack:
        write = stack.enter_context(sheet_writer(rejects, _REJECTS_HEADER)) if rejects else None
        if write and rejects and keep_rejects and rejects.exists():
            for _, row in read_sheet(rejects, _REJECTS_HEADER):
                write(from_text(row[column]) for column in _REJECTS_HEADER)
        merger, allowed = stack.enter_context(open_merger(db)), 0 if strict else max_errors
        reading = _Reading(merger, parser, kinds, batch_size, limit, allowed, write, on_batch)
        log.mark_unfinished(db, new_marks)
        try:
            whole = [file for file in files if reading.read(file)]
            with db.writing():
                reading.merge(strict=strict, exclusive=exclusive and not reading.problems)
                log.mark_finished(db, (mark for file in whole for mark in marks[file]))
                if reading.at_limit:  # stopping early was asked for
                    log.mark_finished(db, new_marks)
        except LongevalError as error:
            log.mark_finished(db, new_marks)  # nothing entered, and the user is told so
            failure: LongevalError | None = error
        else:
            problems = reading.problems
            failure = UnreadableFilesError(problems, reading.summary) if problems else None
    if failure is None or isinstance(failure, UnreadableFilesError):
        _report_rejects(reading.summary, rejects)
    if failure:  # raised only now, so that the rejects file is kept
        raise failure
    return reading.summary


def _stored_path(file: Path) -> str:
    return bytes(file.resolve()).decode(errors="backslashreplace")  # a name need not be UTF-8


def _report_rejects(summary: ImportSummary, listed_in: Path | None) -> None:
    for reject in summary.examples:
        notice(f"rejected {reject}")
    if more := sum(summary.rejected.values()) - len(summary.examples):
        notice(f"{more:,} more were rejected. {listed_in or '--rejects FILE'} lists them all.")


_REJECTS_HEADER = ("file", "line", "reason", "detail")


@dataclass
class _Reading:
    merger: Merger
    parser: BaseLogParser
    kinds: Collection[Kind]
    batch_size: int
    limit: int | None
    max_errors: int | None
    write_reject: Callable[[Iterable[object]], None] | None
    on_batch: Callable[[Path, ParsedBatch], None] | None
    summary: ImportSummary = field(default_factory=ImportSummary)
    problems: list[str] = field(default_factory=list)

    @property
    def at_limit(self) -> bool:
        return self.limit == 0

    def read(self, file: Path) -> bool:
        """Stage a file's records, and say whether it was read to its end."""
        if self.at_limit:
            return False
        self.summary.files += 1
        batches = self._batches(file)
        with bar(file.name, "records") as progress:
            while not self.at_limit:
                try:
                    batch = next(batches, None)
                except READ_ERRORS as error:
                    self.problems.append(cut_short(file, error))
                    break
                if batch is None:
                    return True
                self._stage(batch)
                if self.on_batch:
                    self.on_batch(file, batch)
                progress.update(batch.records)
        return False

    def _batches(self, file: Path) -> Iterator[ParsedBatch]:
        with open(file, "rb") as packed:
            report = self.problems.append
            yield from read_log(
                packed, str(file), self.parser, report, self.kinds, self.batch_size, self.limit
            )

    def _stage(self, batch: ParsedBatch) -> None:
        self.limit = batch.left_of(self.limit)
        self._count(batch)
        self.merger.add("searches", batch.searches)
        self.merger.add("interactions", batch.interactions)

    def _count(self, batch: ParsedBatch) -> None:
        summary = self.summary
        summary.records += batch.records
        for reason, count in batch.skipped.items():
            summary.skipped[reason] += count
        for reject in batch.rejects:
            summary.rejected[reject.reason] += 1
            few = summary.rejected[reject.reason] <= _EXAMPLES_PER_REASON
            if few and len(summary.examples) < _MAX_EXAMPLES:
                summary.examples.append(reject)
            if self.write_reject:
                self.write_reject(vars(reject).values())
            if self.max_errors is not None and sum(summary.rejected.values()) > self.max_errors:
                raise InputError(
                    f"{reject}\nThat is more than {self.max_errors} rejected records, "
                    "so nothing was imported."
                )

    def merge(self, *, strict: bool, exclusive: bool) -> None:
        merged = self.merger.merge(exclusive=exclusive)
        self.summary.searches = merged["searches"]
        self.summary.interactions = merged["interactions"]
        if strict and (conflicts := merged["searches"].conflicts):
            raise InputError(
                f"{conflicts:,} searches conflict with another of the same id, query and user, "
                "so nothing was imported. Without --strict, the earliest of each is kept."
            )
