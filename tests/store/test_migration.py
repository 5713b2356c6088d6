"""Databases that 0.1.0 wrote: one of an imported log, and one of aggregates."""

import json
import signal
import tarfile
from contextlib import contextmanager
from pathlib import Path

import processes
import pyarrow as pa
import pytest
import sqlalchemy as sa
from alembic import command, config
from support import ROOT, selected, stored_log

from longeval_cli import open_database, stored_runs, stored_scores
from longeval_cli.store.database import Database

UNCHANGED = [
    "forgotten",
    "unfinished_imports",
    "training_runs",
    "document_versions",
    "document_fetches",
]


@contextmanager
def unmigrated(url):
    address = url.replace("postgresql:", "postgresql+psycopg:")
    with sa.create_engine(address, poolclass=sa.NullPool).begin() as connection:
        yield connection


def all_rows(url):
    with unmigrated(url) as connection:
        found = sa.MetaData()
        found.reflect(connection)
        return {
            name: sorted(map(tuple, connection.execute(table.select())), key=repr)
            for name, table in found.tables.items()
        }


@pytest.fixture
def old(cli, new_database):
    """Gives a copy of one of the databases. For PostgreSQL, its rows are copied."""
    with tarfile.open(ROOT / "tests/fixtures/0.1.0/databases.tar.gz") as archive:
        archive.extractall(filter="data")

    def copy(name):
        url = new_database(empty=True)
        if url.startswith("sqlite"):
            Path(sa.make_url(url).database).write_bytes(Path(f"{name}.sqlite3").read_bytes())
            return url
        with unmigrated(url) as connection:
            settings = config.Config(attributes={"database": Database(connection, name)})
            settings.set_main_option("script_location", str(ROOT / "migrations"))
            command.upgrade(settings, "0001")
            for table_name, rows in all_rows(f"sqlite:///{name}.sqlite3").items():
                table = sa.Table(table_name, sa.MetaData(), autoload_with=connection)
                connection.execute(table.delete())
                if rows:
                    connection.execute(table.insert().values(rows))
        return url

    return copy


def test_an_imported_log_is_kept_with_all_that_was_made_of_it(cli, old, monkeypatch):
    url = old("imported")
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", url)
    before = all_rows(url)
    with open_database(url) as db:
        log = stored_log(db)
        (run,) = stored_runs(db)
        assert stored_scores(db, run.run) == Path("s.parquet").read_bytes()
    assert log["searches"] == sorted(before["searches"])
    assert log["interactions"] == sorted(before["interactions"])
    assert log["spellings"] == sorted((query, time) for *_, time, query in before["spellings"])
    after = all_rows(url)
    assert all(after[name] == before[name] != [] for name in UNCHANGED)

    assert "april.jsonl" in cli("train", "filter.yaml", "--output", "new.parquet", status=1).stderr
    cli("init-db", "--abandon-unfinished")
    assert selected(cli) == ["Cats"]  # with the verdicts that its plug-in gave
    again = json.loads(cli("import", "log.jsonl", "--parser", "longeval", "--json").stdout)
    assert again["searches"] == {"new": 0, "known": 12, "conflicts": 0, "forgotten": 1}


def test_stale_verdicts_stay_stale(cli, old, monkeypatch):
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", url := old("imported"))
    with unmigrated(url) as connection:
        connection.execute(sa.text("UPDATE log_state SET revision = revision + 1"))
    cli("init-db", "--abandon-unfinished")
    assert "stale" in cli("export", "queries", "filter.yaml", "--output", "q.tsv", status=1).stderr


def train_uncapped(cli):
    """0.1.0 aggregated all of a user's searches."""
    with open("filter.yaml", "a") as file:
        file.write("max_searches_per_user: null\n")
    cli("train", "filter.yaml", "--output", "new.parquet")


def test_aggregates_are_kept(cli, old, monkeypatch):
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", old("aggregated"))
    assert selected(cli) == ["Cats", "secret"]
    train_uncapped(cli)
    status = json.loads(cli("database-status", "--json").stdout)
    assert (status["aggregates"], status["counts"]["queries"]) == (["march"], 2)


def test_an_aggregate_loses_the_personal_data_that_was_overlooked(cli, old, monkeypatch):
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", url := old("aggregated"))
    owner = "summary/march/queries"
    (data,) = (row[2] for row in all_rows(url)["blobs"] if row[0] == owner)
    queries = pa.ipc.open_stream(data).read_all()
    texts = [text.replace("secret", "电话13812345678") for text in queries["query"].to_pylist()]
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), queries.schema) as writer:
        writer.write(queries.set_column(queries.column_names.index("query"), "query", [texts]))
    with unmigrated(url) as connection:
        update = sa.text("UPDATE blobs SET data = :data WHERE owner = :owner")
        connection.execute(update, {"data": sink.getvalue().to_pybytes(), "owner": owner})
    assert selected(cli) == ["Cats"]
    train_uncapped(cli)


def test_a_killed_migration_leaves_the_database_as_it_was(cli, old):
    url = old("imported")
    before, statement = all_rows(url), 10
    while status := processes.status(
        processes.start(
            "init-db", "--database-url", url, said="said", killed_at_statement=statement
        )
    ):
        assert status == -signal.SIGKILL, Path("said").read_text()
        if all_rows(url) != before:  # the kill came after the end
            break
        statement += 17
    assert statement > 60
    with open_database(url) as db:
        assert stored_log(db)["searches"] == sorted(before["searches"])
