"""Sealing drafts, and opening the next version of what is sealed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.logs import erasure
from longeval_cli.pipeline.collection import KEYS, Collection, load_collection
from longeval_cli.pipeline.corrections import Corrections, corrections
from longeval_cli.pipeline.drafts import describe_changes
from longeval_cli.pipeline.labels import (
    Labelling,
    classifiers_for,
    knowing,
    labellers,
    reviewed_queries,
)
from longeval_cli.pipeline.logs import restore_log
from longeval_cli.pipeline.output import Draft, Output, open_output
from longeval_cli.pipeline.record import Basis, Publication, Record
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.classifiers.registry import load_classifiers
from longeval_cli.selection.summaries import summarize
from longeval_cli.snapshot.archives import write_upload
from longeval_cli.snapshot.export import SnapshotSettings, export_snapshot
from longeval_cli.snapshot.manifest import MANIFEST, folder_name
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_snapshot
from longeval_cli.snapshot.revision import revise_snapshot
from longeval_cli.snapshot.timeline import Span, span_of
from longeval_cli.snapshot.verification import verify
from longeval_cli.store.database import open_database
from longeval_cli.support.errors import InputError, StaleError, in_keys, one_of
from longeval_cli.support.files import fingerprint, sha256
from longeval_cli.support.terminal import notice


@dataclass(frozen=True)
class Published:
    """What `publish` sealed, the record of it, and the files to upload."""

    sealed: list[str]  # folders in the release, by this call
    record: Path
    upload: list[Path]


@dataclass(frozen=True)
class Revised:
    """The draft that `revise` wrote, why, and how it differs."""

    snapshot: str
    draft: Path | None  # None if the published version stands
    corrections: list[str]
    changes: str


@dataclass(frozen=True)
class _Release:
    collection: Collection
    output: Output
    record: Record
    published: dict[str, Snapshot]  # by folder
    classifiers: list[Classifier]
    forgotten: set[str]

    def corrections(self, snapshot: Snapshot, basis: Basis) -> Corrections:
        return corrections(self.collection, self.classifiers, snapshot, basis, self.forgotten)


@contextmanager
def _open(collection: Path | str, root: Path | str, database_url: str | None) -> Iterator[_Release]:
    """Needs no log, source or database."""
    settings = load_collection(Path(collection), building=False)
    classifiers = [each for name in settings.classifiers for each in load_classifiers(name)]
    if not Path(root, "release").is_dir():
        raise InputError(f"{root} holds no release. Give --output the folder of the build.")
    with open_output(Path(root), settings.path, settings.published) as output:
        record = Record(settings.path)
        forgotten = set(record.content.forgotten)
        if database_url or output.database.exists():
            with open_database(database_url or f"sqlite:///{output.database}", create=False) as db:
                forgotten |= erasure.forgotten_users(db)
        published = record.open(output.release, settings.withhold_qrels)
        yield _Release(settings, output, record, published, classifiers, forgotten)


@in_keys(KEYS)
def publish(
    collection: Path | str,
    output: Path | str,
    snapshots: Iterable[str] = (),
    *,
    database_url: str | None = None,
) -> Published:
    """Verify and seal the drafts of `snapshots`, or all, and bring `output/upload` up to date.

    Either all of them are sealed, or none. A draft that `build` would now change is refused.
    """
    with _open(collection, output, database_url) as release:
        settings, record = release.collection, release.record
        names = dict.fromkeys([*record.newest, *(each.snapshot for each in settings.snapshots)])
        wanted = _names(snapshots)
        if unknown := [name for name in wanted if name not in names]:
            advice = one_of(unknown[0], [*names][:40])
            raise InputError(f"There is no snapshot {unknown[0]!r}. {advice}")
        if settings.is_series and not wanted:  # the periods that the log had completed
            built = {*record.newest, *release.output.drafts}
            wanted = [name for name in names if name in built] or [*names][:1]
        drafts = [d for name in dict.fromkeys(wanted or names) if (d := _draft(release, name))]
        sealed = [_publication(release, each) for each in drafts]
        if sealed:
            record.content.publications += sealed
            record.content.forgotten = release.forgotten
            record.content.logs |= set(settings.log_names)
            record.content.reviewed |= reviewed_queries(release.classifiers)
            record.save()
        for each in sealed:
            release.output.seal(each.folder)
        upload = write_upload([*release.published.values(), *drafts], Path(output, "upload"))
    return Published([each.folder for each in sealed], record.path, upload)


def _names(given: Iterable[str]) -> list[str]:
    """One text is one name, and not its letters."""
    return [given] if isinstance(given, str) else list(given)


def _draft(release: _Release, name: str) -> Snapshot | None:
    """The snapshot's unpublished version, verified."""
    newest = release.record.newest.get(name)
    folder = release.output.release / name
    if newest:
        folder = folder.with_name(folder_name(name, release.published[newest.folder].version + 1))
        if not folder.exists():
            return None
    if not is_snapshot(folder):
        raise StaleError(f"{folder} is not built. Run `longeval-cli build` first.")
    withheld = release.collection.withhold_qrels if open_snapshot(folder).is_withheld else None
    if faults := verify(folder, withheld=withheld).faults:
        found = "".join(f"\n  {fault.path}: {fault.message}" for fault in faults[:10])
        raise InputError(f"{folder} fails `verify`, so nothing was published:{found}")
    return open_snapshot(folder, withheld)


def _publication(release: _Release, snapshot: Snapshot) -> Publication:
    """Refuse a draft that is behind its collection, as that may be meant to keep something out."""
    settings, name, folder = release.collection, snapshot.name, snapshot.folder
    digest = sha256(folder / MANIFEST)
    draft = release.output.drafts.get(folder.name, Draft(digest, Basis()))
    basis = deepcopy(draft.basis)
    basis.searches = basis.searches or snapshot.manifest["funnel"][0]["searches"]
    basis.labels = basis.labels or fingerprint(settings.label_settings)
    behind = release.corrections(snapshot, basis).describe()
    if draft.manifest != digest:
        behind.append("it is not the draft that was last written here")
    if draft.inputs:
        now = settings.digests(name)
        behind += [f"{what} changed" for what in now if draft.inputs.get(what) != now[what]]
    if snapshot.version == 1 and settings.withholds(name) and not snapshot.is_withheld:
        behind.append("it holds the qrels that the collection withholds")
    if snapshot.version == 1 and settings.held_out(name, snapshot.queries):
        behind.append("it has queries that the collection holds out")
    if behind:
        command = "build" if snapshot.version == 1 else "revise"
        raise StaleError(
            f"{folder} is out of date, so nothing was published: {'; '.join(behind)}. "
            f"Run `longeval-cli {command}` again."
        )
    withheld = settings.withhold_name if snapshot.is_withheld else None
    return Publication(name, folder.name, digest, basis, withheld)


@in_keys(KEYS)
def revise(
    collection: Path | str,
    snapshot: str,
    output: Path | str,
    *,
    reason: str,
    remove_queries: Iterable[str] = (),
    remove_documents: Iterable[str] = (),
    unchanged: bool = False,
    database_url: str | None = None,
) -> Revised:
    """Write the next version of a published snapshot as a draft.

    It makes the corrections that `build` reports, and removes the queries (ids or texts) and the
    documents that are named. Only forgotten users call for the log: the labels are made again
    without them. With `unchanged`, the record notes instead that the published version stands:
    despite the users who may be in it, or if there are none, despite the review sheets.
    """
    queries, documents = (set(_names(each)) for each in (remove_queries, remove_documents))
    if not reason.strip():
        raise InputError("A revision needs a reason, which its readers will see. Give --reason.")
    if unchanged and (queries or documents):
        raise InputError(
            "--unchanged removes nothing. Leave it out, or --remove-query and --remove-document."
        )
    with _open(collection, output, database_url) as release:
        record, out = release.record, release.output
        if not (published := record.newest.get(snapshot)):
            advice = one_of(snapshot, record.newest) if record.newest else ""
            raise InputError(f"{snapshot!r} is not published, and `build` changes drafts. {advice}")
        old = release.published[published.folder]
        revision = folder_name(snapshot, old.version + 1)
        due = release.corrections(old, published.basis)
        basis = deepcopy(published.basis)
        basis.forgotten = release.forgotten
        if unchanged:
            if not due.users:  # a decision on those must not wave a review through
                basis.kept |= due.reviewed.keys()
            published.basis, record.content.forgotten = basis, release.forgotten
            published.decisions.append(reason)
            record.save()
            return Revised(snapshot, None, release.corrections(old, basis).describe(), "")
        undecided = set() if queries or documents else due.users
        earlier = out.drafts.get(revision) if (out.release / revision).exists() else None
        if earlier:
            queries |= earlier.removed_queries  # a second `revise` must not bring them back
            documents |= earlier.removed_documents
            undecided = undecided - earlier.basis.forgotten
        removed, recomputed = {*due.reviewed, *queries}, None
        try:
            if due.users:
                recomputed = _recompute(release, old, database_url)
                basis.searches = recomputed.facts.funnel[0].searches
        except _NoLogError as why:
            cause = (
                f"{old.folder} may hold searches of a forgotten user, and its labels cannot be "
                f"made again without them, as {why}."
            )
            if earlier and earlier.recomputed and due.users <= earlier.basis.forgotten:
                raise InputError(
                    f"{cause} Publish {revision} first, which is without them, or delete it."
                ) from None
            if undecided:
                raise InputError(
                    f"{cause} Restore that, or name what must go with --remove-query. If its "
                    "labels may stay, say so first with --unchanged."
                ) from None
            notice(f"{cause} Only what you name is removed.")
        if not (recomputed or removed or documents or due.regraded or due.release_qrels):
            raise InputError(
                f"There is nothing to revise in {old.folder}. Change the review sheet, `judgments` "
                "or `withhold_snapshots`, or use --remove-query or --remove-document."
            )
        withheld = old.is_withheld and not due.release_qrels
        staged = revise_snapshot(
            old,
            out.scratch / "release",
            reason=reason,
            remove_queries=removed,
            remove_documents=documents,
            judgments=due.grades.judgments or None,
            model_grades=due.grades.model_grades or None,
            judgment_scale=due.grades.scale if due.grades.judgments else None,
            recomputed=recomputed,
            withhold_qrels=out.scratch / "withheld" if withheld else None,
        )
        new = open_snapshot(staged, out.scratch / "withheld" if withheld else None)
        basis.grades, changes = due.grades.digest(new.queries), describe_changes(old, new)
        draft = Draft(
            sha256(staged / MANIFEST), basis, {}, None, queries, documents, bool(recomputed)
        )
        out.install(staged, draft, release.collection.withhold_qrels if withheld else None)
    return Revised(snapshot, out.release / staged.name, due.describe(), changes)


class _NoLogError(InputError):
    """Says what keeps the labels from being made again."""


def _recompute(release: _Release, old: Snapshot, database_url: str | None) -> Snapshot:
    """Its labels made again without the forgotten users, as an export in the scratch folder."""
    collection, output, record = release.collection, release.output, release.record
    given, forgotten = release.classifiers, release.forgotten
    span, basis = Span.of(old.facts), record.newest[old.name].basis
    with open_database(database_url or f"sqlite:///{output.database}") as db:
        if not database_url:
            restore_log(db, collection, output, forgotten)
        if erasure.count_searches(db, span.start, span.end) < max(basis.searches, 1):
            raise _NoLogError("its log is no longer all there")
        if forgotten - erasure.forgotten_users(db):
            raise _NoLogError(f"{db.name} has not forgotten them")
        snapshot_filter = next((f for f in collection.snapshots if span_of(f) == span), None)
        if not snapshot_filter:
            raise _NoLogError("the collection lists no filter with its name and dates")
        if basis.labels != fingerprint(collection.label_settings):
            raise _NoLogError("`model`, `engine` or `labels` has changed since it was published")
        sheets = knowing(given, old.queries.keys() | record.content.reviewed)
        classifiers = classifiers_for(db, snapshot_filter, sheets, labellers(collection, given))
        steps = output.steps(db, own_database=not database_url)
        labelling = Labelling(db, collection, steps, output.private, not database_url)
        labelling.classify(snapshot_filter, [c for c in classifiers if c.level != "documents"])
        summary = summarize(db, snapshot_filter, need_clicks=True)
        scores, _ = labelling.label(snapshot_filter, summary)
        absent = set(summary.queries["query_id"].to_pylist()) - old.queries.keys()
        query_labels = [name for name in collection.query_labels if name in old.query_labels]
        exported = export_snapshot(
            db,
            snapshot_filter,
            output.scratch / "recomputed",
            scores,
            collection.labels,
            SnapshotSettings(query_labels=query_labels),
            available=[document["id"] for document in old.documents()],
            held_out=collection.held_out(old.name, absent),  # what is published stays
        )
    return open_snapshot(exported.path)
