"""A line for each draft on what became of its records, and a stop if too many were lost."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path

from longeval_cli.config.filters import Filter
from longeval_cli.logs import accounting
from longeval_cli.logs.accounting import UNDATED, Activity, Lines, Waiting
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.steps import Steps
from longeval_cli.selection.summaries import gate_summary, require_click_types
from longeval_cli.selection.verdicts import before_gate
from longeval_cli.store import log, segments
from longeval_cli.store.database import Database
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.progress import notice
from longeval_cli.support.sheets import read_sheet
from longeval_cli.support.times import DAY, to_text

_EXAMPLES = 3


class Accounts:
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
                partial(accounting.activity, self.db, start, end, types),
            )
            self._check(draft, range(start // DAY, -(-end // DAY)), own, earlier)
            earlier = own

    @cached_property
    def _waiting(self) -> Waiting:
        held = [each.digest for each in segments.catalogue(self.db, period=segments.WAITING)]
        return self.steps.figures("waiting", held, Waiting, partial(accounting.waiting, self.db))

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
        changed = accounting.takeover(own, earlier, types)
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
