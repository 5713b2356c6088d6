"""Bringing a build's database in step with its logs: by importing them, or on a cluster."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from longeval_cli.config.filters import Filter
from longeval_cli.logs import activity, erasure
from longeval_cli.logs.activity import UNDATED, Activity, Lines, LineTally, Waiting
from longeval_cli.logs.importer import OtherLogsError, import_logs
from longeval_cli.logs.logfiles import find_files
from longeval_cli.logs.reader import load_parser
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.output import Output, Steps
from longeval_cli.pipeline.record import Record
from longeval_cli.pipeline.series import completed
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.classification import recipe_of
from longeval_cli.selection.summaries import gate_summary, require_click_types
from longeval_cli.selection.verdicts import before_gate
from longeval_cli.store import cache, log, segments
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import sha256
from longeval_cli.support.sheets import read_sheet
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import DAY, to_text

_EXAMPLES = 3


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
    if new := users - erasure.forgotten_users(db):
        with db.writing():
            log.clear(db)  # the import leaves them out
            erasure.remember_users(db, new)
            erasure.remember(db, marks)


def carry_over(db: Database, record: Record) -> None:
    """Note beside the collection whom the database has forgotten, for builds in other folders."""
    users, marks = erasure.forgotten_users(db), erasure.forgotten_searches(db)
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


class Accounts:
    """A line for each draft on what became of its records, and a stop if too many were lost."""

    def __init__(self, db: Database, collection: Collection, steps: Steps, rejects: Path) -> None:
        self.db, self.collection, self.steps, self.rejects = db, collection, steps, rejects
        self.tolerance = collection.tolerance

    def check(self) -> None:
        """All drafts, before any is written."""
        log.require_whole(self.db)
        earlier = Activity()
        for draft in self.collection.drafts:
            require_click_types(draft)
            if log.is_aggregated(self.db):
                self._check_aggregate(draft)
                continue
            start, end, types = draft.start or 0, draft.end or 0, draft.click_types
            own = self.steps.figures(
                f"{draft.snapshot}: activity",
                (segments.view(self.db, start, end).digest, start, end, types),
                Activity,
                partial(activity.activity, self.db, start, end, types),
            )
            self._check(draft, range(start // DAY, -(-end // DAY)), own, earlier)
            earlier = own

    @cached_property
    def _waiting(self) -> Waiting:
        held = [each.digest for each in segments.catalogue(self.db, period=segments.WAITING)]
        return self.steps.figures("waiting", held, Waiting, partial(activity.waiting, self.db))

    @cached_property
    def _lines(self) -> list[Lines]:
        imported = self.steps.recall("log") if self.collection.logs else None
        return [*(imported or {}).get("lines", {}).values()]

    def _check(self, draft: Filter, days: range, own: Activity, earlier: Activity) -> None:
        name, types = draft.snapshot, draft.click_types
        keys = [UNDATED, *map(str, days)]
        tallies = [file[day] for file in self._lines for day in keys if day in file]
        lines, rejected = (round(sum(each[n] for each in tallies)) for n in (0, 1))
        by_type = Counter({kind: sum(each.values()) for kind, each in own.types.items()})
        alone = [each for each in self._waiting if each[0] in days]
        for _, kind, count, _ in alone:
            by_type[kind] += count
        clicks = sum(by_type[kind] for kind in types)
        unlinked = sum(count for _, kind, count, _ in alone if kind in types)
        lost = max(unlinked + own.not_shown - own.read_otherwise, 0)
        unlinked = max(unlinked - own.read_otherwise, 0)
        read = f"{lines:,} lines, {rejected:,} rejected; " if self._lines else ""
        notice(
            f"{name}: {read}{sum(own.searches.values()):,} searches; {clicks:,} clicks "
            f"({clicks - lost:,} on a shown result, {lost - unlinked:,} on none, {unlinked:,} "
            f"without a search); {by_type.total() - clicks:,} other interactions."
        )
        if quiet := own.quiet_days(days[0], days[-1]):
            notice(f"{name} has no search on {_spans(quiet)}. Is a log missing?")
        if rejected > self.tolerance.rejected_lines * lines:
            cause = f"{rejected:,} of {lines:,} lines were rejected"
            raise self._stop(name, cause, self._rejected(), "rejected_lines", rejected / lines)
        if lost > self.tolerance.unmatched_clicks * clicks:
            examples = [f"search {shorten(s)} has not shown {shorten(d)}" for s, d in own.examples]
            examples += [
                f"no search {shorten(search)} precedes a click of {to_text(day * DAY)}"
                for day, kind, _, search in alone
                if kind in types and unlinked
            ][:_EXAMPLES]
            cause = f"{lost:,} of {clicks:,} clicks fit no search or no shown result"
            raise self._stop(name, cause, examples, "unmatched_clicks", lost / clicks)
        changed = activity.takeover(own, earlier, types)
        if changed and not self.tolerance.changing_click_types:
            old, new, day = changed
            raise InputError(
                f"{name}: from {to_text(day * DAY)} on, the type {shorten(new)} takes the place of "
                f"{shorten(old)}, and only one of them counts as a click. If it was renamed, list "
                f"both in `click_types` of {draft.source}. If not, add to {self.collection.path}:\n"
                "  tolerance: {changing_click_types: true}"
            )

    def _check_aggregate(self, draft: Filter) -> None:
        """Aggregates know only the queries that passed the filter, and all lines at once."""
        read = self.steps.recall("aggregated lines") if self.collection.logs else None
        if read and (rejected := sum(read["rejected"].values())):
            share = rejected / read["lines"]
            if share > self.tolerance.rejected_lines:
                cause = f"{rejected:,} of all the logs' {read['lines']:,} lines were rejected"
                reasons = [f"{reason}: {count:,}" for reason, count in read["rejected"].items()]
                raise self._stop(draft.snapshot, cause, reasons, "rejected_lines", share)
        queries = gate_summary(self.db, before_gate(self.db, draft)).queries
        searches, shown, lost, others = (
            int(queries[column].to_numpy().sum())
            for column in (
                "searches",
                "clicks_with_repeats",
                "document_not_shown",
                "not_a_click_type",
            )
        )
        notice(
            f"{draft.snapshot}, in its selected queries: {searches:,} searches; {shown + lost:,} "
            f"clicks ({shown:,} on a shown result, {lost:,} on none); "
            f"{others:,} other interactions."
        )
        if lost > self.tolerance.unmatched_clicks * (clicks := shown + lost):
            cause = f"{lost:,} of {clicks:,} clicks fit no shown result"
            raise self._stop(draft.snapshot, cause, [], "unmatched_clicks", lost / clicks)

    def _rejected(self) -> list[str]:
        """The first line of each of the commonest reasons."""
        if not self.rejects.exists():
            return []
        counts, first = Counter[str](), dict[str, str]()
        for _, row in read_sheet(self.rejects, ("file", "line", "reason", "detail")):
            counts[row["reason"]] += 1
            first.setdefault(row["reason"], "{file}, line {line}: {reason}: {detail}".format(**row))
        examples = [first[reason] for reason, _ in counts.most_common(_EXAMPLES)]
        return [*examples, f"{self.rejects} lists them all."]

    def _stop(
        self, name: str, cause: str, examples: Iterable[str], key: str, share: float
    ) -> InputError:
        enough = min(int(share * 100) + 1, 100) / 100
        return InputError(
            f"{name}: {cause}, which is over {getattr(self.tolerance, key):.0%}.\n"
            + "".join(f"  {example}\n" for example in examples)
            + f"Mend the log or the parser. To build without them, add to {self.collection.path}:\n"
            f"  tolerance: {{{key}: {enough}}}"
        )


def _spans(days: list[int]) -> str:
    firsts = [day for day in days if day - 1 not in days]
    lasts = [day for day in days if day + 1 not in days]
    spans = (dict.fromkeys(ends) for ends in zip(firsts, lasts, strict=True))
    return ", ".join(" to ".join(to_text(day * DAY) for day in span) for span in spans)
