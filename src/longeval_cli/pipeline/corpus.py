"""A build's documents: pooling, selecting and fetching them, as one step per snapshot."""

from collections.abc import Collection as Names
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec

from longeval_cli.config.filters import Filter
from longeval_cli.documents.fetcher import fetch_documents
from longeval_cli.documents.members import adopt_snapshot, select_documents
from longeval_cli.documents.pools import POOLS, collect_document_candidates
from longeval_cli.documents.source import recipe
from longeval_cli.documents.source_file import load_source
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.workspace import Steps
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.revision import NOT_REMOVED
from longeval_cli.store import documents
from longeval_cli.store.database import Database
from longeval_cli.support.files import Json, fingerprint, sha256
from longeval_cli.support.terminal import logger, notice


def adopt(db: Database, published: Snapshot) -> None:
    """Let later snapshots extend a published one.

    A selection that it was written from stays as it is. That also has documents which its filter
    left out, and a later draft must not lose those just because this one was published.
    """
    members = documents.read_members(db, published.name)
    held = {member.doc_id for member in members if member.version}
    selection = published.manifest["documents"]["selection"]
    if (
        len(members) != selection["selected"]
        or any(step["rule"] == NOT_REMOVED for step in selection["steps"])
        or not published.document_ids() <= held
    ):
        adopt_snapshot(db, published.name, published.documents())


class Corpus:
    """`refresh` names the snapshots that take the source's data as it is now."""

    def __init__(self, collection: Collection, refresh: Names[str]) -> None:
        self.collection, self.refresh = collection, refresh
        self.source = load_source(collection.source)
        if isinstance(self.source, LocalSource):
            self.source.analysis = collection.analysis

    @cached_property
    def source_version(self) -> str | None:
        return self.source.version()

    @cached_property
    def recipe(self) -> str:
        return fingerprint(recipe(self.source), self.collection.documents.full_text_max_chars)

    def _now(self, db: Database, name: str) -> Json:
        """While this stays as it was after a refresh, the source would answer as it did then."""
        members = documents.members_digest(db, name)
        return {"recipe": self.recipe, "data": self.source_version, "members": members}

    def notice_newer_data(self, steps: Steps, name: str) -> None:
        if (known := steps.recall(f"{name}: origin")) and known["data"] != self.source_version:
            notice(
                f"The source's data has changed, and {name} keeps the documents that it has. "
                f"To take the new ones, add: --refresh {name}"
            )

    def collect(
        self,
        db: Database,
        steps: Steps,
        snapshot_filter: Filter,
        summary: Summary,
        qrels: Path,
        extends: str | None,
        *,
        drafted: bool,
    ) -> None:
        """Until a snapshot is `drafted`, it follows the source's data: that may be being mended."""
        name, settings, source = snapshot_filter.snapshot, self.collection.documents, self.source
        key, step = f"{name}: origin", f"{name}: documents"
        dates = snapshot_filter.published_from, snapshot_filter.published_to
        origin = {
            "recipe": self.recipe,
            "data": self.source_version,
            "listing": fingerprint(dates, settings.all),
        }
        # Documents that the database has from elsewhere, or from version 0.1.0, stay if they are
        # from files. A server is asked again, as it may hide some that were fetched then.
        if (known := steps.recall(key)) is None:
            stay = isinstance(self.source, LocalSource) and documents.version_ids(db, name)
            known = origin | {"listing": ""} if stay else {}
        moved = known.get("data") != origin["data"]
        afresh = name in self.refresh or known.get("recipe") != origin["recipe"]
        if afresh := afresh or (moved and not drafted):
            steps.note(step, {})
            steps.note(key, {})  # so that the next build goes on with it, should this one fail
        elif moved:
            origin["data"] = known["data"]
            self.notice_newer_data(steps, name)

        def redo() -> None:
            listed = moved and not afresh and known["listing"] == origin["listing"]
            whole = source if settings.all else None
            for pool in () if whole else POOLS:
                needed = {"published": not listed, "retrieved": snapshot_filter.retrieved_depth}
                if needed.get(pool, True):
                    collect_document_candidates(db, snapshot_filter, source, qrels=qrels, only=pool)
            selected = select_documents(
                db,
                snapshot_filter,
                qrels,
                extends=extends,
                published_ratio=settings.published_ratio,
                negative_ratio=settings.negative_ratio,
                seed=settings.seed,
                whole=whole,
                keep=listed,
            )
            logger.info(
                f"{name}: {selected.judged_share:.1%} of the {selected.documents:,} "
                "selected documents are judged"
            )
            if afresh:
                is_current = extends and steps.recall(f"{extends}: fresh") == self._now(db, extends)
                inherit = bool(is_current and self.source_version) and name not in self.refresh
                documents.mark_outdated(db, name, inherit=inherit)
            steps.note(key, origin)
            fetch_documents(
                db,
                source,
                snapshot=name,
                max_workers=settings.max_workers,
                full_text_max_chars=settings.full_text_max_chars,
            )
            if afresh:
                steps.note(f"{name}: fresh", self._now(db, name))

        inherited = extends and documents.members(db, extends)["doc_id"].to_pylist()
        selection = msgspec.structs.replace(settings, max_workers=1, drop_missing=False)
        analysis = snapshot_filter.retrieved_depth and self.collection.analysis
        rules = replace(snapshot_filter, path=None)
        inputs = sha256(qrels), summary.digest, rules, selection, inherited, analysis
        steps.run(step, inputs, lambda: documents.members_digest(db, name), redo)
