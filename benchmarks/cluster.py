"""Time `aggregate` beside the local engine, and check that both release the same bytes.

Two sizes of log tell what each further million searches costs, without Spark's start. The unit is
a yardstick: the CPU time of `json.loads` on every line of those searches and their clicks.

Spark's Java processes are not children that can be waited for, so this reads the whole machine's
busy time. Run it on an idle Linux machine.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from timing import CLI, measure, simulated_log


def busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def yardstick(log: Path) -> float:
    start = time.process_time()
    with open(log, encoding="utf-8") as lines:
        for line in lines:
            json.loads(line)
    return time.process_time() - start


def release(stages: list[list[object]], snapshot_filter: Path, folder: Path) -> tuple:
    """The CPU time up to the stored summary, what the first stage said, and a snapshot's files."""
    database, scores = ["--database-url", f"sqlite:///{folder}/db"], folder / "scores.parquet"
    busy, start = busy_seconds(), time.perf_counter()
    costs = [measure([CLI, *stage, "--json", *database]) for stage in stages]
    busy = busy_seconds() - busy
    print(f"{folder.name:<8}{busy:8.0f} CPU s{time.perf_counter() - start:8.0f} wall s", flush=True)
    measure([CLI, "train", snapshot_filter, "--output", scores, *database])
    labels = ["--scores", scores, "--discretizer", "posterior"]
    measure([CLI, "export", "snapshot", snapshot_filter, folder / "release", *labels, *database])
    files = {path.name: path.read_bytes() for path in folder.glob("release/*/*")}
    return busy, json.loads(costs[0].output), files


def compare(log: Path, snapshot_filter: Path, scratch: Path, master: str) -> tuple:
    """The log's searches, and the CPU seconds of Spark and of the yardstick."""
    source, rules = [log, "--parser", "longeval"], ["--filter", snapshot_filter]
    stages = [["import", *source], ["classify", *rules]]
    *_, local = release(stages, snapshot_filter, scratch / "local")
    stages = [["aggregate", *source, *rules, "--master", master]]
    busy, said, spark = release(stages, snapshot_filter, scratch / "spark")
    if not local or local != spark:
        sys.exit(f"These differ: {[name for name in local if local[name] != spark.get(name)]}")
    print(f"{said['distinct_searches']:,} searches. Identical: {', '.join(sorted(local))}")
    return said["distinct_searches"], busy, yardstick(log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, nargs=2, default=[1_000_000, 3_000_000])
    parser.add_argument(
        "--logs", type=Path, nargs=3, metavar=("SMALL", "LARGE", "FILTER"), help="or use these"
    )
    parser.add_argument("--master", default="local-cluster[2,1,1024]")
    options = parser.parse_args()
    measured = []
    for number, searches in enumerate(options.searches):
        given = options.logs and (options.logs[number], options.logs[2])
        with tempfile.TemporaryDirectory() as name:
            files = simulated_log(argparse.Namespace(searches=searches, log=given), Path(name))
            measured.append(compare(*files, Path(name), options.master))
    searches, busy, unit = (large - small for small, large in zip(*measured, strict=True))
    print(f"Each further million: {busy / searches * 1e6:.0f} CPU s, {busy / unit:.1f} yardsticks")


if __name__ == "__main__":
    main()
