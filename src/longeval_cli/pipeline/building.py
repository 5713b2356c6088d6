"""The stages, in order. They write drafts, and take what is published as an input."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from longeval_cli import __version__
from longeval_cli.analysis.report import write_report
from longeval_cli.analysis.report.standings import Scored, Standing, score
from longeval_cli.classify.base import Classifier
from longeval_cli.classify.manual import check_reviews
from longeval_cli.classify.registry import BUILT_IN, built_ins_for, load_classifiers
from longeval_cli.classify.running import classify
from longeval_cli.columns import rows
from longeval_cli.config.filters import Filter
from longeval_cli.documents.selecting import adopt_snapshot
from longeval_cli.errors import InputError, LongevalError, one_of
from longeval_cli.evaluation import Evaluator
from longeval_cli.files import fingerprint, read_json, sha256, write_json, write_text
from longeval_cli.judging.judgments import read_judgments
from longeval_cli.judging.model_grades import read_model_grades
from longeval_cli.labels.qrels import make_qrels, write_qrels
from longeval_cli.labels.scores import read_scores
from longeval_cli.labels.training import train
from longeval_cli.pipeline.changes import describe_changes
from longeval_cli.pipeline.collection import Collection, load_collection
from longeval_cli.pipeline.corpus import Corpus
from longeval_cli.pipeline.corrections import corrections
from longeval_cli.pipeline.grades import Grades, read_grades
from longeval_cli.pipeline.ledger import Ledger, checksums
from longeval_cli.pipeline.logs import Logs
from longeval_cli.pipeline.output import Draft, Output, open_output
from longeval_cli.pipeline.record import Basis, Record
from longeval_cli.pipeline.reviews import apply_sheets, knowing
from longeval_cli.progress import notice
from longeval_cli.retrieval.baselines import retrieve
from longeval_cli.selection.rules import rules_state
from longeval_cli.selection.select import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.export import export_snapshot
from longeval_cli.snapshot.manifest import MANIFEST, folder_name
from longeval_cli.snapshot.query_labels import check_name, label_sources
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.snapshot.timeline import Span, check_fits, span_of
from longeval_cli.snapshot.topics.generators import load_topic_generator
from longeval_cli.snapshot.withholding import withheld_folder
from longeval_cli.store import documents, forgetting, log
from longeval_cli.store.database import Database, open_database
from longeval_cli.times import to_micros

MEASURES = ("ndcg_cut_10", "map", "recip_rank")


@dataclass(frozen=True)
class BuiltSnapshot:
    snapshot: str
    queries: int
    qrels_pairs: int
    documents: int
    scores: dict[str, dict[str, float]]  # by baseline and measure
    estimates: dict[str, float]  # of nDCG@10, the highest first; they are provisional
    best: str | None  # only if its lead survives the holes
    settle: str | None  # the command that draws pairs to judge, if the lead is open
    version: int
    published: bool
    corrections: list[str]  # what a published snapshot is yet to be revised for


@dataclass(frozen=True)
class Built:
    release: Path
    report: Path
    snapshots: list[BuiltSnapshot]
    redone: list[str]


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
    settings, root = load_collection(Path(collection)), Path(output)
    refresh = {refresh} if isinstance(refresh, str) else set(refresh)
    plan = _Plan(settings, root, refresh, own_database=not database_url, spark=spark_master)
    with open_output(root, settings.path, settings.published) as out:
        if Record(settings.path).content != plan.record.content:
            raise InputError(f"{plan.record.path} has just changed. Run this again.")
        for path in plan.touches(out):
            out.require_unchanged(path)
        with open_database(database_url or f"sqlite:///{out.database}") as db:
            run = _Build(db, plan, out)
            run.write_drafts()
        snapshots = run.assess()
        run.write_report()
    return Built(out.release, out.report, snapshots, run.ledger.done)


def _labellers(collection: Collection, given: list[Classifier]) -> list[Classifier]:
    """The built-in classifiers that `query_labels` asks for."""
    levels = [(each.name, each.level) for each in given]
    for name in collection.query_labels:
        check_name(name, levels, " Each of `query_labels` is built in, or among `classifiers`.")
    wanted = set(collection.query_labels) - {each.name for each in given}
    return [kind() for name, kind in BUILT_IN.items() if name in wanted]


def _with_judged(qrels: Path, grades: Grades) -> Path:
    """The pairs whose documents a snapshot needs: those with a label or a judgment."""
    if not grades.judgments:
        return qrels
    pairs = {(row[0], row[2]) for row in map(str.split, qrels.read_text("utf-8").splitlines())}
    pairs |= {(query, doc) for query, each in grades.judgments.items() for doc in each}
    with write_text(path := qrels.with_name("judged.trec")) as stream:
        stream.writelines(f"{query} 0 {doc} 0\n" for query, doc in sorted(pairs))
    return path


class _Plan:
    """All that can be loaded and checked before anything is touched."""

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
            notice(f"{release / folder} is published, and missing. Restore it.")
        given = [each for name in collection.classifiers for each in load_classifiers(name)]
        self.labellers = _labellers(collection, given)
        check_reviews(collection.drafts, given, collection.query_labels)
        earlier = {query for each in opened.values() for query in each.queries}
        self.classifiers = knowing(given, earlier | self.record.content.reviewed)
        spans = [Span.of(each.facts) for each in self.published.values()]
        for name, snapshot_filter in drafts.items():
            check_fits(span := span_of(snapshot_filter), spans, release)
            spans.append(span)
            if collection.withhold_qrels and collection.withholds(name):
                withheld_folder(release, collection.withhold_qrels, name)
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

    @property
    def names(self) -> list[str]:
        """Of all snapshots, in the order of time."""
        starts = {name: to_micros(each.start) for name, each in self.published.items()}
        starts |= {each.snapshot: each.start or 0 for each in self.collection.drafts}
        return sorted(starts, key=starts.__getitem__)

    def touches(self, output: Output) -> list[Path]:
        """What the build may replace or remove."""
        runs = [path for name in self.names for path in output.runs(name)]
        return list(
            dict.fromkeys([*output.owned(), output.report, *runs * bool(self.collection.baselines)])
        )


class _Build:
    def __init__(self, db: Database, plan: _Plan, output: Output) -> None:
        self.db, self.plan, self.collection, self.output = db, plan, plan.collection, output
        self.ledger = Ledger(output.private / "ledger.json")
        self.forgotten: set[str] = set()
        self.runs: dict[str, dict[str, Path]] = {}
        self.scored: dict[str, Scored] = {}

    def write_drafts(self) -> None:
        db, plan, names = self.db, self.plan, self.plan.names
        self._share_forgotten()
        if self.collection.drafts and plan.spark:
            plan.logs.aggregate(db, self.ledger, plan.classifiers, plan.spark)
        elif self.collection.drafts:
            plan.logs.import_new(db, self.ledger, self.output.private / "rejects.tsv")
        for snapshot_filter in self.collection.drafts:
            place = names.index(snapshot_filter.snapshot)
            extends = names[place - 1] if place and self.collection.documents.extend else None
            self._draft(snapshot_filter, extends)
        # Only now, so that a slip in the collection costs no snapshot.
        for name in self.output.drafts.keys() - {*names, *map(self._revision, plan.published)}:
            self.output.remove(self.output.report)
            self.output.retire(name)
            self._remove_runs(name)
            notice(f"{name} has left the collection. It is now in {self.output.previous(name)}.")

    def _share_forgotten(self) -> None:
        """The record and the database each learn of the users that the other has forgotten."""
        db, record = self.db, self.plan.record
        self.forgotten = forgetting.forgotten_users(db)
        if (new := record.content.forgotten - self.forgotten) and self.plan.own_database:
            with db.writing():
                log.clear(db)  # the import leaves them out
                forgetting.remember_users(db, new)
            self.forgotten |= new
        elif new and self.collection.drafts:
            raise InputError(
                f"{record.path} names {len(new):,} forgotten users that {db.name} does not. Run "
                "`longeval-cli forget-user` for them on that database, or build without it."
            )
        if record.content.publications and self.forgotten - record.content.forgotten:
            record.content.forgotten |= self.forgotten
            record.save()

    def _revision(self, name: str) -> str:
        return folder_name(name, self.plan.published[name].version + 1)

    def _withheld(self, name: str) -> Path | None:
        return self.collection.withhold_qrels if self.collection.withholds(name) else None

    def _draft(self, snapshot_filter: Filter, extends: str | None) -> None:
        db, plan, collection = self.db, self.plan, self.collection
        name, output = snapshot_filter.snapshot, self.output
        classifiers = [*plan.classifiers, *built_ins_for(snapshot_filter, plan.classifiers)]
        taken = {each.name for each in classifiers}
        classifiers += [each for each in plan.labellers if each.name not in taken]
        if log.is_aggregated(db):  # the cluster has run the others
            classifiers = [each for each in classifiers if "log" not in each.inputs]
        self._classify(snapshot_filter, [c for c in classifiers if c.level != "documents"])
        sources = label_sources(db, snapshot_filter, collection.query_labels)
        summary = summarize(db, snapshot_filter, need_clicks=True)
        scores, qrels = self._label(snapshot_filter, summary)
        queries = dict(rows(summary.queries.select(["query_id", "query"])))
        grades = read_grades(collection, name, queries)
        folder, withheld = output.release / name, self._withheld(name)
        if extends and (earlier := plan.published.get(extends)):
            self.ledger.step(
                f"{extends}: adopt",
                sha256(earlier.folder / MANIFEST),
                partial(documents.state, db, extends),
                lambda: adopt_snapshot(db, extends, earlier.documents()),
            )
        judged = _with_judged(qrels, grades)
        plan.corpus.collect(
            db,
            self.ledger,
            snapshot_filter,
            summary,
            judged,
            extends,
            drafted=name in output.drafts,
        )
        self._classify(snapshot_filter, [c for c in classifiers if c.level == "documents"])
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
        self.ledger.step(
            f"{name}: export",
            inputs,
            lambda: (
                checksums(folder),
                withheld and checksums(withheld / name),
                name in output.drafts and output.drafts[name].inputs,
            ),
            partial(self._export, snapshot_filter, scores, grades, inputs),
        )
        output.drafts[name].basis.forgotten = self.forgotten
        output.save()

    def _export(
        self, snapshot_filter: Filter, scores: Path, grades: Grades, inputs: dict[str, str]
    ) -> None:
        collection, output, name = self.collection, self.output, snapshot_filter.snapshot
        withheld = self._withheld(name)
        hidden = withheld and output.scratch / "withheld"
        drafts = [each.snapshot for each in collection.drafts]
        done = [output.release / each for each in drafts[: drafts.index(name)]]
        staged = export_snapshot(
            self.db,
            snapshot_filter,
            output.scratch / "release",
            scores,
            collection.labels,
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
            siblings=[*(each.folder for each in self.plan.published.values()), *done],
        ).path
        new = open_snapshot(staged, hidden)
        draft = Draft(sha256(staged / MANIFEST), Basis(grades=grades.digest(new.queries)), inputs)
        before, changes = output.drafts.get(name), ""
        if before and before.manifest != draft.manifest:
            with suppress(LongevalError):  # it has lost files, and there is nothing to compare
                changes = describe_changes(output.open_draft(name), new)
        output.install(staged, draft, withheld)
        if before and changes:
            causes = [what for what in inputs if before.inputs.get(what) != inputs[what]]
            if not before.inputs:
                causes = ["the version of longeval-cli"]
            notice(
                f"The draft {name} is replaced ({changes}). What changed: {', '.join(causes)}. "
                f"The one before is in {output.previous(name)}."
            )

    def assess(self) -> list[BuiltSnapshot]:
        """Run the baselines on each snapshot's newest version, and say what is due in it."""
        built = []
        for name in self.plan.names:
            published, due = self.plan.published.get(name), []
            if published:
                revised = self._revision(name)
                revising = (
                    revised in self.output.drafts and (self.output.release / revised).exists()
                )
                snapshot = self.output.open_draft(revised) if revising else published
                due = self._corrections(published, snapshot)
            else:
                snapshot = open_snapshot(self.output.release / name, self._withheld(name))
            means, standing = self._baselines(snapshot), self._standing(snapshot)
            retrieval = self.output.root / "retrieval"
            settle = standing.settle(retrieval, snapshot.folder)
            built.append(
                BuiltSnapshot(
                    name,
                    len(snapshot.queries),
                    sum(map(len, snapshot.qrels.values())),
                    snapshot.document_count,
                    means,
                    {model: each.mean for model, each in standing.scores.items()},
                    standing.best,
                    # Runs lie under the snapshot's name, whatever its version.
                    settle
                    and settle.replace(
                        str(retrieval / snapshot.folder.name), str(retrieval / name)
                    ),
                    snapshot.version,
                    snapshot is published,
                    due,
                )
            )
        return built

    def _corrections(self, published: Snapshot, newest: Snapshot) -> list[str]:
        record, name = self.plan.record, published.name
        due = corrections(
            self.collection,
            self.plan.classifiers,
            published,
            record.newest[name].basis,
            record.content.forgotten,
        ).describe()
        where = (str(self.collection.path), name, "--output", str(self.output.root))
        if newest is not published:
            todo = f"Its revision is a draft. To seal it: longeval-cli publish {shlex.join(where)}"
        else:
            todo = f"Run: longeval-cli revise {shlex.join(where)} --reason TEXT"
        if due:
            notice(f"{published.folder.name} is published, and {'; '.join(due)}. {todo}")
        elif newest is not published:
            notice(todo)
        if self.collection.withholds(name) and not published.is_withheld:
            notice(f"{name} is published with its qrels. Leave it out of `withhold_snapshots`.")
        return due

    def write_report(self) -> None:
        release, report = self.output.release, self.output.report
        manifests = [sha256(path) for path in sorted(release.glob(f"[!.]*/{MANIFEST}"))]
        runs = {
            name: {model: sha256(run) for model, run in each.items()}
            for name, each in self.runs.items()
        }

        def write() -> None:
            with self.output.writing([report]):
                write_report(release, report, runs=self.runs, scored=self.scored)

        self.ledger.step("report", (manifests, runs), partial(checksums, report), write)

    def _classify(self, snapshot_filter: Filter, classifiers: list[Classifier]) -> None:
        if self.plan.own_database and (whole := [each for each in classifiers if each.accumulates]):
            rescue = self.output.private / "missing-labels.tsv"
            apply_sheets(self.db, snapshot_filter, whole, rescue)
            classifiers = [each for each in classifiers if not each.accumulates]
        if classifiers:
            ran = classify(self.db, classifiers, snapshot_filter, skip_current=True)
            sheets = {each.name for each in classifiers if each.accumulates}  # these always run
            if names := [each.name for each in ran if each.name not in sheets]:
                self.ledger.announce(f"{snapshot_filter.snapshot}: classify ({', '.join(names)})")

    def _label(self, snapshot_filter: Filter, summary: Summary) -> tuple[Path, Path]:
        name, labels = snapshot_filter.snapshot, self.collection.labels
        model, engine = self.collection.model, self.collection.engine
        scores, qrels = (self.output.private / name / f for f in ("scores.parquet", "qrels.trec"))
        trained = self.ledger.step(
            f"{name}: train",
            (summary.digest, summary.selection, model, engine),
            partial(checksums, scores),
            lambda: train(
                self.db, snapshot_filter, scores, model=model, engine=engine, check=False
            ),
        )
        self.ledger.step(
            f"{name}: label",
            (trained, labels),
            partial(checksums, qrels),
            lambda: write_qrels(make_qrels(read_scores(scores), labels), qrels),
        )
        return scores, qrels

    def _standing(self, snapshot: Snapshot) -> Standing:
        name, qrels = snapshot.name, snapshot.qrels_path
        if not (runs := self.runs.get(name)):
            return Standing({})
        path = self.output.private / name / "standing.json"

        def estimate() -> None:
            self.scored |= score({snapshot: runs}, {}, qrels)
            write_json(path, msgspec.to_builtins(self.scored[name].standing()))

        inputs = sha256(snapshot.folder / MANIFEST), {m: sha256(r) for m, r in runs.items()}
        self.ledger.step(f"{name}: estimate", inputs, partial(checksums, path), estimate)
        standing = msgspec.convert(read_json(path), Standing)
        order = sorted(standing.scores.items(), key=lambda each: (-each[1].mean, each[0]))
        return replace(standing, scores=dict(order))

    def _remove_runs(self, name: str, keep: tuple[str, ...] = ()) -> None:
        index, *runs = self.output.runs(name)
        for path in runs if keep else [index, *runs]:
            if path.name not in keep:
                self.output.remove(path)
        for folder in (runs[0].parent, index.parent):
            with suppress(OSError):  # it is missing, or not empty
                folder.rmdir()

    def _baselines(self, snapshot: Snapshot) -> dict[str, dict[str, float]]:
        name, models = snapshot.name, self.collection.baselines
        self._remove_runs(name, keep=models)
        if not models:
            return {}
        with self.output.writing(paths := self.output.runs(name)):
            found = retrieve(snapshot.folder, paths[0].parent, models=models)
        self.runs[name] = found.runs
        if len(found.reused) < len(found.runs):
            self.ledger.announce(f"{name}: retrieve")
        if len(found.queries_without_results) == found.queries:  # an empty run cannot be scored
            return {model: dict.fromkeys(MEASURES, 0.0) for model in found.runs}
        evaluator = Evaluator(snapshot.qrels_path, MEASURES, complete=True)
        means = {model: evaluator.evaluate(run).mean for model, run in found.runs.items()}
        return {model: {m: float(mean[m]) for m in MEASURES} for model, mean in means.items()}
