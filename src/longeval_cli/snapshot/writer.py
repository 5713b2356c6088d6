"""The one writer of snapshots. What can be counted in the files is counted here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from longeval_cli.snapshot import contents
from longeval_cli.snapshot import manifest as spec
from longeval_cli.snapshot.card import render
from longeval_cli.snapshot.contents import QUERIES_HEADER, qrels_lines, write_lines
from longeval_cli.snapshot.manifest import JUDGMENTS, MANIFEST, MODEL_GRADES, QRELS, TOPICS
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.relevance import Grading, pairs, tally
from longeval_cli.snapshot.topics import Topic
from longeval_cli.snapshot.withheld import withhold
from longeval_cli.support.arrays import Ints
from longeval_cli.support.files import Json, remove_partials, sha256, write_folder, write_json

_MOST_BINS = 30


def doubling_bins(values: Ints) -> list[Json]:
    """A histogram over 0, 1, 2 to 3, 4 to 7 and so on, for counts with a long tail."""
    return _histogram(values, [0, *(2**n for n in range(int(values.max()).bit_length() + 1))])


def equal_bins(values: Ints) -> list[Json]:
    """A histogram with a bin per value, or wider bins where those would be too many."""
    top = int(values.max())
    width = top // _MOST_BINS + 1
    return _histogram(values, range(0, top + width + 1, width))


def _histogram(values: Ints, edges: Sequence[int]) -> list[Json]:
    counts = np.bincount(np.searchsorted(edges, values, side="right") - 1).tolist()
    bins = [{"min": edges[n], "max": edges[n + 1] - 1, "queries": q} for n, q in enumerate(counts)]
    return [each for each in bins if each["max"] >= values.min()]


@dataclass(frozen=True)
class Draft:
    """All that goes into a snapshot. The queries are those of the qrels."""

    manifest: Json  # the sections that say how it was made
    queries: Mapping[str, str]
    grading: Grading
    query_labels: contents.QueryLabels
    documents: Callable[[Path], Json] | None  # fills the folder, and gives its manifest
    topics: Callable[[Path], Iterable[Topic]] | None  # given the folder that has the documents
    revises: tuple[Snapshot, str] | None = None  # with the reason


def write_snapshot(draft: Draft, target: Path, withheld: Path | None) -> None:
    """Write `target` whole or not at all, with all that reveals the labels in `withheld`."""
    grading = draft.grading
    with ExitStack() as stack:
        folder = stack.enter_context(write_folder(target))
        hidden = withheld and stack.enter_context(write_folder(withheld))
        labels = hidden or folder
        documents = draft.documents(folder / "documents") if draft.documents else None
        topics = list(draft.topics(folder)) if draft.topics else []
        manifest = _manifest(draft, documents, topics)
        write_lines(folder / spec.QUERIES, [QUERIES_HEADER, *map("\t".join, draft.queries.items())])
        if draft.query_labels:
            lines = contents.query_label_lines(draft.queries, draft.query_labels)
            write_lines(folder / spec.QUERY_LABELS, lines)
        judged = {q: dict(sorted(each.items())) for q, each in sorted(grading.judgments.items())}
        revealing = {
            QRELS: qrels_lines(grading.qrels),
            spec.CLICK_LABELS: qrels_lines(grading.click_labels),
            JUDGMENTS: qrels_lines(judged),
            MODEL_GRADES: contents.model_grade_lines(grading.model_grades),
            TOPICS: map(contents.json_line, map(asdict, topics)),
        }
        for name in spec.typed(manifest).revealing:
            write_lines(labels / name, revealing[name])
        if draft.revises:
            old, reason = draft.revises
            changes = _changes(old, draft, documents, spec.checksums(labels), bool(hidden))
            manifest["revises"] = {
                "manifest_sha256": sha256(old.folder / MANIFEST),
                "reason": " ".join(reason.split()),
                "changes": list(changes),
            }
        manifest = withhold(manifest, hidden) if hidden else manifest
        write_lines(folder / spec.CARD, [render("snapshot.md", m=spec.typed(manifest))])
        write_json(folder / MANIFEST, manifest | {"files": spec.checksums(folder)})
    if withheld:  # an export that was killed leaves a hidden folder in the release, with its qrels
        remove_partials(target.parent, {target.name})


def _manifest(draft: Draft, documents: Json | None, topics: list[Topic]) -> Json:
    given, grading, qrels = draft.manifest, draft.grading, draft.grading.qrels
    is_new = bool(grading.judgments or draft.revises or "imported" in given)
    head = spec.head(spec.FORMAT_VERSIONS[is_new])
    head |= {"version": draft.revises[0].version + 1 if draft.revises else 1, "revises": None}
    manifest = head | given | head
    manifest["relevance"] = given["relevance"] | {
        "judgment_scale": dict(grading.scale) if grading.judgments else None,
        "model_grades": bool(grading.model_grades),
    }
    manifest["counts"] = given["counts"] | {
        "queries": len(draft.queries),
        "qrels_pairs": pairs(qrels),
        "grades": tally(qrels),
        "click_labels": pairs(grading.click_labels),
        "judgments": pairs(grading.judgments),
        "model_grades": pairs(grading.model_grades),
        "empty_topics": sum(not topic.description for topic in topics),
        "documents": documents and documents["counts"]["documents"],
    }
    relevant = [sum(grade > 0 for grade in each.values()) for each in qrels.values()]
    per_query = given["statistics"]["per_query"] | {
        "judged_documents": equal_bins(np.array([*map(len, qrels.values())])),
        "relevant_documents": equal_bins(np.array(relevant)),
    }
    manifest["statistics"] = given["statistics"] | {"per_query": per_query}
    manifest["query_labels"] = {}
    for name, values in draft.query_labels.items():
        kept = [value for query, value in values.items() if query in draft.queries]
        counted = {"queries": len(kept), "values": len({*kept})}
        manifest["query_labels"][name] = given["query_labels"][name] | counted
    if documents:
        layout = {"text_fields": spec.TEXT_FIELDS, "path": "documents"}
        documents = {"id_field": "id"} | given.get("documents", {}) | layout | documents
    return manifest | {"documents": documents, "withheld": None, "files": {}}


def _changes(
    old: Snapshot, draft: Draft, documents: Json | None, files: Mapping[str, str], withheld: bool
) -> Iterator[str]:
    """They are public, so they name no query or document, and count no labels."""
    if removed := len(old.queries) - len(draft.queries):  # a revision adds none
        yield f"queries removed: {removed:,}"
    if documents and (left := documents["counts"]["documents"]) != old.document_count:
        yield f"documents changed: there were {old.document_count:,}, and there are {left:,}"
    listed = (old.facts.withheld or old.facts).files
    named = {QRELS: "qrels", JUDGMENTS: "judgments", MODEL_GRADES: "model grades", TOPICS: "topics"}
    for name, what in named.items():
        if listed.get(name) != files.get(name):
            verb = "added" if name not in listed else "changed" if name in files else "removed"
            yield f"{what} {verb}"
    if old.is_withheld != withheld:
        yield "qrels withheld" if withheld else "withheld qrels released"
