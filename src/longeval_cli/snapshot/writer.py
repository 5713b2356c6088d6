"""The one writer of snapshots. What can be counted in the files is counted here."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from longeval_cli import __version__
from longeval_cli.selection.summary import Summary
from longeval_cli.snapshot.card import data_card
from longeval_cli.snapshot.contents import QueryLabels, model_grade_lines, query_label_lines
from longeval_cli.snapshot.manifest import (
    CARD,
    CLICK_LABELS,
    FORMAT,
    FORMAT_VERSIONS,
    JUDGMENTS,
    MANIFEST,
    MODEL_GRADES,
    QRELS,
    QUERIES,
    QUERIES_HEADER,
    QUERY_LABELS,
    TOPICS,
    checksums,
    typed,
)
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.relevance import Grades, Grading, pairs
from longeval_cli.snapshot.timeline import Span
from longeval_cli.snapshot.topics import Topic
from longeval_cli.snapshot.withheld import withhold
from longeval_cli.support.columns import Ints, numbers, total_by
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import (
    Json,
    remove_partials,
    sha256,
    write_folder,
    write_json,
    write_text,
)
from longeval_cli.support.times import DAY, to_text

T = TypeVar("T")

_MOST_BINS = 30


def log_statistics(summary: Summary, released: pa.Table, span: Span) -> Json:
    """Sums over the queries that passed the privacy gate, naming none."""
    return {
        "days": _days(summary.counts.volume, span),
        "ranks": _ranks(summary.counts.cells) if summary.ranked else [],
        "per_query": {
            name: doubling_bins(numbers(released[name])) for name in ("searches", "clicks")
        },
    }


def label_histograms(qrels: Grades) -> Json:
    relevant = [sum(grade > 0 for grade in each.values()) for each in qrels.values()]
    return {
        "judged_documents": equal_bins(np.array([*map(len, qrels.values())])),
        "relevant_documents": equal_bins(np.array(relevant)),
    }


def _days(volume: pa.Table, span: Span) -> list[Json]:
    days = range(span.start // DAY, (span.end - 1) // DAY + 1)
    place = numbers(volume["day"]) - days.start
    searches, clicks = (
        total_by(place, numbers(volume[name]), len(days)).tolist()
        for name in ("sessions", "clicks")
    )
    return [
        {"day": to_text(day * DAY), "searches": searched, "clicks": clicked}
        for day, searched, clicked in zip(days, searches, clicks, strict=True)
    ]


def _ranks(cells: pa.Table) -> list[Json]:
    rank = numbers(cells["rank"])
    impressions, clicks = (
        total_by(rank, numbers(cells[name]), int(rank.max()) + 1).tolist()
        for name in ("impressions", "clicks")
    )
    return [
        {"rank": place, "impressions": shown, "clicks": clicks[place]}
        for place, shown in enumerate(impressions)
        if shown
    ]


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
    query_labels: QueryLabels
    documents: Callable[[Path], Json] | None  # fills the folder, and gives the manifest's section
    topics: Callable[[Path], Iterable[Topic]] | None  # given the folder that has the documents
    revises: tuple[Snapshot, str] | None  # with the reason


def next_version(revises: tuple[Snapshot, str] | None) -> int:
    if revises and not revises[1].strip():
        raise InputError(f"A revision of {revises[0].name} needs a reason. Give it with --reason.")
    return revises[0].version + 1 if revises else 1


def write_snapshot(draft: Draft, target: Path, withheld: Path | None) -> None:
    """Write `target` whole or not at all, with all that reveals the labels in `withheld`."""
    grading = draft.grading
    with ExitStack() as stack:
        folder = stack.enter_context(write_folder(target))
        hidden = withheld and stack.enter_context(write_folder(withheld))
        labels = hidden or folder
        _write(folder / QUERIES, [QUERIES_HEADER, *map("\t".join, draft.queries.items())])
        if draft.query_labels:
            _write(folder / QUERY_LABELS, query_label_lines(draft.queries, draft.query_labels))
        _write(labels / QRELS, _trec(grading.qrels))
        if grading.judgments:
            if not draft.manifest.get("imported"):
                _write(labels / CLICK_LABELS, _trec(grading.click_labels))
            _write(labels / JUDGMENTS, _trec(_sorted(grading.judgments)))
        if grading.model_grades:
            _write(labels / MODEL_GRADES, model_grade_lines(_sorted(grading.model_grades)))
        documents = draft.documents(folder / "documents") if draft.documents else None
        topics = list(draft.topics(folder)) if draft.topics else []
        if topics:
            _write(labels / TOPICS, (json.dumps(asdict(t), ensure_ascii=False) for t in topics))
        manifest = _manifest(draft, documents, topics)
        if draft.revises:
            old, reason = draft.revises
            manifest["revises"] = {
                "manifest_sha256": sha256(old.folder / MANIFEST),
                "reason": " ".join(reason.split()),
                "changes": list(_changes(old, draft, documents, checksums(labels), bool(hidden))),
            }
        manifest = withhold(manifest, hidden) if hidden else manifest
        _write(folder / CARD, [data_card(typed(manifest))])
        write_json(folder / MANIFEST, manifest | {"files": checksums(folder)})
    if withheld:  # an export that was killed leaves a hidden folder in the release, with its qrels
        remove_partials(target.parent, {target.name})


def _manifest(draft: Draft, documents: Json | None, topics: list[Topic]) -> Json:
    given, grading = draft.manifest, draft.grading
    grades = Counter(grade for each in grading.qrels.values() for grade in each.values())
    kept = {
        name: [value for query, value in values.items() if query in draft.queries]
        for name, values in draft.query_labels.items()
    }
    head = {
        "format": FORMAT,
        "format_version": FORMAT_VERSIONS[bool(grading.judgments or draft.revises)],
        "tool": {"name": "longeval-cli", "version": __version__},
        "version": next_version(draft.revises),
        "revises": None,
    }
    counted = {
        "relevance": given["relevance"]
        | {
            "judgment_scale": dict(grading.scale) if grading.judgments else None,
            "model_grades": bool(grading.model_grades),
        },
        "counts": given["counts"]
        | {
            "queries": len(draft.queries),
            "qrels_pairs": grades.total(),
            "grades": dict(sorted(grades.items())),
            "click_labels": pairs(grading.click_labels),
            "judgments": pairs(grading.judgments),
            "model_grades": pairs(grading.model_grades),
            "empty_topics": sum(not topic.description for topic in topics),
            "documents": documents and documents["counts"]["documents"],
        },
        "statistics": given["statistics"]
        | {"per_query": given["statistics"]["per_query"] | label_histograms(grading.qrels)},
        "query_labels": {
            name: given["query_labels"][name] | {"queries": len(values), "values": len({*values})}
            for name, values in kept.items()
        },
        "documents": documents,
        "withheld": None,
        "files": {},
    }
    return head | given | head | counted


def _changes(
    old: Snapshot, draft: Draft, documents: Json | None, files: Mapping[str, str], withheld: bool
) -> Iterator[str]:
    """They are public, so they name no query or document, and count no labels."""
    for verb, ids in (
        ("removed", old.queries.keys() - draft.queries.keys()),
        ("added", draft.queries.keys() - old.queries.keys()),
    ):
        if ids:
            yield f"queries {verb}: {len(ids):,}"
    before, after = old.manifest["documents"] or {}, documents or {}
    if before.get("shards") != after.get("shards"):
        sizes = [each.get("counts", {}).get("documents", 0) for each in (before, after)]
        yield f"documents changed: there were {sizes[0]:,}, and there are {sizes[1]:,}"
    listed = (old.facts.withheld or old.facts).files
    named = {QRELS: "qrels", JUDGMENTS: "judgments", MODEL_GRADES: "model grades", TOPICS: "topics"}
    for name, what in named.items():
        if listed.get(name) != files.get(name):
            verb = "added" if name not in listed else "changed" if name in files else "removed"
            yield f"{what} {verb}"
    if old.is_withheld != withheld:
        yield "qrels withheld" if withheld else "withheld qrels released"


def _sorted(grades: Mapping[str, Mapping[str, T]]) -> dict[str, dict[str, T]]:
    return {query: dict(sorted(grades[query].items())) for query in sorted(grades)}


def _trec(grades: Grades) -> Iterator[str]:
    return (f"{query} 0 {doc} {n}" for query, each in grades.items() for doc, n in each.items())


def _write(path: Path, lines: Iterable[str]) -> None:
    with write_text(path) as stream:
        stream.writelines(f"{line}\n" for line in lines)
