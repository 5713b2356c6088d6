"""Paths and small helpers for the tests."""

import json
from pathlib import Path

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
