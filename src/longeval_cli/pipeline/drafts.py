"""The stages that write a build's drafts, in order. What is published is an input."""

from collections.abc import Sized
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from longeval_cli import __version__
from longeval_cli.analysis.diff import diff
from longeval_cli.config.filters import Filter
from longeval_cli.logs import erasure
from longeval_cli.pipeline.corpus import adopt
from longeval_cli.pipeline.corrections import Grades, read_grades
from longeval_cli.pipeline.labels import Labelling, classifiers_for, sheet_labels
from longeval_cli.pipeline.logs import Accounts, carry_over, leave_out
from longeval_cli.pipeline.output import Draft, Output, Steps, checksums
from longeval_cli.pipeline.plan import Plan
from longeval_cli.pipeline.record import Basis
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.classification import recipe_of
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.verdicts import rules_state, view_for
from longeval_cli.snapshot.export import SnapshotSettings, export_snapshot, release_texts
from longeval_cli.snapshot.manifest import MANIFEST, QUERIES
from longeval_cli.snapshot.query_labels import label_sources
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.snapshot.withheld import notice_shared
from longeval_cli.store import documents, log, segments
from longeval_cli.store.database import Database
from longeval_cli.store.results import verdict_sets
from longeval_cli.support.errors import InputError, LongevalError
from longeval_cli.support.files import fingerprint, sha256, write_text
from longeval_cli.support.terminal import notice


def describe_changes(old: Snapshot, new: Snapshot) -> str:
    """One line on how a snapshot differs from the one that it replaces."""
    found = diff(old, new)
    parts = []
    for name in ("queries", "labels", "documents"):
        if part := getattr(found, name):
            kinds: dict[str, Sized] = {k: getattr(part, k) for k in ("added", "removed", "changed")}
            counts = ", ".join(f"{len(each):,} {kind}" for kind, each in kinds.items() if each)
            parts.append(f"{name}: {counts or 'the same'}")
    return "; ".join(parts)


def _with_judged(qrels: Path, grades: Grades) -> Path:
    """The pairs whose documents a snapshot needs: those with a label or a judgment."""
    if not grades.judgments:
        return qrels
    pairs = {(row[0], row[2]) for row in map(str.split, qrels.read_text("utf-8").splitlines())}
    pairs |= {(query, doc) for query, each in grades.judgments.items() for doc in each}
    with write_text(path := qrels.with_name("judged.trec")) as stream:
        stream.writelines(f"{query} 0 {doc} 0\n" for query, doc in sorted(pairs))
    return path


class Drafting:
    def __init__(self, db: Database, plan: Plan, output: Output, steps: Steps) -> None:
        self.db, self.plan, self.collection, self.output = db, plan, plan.collection, output
        self.steps = steps
        self.labelling = Labelling(db, plan.collection, steps, output.private, plan.own_database)
        self.forgotten: set[str] = set()
        self.exported: set[str] = set()
        self.members: dict[str, str] = {}  # digests, by draft

    def write(self) -> None:
        db, plan = self.db, self.plan
        self._share_forgotten()
        if self.collection.drafts and plan.spark:
            plan.logs.aggregate(db, self.steps, plan.classifiers, plan.spark)
        elif self.collection.drafts:
            plan.logs.import_new(db, self.steps, self.output)
        if self.collection.is_series:
            plan.settle(plan.logs.days(db, self.steps) if self.collection.drafts else set())
            self.collection = plan.collection
        names = plan.names
        if self.collection.drafts:
            Accounts(db, self.collection, self.steps, self.output.rejects).check()
            carry_over(db, plan.record)  # the import may have met more of their searches
        for snapshot_filter in self.collection.drafts:
            place = names.index(snapshot_filter.snapshot)
            extends = names[place - 1] if place and self.collection.documents.extend else None
            self._update(snapshot_filter, extends)
        self._notice_later_qrels()
        # Only now, so that a slip in the collection costs no snapshot.
        for name in self.output.drafts.keys() - {*names, *map(self.plan.revision, plan.published)}:
            self.output.remove(self.output.report)
            self.output.retire(name)
            self.output.remove_runs(name)
            notice(f"{name} has left the collection. It is now in {self.output.previous(name)}.")

    def _share_forgotten(self) -> None:
        """The record and the database each learn of the users that the other has forgotten."""
        db, record = self.db, self.plan.record
        if self.plan.own_database:
            leave_out(db, record.content.forgotten, record)
        self.forgotten = erasure.forgotten_users(db)
        if (new := record.content.forgotten - self.forgotten) and self.collection.drafts:
            raise InputError(
                f"{record.path} names {len(new):,} forgotten users that {db.name} does not. Run "
                "`longeval-cli forget-user` for them on that database, or build without it."
            )
        carry_over(db, record)

    def _notice_later_qrels(self) -> None:
        """An export sees only the drafts before it, as the later ones may be about to change."""
        plan, release = self.plan, self.output.release
        for place, name in enumerate(plan.names):
            later = [each for each in plan.names[place + 1 :] if each not in plan.published]
            if self.exported.intersection([name, *later]):
                snapshot = plan.published.get(name) or open_snapshot(release / name)
                if snapshot.is_withheld:
                    where = f"a snapshot after {name}"
                    notice_shared(snapshot.queries, [release / each for each in later], where)

    def _update(self, snapshot_filter: Filter, extends: str | None) -> None:
        """Finding each of a draft's steps done would read its data, so one digest covers them."""
        db, plan, name = self.db, self.plan, snapshot_filter.snapshot
        log.require_whole(db)
        if extends and (earlier := plan.published.get(extends)):
            self.steps.run(
                f"{extends}: adopt",
                sha256(earlier.folder / MANIFEST),
                partial(documents.members_digest, db, extends),
                partial(adopt, db, earlier),
            )
        classifiers = classifiers_for(db, snapshot_filter, plan.classifiers, plan.labellers)
        inputs = (
            self._shared_inputs,
            self.collection.digests(name),
            [*map(sha256, self.collection.judgments.get(name, ()))],
            [*map(sha256, self.collection.model_grades.get(name, ()))],
            view_for(db, snapshot_filter, classifiers).digest,
            extends and (self.members.get(extends) or documents.members_digest(db, extends)),
            [sha256(folder / QUERIES) for folder in self._earlier(name)],  # it takes their texts
        )
        step, state = f"{name}: draft", partial(self._state, name)
        may_skip = name not in plan.corpus.refresh and not log.is_aggregated(db)  # it has no digest
        if may_skip and self.steps.is_done(step, inputs, state()):
            plan.corpus.notice_newer_data(self.steps, name)
        else:
            self.steps.note(step, {})
            self._draft(snapshot_filter, classifiers, extends)
            self.steps.mark_done(step, inputs, state())
        if (basis := self.output.drafts[name].basis).forgotten != self.forgotten:
            basis.forgotten = self.forgotten
            self.output.save()

    def _earlier(self, name: str) -> list[Path]:
        """The folders of what is published, and of the drafts before this one."""
        drafts = [each.snapshot for each in self.collection.drafts]
        done = [self.output.release / each for each in drafts[: drafts.index(name)]]
        return [*(each.folder for each in self.plan.published.values()), *done]

    @cached_property
    def _shared_inputs(self) -> str:
        plan, db, topics = self.plan, self.db, self.plan.topics
        for_all = [found for found in verdict_sets(db) if not found.snapshot]
        return fingerprint(
            [(each.level, each.name, recipe_of(each)) for each in plan.classifiers],
            sheet_labels(plan.classifiers),
            for_all and (for_all, segments.view(db).digest, documents.state(db)),
            (plan.corpus.recipe, self.collection.judgment_scale, sorted(self.forgotten)),
            topics and (topics.name, topics.kind, topics.version),
        )

    def _state(self, name: str) -> object:
        """All that a draft's steps write, but for its summary, which nothing else changes."""
        self.members[name] = documents.members_digest(self.db, name)
        return (
            self.members[name],
            [found for found in verdict_sets(self.db) if found.snapshot == name],
            [checksums(path) for path in self.labelling.files(name)],
            self._exported(name),
        )

    def _exported(self, name: str) -> object:
        output, withheld = self.output, self.plan.withheld(name)
        return (
            checksums(output.release / name),
            withheld and checksums(withheld / name),
            name in output.drafts and output.drafts[name].inputs,
        )

    def _draft(
        self, snapshot_filter: Filter, classifiers: list[Classifier], extends: str | None
    ) -> None:
        db, plan, collection = self.db, self.plan, self.collection
        name, output = snapshot_filter.snapshot, self.output
        self.labelling.classify(snapshot_filter, [c for c in classifiers if c.level != "documents"])
        sources = label_sources(db, snapshot_filter, collection.query_labels)
        summary = summarize(db, snapshot_filter, need_clicks=True)
        scores, qrels = self.labelling.label(snapshot_filter, summary)
        queries = release_texts(summary.queries, self._earlier(name))
        held = collection.held_out(name, queries)
        for query in held:  # nor may their judgments select documents
            del queries[query]
        grades = read_grades(collection, name, queries)
        judged = _with_judged(qrels, grades)
        plan.corpus.collect(
            db,
            self.steps,
            snapshot_filter,
            summary,
            judged,
            extends,
            drafted=name in output.drafts,
        )
        self.labelling.classify(snapshot_filter, [c for c in classifiers if c.level == "documents"])
        topics = plan.topics
        parts = {
            "its searches, clicks or verdicts": (
                (summary.digest, summary.funnel, list(queries.values())),
                summary.queries["searches"].to_pylist(),
                {n: [(s.digest, s.recipe) for s in sets] for n, sets in sources.items()},
            ),
            "its scores": sha256(scores),
            "its documents": (
                [(each.doc_id, each.version) for each in documents.read_members(db, name)],
                rules_state(db, snapshot_filter, "documents"),
            ),
            "its judgments or model grades": grades.digest(queries),
            "the topic generator": topics and (topics.name, topics.kind, topics.version),
            "the version of longeval-cli": __version__,
        }
        inputs = collection.digests(name) | {key: fingerprint(part) for key, part in parts.items()}
        self.steps.run(
            f"{name}: export",
            inputs,
            partial(self._exported, name),
            partial(self._export, snapshot_filter, scores, grades, held, inputs),
        )

    def _export(
        self,
        snapshot_filter: Filter,
        scores: Path,
        grades: Grades,
        held: list[str],
        inputs: dict[str, str],
    ) -> None:
        collection, output, name = self.collection, self.output, snapshot_filter.snapshot
        withheld = self.plan.withheld(name)
        hidden = withheld and output.scratch / "withheld"
        settings = SnapshotSettings(
            documents=True,
            drop_missing_documents=collection.documents.drop_missing,
            name=collection.name,
            licence=collection.licence,
            withhold_qrels=hidden,
            topic_generator=self.plan.topics,
            topic_cache=output.private / "topic-cache",
            query_labels=collection.query_labels,
            judgments=grades.judgments or None,
            model_grades=grades.model_grades or None,
            judgment_scale=grades.scale if grades.judgments else None,
        )
        staged = export_snapshot(
            self.db,
            snapshot_filter,
            output.scratch / "release",
            scores,
            collection.labels,
            settings,
            siblings=self._earlier(name),
            held_out=held,
        ).path
        new = open_snapshot(staged, hidden)
        draft = Draft(sha256(staged / MANIFEST), Basis(grades=grades.digest(new.queries)), inputs)
        before, changes = output.drafts.get(name), ""
        if before and before.manifest != draft.manifest:
            with suppress(LongevalError):  # it has lost files, and there is nothing to compare
                changes = describe_changes(output.open_draft(name), new)
        output.install(staged, draft, withheld)
        self.exported.add(name)
        if before and changes:
            causes = [what for what in inputs if before.inputs.get(what) != inputs[what]]
            if not before.inputs:
                causes = ["the version of longeval-cli"]
            notice(
                f"The draft {name} is replaced ({changes}). What changed: {', '.join(causes)}. "
                f"The one before is in {output.previous(name)}."
            )
