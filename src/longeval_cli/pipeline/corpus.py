"""A build's documents: pooling, selecting and fetching them, as one step per snapshot."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from longeval_cli.config.filters import Filter
from longeval_cli.documents.candidates import collect_candidates
from longeval_cli.documents.fetching import fetch_documents
from longeval_cli.documents.registry import load_source
from longeval_cli.documents.selecting import select_documents
from longeval_cli.documents.sources.remote import RemoteSource
from longeval_cli.files import sha256
from longeval_cli.pipeline.collection import Collection
from longeval_cli.pipeline.ledger import Ledger
from longeval_cli.progress import logger
from longeval_cli.selection.summary import Summary
from longeval_cli.store import documents
from longeval_cli.store.database import Database


class Corpus:
    def __init__(self, db: Database, collection: Collection, ledger: Ledger) -> None:
        self.db, self.collection, self.ledger = db, collection, ledger
        self.source = load_source(collection.source)

    @cached_property
    def source_version(self) -> str | None:
        return self.source.version()

    @cached_property
    def source_file(self) -> str:
        """Its settings and hooks shape the pools, even where the documents stay the same."""
        return sha256(self.collection.source)

    def collect(
        self, snapshot_filter: Filter, summary: Summary, qrels: Path, extends: str | None
    ) -> None:
        db, name, settings = self.db, snapshot_filter.snapshot, self.collection.documents
        content = [self.source_version, settings.full_text_max_chars]

        def redo() -> None:
            # A snapshot that the database has from elsewhere keeps its versions of a live source.
            live = self.source_version is None or isinstance(self.source, RemoteSource)
            adopted = live and documents.version_ids(db, name)
            known = self.ledger.entries.get(f"{name}: source", content if adopted else None)
            if not settings.all:
                collect_candidates(db, snapshot_filter, self.source, qrels=qrels)
            selected = select_documents(
                db,
                snapshot_filter,
                qrels,
                extends=extends,
                published_ratio=settings.published_ratio,
                negative_ratio=settings.negative_ratio,
                seed=settings.seed,
                whole=self.source if settings.all else None,
            )
            logger.info(
                f"{name}: {selected.judged_share:.1%} of the {selected.documents:,} "
                "selected documents are judged"
            )
            if known != content:  # the snapshot is new, or its source has changed
                documents.mark_outdated(db, name)
            self.ledger.set(f"{name}: source", content)
            fetch_documents(
                db,
                self.source,
                snapshot=name,
                max_workers=settings.max_workers,
                full_text_max_chars=settings.full_text_max_chars,
            )

        inherited = extends and [member.doc_id for member in documents.read_members(db, extends)]
        inputs = (sha256(qrels), summary.digest, replace(snapshot_filter, path=None), settings)
        self.ledger.step(
            f"{name}: documents",
            (inputs, inherited, content, self.source_file),
            lambda: [member[:4] for member in documents.read_members(db, name)],
            redo,
        )
