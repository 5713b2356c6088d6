"""Time `eval` beside trec_eval, pytrec_eval and ir_measures: whole processes, in CPU time.

trec_eval, pytrec_eval and `eval` compute trec_eval's default measures; ir_measures computes the
nearest set that it has. The Python peers read the qrels once for all runs. An absent peer is named
and left out.
"""

import argparse
import multiprocessing
import random
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from timing import CLI, Cost, measure

DEPTH = 1000
PYTHON_PEERS = {
    "pytrec_eval": """
import sys, pytrec_eval as p
evaluator = p.RelevanceEvaluator(p.parse_qrel(open(sys.argv[1])), {"official"})
for path in sys.argv[2:]:
    topics = list(evaluator.evaluate(p.parse_run(open(path))).values())
    print({m: p.compute_aggregated_measure(m, [t[m] for t in topics]) for m in topics[0]})
""",
    "ir_measures": """
import sys, ir_measures as m
measures = [m.NumQ, m.NumRet, m.NumRel, m.NumRelRet, m.AP, m.Rprec, m.Bpref, m.RR]
measures += [m.IPrec @ (tenth / 10) for tenth in range(11)]
measures += [m.P @ k for k in (5, 10, 15, 20, 30, 100, 200, 500, 1000)]
evaluator = m.evaluator(measures, m.read_trec_qrels(sys.argv[1]))
for path in sys.argv[2:]:
    print(evaluator.calc_aggregate(m.read_trec_run(path)))
""",
}


def ranking(topic: int, documents: Sequence[object], tag: str, rng: random.Random) -> str:
    """Scores are rounded to four decimals, so that ties are common."""
    scores = sorted((rng.gauss(12, 1) for _ in documents), reverse=True)
    rows = enumerate(zip(documents, scores, strict=True), 1)
    return "".join(f"{topic} Q0 {doc} {rank} {score:.4f} {tag}\n" for rank, (doc, score) in rows)


def make_inputs(folder: Path) -> None:
    """One run of 6,980 topics with one judgment each; 100 runs of 50 topics with 1,500 each."""
    rng = random.Random(1)
    with (folder / "big.run").open("w") as run, (folder / "big.qrels").open("w") as qrels:
        for topic in rng.sample(range(1_000_000), 6980):
            passages = rng.sample(range(9_000_000), DEPTH)
            run.write(ranking(topic, passages, "big", rng))
            qrels.write(f"{topic} 0 {passages[int(DEPTH * rng.random() ** 5)]} 1\n")
    pools = {
        topic: [f"NEWS{n % 7}-{n:06}" for n in rng.sample(range(500_000), 3000)]
        for topic in range(401, 451)
    }
    with (folder / "trec.qrels").open("w") as qrels:
        for topic, pool in pools.items():
            grades = rng.choices((0, 1, 2), (94, 4, 2), k=1500)
            judged = zip(sorted(pool[:1500]), grades, strict=True)
            qrels.writelines(f"{topic} 0 {doc} {grade}\n" for doc, grade in judged)
    (folder / "many").mkdir()
    for tag in (f"r{number:03}" for number in range(100)):
        rankings = (ranking(t, rng.sample(pool, DEPTH), tag, rng) for t, pool in pools.items())
        (folder / "many" / f"{tag}.run").write_text("".join(rankings))


def compare(title: str, qrels: Path, runs: list[Path], trec_eval: str | None, repeats: int) -> Cost:
    ours = measure([CLI, "eval", qrels, *runs], repeats)
    print(f"\n{title:<24}{'CPU s':>8}{'peak MB':>9}{'CPU / eval':>12}{'peak / eval':>13}")
    row("longeval-cli eval", ours, ours)
    if trec_eval:
        calls = [measure([trec_eval, qrels, run], repeats) for run in runs]
        cpu, wall = sum(call.cpu for call in calls), sum(call.wall for call in calls)
        row("trec_eval", Cost(cpu, wall, max(call.megabytes for call in calls)), ours)
    for name, script in PYTHON_PEERS.items():
        if find_spec(name):
            row(name, measure([sys.executable, "-c", script, qrels, *runs], repeats), ours)
    return ours


def row(name: str, cost: Cost, ours: Cost) -> None:
    print(
        f"{name:<24}{cost.cpu:8.3f}{cost.megabytes:9.0f}"
        f"{cost.cpu / ours.cpu:12.2f}{cost.megabytes / ours.megabytes:13.2f}",
        flush=True,
    )


def benchmark(folder: Path, trec_eval: str | None, repeats: int) -> None:
    qrels, runs = folder / "trec.qrels", sorted((folder / "many").glob("*.run"))
    small = compare("one small run", qrels, runs[:1], trec_eval, 5 * repeats)
    imports = measure([sys.executable, "-c", "import numpy, click"], 5 * repeats)
    row("import numpy, click", imports, small)
    print(f"eval takes {small.cpu / imports.cpu:.2f} times as long as the imports alone.")
    compare("one big run", folder / "big.qrels", [folder / "big.run"], trec_eval, repeats)
    compare(f"{len(runs)} runs", qrels, runs, trec_eval, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--inputs", type=Path, help="a folder with big.qrels, big.run, trec.qrels and many/*.run"
    )
    parser.add_argument("--trec-eval", default=shutil.which("trec_eval"), help="default: on PATH")
    parser.add_argument("--repeats", type=int, default=1, help="report the cheapest of so many")
    options = parser.parse_args()
    found = {"trec_eval": options.trec_eval} | {name: find_spec(name) for name in PYTHON_PEERS}
    if absent := [name for name, place in found.items() if not place]:
        print(f"Not installed, so left out: {', '.join(absent)}.")
    with tempfile.TemporaryDirectory() as scratch:
        if not options.inputs:
            # In a process of its own, since this one's size is the floor of every peak.
            maker = multiprocessing.Process(target=make_inputs, args=[Path(scratch)])
            maker.start()
            maker.join()
            if maker.exitcode:
                sys.exit("Could not write the inputs.")
        benchmark(options.inputs or Path(scratch), options.trec_eval, options.repeats)


if __name__ == "__main__":
    main()
