"""Time `leaderboard` beside what it replaces: `validate` for each run, then `compare`."""

import argparse
import gzip
import multiprocessing
import shutil
import sys
import tempfile
from pathlib import Path

from timing import CLI, measure

MONTHS = ("2025-01", "2025-02", "2025-03")


def make_inputs(folder: Path, teams: int, topics: int, depth: int) -> None:
    """A fifth of each month's queries are new. Ten results a query have labels, and five grades."""
    import numpy as np

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from releases import write_snapshot

    rng, size = np.random.default_rng(1), 2 * depth
    grades = rng.choice(3, (2 * topics, size), p=(0.85, 0.1, 0.05))
    found = np.array([rng.choice(20_000, size, replace=False) for _ in grades])
    words = rng.integers(5000, size=(20_000, 30))
    documents = [
        {"id": f"d{n:05}", "title": " ".join(f"w{word}" for word in row)}
        for n, row in enumerate(words)
    ]

    def top(query: int, skill: float, count: int) -> list[int]:
        return np.argsort(-skill * grades[query] - rng.normal(size=size))[:count].tolist()

    judged = {}
    for place, month in enumerate(MONTHS):
        queries = range(place * topics // 5, place * topics // 5 + topics)
        write_snapshot(
            folder / "release" / month,
            span=(f"{month}-01", f"2025-0{place + 2}-01"),
            queries={f"q{q}": f"w{q}" for q in queries},
            qrels={
                f"q{q}": {f"d{found[q, n]:05}": grades[q, n] for n in top(q, 1, 10)}
                for q in queries
            },
            documents=documents,
            shard_size=1000,
        )
        judged |= {q: top(q, 1, 5) for q in queries}
        for team in range(teams):
            lines = (
                f"q{q} Q0 d{found[q, n]:05} {rank} {-rank} t\n"
                for q in queries
                for rank, n in enumerate(top(q, 1 + team / 30, depth), 1)
            )
            packed = gzip.compress("".join(lines).encode(), 1)
            for home in (f"teams/t{team}/{month}", f"runs/{month}/runs/t{team}"):
                (folder / home).mkdir(parents=True)
                (folder / home / "run.txt.gz").write_bytes(packed)
    for team in (folder / "teams").iterdir():
        shutil.make_archive(str(folder / "zips" / team.name), "zip", team)
    (folder / "judgments").write_text(
        "".join(f"q{q} 0 d{found[q, n]:05} {grades[q, n]}\n" for q in judged for n in judged[q])
    )


def benchmark(folder: Path) -> None:
    release = folder / "release"
    checks = sum(
        measure([CLI, "validate", "--run", run, "--snapshot", release / run.parent.name]).cpu
        for run in folder.glob("teams/*/*/run.txt.gz")
    )
    print(f"{'':<16}{'CPU s':>8}{'peak MB':>9}{'validate and compare, CPU s':>30}")
    for name, more in (("clicks", []), ("with judgments", ["--judgments", folder / "judgments"])):
        ours = measure([CLI, "leaderboard", release, folder / "zips", *more])
        theirs = measure([CLI, "compare", release, folder / "runs", "-m", "ndcg@10", *more])
        print(f"{name:<16}{ours.cpu:8.1f}{ours.megabytes:9.0f}{checks + theirs.cpu:30.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"teams": 20, "topics": 500, "depth": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    sizes = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, since this one's size is the floor of every peak.
        maker = multiprocessing.Process(target=make_inputs, args=[Path(scratch), *sizes])
        maker.start()
        maker.join()
        if maker.exitcode:
            sys.exit("Could not write the inputs.")
        benchmark(Path(scratch))


if __name__ == "__main__":
    main()
