"""Imports that are killed, cut short, out of space, or run side by side."""

import gzip
import random
import signal
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path

import processes
import pyarrow as pa
import pytest
import sqlalchemy as sa
from support import MARCH, click, search, stored_log, write_filter, write_log

from longeval_cli.store import database, log
from longeval_cli.store.database import open_database


def records(first, last):
    """Searches and clicks. Where two ranges overlap, some searches reuse an id."""
    for n in range(first, last):
        earlier = first * (n % 7 == 0)
        yield search(f"s{n}", f"Query {n % 50 + earlier}", [n, n + 1], MARCH + n - earlier)
        yield click(f"s{n}", n, MARCH + n + 5)


def importing(url, *paths):
    return ("import", *paths, "--parser", "longeval", "--database-url", url)


def state(url):
    with open_database(url) as db:
        return stored_log(db), log.unfinished(db)


@pytest.fixture
def logs(cli):
    return write_log("a.jsonl", records(0, 300)), write_log("b.jsonl", records(200, 500))


@pytest.fixture
def expected(cli, logs):
    """Both logs, imported undisturbed into SQLite."""
    cli(*importing("sqlite:///expected", *logs))
    result = state("sqlite:///expected")
    # The 14 multiples of 7 that both logs have are other searches in the second.
    assert (len(result[0]["searches"]), len(result[0]["interactions"])) == (514, 500)
    return result


def test_kills_between_statements_are_mended_by_the_same_command(cli, new_database, logs, expected):
    seeded, statement, refusals = random.Random(4), 0, 0
    while True:
        url = new_database()
        cli(*importing(url, logs[0]))
        before = state(url)[0]
        command = importing(url, logs[1])
        status = processes.status(
            processes.start(*command, said="said", killed_at_statement=statement)
        )
        if status == 0:
            break
        assert status == -signal.SIGKILL, Path("said").read_text()
        stored, unfinished = state(url)
        assert stored in (before, expected[0])
        if unfinished:
            refusals += 1
            refusal = cli("classify", "--filter", write_filter(), "--database-url", url, status=1)
            assert "b.jsonl" in refusal.stderr
        cli(*command)
        assert state(url) == expected
        statement += seeded.randint(1, 24)
    assert refusals


def test_kills_at_random_moments_are_mended_by_the_same_command(cli, new_database):
    path = write_log("log.jsonl", records(0, 6000))
    undisturbed = new_database(empty=True)
    process = processes.start(*importing(undisturbed, path), said="said")
    began = time.monotonic()
    assert processes.status(process) == 0
    duration = time.monotonic() - began
    seeded, statuses = random.Random(4), []
    for _ in range(3):
        url = new_database(empty=True)
        for _ in range(2):  # the second kill may hit the recovery from the first
            process = processes.start(*importing(url, path), said="said")
            process.join(seeded.uniform(0, duration))
            process.kill()
            statuses.append(processes.status(process))
        cli(*importing(url, path))
        assert state(url) == state(undisturbed)
    assert -signal.SIGKILL in statuses


def packed(path, suffix):
    if suffix.startswith(".tar"):
        with tarfile.open("whole", "w:gz" if suffix == ".tar.gz" else "w") as archive:
            archive.add(path)
        return Path("whole").read_bytes()
    content = path.read_bytes()
    return gzip.compress(content) if suffix == ".gz" else pa.compress(content, "zstd", True)


@pytest.mark.parametrize("suffix", [".gz", ".zst", ".tar", ".tar.gz"])
def test_a_cut_archive_is_an_error_and_loses_nothing(cli, db_url, logs, expected, suffix):
    cli(*importing(db_url, logs[0]))
    whole, archive = packed(logs[1], suffix), Path(f"b.jsonl{suffix}")
    for size in (0, 9, len(whole) // 2, *([] if suffix == ".tar" else [len(whole) - 1])):
        archive.write_bytes(whole[:size])
        assert archive.name in cli(*importing(db_url, archive), status=1).stderr
        stored, unfinished = state(db_url)
        assert {row[0] for row in stored["searches"]} >= {f"s{n}" for n in range(300)}
        assert unfinished
    archive.write_bytes(whole)
    cli(*importing(db_url, archive))
    assert state(db_url) == expected


@pytest.mark.parametrize(
    "header",
    [
        {"GNU.sparse.size": "0,5"},
        {"GNU.sparse.map": "x"},
        {"GNU.sparse.size": "9" * 15},  # endless zeros
        {"size": "-512"},
    ],
    ids=str,
)
def test_an_archive_with_an_absurd_header_is_an_error(cli, logs, header):
    with tarfile.open("log.tar", "w") as archive:
        member = archive.gettarinfo(logs[0])
        member.pax_headers = header
        with open(logs[0], "rb") as content:
            archive.addfile(member, content)
    assert "log.tar cannot be read" in cli(*importing("sqlite://", "log.tar"), status=1).stderr


@pytest.mark.program("prlimit")
def test_a_full_disk_is_an_error_and_loses_nothing(cli, db_url, logs, request):
    cli(*importing(db_url, logs[0]))
    before = state(db_url)[0]
    noise = random.Random(4).randbytes  # which does not compress
    wide = (search(f"t{n}", "q", [noise(200).hex() for _ in range(5)]) for n in range(2000))
    path, address = write_log("wide.jsonl", wide), sa.make_url(db_url)
    with ExitStack() as stack:
        if address.get_backend_name() == "sqlite":
            size = Path(address.database).stat().st_size + 2**16
        else:
            size, server = None, request.getfixturevalue("postgres_server")
            server.limit_files(3 * 2**19)  # a segment of its write-ahead log still fits
            stack.callback(server.limit_files, "unlimited")
        process = processes.start(*importing(db_url, path), said="said", file_size=size)
        assert processes.status(process) == 1
    assert "Free some space" in Path("said").read_text()
    assert state(db_url)[0] == before
    cli(*importing(db_url, path))
    stored, unfinished = state(db_url)
    assert (len(stored["searches"]), unfinished) == (2300, set())


@pytest.mark.parametrize("shares", [([0], [1]), ([0, 1], [0, 1], [1, 0])], ids=["own", "same"])
def test_imports_at_once_into_a_new_database_all_succeed(new_database, logs, expected, shares):
    url = new_database(empty=True)
    running = [
        processes.start(*importing(url, *(logs[n] for n in share)), said=f"said{number}")
        for number, share in enumerate(shares)
    ]
    for number, status in enumerate([processes.status(process) for process in running]):
        assert status == 0, Path(f"said{number}").read_text()
    assert state(url) == expected


def test_an_import_that_waits_too_long_is_told_so(cli, db, db_url, logs, expected, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 1)
    with db.writing():
        assert "Wait until it ends" in cli(*importing(db_url, *logs), status=1).stderr
    cli(*importing(db_url, *logs))
    assert state(db_url) == expected


def test_a_file_name_that_is_not_utf_8_is_imported(cli, db_url, logs, expected):
    cli(*importing(db_url, logs[0], logs[1].rename("caf\udce9.jsonl")))
    bad = write_log("b\udce9d.jsonl", [*records(0, 1), {}])
    cli(*importing(db_url, bad), "--rejects", "rejects.tsv")
    assert "xe9d.jsonl" in Path("rejects.tsv").read_text()
    assert state(db_url) == expected
