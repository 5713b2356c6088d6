"""Folders that researchers' loaders read: LongEval's, BEIR's, TREC topics, Hugging Face's."""

import csv
import json
import re
from collections.abc import Iterable, Mapping
from itertools import compress
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from longeval_cli.snapshot.card import code, credited
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.snapshot.reader import TABLES, Snapshot
from longeval_cli.snapshot.topics import Topic, one_line
from longeval_cli.support.files import (
    Json,
    fingerprint,
    sha256,
    write_bytes,
    write_json,
    write_text,
)
from longeval_cli.support.terminal import notice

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
    # For Anserini's reader JsonString. Its reader of tagged topics takes only small numbers as ids.
    records = (
        {"id": t.query_id, "title": t.title, "description": t.description, "narrative": t.narrative}
        for t in snapshot.topics.values()
    )
    _write_json_lines(folder / "topics.jsonl", records)
    _write_qrels(snapshot, folder)


def format_topic(topic: Topic) -> str:
    title = _plain(topic.title)
    # Parsers drop one such label. Anserini takes all up to the first colon for one.
    label = "Topic: " if ":" in title else ""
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


# A folder that Hugging Face's `datasets.load_dataset` opens: Parquet tables and a dataset card.

_MAX_NAME = 60


def safe_name(snapshot: Snapshot) -> str:
    """For its configs and folder. A changed name ends in a digest, so no two become the same.

    The loader refuses `<>:/\\|?*` in a config's name, reads paths as glob patterns, and makes
    file names in its cache from the config's.
    """
    name = folder_name(snapshot.name, snapshot.version)
    safe = "_".join(re.findall(r"[A-Za-z0-9._-]+", name)).strip("._-")[:_MAX_NAME]
    if safe == name and not name.lower().endswith(".md"):  # the card lies beside the folders
        return name
    return f"{safe or 'snapshot'}-{fingerprint(name)[:8]}"


def write_tables(snapshot: Snapshot, folder: Path) -> None:
    """A row group for each batch, as the loader holds a whole one in memory."""
    documents = snapshot.has_documents and snapshot.document_count > 0
    for part in compress(("queries", "documents", "qrels"), (True, documents, snapshot.has_qrels)):
        batches = snapshot.to_batches(part)
        with (
            write_bytes(folder / f"{part}.parquet") as stream,
            pq.ParquetWriter(stream, batches.schema, compression="zstd") as writer,
        ):
            for batch in batches:
                writer.write_batch(batch)


def write_card(snapshots: Mapping[str, Snapshot], root: Path) -> None:
    """One config a table. As splits, all snapshots would be prepared whenever one is asked for."""
    configs: list[Json] = []
    entries = []
    for name, snapshot in snapshots.items():
        paths = (root / name / f"{table}.parquet" for table in TABLES)
        own = [_config(snapshot, path, root) for path in paths if path.exists()]
        configs += own
        entries.append(_configuration(snapshot, [config["config_name"] for config in own]))
    collection = list(snapshots.values())[-1].facts.collection
    imported = any(snapshot.is_imported for snapshot in snapshots.values())
    made = "converted" if imported else "made from a search log"
    header = {"task_categories": ["text-retrieval"], "configs": configs}
    blocks = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {code(collection) if collection else 'A longitudinal test collection'}",
        f"An information-retrieval test collection, {made} with longeval-cli. "
        "Each table of a snapshot is a config with the split `test`:",
        "```python\nfrom datasets import load_dataset\n\n"
        f'queries = load_dataset("path/to/this/folder", "{configs[0]["config_name"]}", '
        'split="test")\n```',
        "\n".join(f"- {table}: {', '.join(map(code, names))}" for table, names in TABLES.items()),
        "`details` holds a document's other fields as JSON text. A document without a grade may "
        "still be relevant. Each original snapshot has a card that says how it was made.",
        *entries,
    ]
    with write_text(root / "README.md") as stream:
        stream.write("\n\n".join(blocks) + "\n")


def _config(snapshot: Snapshot, path: Path, root: Path) -> Json:
    return {
        "config_name": f"{safe_name(snapshot)}-{path.stem}",
        # The loader keys its cache by the config, not the data, and would serve an older table.
        "description": f"SHA-256 {sha256(path)}",
        "data_files": [{"split": "test", "path": path.relative_to(root).as_posix()}],
    }


def _configuration(snapshot: Snapshot, configs: list[str]) -> str:
    licence = snapshot.facts.licence
    span = f"from {snapshot.start:%Y-%m-%d %H:%M} until {snapshot.end:%Y-%m-%d %H:%M} (UTC)"
    facts = [
        f"Version {snapshot.version}",
        f"Labels by {credited(snapshot.facts)}" if snapshot.is_imported else f"Searches {span}",
        f"Configs: {', '.join(map(code, configs))}",
        f"Licence: {code(licence) if licence else 'none is stated, so ask the publisher'}",
    ]
    if snapshot.is_withheld:
        private = " but are included here. Keep this folder private" if snapshot.has_qrels else ""
        facts.append(f"The qrels are withheld from the release{private}")
    return f"## {code(snapshot.name)}\n\n" + "\n".join(f"- {fact}." for fact in facts)
