"""`trending` on simulated volumes: false alarms, planted bursts, and the speed of the text rules.

Each log has 2,000 queries over 91 days, whose daily rates fall from 200 to 0.1 by Zipf's law.
"""

import time
from datetime import date

import numpy as np
import pyarrow as pa

from longeval_cli import intent_of, recency_of
from longeval_cli.selection.classifiers.behaviour import bursts

QUERIES, DAYS, LOGS = 2000, 91, 100
RATES = np.tile(200 / np.arange(1, QUERIES + 1)[:, None], DAYS)
WEEKEND = np.arange(DAYS) % 7 >= 5
random = np.random.default_rng(0)


def volume(rates):
    searches = random.poisson(rates)
    query, day = np.nonzero(searches)
    return pa.table({"query": query, "day": day, "sessions": searches[query, day]})


def flagged(table, size=QUERIES):
    return bursts(table, np.zeros(size, np.int64), min_ratio=2, alpha=0.05)


def false_alarms():
    worlds = {
        "steady": lambda: 1,
        "weekends at 30%": lambda: np.where(WEEKEND, 0.3, 1),
        "each query its own weekly rhythm": lambda: np.tile(random.gamma(1, 1, (QUERIES, 7)), 13),
        "site-wide spike, 10 times": lambda: np.where(np.arange(DAYS) // 3 == 15, 10, 1),
        "daily rates vary by 30%": lambda: random.gamma(1 / 0.3**2, 0.3**2, RATES.shape),
        "daily rates vary by 50%": lambda: random.gamma(1 / 0.5**2, 0.5**2, RATES.shape),
    }
    for name, factor in worlds.items():
        alarms = np.array([flagged(volume(RATES * factor())).sum() for _ in range(LOGS)])
        print(f"{name}: {alarms.sum()} of {LOGS * QUERIES:,} queries, in {(alarms > 0).sum()} logs")


def planted():
    for rate in (0.2, 2, 20):
        for days, factor in ((1, 10), (3, 5), (3, 10), (3, 50), (7, 5)):
            found = []
            for _ in range(10):
                rates = RATES.copy()
                rates[-20:] = rate
                for row, start in zip(rates[-20:], random.integers(0, DAYS - 7, 20), strict=True):
                    row[start : start + days] *= factor
                found.append(flagged(volume(rates))[-20:])
            print(f"{rate} a day, {factor} times for {days} days: {np.mean(found):.0%} found")


def speed(size=500_000):
    parts = [
        volume(np.tile(0.06 + 2000 / np.arange(first + 1, first + 50_001)[:, None], DAYS))
        for first in range(0, size, 50_000)
    ]
    table = pa.concat_tables(
        part.set_column(0, "query", [part["query"].to_numpy() + 50_000 * place])
        for place, part in enumerate(parts)
    )
    texts = [f"effects of compound {number} on soil" for number in range(size)]
    jobs = {
        f"trending ({table.num_rows:,} query-days)": lambda: flagged(table, size),
        "intent_of": lambda: [intent_of(text) for text in texts],
        "recency_of": lambda: [recency_of(text, date(2025, 1, 1)) for text in texts],
    }
    for name, job in jobs.items():
        start = time.process_time()
        job()
        print(f"{name}: {time.process_time() - start:.1f} CPU s for {size:,} queries")


if __name__ == "__main__":
    false_alarms()
    planted()
    speed()
