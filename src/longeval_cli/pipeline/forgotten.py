"""Forgetting a user, and finding them in what is published."""

import os
from contextlib import suppress
from pathlib import Path

from longeval_cli.logs import erasure
from longeval_cli.logs.erasure import Forgotten
from longeval_cli.pipeline.collection import load_collection
from longeval_cli.pipeline.logs import carry_over, restore_log
from longeval_cli.pipeline.output import INVENTORY, Output, open_output
from longeval_cli.pipeline.record import Record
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
    collection, output = (Path(each) if each else None for each in (collection, output))
    gone, touched = _forget(user_id, database_url, collection, output)
    if touched:
        notice(
            f"They are or may be in the published {', '.join(touched)}. Every build will say so "
            "until you run `longeval-cli revise`."
        )
    return gone


def _forget(
    user_id: str, database_url: str | None, collection: Path | None, output: Path | None
) -> tuple[Forgotten, list[str]]:
    url = database_url or os.environ.get("LONGEVAL_DATABASE_URL")
    if collection and not (output or url):
        load_collection(collection, building=False)  # beside another file, no build would see it
        record = Record(collection)
        record.content.forgotten.add(digest := erasure.user_digest(erasure.checked_id(user_id)))
        record.save()
        return Noted(0, 0, 0, 0, []), _touched(record, digest)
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
            gone = erasure.forget_user(db, user_id)
            if not (collection and collection.exists()):
                return gone, []
            carry_over(db, record := Record(collection))
            return gone, _touched(record, erasure.user_digest(user_id.strip()))
        with open_output(output, collection, [each.folder for each in published]) as folder:
            record = Record(collection)
            if own:
                with suppress(LongevalError):  # a slip in the settings must not keep a user
                    settings = load_collection(collection, building=False)
                    restore_log(db, settings, folder, record.content.forgotten)
            return _forget_published(db, user_id.strip(), record, folder.release)


def _forget_published(
    db: Database, user: str, record: Record, release: Path
) -> tuple[Forgotten, list[str]]:
    """The database changes first. Should the record not follow, the next build finds a user whom
    it has not placed, and reports every snapshot."""
    digest = erasure.user_digest(user)
    times = [time for time, _ in erasure.searches_of(db, user)]
    known = digest in erasure.forgotten_digests(db)  # then the log no longer shows them
    spans = [
        Span.of(open_snapshot(release / each.folder).facts)
        for each in record.newest.values()
        if (release / each.folder).exists()
    ]
    before = {s.snapshot: erasure.count_searches(db, s.start, s.end) for s in spans}
    whole = {name for name, count in before.items() if count == record.newest[name].basis.searches}
    gone = erasure.forget_user(db, user, must_exist=len(whole) == len(record.newest))
    if not (known or gone.searches or gone.interactions or gone.aggregates is not None):
        notice(
            "The database lacks this user, and also some published logs, so the id is unchecked."
        )
    for span in spans:
        name, basis = span.snapshot, record.newest[span.snapshot].basis
        basis.searches -= before[name] - erasure.count_searches(db, span.start, span.end)
        if name in whole and not known and not any(span.start <= t < span.end for t in times):
            basis.forgotten.add(digest)
    record.content.forgotten.add(digest)
    record.content.forgotten_searches |= erasure.forgotten_searches(db)
    record.save()
    return gone, _touched(record, digest)


def _touched(record: Record, digest: str) -> list[str]:
    return sorted(n for n, each in record.newest.items() if digest not in each.basis.forgotten)
