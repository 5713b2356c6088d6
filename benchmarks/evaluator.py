"""Time `eval` beside trec_eval, pytrec_eval and ir_measures: whole processes, in CPU time.

trec_eval, pytrec_eval and `eval` compute trec_eval's default measures; ir_measures computes the
nearest set that it has. The Python peers read the qrels once for all runs. An absent peer is named
and left out. Then `Evaluator` is timed beside pytrec_eval on dicts, within this process.
"""

import argparse
import gc
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from timing import CLI, Cost, measure

Nested = dict[str, dict[str, float]]

DEPTH = 1000
DICT_SHAPES = ((50, 1000, 300), (20_000, 10, 3), (1, 100, 20))  # topics, results, judgments
DICT_MEASURES = ("map", "recip_rank", "ndcg_cut.10")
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


def made_in(folder: Path) -> Path:
    """In a process of its own, since this one's size is the floor of every peak."""
    maker = multiprocessing.Process(target=make_inputs, args=[folder])
    maker.start()
    maker.join()
    if maker.exitcode:
        sys.exit("Could not write the inputs.")
    return folder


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


def make_dicts(topics: int, depth: int, judged: int) -> tuple[Nested, Nested]:
    """Half of the judged documents are retrieved. Scores have four decimals, and no order."""
    rng, qrels, run = random.Random(1), {}, {}
    for topic in map(str, range(topics)):
        numbers = rng.sample(range(9_000_000), depth + judged // 2)
        run[topic] = {f"doc{n}": round(rng.gauss(12, 1), 4) for n in numbers[:depth]}
        qrels[topic] = {f"doc{n}": rng.choice((0, 0, 1, 2)) for n in numbers[-judged:]}
    return qrels, run


def cheapest(calls: Sequence[Callable[[], object]], number: int, rounds: int) -> list[float]:
    """CPU seconds a call. The calls take turns, so that a busy spell slows them alike."""
    timers = [timeit.Timer(call, "gc.enable()", time.process_time, {"gc": gc}) for call in calls]
    taken = [[timer.timeit(number) / number for timer in timers] for _ in range(rounds)]
    return [min(times) for times in zip(*taken, strict=True)]


def compare_dicts(topics: int, depth: int, judged: int, repeats: int) -> None:
    """Both give every topic's values as dicts: for a further run, and with the qrels read anew."""
    from pytrec_eval import RelevanceEvaluator

    from longeval_cli import Evaluator

    qrels, run = make_dicts(topics, depth, judged)
    ours, theirs = Evaluator(qrels, DICT_MEASURES), RelevanceEvaluator(qrels, DICT_MEASURES)
    calls = (
        lambda: ours.evaluate(run).per_topic,
        lambda: theirs.evaluate(run),
        lambda: Evaluator(qrels, DICT_MEASURES).evaluate(run).per_topic,
        lambda: RelevanceEvaluator(qrels, DICT_MEASURES).evaluate(run),
    )
    a, b, c, d = cheapest(calls, max(1, 10_000 // (topics * depth)), 7 * repeats)
    shape = f"{topics:,} of {depth:,}"
    print(f"{shape:<24}{1000 * a:10.3f}{1000 * b:13.3f}{a / b:7.2f}{c / d:20.2f}", flush=True)


def benchmark_dicts(repeats: int) -> None:
    print(f"\n{'dicts, CPU ms':<24}{'Evaluator':>10}{'pytrec_eval':>13}  ratio  with the qrels too")
    for shape in DICT_SHAPES:
        compare_dicts(*shape, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--inputs", type=Path, help="a folder with big.qrels, big.run, trec.qrels and many/*.run"
    )
    parser.add_argument("--trec-eval", default=shutil.which("trec_eval"), help="default: on PATH")
    parser.add_argument("--repeats", type=int, default=1, help="report the cheapest of so many")
    parser.add_argument("--dicts", action="store_true", help="time only `Evaluator` on dicts")
    options = parser.parse_args()
    found = {"trec_eval": options.trec_eval} | {name: find_spec(name) for name in PYTHON_PEERS}
    if absent := [name for name, place in found.items() if not place]:
        print(f"Not installed, so left out: {', '.join(absent)}.")
    if not options.dicts:
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(options.inputs or made_in(Path(scratch)), options.trec_eval, options.repeats)
    if found["pytrec_eval"]:
        benchmark_dicts(options.repeats)


if __name__ == "__main__":
    main()
