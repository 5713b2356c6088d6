"""Paths and small helpers for the tests."""

import csv
import gzip
import json
import shutil
from pathlib import Path

from longeval_cli.store import segments
from longeval_cli.support.columns import rows

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
EXAMPLE = ROOT / "examples" / "minimal-example"

MARCH = 1740787200  # 2025-03-01T00:00:00Z


def search(id, query, docs, time=MARCH, user="someone"):
    return {"date": time, "search_id": id, "query": query, "serp": docs, "uid": user}


def click(id, doc, time=MARCH + 5, type="click"):
    return {"date": time, "trackId": f"{id}-{doc}", "type": type}


def write_log(path, records):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def load(tool, records, name="log.jsonl"):
    for command in ("import-queries", "import-clicks"):
        tool(command, write_log(name, records), "--parser", "longeval")


def write_filter(extra="", name="filter.yaml", **keys):
    """A filter for March 2025 that counts all of one user's searches. None removes a key."""
    settings = {
        "snapshot": "march",
        "from": "2025-03-01",
        "to": "2025-04-01",
        "click_types": "[click]",
        "privacy": "{min_users: 1}",
        "max_searches_per_user": "null",
    } | keys
    lines = [f"{key}: {value}\n" for key, value in settings.items() if value is not None]
    Path(name).write_text("".join(lines) + extra)
    return name


def selected(tool, snapshot_filter="filter.yaml"):
    tool("export", "queries", snapshot_filter, "--output", "selected.tsv")
    with open("selected.tsv", newline="") as sheet:
        return sorted(row["query"] for row in csv.DictReader(sheet, delimiter="\t"))


def sessions(tool, *options, snapshot_filter="filter.yaml"):
    shutil.rmtree("sessions", ignore_errors=True)
    tool("export", "clicks", "sessions", "--filter", snapshot_filter, *options)
    shards = sorted(Path("sessions").glob("*.jsonl.gz"))
    return [
        json.loads(line) for s in shards for line in gzip.decompress(s.read_bytes()).splitlines()
    ]


def stored_log(db):
    """The rows as tuples. A ranking is joined by spaces, and spellings are (query, first time)."""
    view = segments.view(db)
    searches, interactions, spellings = (
        [row for part in view.parts(name) for row in rows(segments.from_parquet(part))]
        for name in ("searches", "interactions", "spellings")
    )
    return {
        "searches": sorted((*row[:6], " ".join(row[6])) for row in searches),
        "interactions": sorted(row[:7] for row in interactions),
        "spellings": sorted(dict(sorted(spellings, reverse=True)).items()),
    }


def stored(db, kind, names):
    """The named columns of `stored_log`'s rows."""
    places = [segments.STORED[kind].names.index(name) for name in names.split(", ")]
    return [tuple(row[place] for place in places) for row in stored_log(db)[kind]]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
