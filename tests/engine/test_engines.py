"""Both engines do what the protocol says, and read a step in the same way."""

import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from longeval_cli import LongevalError
from longeval_cli.engine.contract import Step
from longeval_cli.engine.duck import open_duckdb

PAGES = pa.table({"id": [1, 2, 3], "docs": [["x", "", "y", "x"], [], ["y"]]})


def rows(engine, sql, **parameters):
    return sorted(tuple(row.values()) for row in engine.fetch(sql, parameters).to_pylist())


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (
            "SELECT id, generate_subscripts(docs, 1) - 1 AS place, unnest(docs) AS doc FROM pages",
            [(1, 0, "x"), (1, 1, ""), (1, 2, "y"), (1, 3, "x"), (3, 0, "y")],
        ),
        ("SELECT id, list_position(docs, 'y') AS p FROM pages", [(1, 3), (2, None), (3, 1)]),
        (
            "SELECT id, docs[1] AS a, docs[id + 2] AS b FROM pages",
            [(1, "x", "y"), (2, None, None), (3, "y", None)],
        ),
        ("SELECT list(id ORDER BY array_length(docs), id) AS ids FROM pages", [([2, 3, 1],)]),
    ],
)
def test_places_in_lists_count_from_one(engine, sql, expected):
    engine.table("pages", PAGES)
    assert rows(engine, sql) == expected


@pytest.mark.needs("sqlglot")
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM pages, unnest(docs) WITH ORDINALITY AS u(doc, place)",
        "SELECT list_transform(docs, lambda doc, place: place) FROM pages",
        "SELECT list(id ORDER BY id DESC) FROM pages",
    ],
)
def test_what_spark_would_read_otherwise_is_not_translated(sql):
    from sqlglot import UnsupportedError

    from longeval_cli.engine.spark import translate

    with pytest.raises(UnsupportedError):
        translate(sql)


def test_rows_get_unique_numbers(engine):
    engine.table("pages", PAGES)
    sql = "SELECT row_number() OVER () AS n, id FROM pages WHERE id > 1 GROUP BY id"
    engine.run(Step("numbered", sql), keep=True)
    assert rows(engine, "SELECT count(DISTINCT n) AS n, min(id) AS id FROM numbered") == [(2, 2)]


def test_a_parameter_is_data_and_belongs_to_its_step(engine):
    text = "'); DROP TABLE pages; -- \\ $text :text ${env:HOME} {0}"
    for name, value in (("first", text), ("second", "other")):
        engine.run(Step(name, "SELECT $text AS text"), {"text": value})
    both = "SELECT text FROM first UNION ALL SELECT text FROM second"
    assert rows(engine, both) == [(text,), ("other",)]
    assert rows(engine, f"FROM ({both}) WHERE list_contains($only, text)", only=[text]) == [(text,)]


def test_what_is_kept_outlasts_its_source(engine, tmp_path):
    def doubled(batch):
        return pa.table({"unused": batch["id"], "twice": pc.multiply(batch["id"], 2)})

    pq.write_table(PAGES, tmp_path / "pages.parquet")
    engine.table("pages", [tmp_path / "pages.parquet"])
    engine.run(Step("odd", "SELECT id FROM pages WHERE id % 2 = 1"), keep=True)
    schema = pa.schema([("twice", pa.int32())])
    engine.map("doubled", "SELECT id FROM odd", doubled, schema)
    engine.map("nothing", "SELECT id FROM odd WHERE id > 9", doubled, schema)
    engine.drop("pages", "odd")
    (tmp_path / "pages.parquet").unlink()
    assert rows(engine, "SELECT twice FROM doubled") == [(2,), (6,)]
    assert list(engine.batches("SELECT twice FROM nothing")) == []


def test_a_session_of_the_user_is_left_as_it_was(spark):
    from longeval_cli.engine.spark import open_spark

    spark.range(7).createOrReplaceTempView("pages")
    with open_spark() as engine:
        engine.table("pages", PAGES)
        engine.run(Step("kept", "SELECT id + 1 AS id FROM pages"), keep=True)
    assert [view.tableName for view in spark.sql("SHOW TABLES").collect()] == ["pages"]
    assert spark.sparkContext._jsc.getPersistentRDDs().isEmpty()
    assert spark.table("pages").count() == 7


def test_duckdb_loads_no_extension():
    with open_duckdb() as engine, pytest.raises(duckdb.CatalogException, match="inet extension"):
        engine.fetch("SELECT html_escape('a')")


def test_duckdb_spills_to_a_private_folder_that_it_removes():
    with open_duckdb(threads=1, memory="30MB") as engine:
        engine.run(Step("many", "SELECT md5(n::text) AS id FROM range(1500000) r(n)"), keep=True)
        assert any(path.is_file() for path in engine.folder.rglob("*"))
        assert engine.folder.stat().st_mode & 0o077 == 0
    assert not engine.folder.exists()


def test_a_lack_of_memory_is_an_expected_failure():
    with pytest.raises(LongevalError, match="DuckDB stopped"), open_duckdb(memory="5MB") as engine:
        engine.fetch("SELECT list(n) FROM range(9000000) r(n)")


def test_the_folder_of_a_killed_process_is_removed_and_that_of_a_live_one_is_not():
    script = """if True:
        from longeval_cli.engine.duck import open_duckdb
        with open_duckdb() as engine:
            print(engine.folder, flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        folder = Path(other.stdout.readline().strip())
        with open_duckdb():
            assert folder.is_dir()
        other.kill()
    with open_duckdb():
        assert not folder.exists()
