"""Write a search log and its filter: simulate.py SEARCHES FOLDER [MONTHS]

Queries follow a power law. Each has 20 documents, of which a noisy ranker shows ten, and users
click by the position-based model. With MONTHS, there are as many logs and filters, and documents.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

BATCH, CANDIDATES, SHOWN = 50_000, 20, 10
ATTRACTION = np.array([0.02, 0.2, 0.55])
FILTER = """\
snapshot: {name}
from: {start:%Y-%m-%d}
to: {end:%Y-%m-%d}
click_types: [click]
queries: {{require: {{is-boolean: 0}}, min: {{clicks: 1}}}}
sessions: {{exclude: {{bot: bot}}}}
interactions: {{exclude: {{click-delay: late}}}}
privacy: {{min_users: {min_users}}}
"""


def month(number: int) -> datetime:
    """From 0, which is March 2025."""
    year, rest = divmod(number + 2, 12)
    return datetime(2025 + year, rest + 1, 1, tzinfo=UTC)


def write_log(
    path: Path, searches: int, dates: range, grades: np.ndarray, rng: np.random.Generator
) -> None:
    with open(path, "w") as log:
        for done in range(0, searches, BATCH):
            size = min(BATCH, searches - done)
            query = (len(grades) ** rng.random(size)).astype(np.int64) - 1
            noisy = grades[query] + rng.normal(0, 1.5, (size, CANDIDATES))
            shown = np.argsort(-noisy)[:, :SHOWN]
            chance = ATTRACTION[grades[query[:, None], shown]] / np.arange(1, SHOWN + 1)
            clicked = rng.random(chance.shape) < chance / 2
            docs = 10**7 + query[:, None] * CANDIDATES + shown
            for row in range(size):
                search, time = rng.bytes(16).hex(), dates[(done + row) * len(dates) // searches]
                record = {"date": time, "search_id": search, "serp": docs[row].tolist()}
                record |= {"query": f"topic {query[row]}", "uid": f"u{(done + row) // 3}"}
                log.write(json.dumps(record) + "\n")
                for doc in docs[row, clicked[row]]:
                    click = {"date": time + 9, "trackId": f"{search}-{doc}", "type": "click"}
                    log.write(json.dumps(click) + "\n")


def write_documents(path: Path, queries: int, rng: np.random.Generator) -> None:
    """Of the most frequent queries: the others get too few clicks for labels."""
    with open(path, "w") as documents:
        for number in range(queries * CANDIDATES):
            title = f"topic {number // CANDIDATES}"
            abstract = " ".join(f"w{word}" for word in rng.zipf(1.3, 150) % 50_000)
            document = {"id": str(10**7 + number), "title": title, "abstract": abstract}
            documents.write(json.dumps(document) + "\n")


def simulate(searches: int, folder: Path, months: int = 0) -> None:
    rng = np.random.default_rng(0)
    grades = rng.choice(3, (max(searches // 2, 1), CANDIDATES), p=(0.6, 0.25, 0.15)).astype(np.int8)
    folder.mkdir(parents=True, exist_ok=True)
    parts = [(f"log-{n + 1}", f"filter-{n + 1}", f"m{n + 1}", n, n + 1) for n in range(months)]
    for log, rules, name, first, last in parts or [("log", "filter", "spring", 0, 3)]:
        start, end = month(first), month(last)
        text = FILTER.format(name=name, start=start, end=end, min_users=5 if months else 1)
        (folder / f"{rules}.yaml").write_text(text)
        dates = range(int(start.timestamp()), int(end.timestamp()))
        write_log(folder / f"{log}.jsonl", searches, dates, grades, rng)
    if months:
        write_documents(folder / "documents.jsonl", max(searches // 40, 50), rng)


if __name__ == "__main__":
    simulate(int(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
