"""Folders that researchers' loaders read: LongEval's, BEIR's, TREC topics, Hugging Face's."""

import csv
import re
from collections.abc import Mapping
from itertools import compress
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from longeval_cli.snapshot.card import code, codes, credited
from longeval_cli.snapshot.contents import json_line, qrels_lines, write_lines
from longeval_cli.snapshot.datasets import TABLES
from longeval_cli.snapshot.manifest import folder_name
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.relevance import triples
from longeval_cli.snapshot.topics import Topic, one_line
from longeval_cli.support.files import Json, fingerprint, sha256, write_json, write_text
from longeval_cli.support.terminal import notice

# LongEval's loader fails on a document that lacks one of its keys.
_OPTIONAL = "createdDate doi arxivId pubmedId magId oaiIds publishedDate updatedDate"
_ABSENT: Json = {"authors": [], "links": [], **dict.fromkeys(_OPTIONAL.split())}

# TREC topics have no escapes: their parsers would read `&lt;` as the word "lt".
_NO_TAGS = str.maketrans("<>", "\u2039\u203a")


def write_longeval(snapshot: Snapshot, folder: Path) -> None:
    """What `ir_datasets_longeval.load` reads, as of that package's release 0.0.15."""
    # One file, since the loader reads several in the order in which the file system lists them.
    documents = map(_loadable, snapshot.documents())
    write_lines(folder / "documents/documents.jsonl", map(json_line, documents))
    write_lines(folder / "queries.txt", map("\t".join, snapshot.queries.items()))
    if snapshot.has_qrels:
        write_lines(folder / "qrels.txt", qrels_lines(snapshot.qrels))


def link_longeval(snapshots: Mapping[str, Snapshot], root: Path) -> None:
    """Tell each snapshot of those before it."""
    prior: list[str] = []  # latest first, as in the loader's LongEval-Web and LongEval-Sci 2026
    months: dict[str, str] = {}
    for name, snapshot in snapshots.items():
        month = f"{snapshot.start:%Y-%m}"
        if (twin := months.setdefault(month, snapshot.name)) != snapshot.name:
            notice(
                f"{twin} and {snapshot.name} both get the timestamp {month}, as the loader has "
                "only months. get_snapshot() tells them apart; get_prior_datasets() is in order."
            )
        metadata = {"snapshot": snapshot.name, "timestamp": month, "prior-datasets": prior}
        write_json(root / name / "metadata.json", metadata)
        prior.insert(0, f"../{name}")


def _loadable(document: Json) -> Json:
    """The loader ignores `fullText`, and silently skips a document with no title or abstract."""
    title, abstract = document.get("title") or "", document.get("abstract") or ""
    if not title and not abstract:
        abstract = document.get("fullText") or " "
    absent = {key: value for key, value in _ABSENT.items() if document.get(key) is None}
    return document | absent | {"title": title, "abstract": abstract}


def write_beir(snapshot: Snapshot, folder: Path) -> None:
    """What BEIR's `GenericDataLoader` reads."""
    write_lines(folder / "corpus.jsonl", map(json_line, map(_entry, snapshot.documents())))
    queries = ({"_id": query_id, "text": text} for query_id, text in snapshot.queries.items())
    write_lines(folder / "queries.jsonl", map(json_line, queries))
    if snapshot.has_qrels:
        with write_text(folder / "qrels/test.tsv") as stream:
            writer = csv.writer(stream, delimiter="\t", lineterminator="\n")  # BEIR undoes quotes
            writer.writerow(("query-id", "corpus-id", "score"))
            writer.writerows(triples(snapshot.qrels))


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
    write_lines(folder / "topics.jsonl", map(json_line, records))
    write_lines(folder / "qrels.txt", qrels_lines(snapshot.qrels))


def format_topic(topic: Topic) -> str:
    texts = topic.query_id, topic.title, topic.description, topic.narrative
    number, title, description, narrative = (one_line(text).translate(_NO_TAGS) for text in texts)
    # Parsers drop one such label. Anserini takes all up to the first colon for one.
    label = "Topic: " if ":" in title else ""
    return (
        f"<top>\n<num> Number: {number}\n<title> {label}{title}\n\n"
        f"<desc> Description:\n{description}\n\n<narr> Narrative:\n{narrative}\n\n</top>\n\n"
    )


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
    folder.mkdir(exist_ok=True)
    documents = snapshot.has_documents and snapshot.document_count > 0
    for part in compress(("queries", "documents", "qrels"), (True, documents, snapshot.has_qrels)):
        batches, path = snapshot.to_batches(part), folder / f"{part}.parquet"
        with pq.ParquetWriter(path, batches.schema, compression="zstd") as writer:
            for batch in batches:
                writer.write_batch(batch)


def write_card(snapshots: Mapping[str, Snapshot], root: Path) -> None:
    """One config a table. As splits, all snapshots would be prepared whenever one is asked for."""
    configs = {name: _configs(snapshot, root, name) for name, snapshot in snapshots.items()}
    every = [config for own in configs.values() for config in own]
    collection = list(snapshots.values())[-1].facts.collection
    imported = any(snapshot.is_imported for snapshot in snapshots.values())
    made = "converted" if imported else "made from a search log"
    header = {"task_categories": ["text-retrieval"], "configs": every}
    blocks = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {code(collection) if collection else 'A longitudinal test collection'}",
        f"An information-retrieval test collection, {made} with longeval-cli. "
        "Each table of a snapshot is a config with the split `test`:",
        "```python\nfrom datasets import load_dataset\n\n"
        f'queries = load_dataset("path/to/this/folder", "{every[0]["config_name"]}", '
        'split="test")\n```',
        "\n".join(f"- {table}: {codes(names)}" for table, names in TABLES.items()),
        "`details` holds a document's other fields as JSON text. A document without a grade may "
        "still be relevant. Each original snapshot has a card that says how it was made.",
        *map(_section, snapshots.values(), configs.values()),
    ]
    write_lines(root / "README.md", ["\n\n".join(blocks)])


def _configs(snapshot: Snapshot, root: Path, folder: str) -> list[Json]:
    return [
        {
            "config_name": f"{safe_name(snapshot)}-{table}",
            # The loader keys its cache by the config, not the data, and would serve an older table.
            "description": f"SHA-256 {sha256(path)}",
            "data_files": [{"split": "test", "path": path.relative_to(root).as_posix()}],
        }
        for table in TABLES
        if (path := root / folder / f"{table}.parquet").exists()
    ]


def _section(snapshot: Snapshot, configs: list[Json]) -> str:
    licence = snapshot.facts.licence
    span = f"from {snapshot.start:%Y-%m-%d %H:%M} until {snapshot.end:%Y-%m-%d %H:%M} (UTC)"
    facts = [
        f"Version {snapshot.version}",
        f"Labels by {credited(snapshot.facts)}" if snapshot.is_imported else f"Searches {span}",
        f"Configs: {codes(config['config_name'] for config in configs)}",
        f"Licence: {code(licence) if licence else 'none is stated, so ask the publisher'}",
    ]
    if snapshot.is_withheld:
        private = " but are included here. Keep this folder private" if snapshot.has_qrels else ""
        facts.append(f"The qrels are withheld from the release{private}")
    return f"## {code(snapshot.name)}\n\n" + "\n".join(f"- {fact}." for fact in facts)
