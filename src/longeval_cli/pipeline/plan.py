"""What a build is to do, checked before anything is touched."""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from longeval_cli.config.filters import Filter
from longeval_cli.judging.judgments import read_judgments, read_model_grades
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.corpus import Corpus
from longeval_cli.pipeline.labels import knowing, labellers
from longeval_cli.pipeline.logs import Logs
from longeval_cli.pipeline.output import Output
from longeval_cli.pipeline.record import Record
from longeval_cli.pipeline.series import completed
from longeval_cli.selection.classifiers.manual import check_reviews
from longeval_cli.selection.classifiers.registry import load_classifiers
from longeval_cli.snapshot.generators import load_topic_generator
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.snapshot.timeline import Span, check_fits, span_of
from longeval_cli.snapshot.withheld import withheld_folder
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import DAY, to_micros, to_text


class Plan:
    def __init__(
        self,
        collection: Collection,
        root: Path,
        refresh: set[str],
        *,
        own_database: bool,
        spark: str | None,
    ) -> None:
        self.collection, self.own_database, self.spark = collection, own_database, spark
        release, drafts = root / "release", {each.snapshot: each for each in collection.drafts}
        for name in sorted(refresh - drafts.keys()):
            raise InputError(
                f"--refresh takes a draft, and {name!r} is none. {one_of(name, drafts)}"
            )
        self.record = Record(collection.path)
        opened = self.record.open(release, collection.withhold_qrels)
        self.published = {name: opened[each.folder] for name, each in self.record.newest.items()}
        for folder in sorted(set(collection.published) - opened.keys()):
            notice(f"{release / folder} is missing. As a later version replaces it, it may be.")
        for name in self.published if drafts else ():
            public = {q for s in opened.values() if s.name == name for q in s.queries}
            if spoilt := collection.held_out(name, public):
                notice(
                    f"{name} is published with {len(spoilt):,} of the queries that `hold_out` "
                    "takes, and stays as it is. Where their labels are public, they are not new."
                )
        given = [each for name in collection.classifiers for each in load_classifiers(name)]
        self.labellers = labellers(collection, given)
        drafts_known = collection.drafts[: 1 if collection.is_series else None]
        check_reviews(drafts_known, given, collection.query_labels)
        earlier = {query for each in opened.values() for query in each.queries}
        self.classifiers = knowing(given, earlier | self.record.content.reviewed)
        self._release = release
        self._check(drafts_known)
        for path in dict.fromkeys(p for each in collection.judgments.values() for p in each):
            read_judgments([path])
        for path in dict.fromkeys(p for each in collection.model_grades.values() for p in each):
            read_model_grades(path)
        if drafts:
            self.logs = Logs(collection, may_clear=own_database, spark=bool(spark))
            self.corpus = Corpus(collection, refresh)
            self.topics = None
            if collection.topics:
                self.topics = load_topic_generator(collection.topic_generator)

    def _check(self, drafts: Sequence[Filter]) -> None:
        spans = [Span.of(each.facts) for each in self.published.values()]
        for draft in drafts:
            check_fits(span := span_of(draft), spans, self._release)
            if not self.collection.is_series:  # whose periods fit each other
                spans.append(span)
            if folder := self.withheld(draft.snapshot):
                withheld_folder(self._release, folder, draft.snapshot)

    def settle(self, days: Set[int]) -> None:
        """Of a series, keep the drafts that a log with searches on these days has completed."""
        collection = self.collection
        drafts = completed(collection.drafts, days)
        for each in drafts:
            if days.isdisjoint(range((each.start or 0) // DAY, (each.end or 0) // DAY)):
                raise InputError(
                    f"The log has no search in {span_of(each)}. Add its log or, under `snapshots` "
                    f"in {collection.path}, write a later `from` or `skip: [{each.snapshot}]`."
                )
        if not drafts and not self.published:
            seen = f"Its last search is of {to_text(max(days) * DAY)}. " if days else ""
            raise InputError(
                f"The log has completed no period of {collection.path}. {seen}"
                "Wait for more, or change `every` or `from`."
            )
        for each in collection.drafts[len(drafts) :][:1]:
            if days and max(days) * DAY >= (each.start or 0):
                notice(f"{each.snapshot} waits until the log reaches its last day.")
        self._check(drafts)
        self.collection = replace(collection, drafts=drafts)

    @property
    def names(self) -> list[str]:
        """Of all snapshots, in the order of time."""
        starts = {name: to_micros(each.start) for name, each in self.published.items()}
        starts |= {each.snapshot: each.start or 0 for each in self.collection.drafts}
        return sorted(starts, key=starts.__getitem__)

    def revision(self, name: str) -> str:
        """The folder of a published snapshot's next version."""
        return folder_name(name, self.published[name].version + 1)

    def withheld(self, name: str) -> Path | None:
        return self.collection.withhold_qrels if self.collection.withholds(name) else None

    def touches(self, output: Output) -> list[Path]:
        """What the build may replace or remove."""
        runs = [path for name in self.names for path in output.runs(name)]
        return list(
            dict.fromkeys([*output.owned(), output.report, *runs * bool(self.collection.baselines)])
        )
