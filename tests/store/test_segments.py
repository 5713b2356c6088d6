import pytest
from support import MARCH, click, search, stored_log, write_log

from longeval_cli import import_logs, load_parser
from longeval_cli.logs import merger
from longeval_cli.store import segments
from longeval_cli.support.errors import StaleError

DAY = 86400
APRIL = MARCH + 31 * DAY


@pytest.fixture
def add(db, tmp_path):
    return lambda *records: import_logs(
        db, [write_log(tmp_path / "log", records)], load_parser("longeval")
    )


def view(db, start=MARCH, end=APRIL):
    return segments.view(db, start * 10**6, end * 10**6)


def periods(db, kind):
    return [each.period for each in segments.catalogue(db, kind=kind)]


def test_a_digest_changes_only_with_its_own_days(db, add):
    add(search("a", "q", [1, 2]))
    march, week = view(db).digest, view(db, end=MARCH + 7 * DAY).digest
    add(search("a", "q", [1, 2]), search("b", "Q", [1], APRIL), click("b", 1), click("lost", 1))
    assert view(db).digest == march
    add(search("c", "q", [1], MARCH + 7 * DAY))
    assert view(db).digest != march
    assert view(db, end=MARCH + 7 * DAY).digest == week
    add(click("a", 1, APRIL + 5))
    assert view(db, end=MARCH + 7 * DAY).digest != week


def test_a_click_lies_in_the_month_of_its_search_and_follows_it(db, add):
    add(click("a", 1, APRIL + 5))
    assert periods(db, "interactions") == ["waiting"]
    add(search("a", "q", [1], APRIL))
    assert periods(db, "interactions") == ["2025-04"]
    assert [len(segments.from_parquet(part)) for part in view(db).parts("interactions")] == [0]
    add(search("a", "q", [1], APRIL - 1))
    assert periods(db, "interactions") == periods(db, "searches") == ["2025-03"]


def test_small_imports_are_joined_and_other_months_left_alone(db, add, monkeypatch):
    add(search("february", "q", [1], MARCH - 1))
    read, original = [], segments.read_rows
    monkeypatch.setattr(segments, "read_rows", lambda db, s: read.append(s) or original(db, s))
    for n in range(3):
        add(search(f"s{n}", "q", [1], MARCH + n), click(f"s{n}", 1))
    assert periods(db, "searches") == ["2025-02", "2025-03"]
    assert periods(db, "interactions") == ["2025-03"]
    assert {each.period for each in read} == {"2025-03"}


def test_the_size_of_segments_makes_no_difference(db, add, monkeypatch):
    records = [search(f"s{n}", "q", [n], MARCH + n * 9 * DAY) for n in range(9)]
    add(*records)
    before = stored_log(db), view(db).digest, len(segments.catalogue(db))
    for limit in ("SEGMENT_BYTES", "_SMALL_BYTES"):
        monkeypatch.setattr(merger, limit, 1)
    add(*records[::2])
    assert (stored_log(db), view(db).digest) == before[:2]
    assert len(segments.catalogue(db)) > before[2]


def test_a_view_of_a_log_that_has_changed_is_refused(db, add, tmp_path):
    add(search("a", "q", [1]))
    earlier = view(db)
    add(search("b", "q", [1]))
    with pytest.raises(StaleError, match="changed while"):
        earlier.files(tmp_path)
