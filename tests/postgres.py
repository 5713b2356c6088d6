"""A throwaway PostgreSQL server, which listens on a Unix socket only."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from longeval_cli.store.database import open_database

_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
_SETTINGS = "-c listen_addresses= -c fsync=off -c full_page_writes=off -c autovacuum=off"
# Like most real servers, it does not sort text by bytes.
_LOCALE = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en")


def programs():
    """The folder of initdb and pg_ctl. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


def missing():
    if not find_spec("psycopg"):
        return "needs: psycopg is not here"
    return None if programs() else "program: PostgreSQL's initdb is not here"


class Server:
    def __init__(self, folder, admin):
        self._folder, self._admin, self._numbers = folder, admin, count()
        admin.execute("CREATE DATABASE prepared")
        with open_database(self._url("prepared")):
            pass

    def _url(self, name):
        return f"postgresql://tester@/{name}?host={self._folder}&port=5432"

    @contextmanager
    def database(self, *, empty=False):
        """The URL of a new database, which has the tables unless `empty`."""
        name = f"test{next(self._numbers)}"
        self._admin.execute(
            f"CREATE DATABASE {name} TEMPLATE {'template1' if empty else 'prepared'}"
        )
        try:
            yield self._url(name)
        finally:
            self._admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def limit_files(self, size):
        """From the next connection on, no file of the server can grow past `size` bytes."""
        server = Path(self._folder, "data/postmaster.pid").read_text().split()[0]
        subprocess.run(["prlimit", f"--pid={server}", f"--fsize={size}:"], user=_USER, check=True)


@contextmanager
def server():
    import psycopg

    def run(program, *arguments):
        command = [programs() / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=folder, user=_USER, check=True, stdout=subprocess.DEVNULL)

    # Not below pytest's folder: `nobody` cannot enter that, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="longeval-pg-", dir="/tmp") as folder:
        if _USER:
            shutil.chown(folder, _USER)
        run("initdb", "--username=tester", "--auth=trust", "--no-sync", "--wal-segsize=1", *_LOCALE)
        run("pg_ctl", "start", "--log=log", f"--options=-k {folder} -p 5432 {_SETTINGS}")
        try:
            address = {"host": folder, "port": 5432, "user": "tester", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True) as admin:
                yield Server(folder, admin)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
