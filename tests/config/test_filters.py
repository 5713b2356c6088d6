import pytest

from longeval_cli.config.filters import Rule, load_filter
from longeval_cli.support.errors import InputError
from longeval_cli.support.times import to_micros


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "f.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_filter(tmp_path / "f.yaml")

    return run


@pytest.mark.parametrize("spelling", ["0", "false", "False", "no", "'0'", "[0]"])
def test_false_is_the_label_0(read, spelling):
    rules = read(f"queries:\n  require: {{is-boolean: {spelling}}}").rules
    assert rules == (Rule("queries", "require", "is-boolean", ("0",)),)


@pytest.mark.parametrize(
    "spelling",
    ["2025-03-01", "2025-3-1", "2025/03/01", "20250301", "'2025-03-01 02:00+02:00'"],
)
def test_dates_as_people_spell_them(read, spelling):
    assert read(f"\ufefffrom: {spelling}\r\n").start == 1740787200 * 10**6


@pytest.mark.parametrize(
    ("start", "end", "period"),
    [
        ("2025-03-01", "2025-06-01", "P3M"),
        ("2025-01-31", "2025-02-28", "P1M"),
        ("2025-03-01", "2025-03-03", "P2D"),
        ("2025-03-01", "2025-03-01T06:00", None),
    ],
)
def test_a_missing_period_follows_from_the_dates(read, start, end, period):
    found = read(f"from: {start}\nto: {end}")
    assert (found.period, found.end) == (period, to_micros(end))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds none"),
        ("queries:\n  min: {a: 1}\nqueries:\n  min: {b: 1}", "line 3: queries: written twice"),
        ("snapshot: a\nquerys: {}", "line 2: querys: unknown key. Did you mean 'queries'"),
        ("queries:\n  requier: {a: 1}", "line 2: queries.requier: unknown key"),
        ("queries:\n  min:\n    clicks: true", "line 3: queries.min.clicks: should be a number"),
        ("queries:\n  exclude:\n    manual:", "line 3: queries.exclude.manual: has no value"),
        ("privacy:\n  min_users: 0", "line 2: privacy.min_users"),
        ("from: 01/03/2025", "line 1: from: '01/03/2025' is not a date"),
        ("privacy: {min_users: 1,000}", "min_users: 1,000 .*thousands separator"),
        ("privacy:\n  min_users: 1,000", "line 2: privacy.min_users: .*thousands separator"),
        ("privacy: {min_users: 1.000}", "thousands separator"),
        ("queries: {min: {clicks: 1,000}}", "clicks: 1,000 .*thousands separator"),
        ("queries: {min: {clicks: 2.500}}", "thousands separator"),
        ("privacy: {min_users:500}", "write `min_users: 500`"),
        ("privacy: {min_users=500}", "write `min_users: 500`"),
        ("privacy:\n  min_users:500", "write `min_users: 500`"),
        ("snapshot: a\nto:2025-03-01\nfrom: 2025-01-01", "line 2: .*write `to: 2025-03-01`"),
        ("privacy: {min_users 500}", "unknown key"),
        ("privacy:\n  min_users:", "min_users: has no value"),
        ("snapshot: a\nprivcy:", "line 2: privcy: unknown key"),
        ("queries: {exclude: {manual: remove, delete}}", "go in brackets"),
        ("snapshot:\xa0a\nto: 2025-03-01", "line 1: .*plain space"),
        ("from: 2025", "not a date"),
        ("from: 2025-03-02\nto: 2025-03-01", "line 2: to: must be later"),
        ("from: 2025-03-01\nto: 2025-05-01\nperiod: P3M", "plus P3M is 2025-06-01"),
        ("snapshot: ../x", "names a folder"),
        ("queries:\n\tmin: 1", "line 2.*not tabs"),
        ("a: &a [*a]", "too deeply nested"),
        ("snapshot: a".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_filter_names_the_place(read, text, message):
    with pytest.raises(InputError, match=f"f.yaml.*{message}"):
        read(text)
