"""Releases of any size with all that a report reads, and runs on them."""

import random
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from releases import DOCUMENTS, write_snapshot

from longeval_cli.snapshot.contents import query_label_lines
from longeval_cli.snapshot.manifest import QUERY_LABELS
from longeval_cli.support.files import read_json, sha256, write_json, write_text


def write_month(root, month, qrels, *, texts=None, runs=None, keys=None, **options):
    """The snapshot `m<month>` of `root/release`, and `runs` (rankings by system and query)."""
    name = f"m{month}"
    start, end = (date(2024 + m // 12, m % 12 + 1, 1) for m in (month - 1, month))
    folder = write_snapshot(
        Path(root, "release", name),
        span=(str(start), str(end)),
        queries={query: (texts or {}).get(query, f"text of {query}") for query in qrels},
        qrels=qrels,
        **{"documents": DOCUMENTS} | options,
    )
    days = [start + timedelta(n) for n in range((end - start).days)]
    searches = {day: 900_000 + 20_000 * month - 300_000 * (day.weekday() > 4) for day in days}
    total = sum(searches.values())
    doubling = [{"min": 2**n, "max": 2 ** (n + 1) - 1, "queries": 2**17 >> n} for n in range(18)]
    equal = [{"min": 10 * n, "max": 10 * n + 9, "queries": n * (30 - n)} for n in range(30)]
    manifest = {
        "collection": "papers",
        "licence": "CC BY 4.0",
        "selection": {
            "click_types": ["click"],
            "privacy": {"min_users": 5, "count_by": "user", "personal_data": "drop"},
        },
        "funnel": [
            {"step": step, "queries": n * len(qrels), "searches": n * total, "clicks": n * total}
            for step, n in (("dates", 4), ("privacy: min_users 5", 1))
        ],
        "relevance": {
            "model": {
                "name": "pbm",
                "examination": {
                    "curve": [rank ** -(0.5 + month / 50) for rank in range(1, 51)],
                    "source": "estimated",
                },
            },
            "discretizer": {"type": "PosteriorDiscretizer", "gmax": 2},
            "min_clicks": 30,
        },
        "counts": {
            "queries": len(qrels),
            "grades": Counter(grade for grades in qrels.values() for grade in grades.values()),
        },
        "statistics": {
            "days": [{"day": str(d), "searches": n, "clicks": n // 2} for d, n in searches.items()],
            "ranks": [
                {"rank": rank, "impressions": 1000, "clicks": 100 * (1 + month % 3) // rank}
                for rank in range(1, 51)
            ],
            "per_query": {
                "searches": doubling,
                "clicks": doubling,
                "judged_documents": equal,
                "relevant_documents": equal,
            },
        },
    }
    path = folder / "manifest.json"
    write_json(path, read_json(path) | manifest | (keys or {}))
    for system, rankings in (runs or {}).items():
        with write_text(Path(root, "retrieval", name, "runs", system, "run.txt")) as stream:
            for query, ranking in rankings.items():
                stream.writelines(f"{query} Q0 {d} {n} {-n} x\n" for n, d in enumerate(ranking))


def add_query_labels(folder, queries, labels):
    with write_text(folder / QUERY_LABELS) as stream:
        stream.writelines(f"{line}\n" for line in query_label_lines(queries, labels))
    manifest = read_json(folder / "manifest.json")
    manifest["files"][QUERY_LABELS] = sha256(folder / QUERY_LABELS)
    manifest["query_labels"] = {
        name: {"made_by": "rules", "queries": len(values), "values": len({*values.values()})}
        for name, values in labels.items()
    }
    write_json(folder / "manifest.json", manifest)


def write_long_release(root, months=24, systems=15):
    chance = random.Random(0)
    for month in range(1, months + 1):
        qrels = {
            f"q{n}": {doc: chance.randrange(3) for doc in "abcde"} for n in range(month, month + 12)
        }
        runs = {
            f"system-{n}": {query: chance.sample("abcdefghijkl", 1 + n % 12) for query in qrels}
            for n in range(systems)
        }
        write_month(root, month, qrels, runs=runs)
    labels = {"topic": {query: f"topic {query}" for query in qrels}}
    add_query_labels(Path(root, "release", f"m{months}"), qrels, labels)


HOSTILE = [
    '<img src="cat.png" onerror="document.title=1">',
    "</td></table><script>document.title=1</script>",
    r"$\frac{$ {{ 7 * 7 }} &amp; <!--",
    "\u2069\u202egnp.exe",
    "مرحبا بالعالم",
    "W" * 5000,
]


def write_hostile_release(root):
    texts = {f"q{n}": text for n, text in enumerate(HOSTILE)}
    systems = ['"><img src=x>', "$x$\u202e", "W" * 200]
    keys = {"collection": "<img src=x>" + "W" * 300, "licence": HOSTILE[1]}
    for month in (1, 2):
        qrels = {query: {f"d{month}": 1} for query in texts}
        runs = {system: {"q0": ["d1", "d2"]} for system in systems}
        write_month(root, month, qrels, texts=texts, runs=runs, keys=keys)
    add_query_labels(Path(root, "release", "m2"), texts, {HOSTILE[0]: texts})
