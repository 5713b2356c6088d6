"""Time `compare` beside ranx's: whole processes, in CPU time.

Both read the files, score nDCG@10, and test each run against the first by permutation. Given all
runs at once ranx would test every pair, so it is given two at a time. Its numba cache is warmed
first, on the same code.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
from pathlib import Path

from timing import CLI, measure

RANX = """
import sys
from ranx import Qrels, Run, compare
qrels, baseline = Qrels.from_file(sys.argv[2], "trec"), Run.from_file(sys.argv[3], "trec")
for path in sys.argv[4:]:
    runs = [baseline, Run.from_file(path, "trec")]
    print(compare(qrels, runs, ["ndcg@10"], stat_test="fisher", n_permutations=int(sys.argv[1])))
"""


def make_inputs(folder: Path, runs: int, topics: int, depth: int) -> None:
    """Each topic has 30 judgments. Later runs rank the relevant documents a little higher."""
    rng = random.Random(1)
    grades = [rng.choices((0, 1, 2), (6, 3, 1), k=30) for _ in range(topics)]
    with (folder / "qrels").open("w") as qrels:
        for topic, row in enumerate(grades):
            qrels.writelines(f"q{topic} 0 d{topic}-{n} {grade}\n" for n, grade in enumerate(row))
    for number in range(runs):
        with (folder / f"r{number:03}.run").open("w") as run:
            for topic, row in enumerate(grades):
                lifts = [grade * (0.2 + number / 1000) for grade in row] + [0] * depth
                scored = sorted((rng.random() + lifts[n], n) for n in range(depth))[::-1]
                run.writelines(
                    f"q{topic} Q0 d{topic}-{n} {rank} {score:.6f} r{number:03}\n"
                    for rank, (score, n) in enumerate(scored, 1)
                )


def benchmark(folder: Path, permutations: int) -> None:
    qrels, runs = folder / "qrels", sorted(folder.glob("*.run"))
    ranx = [sys.executable, "-c", RANX]
    measure([*ranx, 10, qrels, *runs[:2]])
    theirs = measure([*ranx, permutations, qrels, *runs])
    options = ["-m", "ndcg@10", "--test", "permutation", "--permutations", permutations]
    ours = measure([CLI, "compare", *options, qrels, *runs], repeats=2)
    print(f"{'':<24}{'CPU s':>8}{'wall s':>8}{'peak MB':>9}{'CPU / compare':>15}")
    for name, cost in (("longeval-cli compare", ours), ("ranx", theirs)):
        figures = f"{cost.cpu:8.2f}{cost.wall:8.2f}{cost.megabytes:9.0f}"
        print(f"{name:<24}{figures}{cost.cpu / ours.cpu:15.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"runs": 50, "topics": 1000, "depth": 100, "permutations": 10_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # In a process of its own, since this one's size is the floor of every peak.
        sizes = (options.runs, options.topics, options.depth)
        maker = multiprocessing.Process(target=make_inputs, args=[Path(scratch), *sizes])
        maker.start()
        maker.join()
        if maker.exitcode:
            sys.exit("Could not write the inputs.")
        benchmark(Path(scratch), options.permutations)


if __name__ == "__main__":
    main()
