"""What `build`, `publish` and `revise` share: a collection with its output and its database."""

from collections.abc import Container, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypedDict

from longeval_cli.analysis.diff import diff
from longeval_cli.config.filters import Filter
from longeval_cli.judging.judgments import read_judgments, read_model_grades
from longeval_cli.labels.trainer import train
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.intake import carry_over
from longeval_cli.pipeline.record import Basis
from longeval_cli.pipeline.workspace import Drafted, Output, Steps, checksums
from longeval_cli.selection.classifiers import manual
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.classification import classify
from longeval_cli.selection.classifiers.registry import BUILT_IN, as_classifiers, built_ins_for
from longeval_cli.selection.summaries import summarize
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.snapshot.query_labels import check_name
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.store import log
from longeval_cli.store.database import Database, open_database
from longeval_cli.store.results import VERDICTS, read_verdicts, verdict_sets, write_verdicts
from longeval_cli.support.columns import rows
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import fingerprint
from longeval_cli.support.query_ids import query_id
from longeval_cli.support.sheets import write_sheet
from longeval_cli.support.terminal import notice


class GradeSet(TypedDict):
    """What a collection has for one snapshot, as the keywords of an export or a revision."""

    judgments: dict[str, dict[str, int]] | None
    model_grades: dict[str, dict[str, float]] | None
    judgment_scale: dict[int, int] | None


def digest_of(grades: GradeSet, queries: Container[str]) -> str:
    """Of the grades for these queries. Empty if there are none."""
    judged, modelled = (
        {query: each[query] for query in each if query in queries}
        for each in (grades["judgments"] or {}, grades["model_grades"] or {})
    )
    scale = judged and grades["judgment_scale"]
    return fingerprint(judged, scale, modelled) if judged or modelled else ""


@dataclass(frozen=True)
class Corrections:
    """What a collection now asks of a snapshot, and its files do not give."""

    reviewed: dict[str, str]  # queries that a review sheet removes: their texts by id
    users: set[str]  # forgotten users who may be in it. Which queries were theirs is never noted.
    grades: GradeSet
    regraded: bool
    release_qrels: bool

    def describe(self) -> list[str]:
        found = {
            f"a review sheet removes {len(self.reviewed):,} of its queries: "
            f"{some(self.reviewed.values())}": self.reviewed,
            f"it may hold searches of {len(self.users):,} of the forgotten users": self.users,
            "the collection has other judgments or model grades for it": self.regraded,
            "the collection no longer withholds its qrels": self.release_qrels,
        }
        return [text for text, applies in found.items() if applies]


def describe_changes(old: Snapshot, new: Snapshot) -> str:
    """One line on how a snapshot differs from the one that it replaces."""
    found, parts = diff(old, new), []
    for name in ("queries", "labels", "documents"):
        if part := getattr(found, name):
            sizes = {kind: len(getattr(part, kind)) for kind in ("added", "removed", "changed")}
            counts = ", ".join(f"{size:,} {kind}" for kind, size in sizes.items() if size)
            parts.append(f"{name}: {counts or 'the same'}")
    return "; ".join(parts)


class _Sheet(manual.ManualLabelsClassifier):
    """A sheet that may name, by text alone, queries whose log has been rotated away."""

    def __init__(self, sheet: Classifier, earlier: Set[str]) -> None:
        vars(self).update(vars(sheet))
        self._earlier = earlier

    def read(self, known: set[str] | None = None) -> dict[str, tuple[int, str]]:
        return super().read(None if known is None else known | self._earlier)


class Project:
    """Making one checks what is published, and touches nothing. It needs no log or source."""

    def __init__(self, collection: Collection, root: Path, database_url: str | None) -> None:
        self.collection, self.record, self.output = collection, collection.record, Output(root)
        self._url = database_url
        self.versions = self.record.open(self.output.release, collection.withhold_qrels)
        self.published = {each.name: each for each in self.versions.values()}  # the newest of each
        given = as_classifiers(collection.classifiers)
        advice = " Each of `query_labels` is built in, or among `classifiers`."
        for name in collection.query_labels:
            check_name(name, [(each.name, each.level) for each in given], advice)
        earlier = self.record.reviewed.union(*(each.queries for each in self.versions.values()))
        plain = manual.ManualLabelsClassifier
        self.classifiers = [_Sheet(c, earlier) if type(c) is plain else c for c in given]

    @contextmanager
    def opened(self, *, create: bool) -> Iterator[None]:
        """Lock the output. Without `create`, another database than its own must exist."""
        self._create = create or not self._url
        with self.output.locked(self.collection.path, self.record), ExitStack() as self._open:
            if self._url or self.output.database.exists():
                carry_over(self.db, self.record)
            yield

    @cached_property
    def db(self) -> Database:
        """Made only for a log: `forget-user` would take an idle one for that of the build."""
        url = self._url or f"sqlite:///{self.output.database}"
        return self._open.enter_context(open_database(url, create=self._create))

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.db, self.output.inventory.token if self._url else "")

    def next_version(self, name: str) -> str:
        """Its folder in the release."""
        return folder_name(name, self.published[name].version + 1)

    def revision(self, name: str) -> Drafted | None:
        """The draft of a published snapshot's next version."""
        folder = self.next_version(name)
        return self.output.drafts.get(folder) if (self.output.release / folder).exists() else None

    def grades(self, name: str, queries: Mapping[str, str]) -> GradeSet:
        """`queries` are the snapshot's texts by id. Grades for others are left out."""
        found = read_judgments(self.collection.judgments.get(name, ()), name).grades
        # An export names its queries by text, and a merged query has another id than its text.
        ids = {query_id(text): key for key, text in queries.items()} | {key: key for key in queries}
        judged: dict[str, dict[str, int]] = {}
        for query in filter(ids.__contains__, found):
            own = judged.setdefault(ids[query], {})
            own |= {doc: min(grade, own.get(doc, grade)) for doc, grade in found[query].items()}
        if judged and (others := found.keys() - ids.keys()):
            notice(f"The judgments of {len(others):,} queries are left out, as {name} lacks them.")
        modelled: dict[str, dict[str, float]] = {}
        for path in self.collection.model_grades.get(name, ()):
            for query, grades in read_model_grades(path, queries).items():
                if query in queries:
                    modelled.setdefault(query, {}).update(grades)
        scale = self.collection.judgment_scale if judged else None
        return GradeSet(
            judgments=judged or None, model_grades=modelled or None, judgment_scale=scale
        )

    def sheet_labels(self) -> list[dict[str, str]]:
        """Each review sheet's labels, by query id."""
        sheets = (c for c in self.classifiers if isinstance(c, manual.ManualLabelsClassifier))
        return [{query: label for query, (_, label) in sheet.read().items()} for sheet in sheets]

    def corrections(self, snapshot: Snapshot, basis: Basis) -> Corrections:
        name, queries, filters = snapshot.name, snapshot.queries, self.collection.snapshots
        # By the snapshot's own filter, or by any if the collection no longer lists that.
        distinct = {f.rules: f for f in [f for f in filters if f.snapshot == name] or filters}
        gone = {q for f in distinct.values() for q in manual.removed_queries(f, self.classifiers)}
        if ways := snapshot.facts.selection and snapshot.facts.selection.merge_queries:
            # A sheet may know a merged query by any spelling, or by the id of the released one.
            gone |= manual.merged_ids(gone, self.classifiers, ways)
            gone |= {key for key, text in queries.items() if query_id(text) in gone}
        grades = self.grades(name, queries)
        return Corrections(
            {key: text for key, text in queries.items() if key in gone and key not in basis.kept},
            self.record.forgotten - basis.forgotten,
            grades,
            digest_of(grades, queries) not in ("", basis.grades),
            snapshot.is_withheld and name not in self.collection.withheld,
        )

    def classifiers_for(self, snapshot_filter: Filter) -> list[Classifier]:
        """With the built-in ones that its rules or `query_labels` ask for."""
        found = [*self.classifiers, *built_ins_for(snapshot_filter, self.classifiers)]
        wanted = set(self.collection.query_labels) - {each.name for each in found}
        found += [kind() for name, kind in BUILT_IN.items() if name in wanted]
        aggregated = log.is_aggregated(self.db)  # then the cluster has run those on the log
        return [each for each in found if not (aggregated and "log" in each.inputs)]

    def classify(self, snapshot_filter: Filter, *, documents: bool) -> None:
        """Run the classifiers of documents, or else those of all other levels."""
        due = self.classifiers_for(snapshot_filter)
        due = [each for each in due if (each.level == "documents") == documents]
        sheets = [each for each in due if each.accumulates]
        if sheets and self.steps.own_database:
            self._apply_sheets(snapshot_filter, sheets)
            due = [each for each in due if not each.accumulates]
        ran = classify(self.db, due, snapshot_filter, skip_current=True) if due else []
        always = {each.name for each in sheets}
        if names := [each.name for each in ran if each.name not in always]:
            self.steps.announce(f"{snapshot_filter.snapshot}: classify ({', '.join(names)})")

    def _apply_sheets(self, snapshot_filter: Filter, sheets: Sequence[Classifier]) -> None:
        """The sheets hold all of their labels, so that a fresh build releases the same.

        If earlier ones have gone, refuse: keeping them would leave a new snapshot without them,
        and dropping them would release queries that a reviewer removed.
        """
        db, rescue = self.db, self.output.private / "missing-labels.tsv"
        keys = {(each.level, each.name, snapshot_filter.snapshot) for each in sheets}
        stored = [s for s in verdict_sets(db) if (s.level, s.name, s.snapshot) in keys]
        with db.writing():
            tables = (read_verdicts(db, found).select(["subject", "label"]) for found in stored)
            earlier = [dict(rows(table)) for table in tables]
            for found in stored:
                write_verdicts(db, found, VERDICTS.empty_table())
            classify(db, sheets, snapshot_filter)
            for found, labels in zip(stored, earlier, strict=True):
                gone = labels.keys() - read_verdicts(db, found)["subject"].to_pylist()
                known = rows(log.read_spellings(db)) if gone else ()  # no other query needs one
                if texts := {key: text for key, text in known if key in gone}:
                    lost = ((key, text, labels[key]) for key, text in texts.items())
                    write_sheet(rescue, ["query_id", "query", "manual_label"], lost)
                    raise InputError(
                        f"The review sheets no longer give the {found.name!r} label that an "
                        f"earlier build had for {some(texts.values())}. Copy the rows of {rescue} "
                        "into a sheet. To take a label back, write another, such as `keep`."
                    )

    def score(self, snapshot_filter: Filter) -> tuple[Summary, Path]:
        """From the log to a snapshot's scores, for a draft and for a revision alike."""
        collection, name = self.collection, snapshot_filter.snapshot
        self.classify(snapshot_filter, documents=False)
        summary = summarize(self.db, snapshot_filter, need_clicks=True)
        scores = self.output.private / name / "scores.parquet"
        model, engine = collection.written.model, collection.written.engine
        fit = partial(train, self.db, snapshot_filter, scores, model=model, engine=engine)
        self.steps.run(
            f"{name}: train",
            (summary.digest, summary.selection, model, engine, *collection.curve),
            partial(checksums, scores),
            partial(fit, check=False, examination=collection.examination),
        )
        return summary, scores
