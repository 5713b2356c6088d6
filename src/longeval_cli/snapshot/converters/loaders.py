"""Folders that researchers' loaders read: ir-datasets-longeval's, BEIR's, and TREC topics."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.topics.records import Topic, one_line
from longeval_cli.support.files import Json, write_json, write_text
from longeval_cli.support.progress import notice

# LongEval's loader fails on a document that lacks one of its keys.
_OPTIONAL = "createdDate doi arxivId pubmedId magId oaiIds publishedDate updatedDate"
_ABSENT: Json = {"authors": [], "links": [], **dict.fromkeys(_OPTIONAL.split())}

# TREC topics have no escapes: their parsers would read `&lt;` as the word "lt".
_NO_TAGS = str.maketrans("<>", "\u2039\u203a")


def write_longeval(snapshot: Snapshot, folder: Path) -> None:
    """What `ir_datasets_longeval.load` reads, as of that package's release 0.0.15."""
    # One file, since the loader reads several in the order in which the file system lists them.
    _write_json_lines(folder / "documents/documents.jsonl", map(_loadable, snapshot.documents()))
    with write_text(folder / "queries.txt") as stream:
        stream.writelines(f"{query_id}\t{text}\n" for query_id, text in snapshot.queries.items())
    if snapshot.has_qrels:
        _write_qrels(snapshot, folder)


def link_longeval(snapshots: Mapping[str, Snapshot], root: Path) -> None:
    """Tell each snapshot of those before it."""
    names: list[str] = []
    months: dict[str, str] = {}
    for name, snapshot in snapshots.items():
        month = f"{snapshot.start:%Y-%m}"
        if twin := months.get(month):
            notice(
                f"{twin} and {snapshot.name} both get the timestamp {month}, as the loader knows "
                "only months. get_snapshot() tells them apart, and get_prior_datasets() is in "
                "order."
            )
        metadata = {
            "snapshot": snapshot.name,
            "timestamp": month,
            # Latest first, as in the loader's LongEval-Web and LongEval-Sci 2026.
            "prior-datasets": [f"../{earlier}" for earlier in reversed(names)],
        }
        write_json(root / name / "metadata.json", metadata)
        names.append(name)
        months[month] = snapshot.name


def _loadable(document: Json) -> Json:
    """The loader ignores `fullText`, and silently skips a document with no title or abstract."""
    title, abstract = document.get("title") or "", document.get("abstract") or ""
    if not title and not abstract:
        abstract = document.get("fullText") or " "
    absent = {key: value for key, value in _ABSENT.items() if document.get(key) is None}
    return document | absent | {"title": title, "abstract": abstract}


def write_beir(snapshot: Snapshot, folder: Path) -> None:
    """What BEIR's `GenericDataLoader` reads."""
    _write_json_lines(folder / "corpus.jsonl", map(_entry, snapshot.documents()))
    queries = ({"_id": query_id, "text": text} for query_id, text in snapshot.queries.items())
    _write_json_lines(folder / "queries.jsonl", queries)
    if snapshot.has_qrels:
        with write_text(folder / "qrels/test.tsv") as stream:
            writer = csv.writer(stream, delimiter="\t", lineterminator="\n")  # BEIR undoes quotes
            writer.writerow(("query-id", "corpus-id", "score"))
            for query_id, grades in snapshot.qrels.items():
                writer.writerows((query_id, *judgment) for judgment in grades.items())


def _entry(document: Json) -> Json:
    text = "\n\n".join(filter(None, (document.get("abstract"), document.get("fullText"))))
    return {"_id": document["id"], "title": document.get("title") or "", "text": text}


def write_trec_topics(snapshot: Snapshot, folder: Path) -> None:
    with write_text(folder / "topics.txt") as stream:
        stream.writelines(map(format_topic, snapshot.topics.values()))
    _write_qrels(snapshot, folder)


def format_topic(topic: Topic) -> str:
    title = _plain(topic.title)
    label = "Topic: " if title.startswith("Topic:") else ""  # parsers drop one such label
    return (
        f"<top>\n<num> Number: {_plain(topic.query_id)}\n<title> {label}{title}\n\n"
        f"<desc> Description:\n{_plain(topic.description)}\n\n"
        f"<narr> Narrative:\n{_plain(topic.narrative)}\n\n</top>\n\n"
    )


def _plain(text: str) -> str:
    return one_line(text).translate(_NO_TAGS)


def _write_qrels(snapshot: Snapshot, folder: Path) -> None:
    with write_text(folder / "qrels.txt") as stream:
        for query_id, grades in snapshot.qrels.items():
            stream.writelines(f"{query_id} 0 {doc} {grade}\n" for doc, grade in grades.items())


def _write_json_lines(path: Path, records: Iterable[Json]) -> None:
    with write_text(path) as stream:
        stream.writelines(_dumps(record) + "\n" for record in records)


_dumps = json.JSONEncoder(ensure_ascii=False).encode
