"""A build accounts for its log, and keeps forgotten users out of every folder."""

from pathlib import Path

import pytest
from support import MARCH, click, search, write_log

from longeval_cli.logs.activity import Activity, takeover

DAY = 86400


def log(days=range(4)):
    """25 searches a day, each with a click."""
    times = [MARCH + day * DAY + 60 * n for day in days for n in range(25)]
    return [
        record
        for n, time in enumerate(times)
        for record in (
            search(f"s{n}", "lamp", [1, 2], time, f"u{n}"),
            click(f"s{n}", 1, time + 5) | {"type": "click"},
        )
    ]


def build(tool, records, setting="", output="out", status=0):
    write_log("log.jsonl", records)
    write_log("docs.jsonl", [{"id": str(doc), "title": "lamp"} for doc in (1, 2)])
    Path("f.yaml").write_text("snapshot: m\nfrom: 2025-03-01\nto: 2025-04-01\nclick_types: click\n")
    Path("c.yaml").write_text(
        "logs: log.jsonl\nsource: docs.jsonl\nsnapshots: f.yaml\nbaselines: []\n"
        f"labels: {{discretizer: any-click}}\n{setting}"
    )
    return tool("build", "c.yaml", "--output", output, status=status).stderr


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"date": "last week"}, "50 of 200 lines were rejected"),
        ({"trackId": "s1-9"}, "search 's1' has not shown '9'"),
        ({"trackId": "x-1"}, "100 clicks (50 on a shown result, 0 on none, 50 without a search)"),
        ({"type": "tap"}, "from 2025-03-03 on, the type 'tap' takes the place of 'click'"),
    ],
)
def test_a_loss_stops_every_build_until_it_is_allowed(tool, change, said):
    records = [r | change if n >= 100 and "trackId" in r else r for n, r in enumerate(log())]
    for _ in range(2):
        message = build(tool, records, status=1)
        assert said in message
    assert not Path("out/release/m").exists()
    build(tool, records, message.splitlines()[-1].strip())


def test_a_whole_log_gets_its_line_and_its_empty_days(tool):
    said = build(tool, log([0, 2]))
    assert "m: 100 lines, 0 rejected; 50 searches; 50 clicks (50 on a shown result, 0 on" in said
    assert "no search on 2025-03-02, 2025-03-04 to 2025-03-31." in said


def test_a_type_may_take_over_between_snapshots_and_a_new_one_beside_it_does_not():
    earlier = Activity({1: 100}, {"click": {1: 50}, "save": {1: 9}})
    renamed = Activity({2: 100}, {"tap": {2: 50}, "save": {2: 9}})
    assert takeover(renamed, earlier, ["click", "save"]) == ("click", "tap", 2)
    assert not takeover(renamed, earlier, ["click", "tap"])
    assert not takeover(
        Activity({2: 100}, {"click": {2: 45}, "hover": {2: 900}}), earlier, ["click"]
    )


@pytest.mark.parametrize("place", [(), ("--output", "out")])
def test_a_forgotten_user_stays_out_of_another_folder(tool, monkeypatch, place):
    monkeypatch.delenv("LONGEVAL_DATABASE_URL", raising=False)
    assert "25 searches" in build(tool, log([0]))
    tool("forget-user", "u3", "--collection", "c.yaml", *place)
    assert "24 searches; 24 clicks" in build(tool, log([0]), output="other")
