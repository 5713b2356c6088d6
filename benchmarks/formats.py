"""Time `import` on one log in five other shapes.

The unit is a yardstick: the CPU time of `json.loads` on every line of the original log.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import CLI, log_options, measure, simulated_log

YARDSTICK = """
import json, sys, time
began = time.process_time()
for line in open(sys.argv[1]):
    json.loads(line)
print(time.process_time() - began)
"""
TABLES = """
CREATE TABLE log AS FROM read_json('{log}', columns = {{date: 'BIGINT', search_id: 'TEXT',
    query: 'TEXT', uid: 'TEXT', serp: 'TEXT[]', trackId: 'TEXT'}});
CREATE TABLE pages AS
    SELECT search_id, strftime(make_timestamp(date * 1000000), '%xT%XZ') AS time, query, uid, serp,
        coalesce(clicked, []) AS clicked
    FROM log LEFT JOIN (
        SELECT split_part(trackId, '-', 1) AS search_id,
            list(split_part(trackId, '-', 2)) AS clicked
        FROM log GROUP BY ALL) USING (search_id)
    WHERE query IS NOT NULL ORDER BY date, search_id;
CREATE TABLE results AS SELECT * REPLACE (list_contains(clicked, doc)::INT AS clicked) FROM (
    SELECT * EXCLUDE serp, unnest(serp) AS doc, generate_subscripts(serp, 1) AS rank FROM pages);
CREATE VIEW queries AS SELECT search_id AS query_id, uid AS client_id, time AS timestamp,
    query AS user_query, serp AS query_response_hit_ids FROM pages;
CREATE MACRO events(name, least) AS TABLE
    SELECT name AS action_name, search_id AS query_id, uid AS client_id, time AS timestamp,
        {{object: {{object_id: doc}}, position: {{ordinal: rank}}}} AS event_attributes
    FROM results WHERE clicked >= least;
"""
FILES = {
    "results.csv": "FROM results",
    "results.parquet": "FROM results",
    "searches.parquet": "FROM pages",
    "ubi-hits/queries.jsonl": "FROM queries",
    "ubi-hits/clicks.jsonl": "FROM events('click', 1)",
    "ubi-impressions/queries.jsonl": "SELECT * EXCLUDE query_response_hit_ids FROM queries",
    "ubi-impressions/clicks.jsonl": "FROM events('click', 1)",
    "ubi-impressions/shown.jsonl": "FROM events('impression', 0)",
}
COMMON = "search_id: search_id, time: time, query: query, user: uid, clicked: clicked"
MAPPINGS = {"results": "doc_id: doc, rank: rank", "searches": "ranking: serp"}


def write_shapes(log: Path, folder: Path) -> None:
    """In a process of its own, whose memory is not counted for the later ones."""
    script = TABLES.format(log=log)
    for name, rows in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        script += f"COPY ({rows}) TO '{folder / name}';"
    measure([sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", script])
    for section, keys in MAPPINGS.items():
        (folder / f"{section}.yaml").write_text(f"{section}: {{{COMMON}, {keys}}}\n")


def benchmark(log: Path, folder: Path) -> None:
    write_shapes(log, folder)
    measure([CLI, "import", "--help"])  # fills Python's bytecode cache
    unit = float(measure([sys.executable, "-c", YARDSTICK, log], repeats=3).output)
    print(f"A yardstick is {unit:.2f} CPU s.\n{'':<20}   CPU s  peak MB  yardsticks")
    shapes = dict.fromkeys(folder / Path(name).parts[0] for name in FILES)
    for number, path in enumerate([log, *shapes]):
        parser = "longeval" if path == log else path.with_suffix(".yaml") if path.suffix else "ubi"
        url = f"sqlite:///{folder}/{number}.sqlite3"
        cost = measure([CLI, "import", path, "--parser", parser, "--strict", "--database-url", url])
        print(f"{path.name:<20}{cost.cpu:8.1f}{cost.megabytes:9.0f}{cost.cpu / unit:12.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[log_options()])
    parser.set_defaults(searches=300_000)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark(simulated_log(parser.parse_args(), Path(scratch))[0], Path(scratch))


if __name__ == "__main__":
    main()
