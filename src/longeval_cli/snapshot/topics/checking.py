"""What `verify` checks of a snapshot's topics."""

from longeval_cli.errors import some
from longeval_cli.snapshot.inspecting import Folder
from longeval_cli.snapshot.manifest import TOPICS
from longeval_cli.snapshot.topics.records import TopicsEntry, parse_topics


def check_topics(folder: Folder, entry: TopicsEntry | None, queries: dict[str, str] | None) -> None:
    """`folder` is the one with the qrels."""
    if TOPICS not in folder.files:
        return
    if entry is None:
        folder.fault("topics", TOPICS, "is there, but the manifest says that there are no topics.")
        return
    with folder.reading(TOPICS):
        topics = parse_topics(folder.lines(TOPICS))
        faults = {
            "names another generator than the manifest": {
                key for key, topic in topics.items() if topic.generator != entry.generator
            }
        }
        if queries is not None:
            faults["names queries that are not released"] = topics.keys() - queries
            faults["lacks released queries"] = queries.keys() - topics
            faults["has titles that are not the query"] = {
                key for key in topics.keys() & queries if topics[key].title != queries[key].strip()
            }
        for what, ids in faults.items():
            if ids:
                folder.fault("topics", TOPICS, f"{what} ({len(ids):,}): {some(sorted(ids))}.")
