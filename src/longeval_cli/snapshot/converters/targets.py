"""Snapshots in the formats of other tools. A target is a function, named in `conversion`."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import compress, product
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from longeval_cli.snapshot.card import render
from longeval_cli.snapshot.contents import json_line, qrels_lines, write_lines
from longeval_cli.snapshot.datasets import TABLES
from longeval_cli.snapshot.manifest import CARD, folder_name
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.snapshot.relevance import Grades, documents_of, tally, triples
from longeval_cli.snapshot.topics import Topic, one_line
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, fingerprint, sha256, write_json, write_text
from longeval_cli.support.sheets import as_text, write_sheet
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
    with write_text(folder / "corpus.jsonl") as stream:
        for each in snapshot.documents():
            text = "\n\n".join(filter(None, (each.get("abstract"), each.get("fullText"))))
            entry = {"_id": each["id"], "title": each.get("title") or "", "text": text}
            stream.write(json_line(entry) + "\n")
    queries = ({"_id": query_id, "text": text} for query_id, text in snapshot.queries.items())
    write_lines(folder / "queries.jsonl", map(json_line, queries))
    if snapshot.has_qrels:
        with write_text(folder / "qrels/test.tsv") as stream:
            writer = csv.writer(stream, delimiter="\t", lineterminator="\n")  # BEIR undoes quotes
            writer.writerow(("query-id", "corpus-id", "score"))
            writer.writerows(triples(snapshot.qrels))


def write_trec_topics(snapshot: Snapshot, folder: Path) -> None:
    topics = snapshot.topics.values()
    write_lines(folder / "topics.txt", map(format_topic, topics))
    # For Anserini's reader JsonString. Its reader of tagged topics takes only small numbers as ids.
    records = (
        {"id": t.query_id, "title": t.title, "description": t.description, "narrative": t.narrative}
        for t in topics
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
        f"<desc> Description:\n{description}\n\n<narr> Narrative:\n{narrative}\n\n</top>\n"
    )


# A folder that Hugging Face's `datasets.load_dataset` opens: Parquet tables and a dataset card.


def safe_name(snapshot: Snapshot) -> str:
    """For its configs and folder. A changed name ends in a digest, so no two become the same.

    The loader refuses `<>:/\\|?*` in a config's name, reads paths as glob patterns, and makes
    file names in its cache from the config's.
    """
    name = folder_name(snapshot.name, snapshot.version)
    safe = "_".join(re.findall(r"[A-Za-z0-9._-]+", name)).strip("._-")[:60]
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
    configs: dict[Snapshot, list[Json]] = {}
    for (name, snapshot), table in product(snapshots.items(), TABLES):
        if (path := root / name / f"{table}.parquet").exists():
            config: Json = {"config_name": f"{safe_name(snapshot)}-{table}"}
            # The loader keys its cache by the config, not the data, and would serve an older table.
            config["description"] = f"SHA-256 {sha256(path)}"
            config["data_files"] = [{"split": "test", "path": path.relative_to(root).as_posix()}]
            configs.setdefault(snapshot, []).append(config)
    every = [config for own in configs.values() for config in own]
    header = yaml.dump({"task_categories": ["text-retrieval"], "configs": every}, sort_keys=False)
    card = render("huggingface.md", header=header, configs=configs, tables=TABLES)
    write_lines(root / CARD, [card])


# Quepid, and OpenSearch's Search Relevance Workbench. Both know a query by its text.

_MAX_QUERY, _MAX_DOC_ID = 2048, 500  # in Quepid

# The Workbench's: see its TextValidationUtil, and the setting query_set.maximum.
_MAX_NAME, _MAX_TEXT, _MAX_SET = 50, 2000, 1000
_REFUSED_IN_QUERIES = re.compile(r'["\\<>#:\r\n]')
# A judgment list is one document, with a nested object for each query and rating, and one for its
# metadata. OpenSearch allows 10,000.
_MAX_NESTED = 9_999


def write_quepid(snapshot: Snapshot, folder: Path) -> None:
    """A case's ratings, as CSV and for Quepid's API, and a book."""
    ratings = _by_text(
        snapshot,
        snapshot.qrels,
        lambda text, docs: len(text) <= _MAX_QUERY and all(len(d) <= _MAX_DOC_ID for d in docs),
        f"Quepid's limits of {_MAX_QUERY:,} characters a query and {_MAX_DOC_ID} a document id",
    )
    rows = ({"query_text": text, "doc_id": doc, "rating": n} for text, doc, n in triples(ratings))
    _write_json_list(folder / "ratings.json", {"file_format": "hash"}, "ratings", rows)
    in_csv = {text: grades for text, grades in ratings.items() if _fits_csv(text, grades)}
    if lost := [text for text in ratings if text not in in_csv]:
        notice(
            f"{snapshot.name}: queries left out of ratings.csv, for a comma and a quote in one "
            f"row, or for cells that a spreadsheet would run as formulas: {len(lost):,} "
            f"({some(lost)}). ratings.json and book.json hold them."
        )
    write_sheet(folder / "ratings.csv", ("query", "docid", "rating"), triples(in_csv))
    used = {0, 1, *tally(ratings)}
    scale = list(range(min(used), max(used) + 1))
    book = {
        "name": snapshot.name,
        "scale": scale,
        "scale_with_labels": {str(grade): f"Grade {grade}" for grade in scale},
        "show_rank": False,
        "support_implicit_judgements": not snapshot.is_judged,
    }
    _write_json_list(folder / "book.json", book, "query_doc_pairs", _pairs(ratings, snapshot))


def _by_text(
    snapshot: Snapshot, qrels: Grades, fits: Callable[[str, Collection[str]], bool], limits: str
) -> Grades:
    """The grades by their query's text.

    A query goes whole, so that none is half rated, and unchanged, as its ratings are for it.
    """
    owners: dict[str, str] = {}
    for query_id, text in snapshot.queries.items():
        if (owner := owners.setdefault(text, query_id)) != query_id:
            raise InputError(
                f"The queries {owner} and {query_id} of {snapshot.name} are both {shorten(text)}. "
                "This target knows a query by its text, and would mix their labels. "
                "Choose a target that keeps ids, such as beir."
            )
    ratings = {text: qrels.get(query_id, {}) for text, query_id in owners.items()}
    kept = {text: grades for text, grades in ratings.items() if fits(text, grades)}
    if not kept:
        raise InputError(f"Every query of {snapshot.name} is past {limits}. Choose another target.")
    if lost := [text for text in ratings if text not in kept]:
        notice(f"{snapshot.name}: queries left out, past {limits}: {len(lost):,} ({some(lost)})")
    return kept


def _fits_csv(text: str, doc_ids: Iterable[str]) -> bool:
    """Quepid refuses a file in which a row has a comma within a cell, and over two quotes.

    It would also take the escape of a spreadsheet's formula as part of the text.
    """
    return as_text(text) == text and all(
        as_text(doc) == doc
        and not ("," in text + doc and '"' in text + doc)
        and not ("," in text and "," in doc)
        for doc in doc_ids
    )


def _pairs(ratings: Grades, snapshot: Snapshot) -> Iterator[Json]:
    judged = documents_of(ratings)
    fields = {
        document["id"]: {key: document[key] for key in ("title", "abstract") if document.get(key)}
        for document in (snapshot.documents() if snapshot.has_documents else ())
        if document["id"] in judged
    }
    for text, doc_id, grade in triples(ratings):
        yield {
            "query_text": text,
            "doc_id": doc_id,
            "position": None,
            "document_fields": fields.get(doc_id, {}),
            "judgements": [{"rating": float(grade), "unrateable": False, "judge_later": False}],
        }


def write_workbench(snapshot: Snapshot, folder: Path) -> None:
    """Request bodies for the Search Relevance Workbench: query sets, and judgment lists."""
    limits = f'none of " \\ < > # :, {_MAX_TEXT:,} characters, {_MAX_NESTED - 1:,} ratings'
    qrels = snapshot.qrels if snapshot.has_qrels else {}
    ratings = _by_text(snapshot, qrels, _fits_workbench, f"the Workbench's limits ({limits})")
    name, span = snapshot.name, f"from {snapshot.start:%Y-%m-%d} until {snapshot.end:%Y-%m-%d}"
    how = "Judged, or estimated" if snapshot.has_judgments else "Estimated"
    asked, origin = f"Queries searched {span}", f"{how} from clicks {span}"
    if snapshot.is_imported:
        asked, origin = (f"The {of} of {_name(name)}" for of in ("queries", "qrels"))
    sets = _parts(dict.fromkeys(ratings, 1), _MAX_SET)
    for end, texts in sets.items():
        head = {"name": _name(name + end), "description": asked, "sampling": "manual"}
        queries = ({"queryText": text} for text in texts)
        _write_json_list(folder / f"query_set{end}.json", head, "querySetQueries", queries)
    lists = _parts({text: 1 + len(each) for text, each in ratings.items() if each}, _MAX_NESTED)
    for end, texts in lists.items():
        head = {"name": _name(name + end), "description": origin, "type": "IMPORT_JUDGMENT"}
        judgments = (_judgment(text, ratings[text]) for text in texts)
        _write_json_list(folder / f"judgments{end}.json", head, "judgmentRatings", judgments)
    if len(sets) > 1 or len(lists) > 1:
        notice(
            f"{snapshot.name} is split to fit the Workbench. Query sets: {len(sets)}, judgment "
            f"lists: {len(lists)}. Import them all, and give an experiment every list."
        )


def _fits_workbench(text: str, doc_ids: Collection[str]) -> bool:
    """One query that does not would have its whole set or list refused."""
    length = len(text.encode("utf-16-le")) // 2  # as Java counts
    short = 0 < length <= _MAX_TEXT and len(doc_ids) < _MAX_NESTED
    return short and not _REFUSED_IN_QUERIES.search(text)


def _parts(sizes: dict[str, int], limit: int) -> dict[str, list[str]]:
    """The queries in parts of at most `limit`, by the end of their names. One alone has none."""
    parts: list[list[str]] = []
    room = 0
    for text, size in sizes.items():
        if size > room:
            parts.append([])
            room = limit
        parts[-1].append(text)
        room -= size
    return {f"-{n}" if len(parts) > 1 else "": part for n, part in enumerate(parts, 1)}


def _judgment(text: str, grades: Mapping[str, int]) -> Json:
    """The plug-in casts a rating to a string, so a JSON number would fail."""
    ratings = [{"docId": doc, "rating": f"{grade:.3f}"} for doc, grade in grades.items()]
    return {"query": text, "ratings": ratings}


def _name(snapshot: str) -> str:
    """A name that has to change ends in a digest, so that two snapshots never share one."""
    allowed = re.sub(r'["\\<>]', "_", snapshot)[:_MAX_NAME]
    suffix = "" if allowed == snapshot else f"-{fingerprint(snapshot)[:8]}"
    return allowed[: _MAX_NAME - len(suffix)] + suffix


def _write_json_list(path: Path, head: Json, key: str, items: Iterable[Json]) -> None:
    """Write `head` with the list `key` at its end, one item a line, without holding the list."""
    with write_text(path) as stream:
        stream.write(json_line({**head, key: []}).removesuffix("]}"))
        for place, item in enumerate(items):
            stream.write((",\n" if place else "\n") + json_line(item))
        stream.write("\n]}\n")
