"""The next version of a snapshot, from the files of the last one: with no log and no database."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

from longeval_cli.snapshot.contents import documents_in
from longeval_cli.snapshot.generators import EXTRACTIVE, load_topic_generator, write_topics
from longeval_cli.snapshot.manifest import LABELS, MANIFEST, folder_name
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.relevance import Grades, Grading, ModelGrades, Scale, documents_of
from longeval_cli.snapshot.topics import Topic
from longeval_cli.snapshot.withheld import withheld_folder
from longeval_cli.snapshot.writer import Draft, write_snapshot
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.files import Json, read_json, read_text, sha256, write_json, write_text
from longeval_cli.support.query_ids import merged_id
from longeval_cli.support.terminal import notice

NOT_REMOVED = "not removed by a revision"
_FROM_THE_LOG = ("selection", "funnel", "relevance", "counts", "statistics", "query_labels")


def revise_snapshot(
    old: Snapshot,
    root: Path,
    *,
    reason: str,
    remove_queries: Iterable[str] = (),
    remove_documents: Iterable[str] = (),
    judgments: Grades | None = None,
    model_grades: ModelGrades | None = None,
    judgment_scale: Scale | None = None,
    recomputed: Snapshot | None = None,
    withhold_qrels: Path | None,
) -> Path:
    """Write `root/<name>.v<number>`. Without `withhold_qrels`, withheld qrels are released.

    Queries are named by id or text. New grades replace the old ones of the same pairs.
    `recomputed`, a new export of the period, replaces all that came from the log. Queries that it
    lacks go, and it adds none.
    """
    if not reason.strip():
        raise InputError(f"A revision of {old.name} needs a reason. Give it with --reason.")
    name = folder_name(old.name, old.version + 1)
    withheld = withhold_qrels and withheld_folder(root, withhold_qrels, name)
    manifest = old.manifest | (read_json(old.revealing(LABELS)) if old.is_withheld else {})
    if recomputed:
        manifest |= {section: recomputed.manifest[section] for section in _FROM_THE_LOG}
    source, scale = recomputed or old, old.facts.relevance.judgment_scale or {}
    grading = Grading(source.click_labels, old.judgments, scale, old.model_grades)
    held = old.document_ids() if old.has_documents else None
    named = held or documents_of(old.qrels, old.model_grades)
    unwanted = _known(old, "documents", remove_documents, named)
    ways = old.facts.selection.merge_queries if old.facts.selection else ()
    ids = (key if key in old.queries else merged_id(key, ways) for key in remove_queries)
    wanted = (old.queries.keys() & source.queries) - _known(old, "queries", ids, old.queries)
    grading = grading.extended(judgments, judgment_scale, model_grades, held)
    kept = (held or documents_of(grading.qrels, grading.model_grades)) - unwanted
    labelled = grading.within(wanted, kept).qrels
    grading = grading.within(labelled, kept)
    queries = {key: text for key, text in old.queries.items() if key in labelled}
    if not queries:
        raise InputError(f"No query of {old.name} would be left. Remove less.")
    if emptied := len(wanted) - len(queries):
        notice(f"{emptied:,} queries of {old.name} lose their last label, and are removed too.")
    if removed := len(source.queries) - len(queries):
        total = source.facts.counts.queries_removed + removed
        manifest["counts"] = manifest["counts"] | {"queries_removed": total}
        # Without the log, no query can be taken out of the histograms of searches and clicks.
        manifest["statistics"] = manifest["statistics"] | {"per_query": {}}
    topics: Callable[[Path], Iterable[Topic]] | None = None
    if entry := old.facts.topics:
        if entry.generator == EXTRACTIVE:  # which keeps no cache
            generator = load_topic_generator(None, old.facts.language)
            topics = partial(write_topics, generator, root, queries, grading.qrels)
        else:
            topics = partial(_kept_topics, old, queries, unwanted)
            written_for = {"written_for_version": entry.written_for_version or old.version}
            manifest["topics"] = manifest["topics"] | written_for
    documents = partial(_copy_documents, old, unwanted) if old.has_documents else None
    draft = Draft(manifest, queries, grading, source.query_labels, documents, topics, (old, reason))
    write_snapshot(draft, root / name, withheld)
    return root / name


def _known(old: Snapshot, what: str, ids: Iterable[str], known: Collection[str]) -> set[str]:
    """A misspelt id must not leave in a release what was to be removed."""
    if unknown := sorted((chosen := set(ids)).difference(known)):
        raise InputError(
            f"{old.folder} lacks {len(unknown):,} of the {what} to remove: {some(unknown)}. "
            "Check their spelling."
        )
    return chosen


def _kept_topics(old: Snapshot, ids: Iterable[str], removed: set[str], _: Path) -> Iterator[Topic]:
    """A topic may retell any of its labelled documents, so it goes with one that is removed."""
    for query in ids:
        topic, is_whole = old.topics[query], removed.isdisjoint(old.qrels[query])
        yield topic if is_whole else replace(topic, description="", narrative="")


def _copy_documents(old: Snapshot, removed: set[str], folder: Path) -> Json:
    folder.mkdir()
    shards = []
    for source in map(old.verified, old.shards()):
        path = folder / source.name
        keep = [document["id"] not in removed for document in documents_in([source])]
        if not any(keep):
            continue
        if all(keep):
            shutil.copyfile(source, path)
        else:
            with read_text(source) as lines, write_text(path) as stream:
                stream.writelines(compress(lines, keep))
        shards.append({"path": path.name, "records": sum(keep), "sha256": sha256(path)})
    index = read_json(old.verified(f"documents/{MANIFEST}"))
    index["shards"], index["counts"]["documents"] = shards, old.document_count - len(removed)
    if removed:
        step = {"rule": NOT_REMOVED, "remaining": index["counts"]["documents"]}
        index["selection"]["steps"].append(step)
    write_json(folder / MANIFEST, index)
    return index
