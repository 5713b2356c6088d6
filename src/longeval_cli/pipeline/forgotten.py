"""Forgetting a user, and finding them in what is published."""

import os
from contextlib import suppress
from pathlib import Path

from longeval_cli.logs import erasure
from longeval_cli.logs.erasure import Forgotten
from longeval_cli.pipeline.collection import load_collection
from longeval_cli.pipeline.intake import carry_over, restore_log
from longeval_cli.pipeline.record import Register, read_record
from longeval_cli.pipeline.workspace import Output
from longeval_cli.snapshot.reader import open_snapshot
from longeval_cli.snapshot.timeline import Span
from longeval_cli.store.database import Database, open_database
from longeval_cli.support.errors import InputError, LongevalError
from longeval_cli.support.terminal import notice


class Noted(Forgotten):
    """The user is noted beside the collection, and there was no database to delete from."""


def forget_user(
    user_id: str,
    *,
    database_url: str | None = None,
    collection: Path | str | None = None,
    output: Path | str | None = None,
) -> Forgotten:
    """Delete a user's searches and clicks for good, and keep them out of later imports.

    The database is `database_url`, or that of the build in `output`. With a `collection`, every
    build of it leaves the user out; with only that, nothing is deleted. A notice names the
    published snapshots that the user is or may be in.
    """
    user, url = erasure.checked_id(user_id), database_url or os.environ.get("LONGEVAL_DATABASE_URL")
    path, digest = Path(collection) if collection else None, erasure.user_digest(user)
    if path and not (output or url):
        record = load_collection(path, building=False).record  # no build sees another file's
        record.forgotten.add(digest)
        record.save()
        gone: Forgotten = Noted(0, 0, 0, 0, [])
    else:
        gone, path = _delete(user, url, path, Output(Path(output)) if output else None)
    newest = read_record(path).newest if path else {}
    if touched := sorted(name for name in newest if digest not in newest[name].basis.forgotten):
        notice(
            f"They are or may be in the published {', '.join(touched)}. Every build will say so "
            "until you run `longeval-cli revise`."
        )
    return gone


def _delete(
    user: str, url: str | None, collection: Path | None, output: Output | None
) -> tuple[Forgotten, Path | None]:
    """Also returns the collection file, which a build's own database leads to."""
    own = output.database if output and not url else None
    if own and not own.exists() and not collection:
        raise InputError(f"There is no database at {own}. Add --collection, or check --output.")
    with open_database(f"sqlite:///{own}" if own else url, create=bool(own)) as db:
        if not output and db.is_sqlite:
            file = Path(db.name.removeprefix("sqlite:///")).absolute()
            around = Output(file.parent.parent)
            output = around if around.database == file else None
        collection = collection or (output.last_collection() if output else None)
        if output and collection and (record := read_record(collection)).publications:
            with output.locked(collection, record):
                if own:
                    with suppress(LongevalError):  # a slip in the settings must not keep a user
                        restore_log(db, load_collection(collection, building=False), output)
                return _forget_published(db, user, record, output.release), collection
        gone = erasure.forget_user(db, user)
        if collection and collection.exists():
            carry_over(db, read_record(collection))
        return gone, collection


def _forget_published(db: Database, user: str, record: Register, release: Path) -> Forgotten:
    """The database changes first. Should the record not follow, the next build finds a user whom
    it has not placed, and reports every snapshot."""
    digest, newest = erasure.user_digest(user), record.newest
    times = [time for time, _ in erasure.searches_of(db, user)]
    known = digest in erasure.forgotten_digests(db)  # then the log no longer shows them
    folders = [release / each.folder for each in newest.values()]
    spans = [Span.of(open_snapshot(folder).facts) for folder in folders if folder.exists()]
    before = {s.snapshot: erasure.count_searches(db, s.start, s.end) for s in spans}
    whole = {name for name, count in before.items() if count == newest[name].basis.searches}
    gone = erasure.forget_user(db, user, must_exist=whole == newest.keys())
    if not (known or gone.searches or gone.interactions or gone.aggregates is not None):
        notice("The database lacks this user and some published logs, so the id is unchecked.")
    for span in spans:
        name, basis = span.snapshot, newest[span.snapshot].basis
        basis.searches -= before[name] - erasure.count_searches(db, span.start, span.end)
        if name in whole and not known and not any(span.start <= t < span.end for t in times):
            basis.forgotten.add(digest)
    record.forgotten.add(digest)
    record.forgotten_searches |= erasure.forgotten_searches(db)
    record.save()
    return gone
