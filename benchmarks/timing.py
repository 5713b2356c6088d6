"""Measures a whole process: CPU seconds, wall seconds and peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CLI = str(Path(sys.executable).with_name("longeval-cli"))


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float
    output: str = ""


def measure(command: Sequence[object], repeats: int = 1) -> Cost:
    """The cheapest of `repeats` runs, children included, with Python's bytecode cache on.

    A child's peak starts from its parent's, so the calling script must stay small.
    """
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as output:
            start = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)), env=environment, stdout=output, stderr=errors
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            if status:
                errors.seek(0)
                sys.exit(f"{command} failed:\n{errors.read().decode()}")
            output.seek(0)
            printed = output.read(100_000).decode(errors="replace")
        costs.append(Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, printed))
    return min(costs, key=lambda cost: cost.cpu)


def log_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--searches", type=int, default=1_000_000, help="how many to simulate")
    options.add_argument(
        "--log", type=Path, nargs=2, metavar=("LOG", "FILTER"), help="or use these"
    )
    return options


def simulated_log(options: argparse.Namespace, scratch: Path) -> tuple[Path, Path]:
    """The log and the filter that `log_options` ask for."""
    if options.log:
        return options.log[0], options.log[1]
    measure([sys.executable, Path(__file__).with_name("simulate.py"), options.searches, scratch])
    return scratch / "log.jsonl", scratch / "filter.yaml"
