"""`snapshots: {every: ...}` follows the log, so a monthly job needs no edit."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from small_site import edit, write_month, write_site
from support import MARCH, contents, search, write_log

from longeval_cli import open_snapshot
from longeval_cli.config.filters import Filter
from longeval_cli.pipeline import series
from longeval_cli.pipeline.collection import load_collection
from longeval_cli.support.times import DAY, to_micros, to_text

LAST_DAYS = {"march": 30, "april": 60, "may": 91}  # after the first of March


def complete(month):
    write_month(month)
    last = search(f"last{month}", "owls", [4], MARCH + LAST_DAYS[month] * 86400, "di")
    write_log(f"logs/{month}-end.jsonl", [last])


@pytest.fixture
def build(cli):
    write_site("march")
    complete("march")
    lines = Path("march.yaml").read_text().splitlines()
    rules = [line for line in lines if not line.startswith(("snapshot", "from", "to"))]
    Path("rules.yaml").write_text("\n".join(rules))
    edit("c.yaml", "[march.yaml]", "{every: P1M, from: 2025-03-01, filter: rules.yaml}")

    def run(*more, to="out", status=0):
        result = cli("build", "c.yaml", "--output", to, "--json", *more, status=status)
        if status:
            return result.stderr
        return {s["snapshot"]: s["published"] for s in json.loads(result.stdout)["snapshots"]}

    return run


def test_a_month_joins_once_the_log_reaches_its_last_day(build):
    write_month("april")
    assert build() == {"2025-03": False}
    complete("april")
    assert list(build()) == ["2025-03", "2025-04"]
    for name, month in (("march", "2025-03"), ("april", "2025-04")):
        edit(f"{name}.yaml", f"snapshot: {name}", f"snapshot: {month}")
    edit("c.yaml", "{every: P1M, from: 2025-03-01, filter: rules.yaml}", "[march.yaml, april.yaml]")
    build(to="listed")
    assert contents("out/release") == contents("listed/release")


def test_a_monthly_job_publishes_withholds_and_rotates_without_an_edit(build, cli):
    edit("c.yaml", "baselines", "withhold_qrels: secret\nwithhold_snapshots: 2025-05\nbaselines")
    for month in LAST_DAYS:
        complete(month)
        build()
        cli("publish", "c.yaml", "--output", "out")
        for log in Path("logs").iterdir():
            log.unlink()
    assert build() == {"2025-03": True, "2025-04": True, "2025-05": True}
    withheld = [open_snapshot(f"out/release/2025-0{n}").is_withheld for n in (3, 4, 5)]
    assert withheld == [False, False, True]
    assert [path.name for path in Path("secret").iterdir()] == ["2025-05"]


def test_a_forgotten_user_is_revised_out_of_their_month(build, cli):
    complete("april")
    build()
    cli("publish", "c.yaml", "--output", "out")
    said = cli("forget-user", "ann", "--output", "out").output
    assert "2025-03" in said and "2025-04" not in said
    cli("revise", "c.yaml", "2025-03", "--output", "out", "--reason", "A user asked")
    sealed = json.loads(cli("publish", "c.yaml", "--output", "out", "--json").stdout)["sealed"]
    old, new = (open_snapshot(f"out/release/{name}") for name in ("2025-03", *sealed))
    assert new.manifest["funnel"][0]["searches"] == old.manifest["funnel"][0]["searches"] - 1


def test_a_month_without_a_log_stops_the_build_until_it_is_skipped(build):
    complete("may")
    assert "skip: [2025-04]" in build(status=1)
    edit("c.yaml", "filter:", "skip: [2025-04], filter:")
    assert list(build()) == ["2025-03", "2025-05"]


def test_published_dates_can_follow_the_period(build):
    edit("c.yaml", "filter:", "published: true, filter:")
    april = load_collection(Path("c.yaml")).snapshots[1]
    assert [*map(to_text, (april.published_from, april.published_to))] == [
        "2025-04-01",
        "2025-05-01",
    ]


def test_a_search_from_the_future_completes_nothing(build):
    write_month("april")
    write_log("logs/wrong.jsonl", [search("x", "owls", [4], 4_000_000_000, "di")])
    assert list(build()) == ["2025-03"]


def test_a_period_is_not_complete_on_its_last_day(monkeypatch):
    start, last = to_micros("2025-03-01"), to_micros("2025-03-31")
    march = list(series.periods(Filter(), "P1M", start, last + DAY))
    monkeypatch.setattr(series, "now", lambda: to_micros(datetime(2025, 3, 31, 12, tzinfo=UTC)))
    assert series.completed(march, [last // DAY]) == ()
    monkeypatch.setattr(series, "now", lambda: last + DAY)
    assert series.completed(march, [last // DAY]) == tuple(march)


@pytest.mark.parametrize(
    ("every", "start", "names"),
    [
        ("P3M", "2024-10-01", ["2024-10", "2025-01"]),
        ("P2W", "2025-03-03", ["2025-03-03", "2025-03-17"]),
        ("P1M", "2025-01-31", ["2025-01-31", "2025-02-28"]),
    ],
)
def test_names_and_dates(every, start, names):
    found = list(series.periods(Filter(), every, to_micros(start), to_micros("2025-04-01")))
    assert [each.snapshot for each in found] == names
    assert (to_text(found[0].start), found[0].end) == (start, found[1].start)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("P1M", "monthly", "not a period"),
        ("P1M", "P1Y", "completed no period"),
        ("2025-03-01", "01/03/2025", "not a date"),
        ("rules.yaml", "march.yaml", "Remove its `snapshot`"),
        ("filter:", "to: 2025-03-15, filter:", "at least one period"),
        ("filter:", "skip: march, filter:", "no snapshot 'march'"),
        ("logs: logs", "logs: logs\nencoding: klingon", "no known `encoding`"),
    ],
)
def test_slips_are_named(build, old, new, message):
    edit("c.yaml", old, new)
    assert message in build(status=1)


def test_a_changed_encoding_imports_the_logs_again(build):
    log = Path("logs/march.jsonl")
    log.write_bytes(log.read_bytes().replace(b"cats", "café".encode("cp1252")))
    Path("review.csv").write_text("query,manual_label\ndogs,keep\n")
    assert "encoding" in build(status=1)
    settings = Path("c.yaml").read_text()
    for encoding, text in (("cp1252", "café"), ("cp1251", "cafй")):
        Path("c.yaml").write_text(f"{settings}encoding: {encoding}\n")
        build()
        assert text in open_snapshot("out/release/2025-03").queries.values()


def test_spark_finds_the_same_months(build, spark):
    complete("april")
    write_month("may")
    assert build("--spark-master", "local[1]", to="spark") == build()
    assert contents("spark/release") == contents("out/release")
    assert list(build("--spark-master", "local[1]", to="spark")) == ["2025-03", "2025-04"]
