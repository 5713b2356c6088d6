"""The peer of `logs.py`, on one thread: plain_sql.py LOG FILTER DATABASE

It stores a simulated log in a DuckDB file, applies the rules of `simulate.py`'s filter, and counts
what a summary holds. It checks no record, folds only letter case and spaces in a query, looks for
no personal data, and fits no model. It prints the queries, searches and clicks that are left.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import yaml

SCRIPT = r"""
CREATE TEMP TABLE lines AS SELECT * FROM read_ndjson(getvariable('log'), columns = {
    search_id: 'TEXT', date: 'INT8', uid: 'TEXT', query: 'TEXT', serp: 'TEXT[]',
    trackId: 'TEXT', type: 'TEXT'});
CREATE TABLE searches AS SELECT search_id, date, uid, query, serp FROM lines
    WHERE rowid IN (
        SELECT arg_min(rowid, date) FROM lines WHERE search_id IS NOT NULL GROUP BY search_id);
CREATE TABLE events AS
    SELECT DISTINCT string_split(trackId, '-') AS ids, lower(type) AS type, date
    FROM lines WHERE trackId IS NOT NULL;
DROP TABLE lines;
CHECKPOINT;

CREATE TEMP TABLE period AS SELECT rowid AS search, search_id, date, uid, query FROM searches
    WHERE date BETWEEN getvariable('start') AND getvariable('end') - 1;
CREATE TEMP TABLE forms AS
    SELECT query, dense_rank() OVER (ORDER BY form) AS topic,
        first(query) OVER (PARTITION BY form ORDER BY since) AS text
    FROM (SELECT query, min(date) AS since, lower(trim(regexp_replace(query, '\s+', ' ', 'g'))) form
        FROM period GROUP BY query);
CREATE TEMP TABLE human AS SELECT search, search_id, date, uid, topic
    FROM period JOIN forms USING (query)
    WHERE NOT regexp_matches(text, '\b(AND|OR|NOT)\b') AND NOT EXISTS (
        SELECT 1 FROM (
            SELECT uid AS who, date - lag(date, 9) OVER (PARTITION BY uid ORDER BY date) AS span
            FROM period WHERE uid IN (SELECT uid FROM period GROUP BY uid HAVING count(*) > 9))
        WHERE who = uid AND span <= 60);
CREATE TEMP TABLE hits AS
    SELECT search, any_value(topic) AS topic, list(DISTINCT list_position(serp, ids[2])) AS places
    FROM events JOIN human ON human.search_id = ids[1] JOIN searches ON searches.rowid = search
    WHERE list_contains(getvariable('types'), type) AND events.date <= human.date + 86400
        AND list_contains(serp, ids[2])
    GROUP BY search;
CREATE TABLE topics AS SELECT topic, count(*) AS searches, count(DISTINCT uid) AS users FROM human
    WHERE topic IN (SELECT topic FROM hits)
    GROUP BY topic HAVING greatest(users, 1) >= getvariable('min_users');

CREATE TEMP TABLE pages AS
    SELECT human.topic, human.date, hash(human.search_id) AS lot, serp, ifnull(places, []) AS places
    FROM human JOIN topics USING (topic) JOIN searches ON searches.rowid = search
    LEFT JOIN hits USING (search);
CREATE TABLE cells AS
    SELECT topic, doc, place, lot % 10 = 0 AS held_out,
        list_max([above FOR above IN places IF above < place]) AS last_click,
        count(*) AS impressions, sum(list_contains(places, place)::INT) AS clicks
    FROM (SELECT topic, lot, places, unnest(serp) AS doc, generate_subscripts(serp, 1) AS place
        FROM pages)
    GROUP BY ALL;
CREATE TABLE days AS
    SELECT topic, date // 86400 AS day, count(*) AS searches, sum(length(places)) AS clicks
    FROM pages GROUP BY topic, day;
CREATE TEMP TABLE surplus AS SELECT lot FROM (
        SELECT lot, rank() OVER (PARTITION BY topic ORDER BY lot) AS turn FROM pages
        WHERE topic IN (SELECT topic FROM topics WHERE searches > 2000))
    WHERE turn > 2000;
CREATE TABLE sample AS SELECT topic, lot, serp, places FROM pages ANTI JOIN surplus USING (lot);
SELECT count(DISTINCT topic), sum(searches), sum(clicks) FROM days
"""


def count(log: str, snapshot_filter: Path, database: str) -> tuple[int, ...]:
    rules = yaml.safe_load(snapshot_filter.read_text())
    start, end = (
        int(datetime.fromisoformat(str(rules[key])).replace(tzinfo=UTC).timestamp())
        for key in ("from", "to")
    )
    values = {"log": log, "start": start, "end": end, "types": rules["click_types"]}
    db = duckdb.connect(database, config={"threads": 1, "preserve_insertion_order": False})
    db.execute("SET enable_progress_bar = false")
    for name, value in (values | {"min_users": rules["privacy"]["min_users"]}).items():
        db.execute(f'SET VARIABLE "{name}" = ?', [value])
    return db.execute(SCRIPT).fetchall()[0]


if __name__ == "__main__":
    print(*count(sys.argv[1], Path(sys.argv[2]), sys.argv[3]))
