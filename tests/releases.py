"""Small snapshots with awkward contents, written without a database."""

import json
from pathlib import Path

from longeval_cli.snapshot.manifest import FORMAT
from longeval_cli.support.files import sha256, write_json, write_text

QUERIES = {"q1": '"black" cats, café', "q2": "猫"}
QRELS = {"q1": {'"d1': 2, "10": 0}, "q2": {"9": 1}}
DOCUMENTS = [
    {"id": '"d1', "title": "Cats", "abstract": "Black\u2028ones", "fullText": "All", "doi": "1/x"},
    {"id": "10", "title": None, "abstract": "No title", "fullText": None},
    {"id": "9", "title": None, "abstract": None, "fullText": "Only text"},
    {"id": "é", "title": None, "abstract": None, "fullText": None},
]


def write_snapshot(
    folder,
    *,
    name=None,
    span=("2025-03-01", "2025-04-01"),
    queries=QUERIES,
    qrels=QRELS,
    documents=DOCUMENTS,
    shard_size=2,
    withhold=None,
):
    folder = Path(folder)
    name = name or folder.name
    qrels_folder = Path(withhold) / name if withhold else folder
    _write(folder / "queries.tsv.gz", map("\t".join, [("query_id", "query"), *queries.items()]))
    _write(
        qrels_folder / "qrels.trec.gz",
        (f"{query} 0 {doc} {n}" for query, grades in qrels.items() for doc, n in grades.items()),
    )
    shards = []
    for start in range(0, len(documents or ()), shard_size):
        records = documents[start : start + shard_size]
        shards.append({"path": f"documents_{len(shards):06}.jsonl.gz", "records": len(records)})
        lines = (json.dumps(record, ensure_ascii=False) for record in records)
        _write(folder / "documents" / shards[-1]["path"], lines)
    manifest = {
        "format": FORMAT,
        "format_version": 2,
        "tool": {"name": "longeval-cli", "version": "0.1.0"},
        "period": "P1M",
        "selection": {
            "click_types": ["click"],
            "privacy": {"min_users": 5, "count_by": "user", "personal_data": "drop"},
        },
        "funnel": [{"step": "dates", "queries": len(queries), "searches": 9, "clicks": 3}],
        "relevance": {"discretizer": {"type": "AnyClickDiscretizer"}},
        "counts": {"queries": len(queries)},
        "statistics": {
            "days": [{"day": span[0][:10], "searches": 9, "clicks": 3}],
            "ranks": [{"rank": 1, "impressions": 9, "clicks": 3}],
        },
        "snapshot": name,
        "from": span[0],
        "to": span[1],
        "documents": documents
        and {"path": "documents", "text_fields": ["title", "abstract"], "shards": shards},
        "files": _checksums(folder),
        "withheld": withhold and {"files": _checksums(qrels_folder)},
    }
    write_json(folder / "manifest.json", manifest)
    return folder


def _write(path, lines):
    with write_text(path) as stream:
        stream.writelines(line + "\n" for line in lines)


def _checksums(folder):
    return {path.relative_to(folder).as_posix(): sha256(path) for path in folder.rglob("*.gz")}
