"""Runs of known quality, on a snapshot that labels only what one of them showed."""

import csv
import random
from pathlib import Path

from releases import write_snapshot

from longeval_cli import sample

NDCG, ESTIMATE = "ndcg_cut_10", "est_ndcg_cut_10"
TOPICS = [f"q{n}" for n in range(30)]
NOISE = {"engine": 2.0, "good": 0.4, "fair": 1.0, "poor": 6.0}


def scored(rankings):
    return {t: {d: -rank for rank, d in enumerate(docs)} for t, docs in rankings.items()}


def write_run(name, rankings):
    rows = (
        f"{t} Q0 {d} 0 {s} x\n" for t, docs in scored(rankings).items() for d, s in docs.items()
    )
    Path(f"{name}.txt").write_text("".join(rows))
    return f"{name}.txt"


class Campaign:
    """The engine's top 10 have their true grades as labels, and nothing else has any."""

    def __init__(self, seed=0):
        rng = random.Random(seed)
        self.truth = {
            t: {f"{t}d{n}": rng.choices((0, 1, 2), (6, 2, 2))[0] for n in range(80)} for t in TOPICS
        }
        self.rankings = {
            name: {
                t: sorted(grades, key=lambda d, g=grades, s=noise: -g[d] + rng.gauss(0, s))[:10]
                for t, grades in self.truth.items()
            }
            for name, noise in NOISE.items()
        }
        labels = {t: {d: self.truth[t][d] for d in ds} for t, ds in self.rankings["engine"].items()}
        documents = sorted(d for grades in self.truth.values() for d in grades)
        self.folder = write_snapshot(
            "s1",
            queries={t: f"about {t}" for t in TOPICS},
            qrels=labels,
            documents=[{"id": d, "title": f"text {d}"} for d in documents],
            shard_size=1000,
        )
        self.runs = [write_run(name, run) for name, run in self.rankings.items()]

    def assess(self, sheet):
        rows = list(csv.DictReader(Path(sheet).read_text().splitlines(), delimiter="\t"))
        with open(sheet, "w", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[0]), delimiter="\t")
            writer.writeheader()
            writer.writerows(r | {"grade": self.truth[r["query_id"]][r["doc_id"]]} for r in rows)
        return sheet

    def judged(self, budget, seed=0):
        name = f"sheet-{budget}-{seed}.tsv"
        return self.assess(sample(self.runs, name, budget=budget, seed=seed, snapshot="s1").path)
