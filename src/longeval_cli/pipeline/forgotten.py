"""Forgetting a user, and finding them in what is published."""

import os
from pathlib import Path

from longeval_cli.errors import InputError
from longeval_cli.ingest.records import query_id
from longeval_cli.pipeline.output import INVENTORY, Output, open_output
from longeval_cli.pipeline.record import Record
from longeval_cli.progress import notice
from longeval_cli.snapshot.reader import open_snapshot
from longeval_cli.store import forgetting
from longeval_cli.store.database import Database, open_database
from longeval_cli.store.forgetting import Forgotten
from longeval_cli.times import to_micros


def forget(
    user_id: str,
    database_url: str | None = None,
    *,
    collection: Path | None = None,
    output: Path | None = None,
) -> tuple[Forgotten, list[str]]:
    """What was deleted, and the published snapshots that the user is or may be in."""
    if collection and not output:
        raise InputError("--collection needs --output, the folder that it is built in.")
    url = database_url or os.environ.get("LONGEVAL_DATABASE_URL")
    own = output and not url and Output(output).database
    if own and not own.exists() and not collection:
        raise InputError(f"There is no database at {own}. Add --collection, or check --output.")
    with open_database(f"sqlite:///{own}" if own else url, create=bool(own)) as db:
        if not output and db.is_sqlite:
            file = Path(db.name.removeprefix("sqlite:///")).absolute()
            root = file.parent.parent
            output = root if (root / INVENTORY).exists() and Output(root).database == file else None
        collection = collection or (Output(output).collection if output else None)
        if not (output and collection and (published := Record(collection).content.publications)):
            return forgetting.forget_user(db, user_id), []
        with open_output(output, collection, [each.folder for each in published]) as folder:
            return _forget_published(db, user_id.strip(), Record(collection), folder.release)


def _forget_published(
    db: Database, user: str, record: Record, release: Path
) -> tuple[Forgotten, list[str]]:
    """The database changes first. Should the record not follow, the next build finds a user whom
    it has not placed, and reports every snapshot."""
    digest, theirs = forgetting.user_digest(user), forgetting.searches_of(db, user)
    known = digest in forgetting.forgotten_digests(db)  # then the log no longer shows them
    whole, touched = {}, set()
    for name, published in record.newest.items():
        if not (release / published.folder).exists():  # it stays unplaced
            continue
        snapshot, basis = open_snapshot(release / published.folder), published.basis
        start, end = to_micros(snapshot.start), to_micros(snapshot.end)
        queries = {query_id(text) for time, text in theirs if start <= time < end}
        if found := queries & snapshot.queries.keys():
            basis.touched |= found
            touched.add(name)
        if forgetting.count_searches(db, start, end) == basis.searches:
            whole[name] = start, end
    gone = forgetting.forget_user(db, user, must_exist=len(whole) == len(record.newest))
    if not (known or gone.searches or gone.interactions or gone.aggregates is not None):
        notice(
            "The database lacks this user, and also some published logs, so the id is unchecked."
        )
    for name, published in record.newest.items():
        if name in whole and not known:
            published.basis.searches = forgetting.count_searches(db, *whole[name])
            published.basis.forgotten.add(digest)
        elif digest not in published.basis.forgotten:
            touched.add(name)
    record.content.forgotten.add(digest)
    record.save()
    return gone, sorted(touched)
