"""Time the stages that read a whole log, as multiples of `json.loads` on each of its lines."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import CLI, log_options, measure, simulated_log

YARDSTICK = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"
PLUG_IN = """
import json
from longeval_cli import Interaction, Search

def parser(line):
    row = json.loads(line)
    if "trackId" in row:
        return Interaction(*row["trackId"].split("-"), row["date"], row["type"])
    return Search(row["search_id"], row["date"], row["query"], row["serp"], row["uid"])
"""


def benchmark(log: Path, snapshot_filter: Path, scratch: Path, url: str | None) -> None:
    (scratch / "parser.py").write_text(PLUG_IN)
    main, two_passes, plugged = (f"sqlite:///{scratch / name}.sqlite3" for name in "abc")
    built_in = [log, "--parser", "longeval"]
    stages = {
        "import": (["import", *built_in], url or main),
        "classify --filter": (["classify", "--filter", snapshot_filter], url or main),
        "export clicks": (
            ["export", "clicks", scratch / "x", "--filter", snapshot_filter],
            url or main,
        ),
        "train": (["train", snapshot_filter, "--output", scratch / "s.parquet"], url or main),
    }
    if not url:
        stages |= {
            "import-queries": (["import-queries", *built_in], two_passes),
            "import-clicks": (["import-clicks", *built_in], two_passes),
            "import, with a plug-in": (["import", log, "--parser", scratch / "parser.py"], plugged),
        }
    unit = measure([sys.executable, "-c", YARDSTICK, log]).cpu
    print(f"json.loads takes {unit:.2f} CPU s.\n{'':<24}   CPU s  wall s  peak MB  multiple")
    for name, (arguments, database) in stages.items():
        cost = measure([CLI, *arguments, "--database-url", database])
        figures = f"{cost.cpu:8.1f}{cost.wall:8.1f}{cost.megabytes:9.0f}{cost.cpu / unit:10.2f}"
        print(f"{name:<24}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[log_options()])
    parser.add_argument("--database-url", help="an empty PostgreSQL database; default: SQLite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(*simulated_log(options, Path(scratch)), Path(scratch), options.database_url)


if __name__ == "__main__":
    main()
