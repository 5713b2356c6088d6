import os
import signal
from threading import Timer
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from longeval_cli.store import bulk, log, tables
from longeval_cli.store.database import open_database


def test_the_migrations_build_the_declared_schema(db):
    context = MigrationContext.configure(db.connection)
    assert compare_metadata(context, tables.metadata) == []
    assert context.get_current_revision() == tables.REVISION


def test_a_failed_transaction_leaves_nothing(db):
    with pytest.raises(KeyboardInterrupt), db.writing():
        log.mark_unfinished(db, [("log", "searches")])
        raise KeyboardInterrupt
    assert not log.unfinished(db)


def test_a_missing_folder_is_made(cli, tmp_path):
    cli("init-db", "--database-url", "sqlite+pysqlite:///a/b/c.sqlite3")
    assert (tmp_path / "a/b/c.sqlite3").stat().st_mode & 0o777 == 0o600


def test_status_makes_no_database(cli, tmp_path):
    assert "no database" in cli("database-status", status=1).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.needs("psycopg")
@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@/x?host={folder}",
        "postgresql://me@/x?host={folder}&password=hunter2",
        "postgresql://me:a@hunter2@/x?host={folder}",
        "postgres://me:hunter2@/x?host={folder}&nonsense=1",
        "mysql://me:hunter2@/x",
        "hunter2",
    ],
)
def test_a_password_is_never_shown(cli, tmp_path, url):
    output = cli("init-db", "--database-url", url.format(folder=tmp_path), status=1).output
    assert "Error" in output and "hunter2" not in output


def test_another_file_is_left_alone(cli, tmp_path):
    (tmp_path / "notes").write_text("not a database, " * 100)
    assert "not a database" in cli("init-db", "--database-url", "sqlite:///notes", status=1).stderr
    assert (tmp_path / "notes").read_text() == "not a database, " * 100


def test_a_newer_schema_is_refused(tool, db):
    db.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer longeval-cli" in tool("init-db", status=1).stderr


def test_tables_of_another_program_are_left_alone(cli, db, db_url):
    db.execute("DROP TABLE alembic_version")
    assert "another program" in cli("init-db", "--database-url", db_url, status=1).stderr


def test_a_socket_may_be_named_as_in_libpq(cli, postgres_server):
    with postgres_server.database(empty=True) as url:
        parts = sa.make_url(url)
        folder = quote(parts.query["host"], safe="")
        cli("init-db", "--database-url", f"postgres://tester@{folder}:5432/{parts.database}")
        cli("database-status", "--database-url", url)


def test_values_come_back_as_they_went_in_and_sort_by_bytes(db):
    texts = ["", "\\N", "\\.", "a\tb\r\nc", '"x",', "B", "a", "é", "😀", "%s :name", "NULL"]
    numbers = [None, 0.1 + 0.2, 1e-300, float("inf")]
    rows = [(1, text, text, numbers[n % 4], None) for n, text in enumerate(texts)]
    bulk.load(db, tables.verdicts, rows)
    found = bulk.read(db, sa.select(tables.verdicts).order_by(tables.verdicts.c.subject))
    assert [tuple(row.values()) for row in found.to_pylist()] == sorted(rows)


def test_ctrl_c_stops_a_long_statement_and_leaves_nothing(db_url, request):
    # A shell starts background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    endless = (
        "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 1000000000) "
        "SELECT count(*) FROM t"
    )
    with pytest.raises(KeyboardInterrupt), open_database(db_url) as db, db.writing():
        log.mark_unfinished(db, [("log", "searches")])
        Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        db.execute(endless)
    with open_database(db_url) as db, db.writing():
        assert not log.unfinished(db)
