"""Time the stages that read a whole log, against plain DuckDB SQL that only counts."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import yaml
from timing import CLI, Cost, log_options, measure, simulated_log

PLUG_IN = """
import json
from longeval_cli import Interaction, Search

def parser(line):
    row = json.loads(line)
    if "trackId" in row:
        return Interaction(*row["trackId"].split("-"), row["date"], row["type"])
    return Search(row["search_id"], row["date"], row["query"], row["serp"], row["uid"])
"""


def benchmark(log: Path, snapshot_filter: Path, scratch: Path, options: argparse.Namespace) -> None:
    url = options.database_url or f"sqlite:///{scratch}/log.sqlite3"
    measure([CLI, "train", "--help"])  # fills Python's bytecode cache
    print(f"{'':<28}   CPU s  wall s  peak MB  against the peer")
    peer = None
    if not options.no_peer:
        script = Path(__file__).with_name("plain_sql.py")
        peer = measure([sys.executable, script, log, snapshot_filter, scratch / "peer.duckdb"])

    def show(name: str, cost: Cost) -> Cost:
        ratio = f"{cost.cpu / peer.cpu:10.2f}" if peer else ""
        print(f"{name:<28}{cost.cpu:8.1f}{cost.wall:8.1f}{cost.megabytes:9.0f}{ratio}", flush=True)
        return cost

    def stage(name: str, *arguments: object, database: str = url) -> Cost:
        return show(name, measure([CLI, *arguments, "--database-url", database]))

    if peer:
        show("the peer", peer)
    scores = ["--output", scratch / "scores.parquet", "--json"]
    three = [
        stage("import", "import", log, "--parser", "longeval"),
        stage("classify --filter", "classify", "--filter", snapshot_filter),
        trained := stage("train", "train", snapshot_filter, *scores),
    ]
    cpu, wall = sum(each.cpu for each in three), sum(each.wall for each in three)
    show("these three", Cost(cpu, wall, max(each.megabytes for each in three)))
    stage("export clicks", "export", "clicks", scratch / "clicks", "--filter", snapshot_filter)
    gated = scratch / "gated.yaml"
    rules = yaml.safe_load(snapshot_filter.read_text())
    gated.write_text(yaml.safe_dump({key: rules[key] for key in rules if key != "privacy"}))
    stage("classify, with the gate", "classify", "--filter", gated)
    stage("train, with the gate", "train", gated, *scores)
    if options.plug_in:
        (parser := scratch / "parser.py").write_text(PLUG_IN)
        other = f"sqlite:///{scratch}/other.sqlite3"
        stage("import, with a plug-in", "import", log, "--parser", parser, database=other)
    left = json.loads(trained.output)["funnel"][-1]
    print("Queries, searches and clicks:", left["queries"], left["searches"], left["clicks"])
    if peer:
        print("The peer's:                  ", peer.output.strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[log_options()])
    parser.add_argument("--database-url", help="an empty PostgreSQL database; default: SQLite")
    parser.add_argument("--no-peer", action="store_true", help="it holds the whole log in memory")
    parser.add_argument("--plug-in", action="store_true", help="also import with a Python parser")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(*simulated_log(options, Path(scratch)), Path(scratch), options)


if __name__ == "__main__":
    main()
