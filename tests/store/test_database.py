import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from longeval_cli.store import log, tables


def test_the_migrations_build_the_declared_schema(db):
    context = MigrationContext.configure(db.connection)
    assert compare_metadata(context, tables.metadata) == []
    assert context.get_current_revision() == tables.REVISION


def test_a_failed_transaction_leaves_nothing(db):
    with pytest.raises(KeyboardInterrupt), db.writing():
        log.note_change(db)
        raise KeyboardInterrupt
    assert log.revision(db) == 0


def test_a_missing_folder_is_made(cli, tmp_path):
    cli("init-db", "--database-url", "sqlite+pysqlite:///a/b/c.sqlite3")
    assert (tmp_path / "a/b/c.sqlite3").stat().st_mode & 0o777 == 0o600


def test_status_makes_no_database(cli, tmp_path):
    assert "no database" in cli("database-status", status=1).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@/x?host={folder}",
        "postgresql://me@/x?host={folder}&password=hunter2",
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
