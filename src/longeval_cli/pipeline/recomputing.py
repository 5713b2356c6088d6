"""A published snapshot's labels, made again from the log without the forgotten users."""

from longeval_cli.logs import forgetting
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.labelling import Labelling, classifiers_for, labellers
from longeval_cli.pipeline.logs import restore_log
from longeval_cli.pipeline.output import Output
from longeval_cli.pipeline.record import Record
from longeval_cli.pipeline.reviews import knowing
from longeval_cli.selection.classifiers.base import Classifier
from longeval_cli.selection.summaries import summarize
from longeval_cli.snapshot.export import export_snapshot
from longeval_cli.snapshot.reader import Snapshot, open_snapshot
from longeval_cli.snapshot.timeline import Span, span_of
from longeval_cli.store.database import open_database
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import fingerprint


class NoLogError(InputError):
    """Says what keeps the labels from being made again."""


def recompute(
    collection: Collection,
    output: Output,
    record: Record,
    old: Snapshot,
    given: list[Classifier],
    forgotten: set[str],
    database_url: str | None,
) -> Snapshot:
    """An export of the period in the scratch folder, for the documents that `old` has."""
    span, basis = Span.of(old.facts), record.newest[old.name].basis
    with open_database(database_url or f"sqlite:///{output.database}") as db:
        if not database_url:
            restore_log(db, collection, output, forgotten)
        if forgetting.count_searches(db, span.start, span.end) < max(basis.searches, 1):
            raise NoLogError("its log is no longer all there")
        if forgotten - forgetting.forgotten_users(db):
            raise NoLogError(f"{db.name} has not forgotten them")
        snapshot_filter = next((f for f in collection.snapshots if span_of(f) == span), None)
        if not snapshot_filter:
            raise NoLogError("the collection lists no filter with its name and dates")
        if basis.labels != fingerprint(collection.label_settings):
            raise NoLogError("`model`, `engine` or `labels` has changed since it was published")
        sheets = knowing(given, old.queries.keys() | record.content.reviewed)
        classifiers = classifiers_for(db, snapshot_filter, sheets, labellers(collection, given))
        steps = output.steps(db, own_database=not database_url)
        labelling = Labelling(db, collection, steps, output.private, not database_url)
        labelling.classify(snapshot_filter, [c for c in classifiers if c.level != "documents"])
        summary = summarize(db, snapshot_filter, need_clicks=True)
        scores, _ = labelling.label(snapshot_filter, summary)
        absent = set(summary.queries["query_id"].to_pylist()) - old.queries.keys()
        exported = export_snapshot(
            db,
            snapshot_filter,
            output.scratch / "recomputed",
            scores,
            collection.labels,
            query_labels=[name for name in collection.query_labels if name in old.query_labels],
            available=[document["id"] for document in old.documents()],
            held_out=collection.held_out(old.name, absent),  # what is published stays
        )
    return open_snapshot(exported.path)
