"""The pool of what the source's own search finds for a snapshot's queries."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

from longeval_cli.documents.ids import checked_ids
from longeval_cli.documents.source import BaseDocumentSource, recipe
from longeval_cli.documents.sources.local import LocalSource
from longeval_cli.documents.workers import patiently
from longeval_cli.store.database import Database
from longeval_cli.store.documents import read_pool, write_pool
from longeval_cli.support import plugins
from longeval_cli.support.files import fingerprint
from longeval_cli.support.progress import bar


def pool_name(depth: int) -> str:
    """A pool of another depth must not pass for this one."""
    return f"retrieved/{depth}"


def search_all(
    db: Database, snapshot: str, source: BaseDocumentSource, queries: Mapping[str, str], depth: int
) -> set[str] | None:
    """The top documents of all the queries, or None if the source cannot search.

    Each answer of a service is stored at once, as a part of the pool, so that a run resumes.
    """

    def ask(text: str) -> list[str] | None:
        ranking = source.search(text, depth)
        return None if ranking is None else list(islice(ranking, depth))

    resumable = not isinstance(source, LocalSource)  # searching that again is faster than storing
    found: set[str] = set()
    with plugins.guard(), bar("Searching", "queries", len(queries)) as progress:
        basis = (
            (type(source).__name__, recipe(source), source.version(), depth) if resumable else None
        )
        for query_id, text in queries.items():
            part = f"retrieved/{fingerprint(basis, query_id)[:24]}"
            if not (ids := read_pool(db, snapshot, part)):
                if (ranking := patiently(source, partial(ask, text))) is None:
                    return None
                ids = checked_ids(ranking, "search")
                if resumable:
                    write_pool(db, snapshot, part, ids)
            found |= ids
            progress.update()
    return found
