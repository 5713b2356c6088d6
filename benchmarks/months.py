"""Time `build` for a first month, for one month more after many, and with nothing to do."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import CLI, measure


def collection(scratch: Path, months: int) -> Path:
    numbers = range(1, months + 1)
    path = scratch / "collection.yaml"
    path.write_text(
        f"logs: {[f'log-{n}.jsonl' for n in numbers]}\n"
        f"snapshots: {[f'filter-{n}.yaml' for n in numbers]}\n"
        "source: documents.jsonl\ndocuments: {drop_missing: true}\nbaselines: []\n"
    )
    return path


def benchmark(searches: int, months: int, scratch: Path) -> None:
    measure([sys.executable, Path(__file__).with_name("simulate.py"), searches, scratch, months])

    def build(count: int, output: str) -> list[object]:
        return [CLI, "build", collection(scratch, count), "--output", scratch / output]

    measure(build(months - 1, "many"))  # this also fills Python's bytecode cache
    costs = {
        "a first month": measure(build(1, "one")),
        f"month {months}": measure(build(months, "many")),
        "again, with no change": measure(build(months, "many")),
    }
    print(f"{'':<24}   CPU s  wall s  peak MB  against a first month")
    for name, cost in costs.items():
        ratio = cost.cpu / costs["a first month"].cpu
        print(f"{name:<24}{cost.cpu:8.1f}{cost.wall:8.1f}{cost.megabytes:9.0f}{ratio:10.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=20_000, help="in each month")
    parser.add_argument("--months", type=int, default=25, help="at least 2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(options.searches, options.months, Path(scratch))


if __name__ == "__main__":
    main()
