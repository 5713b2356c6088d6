"""Time `aggregate` beside the local engine, and check that both release the same bytes.

Spark's Java processes are not children that can be waited for, so this reads the whole machine's
busy time. Run it on an idle Linux machine.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from timing import CLI, log_options, measure, simulated_log


def busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def release(name: str, stages: list[list[object]], snapshot_filter: Path, scratch: Path) -> dict:
    """Time the stages up to the stored summary, then export a snapshot and return its files."""
    folder = scratch / name
    database, scores = ["--database-url", f"sqlite:///{folder}/db"], folder / "scores.parquet"
    busy, start = busy_seconds(), time.perf_counter()
    for stage in [*stages, ["export", "queries", snapshot_filter, "--output", folder / "q.tsv"]]:
        measure([CLI, *stage, *database])
    print(f"{name:<8}{busy_seconds() - busy:8.0f}{time.perf_counter() - start:8.0f}", flush=True)
    measure([CLI, "train", snapshot_filter, "--output", scores, *database])
    labels = ["--scores", scores, "--discretizer", "posterior"]
    measure([CLI, "export", "snapshot", snapshot_filter, folder / "release", *labels, *database])
    return {path.name: path.read_bytes() for path in folder.glob("release/*/*")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[log_options()])
    parser.add_argument("--master", default="local-cluster[2,1,1024]")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        log, snapshot_filter = simulated_log(options, scratch := Path(name))
        source, rules = [log, "--parser", "longeval"], ["--filter", snapshot_filter]
        engines = {
            "local": [["import", *source], ["classify", *rules]],
            "spark": [["aggregate", *source, *rules, "--master", options.master]],
        }
        print("           CPU s  wall s")
        local, spark = (release(*engine, snapshot_filter, scratch) for engine in engines.items())
    if not local or local != spark:
        sys.exit(f"These differ: {[name for name in local if local[name] != spark.get(name)]}")
    print(f"Identical: {', '.join(sorted(local))}")


if __name__ == "__main__":
    main()
