"""Write a search log and its filter: simulate.py SEARCHES FOLDER

Queries follow a power law. Each has 20 documents, of which a noisy ranker shows ten, and users
click by the position-based model.
"""

import json
import sys
from pathlib import Path

import numpy as np

START, SPAN = 1_740_787_200, 92 * 86_400  # March to May 2025
BATCH, CANDIDATES, SHOWN = 50_000, 20, 10
ATTRACTION = np.array([0.02, 0.2, 0.55])
FILTER = """\
snapshot: spring
from: 2025-03-01
to: 2025-06-01
click_types: [click]
queries: {require: {is-boolean: 0}, min: {clicks: 1}}
sessions: {exclude: {bot: bot}}
interactions: {exclude: {click-delay: late}}
privacy: {min_users: 1}
"""


def simulate(searches: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    queries = max(searches // 2, 1)
    grades = rng.choice(3, (queries, CANDIDATES), p=(0.6, 0.25, 0.15)).astype(np.int8)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "filter.yaml").write_text(FILTER)
    with open(folder / "log.jsonl", "w") as log:
        for done in range(0, searches, BATCH):
            size = min(BATCH, searches - done)
            query = (queries ** rng.random(size)).astype(np.int64) - 1
            noisy = grades[query] + rng.normal(0, 1.5, (size, CANDIDATES))
            shown = np.argsort(-noisy)[:, :SHOWN]
            chance = ATTRACTION[grades[query[:, None], shown]] / np.arange(1, SHOWN + 1)
            clicked = rng.random(chance.shape) < chance / 2
            docs = 10**7 + query[:, None] * CANDIDATES + shown
            for row in range(size):
                search, time = rng.bytes(16).hex(), START + (done + row) * SPAN // searches
                record = {"date": time, "search_id": search, "serp": docs[row].tolist()}
                record |= {"query": f"topic {query[row]}", "uid": f"u{(done + row) // 3}"}
                log.write(json.dumps(record) + "\n")
                for doc in docs[row, clicked[row]]:
                    click = {"date": time + 9, "trackId": f"{search}-{doc}", "type": "click"}
                    log.write(json.dumps(click) + "\n")


if __name__ == "__main__":
    simulate(int(sys.argv[1]), Path(sys.argv[2]))
