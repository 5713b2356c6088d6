"""Bringing a build's database in step with its logs: by importing them, or on a cluster."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from longeval_cli.logs import forgetting
from longeval_cli.logs.accounting import LineTally
from longeval_cli.logs.importer import OtherLogsError, import_logs
from longeval_cli.logs.logfiles import find_files
from longeval_cli.logs.registry import load_parser
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.output import Output
from longeval_cli.pipeline.record import Record
from longeval_cli.pipeline.series import completed
from longeval_cli.pipeline.steps import Steps
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.classification import recipe_of
from longeval_cli.store import cache, log, segments
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import sha256
from longeval_cli.support.progress import notice
from longeval_cli.support.times import DAY


class Logs:
    """`may_clear` is for a database that is the build's own."""

    def __init__(self, collection: Collection, *, may_clear: bool, spark: bool) -> None:
        self.collection, self.may_clear, self.spark = collection, may_clear, spark
        self.parser = load_parser(name := collection.parser)
        self.recipe = sha256(name) if isinstance(name, Path) else name
        if collection.encoding:
            self.parser.encoding = collection.encoding
            self.recipe += f" {collection.encoding}"
        self.urls = [each for each in collection.logs if isinstance(each, str)]
        if self.urls and not spark:
            raise InputError(f"Only Spark can read {self.urls[0]}. Add --spark-master URL.")
        self.files = find_files(each for each in collection.logs if isinstance(each, Path))

    def import_new(self, db: Database, steps: Steps, output: Output) -> None:
        if not self.collection.logs:  # the database is to be taken as it is
            return
        files = {sha256(file): file for file in self.files}
        wanted = {"parser": self.recipe, "files": list(files)}
        before = steps.recall("log") or output.ledger.get("log", wanted)
        outdated = before["parser"] != self.recipe or set(before["files"]) - files.keys()
        if outdated and self.may_clear:
            notice("A log is gone or changed, or the parser is, so the logs are imported afresh.")
        if self.may_clear and (outdated or log.is_aggregated(db)):
            log.clear(db)
        in_step = not outdated and before.get("state") == segments.view(db).digest
        imported = before["files"] if in_step else []
        if new := {file: digest for digest, file in files.items() if digest not in imported}:
            tallies = {file: LineTally() for file in new}
            steps.announce("import")
            steps.note("log", wanted)
            try:
                import_logs(
                    db,
                    new,
                    self.parser,
                    rejects=output.rejects,
                    keep_rejects=in_step,
                    exclusive=not in_step,
                    on_batch=lambda file, batch: tallies[file].add(batch),
                )
            except OtherLogsError as error:
                raise InputError(
                    f"{db.name} holds searches or clicks that the collection's logs and parser do "
                    "not give, and they would be released too. Build on an empty database (check "
                    "LONGEVAL_DATABASE_URL), or write `logs: []` to release all that it holds."
                ) from error
            lines = before.get("lines", {}) if in_step else {}
            lines |= {new[file]: tally.days for file, tally in tallies.items()}
            steps.note("log", wanted | {"state": segments.view(db).digest, "lines": lines})

    def days(self, db: Database, steps: Steps) -> set[int]:
        """Those with a search, since 1970."""
        if self.spark:
            return set((steps.recall("aggregated days") or {}).get("days", ()))
        if not log.is_aggregated(db):
            return set(searches_by_day(db))
        held = cache.names(db, "summary/")  # by `aggregate`, which is given whole periods
        return {(f.end or 0) // DAY - 1 for f in self.collection.drafts if f.snapshot in held}

    def aggregate(
        self, db: Database, steps: Steps, classifiers: Sequence[Classifier], master: str
    ) -> None:
        """Logs of this size are not read for a checksum, and those at a URL are always redone."""
        from longeval_cli.selection.aggregation import aggregate  # few builds need it

        filters, files = self.collection.drafts, self.files
        inputs = (
            self.recipe,
            [(file.resolve(), (s := file.stat()).st_size, s.st_mtime_ns) for file in files],
            [replace(each, path=None) for each in filters],
            [recipe_of(each) for each in classifiers if not each.accumulates],
        )

        def choose(days: list[int]) -> list[str]:
            steps.note("aggregated days", {"days": days})
            busy = {day * DAY for day in days}  # a period without any is refused later, by name
            return [
                each.snapshot
                for each in completed(filters, days)
                if not busy.isdisjoint(range(each.start or 0, each.end or 0, DAY))
            ]

        def run() -> None:
            read = aggregate(
                db,
                self.collection.logs,
                self.parser,
                filters,
                classifiers=classifiers,
                master=master,
                replace_log=self.may_clear,
                choose=choose if self.collection.is_series else None,
            ).read
            steps.note("aggregated lines", {"lines": read.records, "rejected": read.rejected})

        if self.urls:
            steps.note("aggregate", {})
        steps.run(
            "aggregate",
            inputs,
            lambda: [cache.peek(db, f"summary/{each.snapshot}") for each in filters],
            run,
        )


def searches_by_day(db: Database) -> Counter[int]:
    found = Counter[int]()
    for segment in segments.catalogue(db, kind="searches"):
        found.update({int(day): count for day, (count, _) in segment.days.items()})
    return +found


def leave_out(db: Database, users: Set[str], record: Record) -> None:
    """Tell a build's own database of users who were forgotten elsewhere."""
    marks = record.content.forgotten_searches
    if new := users - forgetting.forgotten_users(db):
        with db.writing():
            log.clear(db)  # the import leaves them out
            forgetting.remember_users(db, new)
            forgetting.remember(db, marks)


def carry_over(db: Database, record: Record) -> None:
    """Note beside the collection whom the database has forgotten, for builds in other folders."""
    users, marks = forgetting.forgotten_users(db), forgetting.forgotten_searches(db)
    if users - record.content.forgotten or marks - record.content.forgotten_searches:
        record.content.forgotten |= users
        record.content.forgotten_searches |= marks
        record.save()


def restore_log(db: Database, collection: Collection, output: Output, forgotten: Set[str]) -> None:
    """Fill a build's own database if it is empty, as a build without drafts does not.

    One that has searches is left alone: they may be the last copy of a log that was rotated away.
    """
    leave_out(db, forgotten, Record(collection.path))
    readable = all(isinstance(each, Path) and each.exists() for each in collection.logs)
    if readable and not log.is_aggregated(db) and not segments.view(db).count("searches"):
        logs = Logs(collection, may_clear=True, spark=False)
        logs.import_new(db, output.steps(db, own_database=True), output)
