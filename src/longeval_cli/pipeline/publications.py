"""Sealing drafts, and opening the next version of what is sealed."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from longeval_cli.config.settings import as_tuple
from longeval_cli.logs import erasure
from longeval_cli.logs.logfiles import listed
from longeval_cli.pipeline.collection import KEYS, load_collection
from longeval_cli.pipeline.intake import restore_log
from longeval_cli.pipeline.project import Project, describe_changes, digest_of
from longeval_cli.pipeline.record import Basis, Publication
from longeval_cli.pipeline.workspace import Drafted
from longeval_cli.snapshot.archives import write_upload
from longeval_cli.snapshot.export import SnapshotSettings, export_snapshot
from longeval_cli.snapshot.manifest import MANIFEST
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_snapshot
from longeval_cli.snapshot.revision import revise_snapshot
from longeval_cli.snapshot.timeline import Span, span_of
from longeval_cli.snapshot.verification import verify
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


def _project(collection: Path | str, root: Path | str, database_url: str | None) -> Project:
    settings = load_collection(Path(collection), building=False)
    if not Path(root, "release").is_dir():
        raise InputError(f"{root} holds no release. Give --output the folder of the build.")
    return Project(settings, Path(root), database_url)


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
    project, wanted = _project(collection, output, database_url), [*map(str, listed(snapshots))]
    settings, record, names = project.collection, project.record, project.collection.names
    if unknown := [name for name in wanted if name not in names]:
        raise InputError(f"There is no snapshot {unknown[0]!r}. {one_of(unknown[0], names[:40])}")
    with project.opened(create=False):
        if settings.is_series and not wanted:  # the periods that the log had completed
            built = {*project.published, *project.output.drafts}
            wanted = [name for name in names if name in built] or names[:1]
        drafts = [d for name in dict.fromkeys(wanted or names) if (d := _verified(project, name))]
        if sealed := [_publication(project, each) for each in drafts]:
            record.publications += sealed
            record.logs.update(as_tuple(settings.written.logs))
            record.reviewed.update(*project.sheet_labels())
            record.save()
            project.output.seal(record)
        upload = write_upload([*project.versions.values(), *drafts], Path(output, "upload"))
    return Published([each.folder for each in sealed], record.path, upload)


def _verified(project: Project, name: str) -> Snapshot | None:
    """The snapshot's unpublished version."""
    is_published = name in project.published
    folder = project.output.release / (project.next_version(name) if is_published else name)
    if is_published and not folder.exists():
        return None
    if not is_snapshot(folder):
        raise StaleError(f"{folder} is not built. Run `longeval-cli build` first.")
    withheld = project.collection.withhold_qrels if open_snapshot(folder).is_withheld else None
    if faults := verify(folder, withheld=withheld).faults:
        found = "".join(f"\n  {fault.path}: {fault.message}" for fault in faults[:10])
        raise InputError(f"{folder} fails `verify`, so nothing was published:{found}")
    return open_snapshot(folder, withheld)


def _publication(project: Project, snapshot: Snapshot) -> Publication:
    """Refuse a draft that is behind its collection, as that may be meant to keep something out."""
    settings, name, folder = project.collection, snapshot.name, snapshot.folder
    digest = sha256(folder / MANIFEST)
    draft = project.output.drafts.get(folder.name, Drafted(digest, Basis()))
    basis = draft.basis
    basis.searches = basis.searches or snapshot.manifest["funnel"][0]["searches"]
    basis.labels = basis.labels or fingerprint(settings.label_settings)
    behind = project.corrections(snapshot, basis).describe()
    if draft.manifest != digest:
        behind.append("it is not the draft that was last written here")
    if draft.inputs:
        now = settings.digests(name)
        behind += [f"{what} changed" for what in now if draft.inputs.get(what) != now[what]]
    if snapshot.version == 1 and name in settings.withheld and not snapshot.is_withheld:
        behind.append("it holds the qrels that the collection withholds")
    if snapshot.version == 1 and settings.held_out(name, snapshot.queries):
        behind.append("it has queries that the collection holds out")
    if behind:
        command = "build" if snapshot.version == 1 else "revise"
        raise StaleError(
            f"{folder} is out of date, so nothing was published: {'; '.join(behind)}. "
            f"Run `longeval-cli {command}` again."
        )
    withheld = settings.written.withhold_qrels if snapshot.is_withheld else None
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
    queries, documents = ({*map(str, listed(each))} for each in (remove_queries, remove_documents))
    if not reason.strip():
        raise InputError("A revision needs a reason, which its readers will see. Give --reason.")
    if unchanged and (queries or documents):
        advice = "Leave it out, or --remove-query and --remove-document."
        raise InputError(f"--unchanged removes nothing. {advice}")
    project = _project(collection, output, database_url)
    record, out = project.record, project.output
    if not (old := project.published.get(snapshot)):
        advice = one_of(snapshot, project.published) if project.published else ""
        raise InputError(f"{snapshot!r} is not published, and `build` changes drafts. {advice}")
    with project.opened(create=False):
        published, revision = record.newest[snapshot], project.next_version(snapshot)
        due, basis = project.corrections(old, published.basis), deepcopy(published.basis)
        basis.forgotten = set(record.forgotten)
        if unchanged:
            if not due.users:  # a decision on those must not wave a review through
                basis.kept |= due.reviewed.keys()
            published.basis, published.decisions = basis, [*published.decisions, reason]
            record.save()
            return Revised(snapshot, None, project.corrections(old, basis).describe(), "")
        earlier, recomputed = project.revision(snapshot) or Drafted("", Basis()), None
        if due.users and isinstance(found := _recomputed(project, old), Snapshot):
            recomputed, basis.searches = found, found.facts.funnel[0].searches
        elif due.users:
            cause = (
                f"{old.folder} may hold searches of a forgotten user, and its labels cannot be "
                f"made again without them, as {found}."
            )
            decided = due.users <= earlier.basis.forgotten
            if decided and earlier.recomputed:
                advice = f"Publish {revision} first, which is without them, or delete it."
                raise InputError(f"{cause} {advice}")
            if not (decided or queries or documents):
                raise InputError(
                    f"{cause} Restore that, or name what must go with --remove-query. If its "
                    "labels may stay, say so first with --unchanged."
                )
            notice(f"{cause} Only what you name is removed.")
        queries |= earlier.removed_queries  # a second `revise` must not bring them back
        documents |= earlier.removed_documents
        removed = {*due.reviewed, *queries}
        if not (recomputed or removed or documents or due.regraded or due.release_qrels):
            raise InputError(
                f"There is nothing to revise in {old.folder}. Change the review sheet, `judgments` "
                "or `withhold_snapshots`, or use --remove-query or --remove-document."
            )
        hidden = out.staged_qrels if old.is_withheld and not due.release_qrels else None
        staged = revise_snapshot(
            old,
            out.staged,
            reason=reason,
            remove_queries=removed,
            remove_documents=documents,
            recomputed=recomputed,
            withhold_qrels=hidden,
            **due.grades,
        )
        new, digest = open_snapshot(staged, hidden), sha256(staged / MANIFEST)
        basis.grades, changes = digest_of(due.grades, new.queries), describe_changes(old, new)
        draft = Drafted(digest, basis, {}, None, queries, documents, bool(recomputed))
        out.install(revision, draft, hidden and project.collection.withhold_qrels)
    return Revised(snapshot, out.release / revision, due.describe(), changes)


def _recomputed(project: Project, old: Snapshot) -> Snapshot | str:
    """Its labels made again without the forgotten users, as an export. Or else, why they can't."""
    collection, db, record = project.collection, project.db, project.record
    span, basis = Span.of(old.facts), record.newest[old.name].basis
    if project.steps.own_database:
        restore_log(db, collection, project.output)
    if erasure.count_searches(db, span.start, span.end) < max(basis.searches, 1):
        return "its log is no longer all there"
    if record.forgotten - erasure.forgotten_users(db):
        return f"{db.name} has not forgotten them"
    if not (own := next((each for each in collection.snapshots if span_of(each) == span), None)):
        return "the collection lists no filter with its name and dates"
    if basis.labels != fingerprint(collection.label_settings):
        return "`model`, `engine`, `examination` or `labels` has changed since it was published"
    summary, scores = project.score(own)
    absent = set(summary.queries["query_id"].to_pylist()) - old.queries.keys()
    query_labels = [name for name in collection.query_labels if name in old.query_labels]
    exported = export_snapshot(
        db,
        own,
        project.output.scratch / "recomputed",
        scores,
        collection.written.labels,
        SnapshotSettings(query_labels=query_labels),
        available=sorted(old.document_ids()),
        held_out=collection.held_out(old.name, absent),  # what is published stays
    )
    return open_snapshot(exported.path)
