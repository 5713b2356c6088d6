"""What all tests share: markers for optional things, seeded properties, and the command line."""

import os
import shutil
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count

import engines
import postgres
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from support import SHARED

from longeval_cli.cli import main
from longeval_cli.store.database import open_database

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_AVAILABLE = {
    "needs": find_spec,
    "program": shutil.which,
    "shared": lambda path: (SHARED / path).exists(),  # last: only this may be missing in CI
}


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    for item in items:
        if {"opensearch", "solr"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("servers"))
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("spark"))


def pytest_runtest_setup(item):
    for marker, available in _AVAILABLE.items():
        for mark in item.iter_markers(marker):
            for name in mark.args:
                if not available(name):
                    pytest.skip(f"{marker}: {name} is not here")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and "shared: " not in report.longrepr[-1]:
        report.outcome = "failed"
        report.longrepr = f"CI must run every test. {report.longrepr[-1]}"
    return report


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LONGEVAL_DATABASE_URL", raising=False)

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(
            main, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def postgres_server():
    if reason := postgres.missing():
        pytest.skip(reason)
    with postgres.server() as server:
        yield server


@pytest.fixture(scope="session")
def opensearch():
    if not engines.OPENSEARCH.is_dir():
        pytest.skip(f"program: OpenSearch is not in {engines.OPENSEARCH}; .ci/run installs it")
    with engines.opensearch() as server:
        yield server


@pytest.fixture(scope="session")
def solr():
    if not engines.SOLR.is_dir():
        pytest.skip(f"program: Solr is not in {engines.SOLR}; .ci/run installs it")
    with engines.solr() as server:
        yield server


@pytest.fixture(scope="session")
def spark():
    """One small session for all tests, as starting Java takes longer than most of them."""
    if not (find_spec("pyspark") and shutil.which("java")):
        pytest.skip("needs: pyspark and java")
    with engines.spark() as session:
        yield session


@pytest.fixture(params=["duckdb", pytest.param("spark", marks=pytest.mark.xdist_group("spark"))])
def engine(request):
    """Each engine in turn, with no tables."""
    if request.param == "spark":
        request.getfixturevalue("spark")
        from longeval_cli.engine.spark import open_spark as open_engine
    else:
        from longeval_cli.engine.duck import open_duckdb as open_engine
    with open_engine() as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    """Makes databases of each kind in turn, and gives their URLs."""
    if request.param == "sqlite":
        files = (tmp_path / f"longeval{n or ''}.sqlite3" for n in count())
        yield lambda empty=False: f"sqlite:///{next(files)}"
        return
    server = request.getfixturevalue("postgres_server")
    with ExitStack() as stack:
        yield lambda empty=False: stack.enter_context(server.database(empty=empty))


@pytest.fixture
def db_url(new_database):
    return new_database()


@pytest.fixture
def db(db_url):
    with open_database(db_url) as database:
        yield database


@pytest.fixture
def tool(cli, db_url, monkeypatch):
    """`cli`, on the test's database."""
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", db_url)
    return cli
