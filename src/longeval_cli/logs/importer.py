"""Importing log files. Doing it twice, in any order or under any name, changes nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from longeval_cli.logs.logfiles import READ_ERRORS, Paths, find_files
from longeval_cli.logs.merger import Merged, open_merger
from longeval_cli.logs.merger import OtherLogsError as OtherLogsError
from longeval_cli.logs.parsers import AnyParser, ParsedBatch, Reject, as_parser, cut_short, read_log
from longeval_cli.logs.records import KINDS, Kind
from longeval_cli.store import log
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, LongevalError
from longeval_cli.support.sheets import from_text, read_sheet, sheet_writer
from longeval_cli.support.terminal import bar, notice

_EXAMPLES_PER_REASON = 3
_MAX_EXAMPLES = 30
_HEADER = ("file", "line", "reason", "detail")


@dataclass
class ImportSummary:
    files: int = 0
    records: int = 0
    searches: Merged = field(default_factory=Merged)
    interactions: Merged = field(default_factory=Merged)
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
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
    reader, files = as_parser(parser, encoding), find_files(paths)
    # A name need not be UTF-8.
    names = {file: bytes(file.resolve()).decode(errors="backslashreplace") for file in files}
    marks = {file: {(names[file], kind) for kind in kinds} for file in files}
    new_marks = set().union(*marks.values()) - log.unfinished(db)
    summary, problems, finished = ImportSummary(), list[str](), set[tuple[str, Kind]]()

    def batches() -> Iterator[tuple[Path, ParsedBatch]]:
        left = limit
        for file in files:
            if left == 0:
                break
            summary.files += 1
            try:
                with open(file, "rb") as packed, bar(file.name, "records") as progress:
                    how = kinds, batch_size, left
                    for batch in read_log(packed, str(file), reader, problems.append, *how):
                        yield file, batch
                        left = batch.left_of(left)
                        progress.update(batch.records)
                finished.update(marks[file] if left != 0 else ())
            except READ_ERRORS as error:
                problems.append(cut_short(file, error))
        finished.update(new_marks if left == 0 else ())  # stopping early was asked for

    with ExitStack() as stack:
        write = stack.enter_context(sheet_writer(Path(rejects), _HEADER)) if rejects else None
        if write and rejects and keep_rejects and Path(rejects).exists():
            for _, row in read_sheet(Path(rejects), _HEADER):
                write(from_text(row[column]) for column in _HEADER)
        merger = stack.enter_context(open_merger(db))
        log.mark_unfinished(db, new_marks)
        try:
            for file, batch in batches():
                for reject in batch.rejects:
                    if write:
                        write(vars(reject).values())
                    _count(summary, reject, 0 if strict else max_errors)
                summary.records += batch.records
                summary.skipped += batch.skipped
                merger.add("searches", batch.searches)
                merger.add("interactions", batch.interactions)
                if on_batch:
                    on_batch(file, batch)
            with db.writing():
                merged = merger.merge(exclusive=exclusive and not problems)
                summary.searches, summary.interactions = merged["searches"], merged["interactions"]
                if strict and (conflicts := summary.searches.conflicts):
                    raise InputError(
                        f"{conflicts:,} searches conflict with another of the same id, query and "
                        "user, so nothing was imported. Without --strict, the earliest of each is "
                        "kept."
                    )
                log.mark_finished(db, finished)
        except LongevalError:
            log.mark_finished(db, new_marks)  # nothing entered, and the user is told so
            stack.close()  # which keeps the rejects file
            raise
    for reject in summary.examples:
        notice(f"rejected {reject}")
    if more := summary.rejected.total() - len(summary.examples):
        notice(f"{more:,} more were rejected. {rejects or '--rejects FILE'} lists them all.")
    if problems:
        raise UnreadableFilesError(problems, summary)
    return summary


def _count(summary: ImportSummary, reject: Reject, most: int | None) -> None:
    summary.rejected[reject.reason] += 1
    few = summary.rejected[reject.reason] <= _EXAMPLES_PER_REASON
    if few and len(summary.examples) < _MAX_EXAMPLES:
        summary.examples.append(reject)
    if most is not None and summary.rejected.total() > most:
        raise InputError(
            f"{reject}\nThat is more than {most} rejected records, so nothing was imported."
        )
