"""Bringing a build's database in step with its logs: by importing them, or on a cluster."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from longeval_cli.logs import activity, erasure
from longeval_cli.logs.activity import UNDATED, Activity, LineTally, Waiting
from longeval_cli.logs.importer import OtherLogsError, import_logs
from longeval_cli.logs.logfiles import find_files
from longeval_cli.logs.parsers import as_parser
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.record import Register
from longeval_cli.pipeline.series import completed, days_of
from longeval_cli.pipeline.workspace import Output, Steps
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
_LOSSES = {  # by key of `tolerance`
    "rejected_lines": "lines were rejected",
    "unmatched_clicks": "clicks fit no search or no shown result",
}


class Logs:
    """Only a build's own database is ever cleared. With a `spark` master they are aggregated."""

    def __init__(self, collection: Collection, spark: str | None = None) -> None:
        self.collection, self.spark = collection, spark
        self.parser = as_parser(collection.parser, collection.written.encoding)
        self.recipe = collection.parser_recipe
        self.urls = [each for each in collection.logs if isinstance(each, str)]
        if self.urls and not spark:
            raise InputError(f"Only Spark can read {self.urls[0]}. Add --spark-master URL.")
        self.files = find_files(each for each in collection.logs if isinstance(each, Path))

    def read(self, steps: Steps, output: Output, classifiers: Sequence[Classifier] = ()) -> None:
        if self.spark:
            self._aggregate(steps, classifiers, self.spark)
        elif self.files:  # else the database is to be taken as it is
            self._import(steps.db, steps, output)

    def _import(self, db: Database, steps: Steps, output: Output) -> None:
        files = {sha256(file): file for file in self.files}
        wanted = {"parser": self.recipe, "files": list(files)}
        before = steps.recall("log") or output.ledger.get("log", wanted)
        outdated = before["parser"] != self.recipe or set(before["files"]) - files.keys()
        if outdated and steps.own_database:
            notice("A log is gone or changed, or the parser is, so the logs are imported afresh.")
        if steps.own_database and (outdated or log.is_aggregated(db)):
            log.clear(db)
        in_step = not outdated and before.get("state") == segments.view(db).digest
        imported, lines = (before["files"], before["lines"]) if in_step else ([], {})
        tallies = {file: LineTally() for digest, file in files.items() if digest not in imported}
        if not tallies:
            return
        steps.announce("import")
        steps.note("log", wanted)
        try:
            import_logs(
                db,
                tallies,
                self.parser,
                rejects=output.rejects,
                keep_rejects=in_step,
                exclusive=not in_step,
                on_batch=lambda file, batch: tallies[file].add(batch),
            )
        except OtherLogsError as error:
            raise InputError(
                f"{db.name} holds searches or clicks that the collection's logs and parser do not "
                "give, and they would be released too. Build on an empty database (check "
                "LONGEVAL_DATABASE_URL), or write `logs: []` to release all that it holds."
            ) from error
        lines |= {digest: tallies[file].days for digest, file in files.items() if file in tallies}
        steps.note("log", wanted | {"state": segments.view(db).digest, "lines": lines})

    def _aggregate(self, steps: Steps, classifiers: Sequence[Classifier], master: str) -> None:
        """Logs of this size are not read for a checksum, and those at a URL are always redone."""
        from longeval_cli.selection.aggregation import aggregate  # few builds need it

        filters = self.collection.drafts
        inputs = (
            self.recipe,
            [(file.resolve(), (s := file.stat()).st_size, s.st_mtime_ns) for file in self.files],
            [replace(each, path=None) for each in filters],
            [recipe_of(each) for each in classifiers if not each.accumulates],
        )

        def choose(days: list[int]) -> list[str]:
            """A period without any search is refused later, by name."""
            steps.note("aggregated days", {"days": days})
            return [f.snapshot for f in completed(filters, days) if {*days} & {*days_of(f)}]

        def run() -> None:
            read = aggregate(
                steps.db,
                self.collection.logs,
                self.parser,
                filters,
                classifiers=classifiers,
                master=master,
                replace_log=steps.own_database,
                choose=choose if self.collection.is_series else None,
            ).read
            steps.note("aggregated lines", {"lines": read.records, "rejected": read.rejected})

        if self.urls:
            steps.note("aggregate", {})
        keys = [cache.SUMMARIES + each.snapshot for each in filters]
        steps.run("aggregate", inputs, lambda: [cache.peek(steps.db, key) for key in keys], run)

    def days(self, steps: Steps) -> set[int]:
        """Those with a search, since 1970."""
        if self.spark:
            return set((steps.recall("aggregated days") or {}).get("days", ()))
        if not log.is_aggregated(steps.db):
            return set(searches_by_day(steps.db))
        held = cache.names(steps.db, cache.SUMMARIES)  # `aggregate` is given whole periods
        return {days_of(each)[-1] for each in self.collection.drafts if each.snapshot in held}

    def account(self, steps: Steps, rejects: Path) -> None:
        """Say what became of each draft's records, and stop if too many were lost."""
        log.require_whole(db := steps.db)
        for draft in self.collection.drafts:
            require_click_types(draft)
        if log.is_aggregated(db):
            self._account_aggregates(steps)
            return
        held = [each.digest for each in segments.catalogue(db, period=segments.WAITING)]
        waiting = steps.figures("waiting", held, Waiting, partial(activity.waiting, db))
        imported = steps.recall("log") if self.files else None
        files, earlier = (imported or {}).get("lines", {}).values(), Activity()
        for draft in self.collection.drafts:
            name, types, days = draft.snapshot, draft.click_types, days_of(draft)
            span = draft.start or 0, draft.end or 0
            inputs = segments.view(db, *span).digest, span, types
            compute = partial(activity.activity, db, *span, types)
            own = steps.figures(f"{name}: activity", inputs, Activity, compute)
            tallies = [file[d] for file in files for d in (UNDATED, *map(str, days)) if d in file]
            lines, rejected = (round(sum(each[n] for each in tallies)) for n in (0, 1))
            alone = [each for each in waiting if each[0] in days]
            by_type = Counter({kind: sum(each.values()) for kind, each in own.types.items()})
            for _, kind, count, _ in alone:
                by_type[kind] += count
            clicks = sum(by_type[kind] for kind in types)
            unlinked = sum(n for _, kind, n, _ in alone if kind in types) - own.read_otherwise
            lost, unlinked = max(unlinked + own.not_shown, 0), max(unlinked, 0)
            read = f"{lines:,} lines, {rejected:,} rejected; " if files else ""
            notice(
                f"{name}: {read}{sum(own.searches.values()):,} searches; {clicks:,} clicks "
                f"({clicks - lost:,} on a shown result, {lost - unlinked:,} on none, {unlinked:,} "
                f"without a search); {by_type.total() - clicks:,} other interactions."
            )
            if quiet := own.quiet_days(days[0], days[-1]):
                notice(f"{name} has no search on {_spans(quiet)}. Is a log missing?")
            self._limit(name, "rejected_lines", rejected, lines, _commonest(rejects))
            examples = [f"search {shorten(s)} has not shown {shorten(d)}" for s, d in own.examples]
            examples += [
                f"no search {shorten(search)} precedes a click of {to_text(day * DAY)}"
                for day, kind, _, search in alone
                if kind in types and unlinked
            ][:_EXAMPLES]
            self._limit(name, "unmatched_clicks", lost, clicks, examples)
            changed, earlier = activity.takeover(own, earlier, types), own
            if changed and not self.collection.written.tolerance.changing_click_types:
                old, new, day = changed
                raise InputError(
                    f"{name}: from {to_text(day * DAY)} on, the type {shorten(new)} takes the "
                    f"place of {shorten(old)}, and only one of them counts as a click. If it was "
                    f"renamed, list both in `click_types` of {draft.source}. If not, add to "
                    f"{self.collection.path}:\n  tolerance: {{changing_click_types: true}}"
                )

    def _account_aggregates(self, steps: Steps) -> None:
        """Aggregates know only the queries that passed the filter, and all lines at once."""
        if self.collection.logs and (read := steps.recall("aggregated lines")):
            reasons = [f"{reason}: {count:,}" for reason, count in read["rejected"].items()]
            rejected = sum(read["rejected"].values())
            self._limit("All the logs", "rejected_lines", rejected, read["lines"], reasons)
        columns = "searches", "clicks_with_repeats", "document_not_shown", "not_a_click_type"
        for draft in self.collection.drafts:
            queries = gate_summary(steps.db, before_gate(steps.db, draft)).queries
            searches, shown, lost, others = (int(queries[c].to_numpy().sum()) for c in columns)
            notice(
                f"{draft.snapshot}, in its selected queries: {searches:,} searches; "
                f"{shown + lost:,} clicks ({shown:,} on a shown result, {lost:,} on none); "
                f"{others:,} other interactions."
            )
            self._limit(draft.snapshot, "unmatched_clicks", lost, shown + lost, [])

    def _limit(self, name: str, key: str, lost: int, total: int, examples: Iterable[str]) -> None:
        if lost > (allowed := getattr(self.collection.written.tolerance, key)) * total:
            raise InputError(
                f"{name}: {lost:,} of {total:,} {_LOSSES[key]}, which is over {allowed:.0%}.\n"
                + "".join(f"  {example}\n" for example in examples)
                + "Mend the log or the parser. To build without them, add to "
                f"{self.collection.path}:\n"
                f"  tolerance: {{{key}: {min(100 * lost // total + 1, 100) / 100}}}"
            )


def _commonest(rejects: Path) -> Iterator[str]:
    """The first rejected line of each of the commonest reasons."""
    if rejects.exists():
        counts, first = Counter[str](), dict[str, str]()
        for _, row in read_sheet(rejects, ("file", "line", "reason", "detail")):
            counts[row["reason"]] += 1
            first.setdefault(row["reason"], "{file}, line {line}: {reason}: {detail}".format(**row))
        yield from (first[reason] for reason, _ in counts.most_common(_EXAMPLES))
        yield f"{rejects} lists them all."


def _spans(days: list[int]) -> str:
    firsts = [to_text(day * DAY) for day in days if day - 1 not in days]
    lasts = [to_text(day * DAY) for day in days if day + 1 not in days]
    return ", ".join(" to ".join(dict.fromkeys(ends)) for ends in zip(firsts, lasts, strict=True))


def searches_by_day(db: Database) -> Counter[int]:
    found = Counter[int]()
    for segment in segments.catalogue(db, kind="searches"):
        found.update({int(day): count for day, (count, _) in segment.days.items()})
    return +found


def leave_out(db: Database, record: Register) -> None:
    """Tell a build's own database of users who were forgotten elsewhere."""
    if new := record.forgotten - erasure.forgotten_users(db):
        with db.writing():
            log.clear(db)  # the import leaves them out
            erasure.remember_users(db, new)
            erasure.remember(db, record.forgotten_searches)


def carry_over(db: Database, record: Register) -> None:
    """Note beside the collection whom the database has forgotten, for builds in other folders."""
    users, marks = erasure.forgotten_users(db), erasure.forgotten_searches(db)
    if users - record.forgotten or marks - record.forgotten_searches:
        record.forgotten |= users
        record.forgotten_searches |= marks
        record.save()


def restore_log(db: Database, collection: Collection, output: Output) -> None:
    """Fill a build's own database if it is empty, as a build without drafts does not.

    One that has searches is left alone: they may be the last copy of a log that was rotated away.
    """
    leave_out(db, collection.record)
    readable = all(isinstance(each, Path) and each.exists() for each in collection.logs)
    if readable and not log.is_aggregated(db) and not segments.view(db).count("searches"):
        Logs(collection).read(Steps(db), output)
