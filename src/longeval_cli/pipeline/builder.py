"""A build: check it, bring in the logs, and write the drafts. What is published is an input."""

from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from longeval_cli import __version__
from longeval_cli.config.filters import Filter
from longeval_cli.judging.judgments import read_judgments, read_model_grades
from longeval_cli.labels.qrels import make_qrels, write_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.logs import erasure
from longeval_cli.pipeline.assessment import Built, assess
from longeval_cli.pipeline.collection import KEYS, load_collection
from longeval_cli.pipeline.corpus import Corpus, adopt
from longeval_cli.pipeline.intake import Logs, carry_over, leave_out
from longeval_cli.pipeline.project import GradeSet, Project, describe_changes, digest_of
from longeval_cli.pipeline.record import Basis
from longeval_cli.pipeline.series import completed, days_of
from longeval_cli.pipeline.workspace import Drafted, checksums
from longeval_cli.selection.classifiers.classification import recipe_of
from longeval_cli.selection.classifiers.manual import check_reviews
from longeval_cli.selection.verdicts import rules_state, view_for
from longeval_cli.snapshot.export import SnapshotSettings, export_snapshot, release_texts
from longeval_cli.snapshot.generators import load_topic_generator
from longeval_cli.snapshot.manifest import MANIFEST, QUERIES
from longeval_cli.snapshot.query_labels import label_sources
from longeval_cli.snapshot.reader import open_snapshot
from longeval_cli.snapshot.timeline import Span, check_fits, span_of
from longeval_cli.snapshot.withheld import notice_shared, withheld_folder
from longeval_cli.store import documents, log, segments
from longeval_cli.store.results import verdict_sets
from longeval_cli.support.errors import InputError, LongevalError, in_keys, one_of
from longeval_cli.support.files import Checksums, fingerprint, sha256, write_text
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import DAY, to_micros, to_text

_VERSION = "the version of longeval-cli"


@in_keys(KEYS)
def build(
    collection: Path | str,
    output: Path | str,
    *,
    database_url: str | None = None,
    spark_master: str | None = None,
    refresh: Iterable[str] = (),
) -> Built:
    """Write `release/<snapshot>/`, `retrieval/<snapshot>/runs/` and `report.html` in `output`.

    Without `database_url` the build keeps a database of its own in `output/private`, which holds
    exactly the logs that the collection names. From any other database nothing is removed.
    With `spark_master`, the logs are aggregated there, and not imported. The drafts named in
    `refresh` take the source's documents as they are now.
    """
    known = Checksums(Path(output, "private", "checksums.json"))
    with known.in_use():
        project = _Build(load_collection(Path(collection)), Path(output), database_url)
        project.check(spark_master, {refresh} if isinstance(refresh, str) else set(refresh))
        with project.opened(create=True):
            built = assess(project, project.write_drafts())
            known.save()
    return built


class _Build(Project):
    def check(self, spark: str | None, refresh: set[str]) -> None:
        """Load all that the drafts need, so that a slip stops it before anything is touched."""
        collection, drafts = self.collection, [each.snapshot for each in self.collection.drafts]
        if unknown := sorted(refresh.difference(drafts)):
            advice = one_of(unknown[0], drafts)
            raise InputError(f"--refresh takes a draft, and {unknown[0]!r} is none. {advice}")
        for path in {path for each in collection.judgments.values() for path in each}:
            read_judgments([path])
        for path in {path for each in collection.model_grades.values() for path in each}:
            read_model_grades(path)
        certain = collection.drafts[: 1 if collection.is_series else None]
        check_reviews(certain, self.classifiers, collection.query_labels)
        if not drafts:
            return
        self._check_fit(certain)
        for name in self.published:
            public = {q for s in self.versions.values() if s.name == name for q in s.queries}
            if spoilt := collection.held_out(name, public):
                notice(
                    f"{name} is published with {len(spoilt):,} of the queries that `hold_out` "
                    "takes, and stays as it is. Where their labels are public, they are not new."
                )
        self.logs, self.corpus = Logs(collection, spark), Corpus(collection, refresh)
        generator = collection.topic_generator, collection.analysis.language
        self.topics = topics = load_topic_generator(*generator) if collection.topics else None
        self._topic_recipe = topics and (topics.name, topics.kind, topics.version)

    def _check_fit(self, drafts: Sequence[Filter]) -> None:
        spans = [Span.of(each.facts) for each in self.published.values()]
        for draft in drafts:
            check_fits(span := span_of(draft), spans, self.output.release)
            if not self.collection.is_series:  # whose periods fit each other
                spans.append(span)
            if folder := self.collection.withheld.get(draft.snapshot):
                withheld_folder(self.output.release, folder, draft.snapshot)

    def _names(self) -> list[str]:
        """Of what is published or drafted, in the order of time."""
        starts = {name: to_micros(each.start) for name, each in self.published.items()}
        starts |= {each.snapshot: each.start or 0 for each in self.collection.drafts}
        return sorted(starts, key=starts.__getitem__)

    def write_drafts(self) -> list[str]:
        """Returns the names of all snapshots."""
        collection, output = self.collection, self.output
        runs = [path for name in self._names() for path in output.runs(name)]
        touched = [*output.owned(), output.report, *(runs if collection.baselines else ())]
        output.require_unchanged(*dict.fromkeys(touched))
        self._read_logs()
        names = self._names()
        for snapshot_filter in collection.drafts:
            place = names.index(snapshot_filter.snapshot)
            extends = names[place - 1] if place and collection.documents.extend else None
            self._update(snapshot_filter, extends)
        # An export sees only the drafts before it, as the later ones may be about to change.
        for place, name in enumerate(names):
            later = [each for each in names[place + 1 :] if each not in self.published]
            if any(f"{each}: export" in self.steps.done for each in (name, *later)):
                snapshot = self.published.get(name) or open_snapshot(output.release / name)
                if snapshot.is_withheld:
                    folders = [output.release / each for each in later]
                    notice_shared(snapshot.queries, folders, f"a snapshot after {name}")
        # Only now, so that a slip in the collection costs no snapshot.
        for name in output.drafts.keys() - {*names, *map(self.next_version, self.published)}:
            output.retire(name)
            output.remove_runs(name)
            notice(f"{name} has left the collection. It is now in {output.previous(name)}.")
        return names

    def _read_logs(self) -> None:
        collection, db, record, steps = self.collection, self.db, self.record, self.steps
        if steps.own_database:
            leave_out(db, record)
        if collection.drafts:
            if new := record.forgotten - erasure.forgotten_users(db):
                raise InputError(
                    f"{record.path} names {len(new):,} forgotten users that {db.name} does not. Run"
                    " `longeval-cli forget-user` for them on that database, or build without it."
                )
            self.logs.read(steps, self.output, self.classifiers)
        if collection.is_series:
            self._settle(self.logs.days(steps) if collection.drafts else set())
        if collection.drafts:
            self.logs.account(steps, self.output.rejects)
            carry_over(db, record)  # the import may have met more of their searches

    def _settle(self, days: Set[int]) -> None:
        """Of a series, keep the drafts that a log with searches on these days has completed."""
        collection = self.collection
        drafts = completed(collection.drafts, days)
        if empty := [each for each in drafts if days.isdisjoint(days_of(each))]:
            raise InputError(
                f"The log has no search in {span_of(empty[0])}. Add its log or, under `snapshots` "
                f"in {collection.path}, write a later `from` or `skip: [{empty[0].snapshot}]`."
            )
        if not drafts and not self.published:
            seen = f"Its last search is of {to_text(max(days) * DAY)}. " if days else ""
            advice = f"{seen}Wait for more, or change `every` or `from`."
            raise InputError(f"The log has completed no period of {collection.path}. {advice}")
        for each in collection.drafts[len(drafts) :][:1]:
            if days and max(days) >= days_of(each).start:
                notice(f"{each.snapshot} waits until the log reaches its last day.")
        self._check_fit(drafts)
        collection.drafts = [*drafts]

    def _update(self, snapshot_filter: Filter, extends: str | None) -> None:
        """Finding each of a draft's steps done would read its data, so one digest covers them."""
        db, collection, name = self.db, self.collection, snapshot_filter.snapshot
        members = partial(documents.members_digest, db)
        if extends and (earlier := self.published.get(extends)):
            manifest, state = sha256(earlier.folder / MANIFEST), partial(members, extends)
            self.steps.run(f"{extends}: adopt", manifest, state, partial(adopt, db, earlier))
        inputs = (
            self._shared_inputs,
            collection.digests(name),
            [*map(sha256, collection.judgments.get(name, ()))],
            [*map(sha256, collection.model_grades.get(name, ()))],
            view_for(db, snapshot_filter, self.classifiers_for(snapshot_filter)).digest,
            extends and members(extends),
            [sha256(folder / QUERIES) for folder in self._earlier(name)],  # it takes their texts
        )

        def outputs() -> object:
            """All that its steps write, but for its summary, which nothing else changes."""
            verdicts = [found for found in verdict_sets(db) if found.snapshot == name]
            scores = checksums(self.output.private / name)
            return members(name), verdicts, scores, self._exported(name)

        if name in self.corpus.refresh or log.is_aggregated(db):  # an aggregate has no digest
            self.steps.note(f"{name}: draft", {})
        draft = partial(self._draft, snapshot_filter, extends)
        if not self.steps.run(f"{name}: draft", inputs, outputs, draft, quiet=True):
            self.corpus.notice_newer_data(self.steps, name)
        if (basis := self.output.drafts[name].basis).forgotten != self.record.forgotten:
            basis.forgotten = set(self.record.forgotten)
            self.output.inventory.save()

    @cached_property
    def _shared_inputs(self) -> str:
        for_all = [found for found in verdict_sets(self.db) if not found.snapshot]
        return fingerprint(
            [(each.level, each.name, recipe_of(each)) for each in self.classifiers],
            for_all and (for_all, segments.view(self.db).digest, documents.state(self.db)),
            (self.sheet_labels(), self.collection.judgment_scale, sorted(self.record.forgotten)),
            (self.corpus.recipe, self._topic_recipe),
        )

    def _earlier(self, name: str) -> list[Path]:
        """The folders of what is published, and of the drafts before this one."""
        drafts = [each.snapshot for each in self.collection.drafts]
        done = [self.output.release / each for each in drafts[: drafts.index(name)]]
        return [*(each.folder for each in self.published.values()), *done]

    def _exported(self, name: str) -> object:
        withheld, draft = self.collection.withheld.get(name), self.output.drafts.get(name)
        files = checksums(self.output.release / name), withheld and checksums(withheld / name)
        return files, draft and draft.inputs

    def _draft(self, snapshot_filter: Filter, extends: str | None) -> None:
        db, collection, name = self.db, self.collection, snapshot_filter.snapshot
        output, steps, withheld = self.output, self.steps, collection.withheld.get(name)
        steps.note(f"{name}: draft", {})  # should it fail halfway
        summary, scores = self.score(snapshot_filter)
        sources = label_sources(db, snapshot_filter, collection.query_labels)
        queries = release_texts(summary.queries, self._earlier(name))
        for query in (held := collection.held_out(name, queries)):
            del queries[query]  # nor may their judgments select documents
        grades, labels = self.grades(name, queries), collection.written.labels
        qrels = scores.with_name("qrels.trec")
        write_qrels(make_qrels(read_scores(scores), labels, held_out=held), qrels)
        pairs, drafted = _with_judged(qrels, grades), name in output.drafts
        self.corpus.collect(db, steps, snapshot_filter, summary, pairs, extends, drafted=drafted)
        self.classify(snapshot_filter, documents=True)
        parts = {
            "its searches, clicks or verdicts": (
                (summary.digest, summary.funnel, list(queries.values())),
                summary.queries["searches"].to_pylist(),
                {n: [(s.digest, s.recipe) for s in sets] for n, sets in sources.items()},
            ),
            "its scores": sha256(scores),
            "its documents": (
                documents.members_digest(db, name),
                rules_state(db, snapshot_filter, "documents"),
            ),
            "its judgments or model grades": digest_of(grades, queries),
            "the topic generator": self._topic_recipe,
            _VERSION: __version__,
        }
        inputs = collection.digests(name) | {key: fingerprint(part) for key, part in parts.items()}
        settings = SnapshotSettings(
            documents=True,
            drop_missing_documents=collection.documents.drop_missing,
            name=collection.written.name,
            licence=collection.written.licence,
            language=collection.analysis.language,
            withhold_qrels=withheld and output.staged_qrels,
            topic_generator=self.topics,
            topic_cache=output.private / "topic-cache",
            query_labels=collection.query_labels,
            **grades,
        )

        def export() -> None:
            write = partial(export_snapshot, siblings=self._earlier(name), held_out=held)
            write(db, snapshot_filter, output.staged, scores, labels, settings)
            self._install(name, grades, inputs)

        steps.run(f"{name}: export", inputs, partial(self._exported, name), export)

    def _install(self, name: str, grades: GradeSet, inputs: dict[str, str]) -> None:
        """Put a staged draft in the place of the one before, and say how they differ, and why."""
        output, withheld, changes = self.output, self.collection.withheld.get(name), ""
        new = open_snapshot(output.staged / name, withheld and output.staged_qrels)
        basis = Basis(grades=digest_of(grades, new.queries))
        draft = Drafted(sha256(new.folder / MANIFEST), basis, inputs)
        if (before := output.drafts.get(name, draft)).manifest != draft.manifest:
            with suppress(LongevalError):  # it has lost files, and there is nothing to compare
                changes = describe_changes(output.open_draft(name), new)
        output.install(name, draft, withheld)
        if changes:
            causes = [what for what in inputs if before.inputs.get(what) != inputs[what]]
            why = ", ".join(causes) if before.inputs else _VERSION
            kept = f"The one before is in {output.previous(name)}."
            notice(f"The draft {name} is replaced ({changes}). What changed: {why}. {kept}")


def _with_judged(qrels: Path, grades: GradeSet) -> Path:
    """The pairs whose documents a snapshot needs: those with a label or a judgment."""
    if not (judged := grades["judgments"]):
        return qrels
    pairs = {(row[0], row[2]) for row in map(str.split, qrels.read_text("utf-8").splitlines())}
    pairs |= {(query, doc) for query, each in judged.items() for doc in each}
    with write_text(path := qrels.with_name("judged.trec")) as stream:
        stream.writelines(f"{query} 0 {doc} 0\n" for query, doc in sorted(pairs))
    return path
