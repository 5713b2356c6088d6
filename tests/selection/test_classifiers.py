import json
from pathlib import Path

import pytest
from support import MARCH, click, load, search, selected, sessions, write_filter

from longeval_cli import IsBooleanClassifier, QueryView, query_id
from longeval_cli.config.filters import Filter, load_filter
from longeval_cli.selection.classifiers.manual import (
    ManualLabelsClassifier,
    check_reviews,
    removed_queries,
)
from longeval_cli.support.errors import InputError

DAY = 86400
LOG = [
    search("s1", "cats", [1, 2], user="a"),
    search("s2", "dogs and cats", [1, 2], MARCH + 1, user="b"),
    search("s3", "cats", [1, 2], MARCH + 40 * DAY, user="c"),
    click("s1", 1),
    click("s2", 2),
    click("s2", 2, MARCH + 9),
    click("s3", 1, MARCH + 40 * DAY),
    click("s3", 2, MARCH + 40 * DAY),
]
TWO_CLICKS = "queries: {min: {clicks: 2}}"


def refusal(tool, snapshot_filter="filter.yaml"):
    return tool("export", "queries", snapshot_filter, "--output", "q.tsv", status=1).stderr


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("cats AND dogs", "1"),
        ("(a)OR(b)", "1"),
        ("NOT cats", "1"),
        ('"big cats" or "dogs"', "1"),
        ("cats and dogs", "0"),
        ("ANDROID security", "0"),
        ("NORWAY", "0"),
    ],
)
def test_is_boolean(text, label):
    assert IsBooleanClassifier().classify(QueryView("", text)).label == label


def test_a_filter_alone_runs_its_built_ins_in_a_working_order(tool):
    bot = [search(f"b{n}", "spam", [1], MARCH + n, "bot") for n in range(10)]
    late = [click("s1", 2, MARCH + DAY + 1), click("s2", 1, MARCH + 1 + DAY)]
    load(tool, [*LOG, *bot, click("b0", 1), click("b1", 1), *late])
    rules = "\nsessions: {exclude: {bot: bot}}\ninteractions: {exclude: {click-delay: late}}"
    results = json.loads(
        tool("classify", "--filter", write_filter(TWO_CLICKS + rules), "--json").stdout
    )
    assert {result["name"]: result["commonest_labels"] for result in results} == {
        "bot": {"bot": 1},
        "click-delay": {"late": 1},  # exactly 24 hours is not late
        "clicks": {"0": 1, "1": 1, "3": 1},
    }
    assert selected(tool) == ["dogs and cats"]


PLUGIN = """
from longeval_cli import AggregateClassifier, Classification, RowClassifier

def rule(name, level, test):
    def classify(self, row):
        return Classification.flag(test(row))
    return type(name, (RowClassifier,), {"name": name, "level": level, "classify": classify})()

class First(AggregateClassifier):
    name, level = "first", "results"

    def classify(self, scope):
        yield min(scope.results(), key=lambda row: row.queried_at), Classification("yes")

classifiers = [
    rule("long", "sessions", lambda row: (row.ended_at - row.started_at).seconds > 5),
    rule("canine", "results", lambda row: "dog" in row.query and row.doc_ids == ("1", "2")),
    rule("top", "interactions", lambda row: row.rank == 1 and row.session_id == "a"),
    First(),
]
"""


@pytest.mark.parametrize(
    ("rule", "clicks"),
    [
        ("sessions: {require: {long: 1}}", [[0, 1]]),
        ("results: {max: {canine: 0}}", [[1, 0]]),
        ("results: {exclude: {first: yes}}", [[0, 1]]),
        ("interactions: {exclude: {top: 1}}", [[0, 0], [0, 1]]),
    ],
)
def test_plugins_at_each_level(tool, rule, clicks):
    load(tool, LOG)
    Path("c.py").write_text(PLUGIN)
    tool("classify", "--classifier", "c.py", "--filter", write_filter(rule))
    assert [session["clicks"] for session in sessions(tool)] == clicks


def test_a_failing_plugin_is_named_with_the_line(tool):
    load(tool, LOG)
    Path("c.py").write_text(PLUGIN.replace("row.rank", "row.rnak"))
    assert (
        "c.py, line 18: AttributeError" in tool("classify", "--classifier", "c.py", status=1).stderr
    )


def test_a_verdict_on_a_documents_id_is_refused(tool):
    Path("c.py").write_text(
        "from longeval_cli import AggregateClassifier, Classification\n"
        "class Retracted(AggregateClassifier):\n"
        "    name, level = 'retracted', 'documents'\n"
        "    def classify(self, scope): yield 'd1', Classification.flag(True)\n"
        "classifiers = Retracted()\n"
    )
    assert "needs the row" in tool("classify", "--classifier", "c.py", status=1).stderr


def test_a_rule_at_the_wrong_level_is_an_error(tool):
    load(tool, LOG)
    tool("classify", "--classifier", "bot")
    assert "under `sessions:`" in refusal(tool, write_filter("queries: {exclude: {bot: bot}}"))
    assert "under `sessions:`" in tool("classify", "--filter", "filter.yaml", status=1).stderr


LONG = "queries: {require: {wordy: 1}}"
WORDY = PLUGIN + 'classifiers = rule("wordy", "queries", lambda row: " " in row.text)'


def test_a_rule_without_verdicts_names_the_command(tool):
    load(tool, LOG)
    assert "longeval-cli classify --filter filter.yaml" in refusal(tool, write_filter(LONG))


@pytest.mark.parametrize(
    "change",
    [lambda tool: write_filter(LONG, to="2025-05-01"), lambda tool: load(tool, [click("s1", 2)])],
)
def test_stale_verdicts_are_refused(tool, change):
    load(tool, LOG)
    Path("c.py").write_text(WORDY)
    tool("classify", "--classifier", "c.py", "--filter", write_filter(LONG))
    load(tool, [search("s4", "in may", [1], "2025-05-09")])
    assert selected(tool) == ["dogs and cats"]
    change(tool)
    assert "stale" in refusal(tool) and "--classifier c.py --filter filter.yaml" in refusal(tool)


def test_a_trial_run_does_not_satisfy_a_rule(tool):
    load(tool, LOG)
    Path("c.py").write_text(WORDY)
    tool("classify", "--classifier", "c.py", "--limit", 1)
    assert "--limit" in refusal(tool, write_filter(LONG))
    tool("classify", "--classifier", "c.py")
    tool("classify", "--classifier", "c.py", "--limit", 1)
    assert selected(tool) == ["dogs and cats"]


def test_a_trial_asks_the_classifier_about_no_further_row(tool):
    load(tool, LOG)
    Path("c.py").write_text(WORDY.replace('" " in row.text', "print('asked')"))
    assert tool("classify", "--classifier", "c.py", "--limit", 1).stdout.count("asked") == 1


def test_built_ins_follow_the_filter_and_the_log_without_classify(tool):
    load(tool, LOG)
    tool("classify", "--classifier", "clicks")
    assert selected(tool, write_filter(TWO_CLICKS)) == ["dogs and cats"]
    assert selected(tool, write_filter(TWO_CLICKS, to="2025-05-01")) == ["cats", "dogs and cats"]
    load(tool, [click("s1", 2)])
    assert selected(tool, write_filter(TWO_CLICKS)) == ["cats", "dogs and cats"]


def test_a_built_ins_settings_last_and_a_global_one_sees_the_whole_log(tool):
    load(tool, [*LOG, *(search(f"m{n}", "x", [1], "2025-05-09", "a") for n in range(3))])
    Path("c.py").write_text(
        "from longeval_cli import SearchBurstClassifier as B\nclassifiers = B(searches=3)"
    )
    write_filter("sessions: {exclude: {bot: bot}}")
    tool("classify", "--classifier", "c.py", "--filter", "filter.yaml")
    assert selected(tool) == ["cats", "dogs and cats"]
    tool("classify", "--classifier", "c.py")
    assert selected(tool) == ["dogs and cats"]


def test_a_classifier_may_read_one_level_inside_another(tool):
    load(tool, LOG)
    nested = "next(r for q in scope.queries() for r in scope.results() if 'dog' in r.query)"
    plugin = PLUGIN.replace("min(scope.results(), key=lambda row: row.queried_at)", nested)
    Path("c.py").write_text(plugin + "classifiers = First()")
    rule = "results: {require: {first: yes}}"
    tool("classify", "--classifier", "c.py", "--filter", write_filter(rule))
    assert selected(tool) == ["dogs and cats"]


def test_a_global_keep_does_not_undo_a_snapshots_remove(tool):
    load(tool, LOG)
    write_filter("queries: {require: {manual: keep}}")
    Path("first.csv").write_text("query,manual_label\ncats,keep\ndogs and cats,keep\n")
    Path("second.csv").write_text("query,manual_label\ncats,remove\n")
    tool("classify", "--classifier", "first.csv")
    tool("classify", "--classifier", "second.csv", "--filter", "filter.yaml")
    assert selected(tool) == ["dogs and cats"]


@pytest.mark.parametrize("slip", ["delete", "x", "Removed", "remove - a person's name"])
def test_another_word_for_remove_does_not_release_the_query(tool, slip):
    load(tool, LOG)
    Path("sheet.csv").write_text(f"query,manual_label\ncats,{slip}\ndogs and cats,remove\n")
    tool("classify", "--classifier", "sheet.csv")
    assert f"{slip.lower()!r} through" in refusal(
        tool, write_filter("queries: {exclude: {manual: remove}}")
    )
    Path("sheet.csv").write_text("query,manual_label\ncats,Keep\n")
    tool("classify", "--classifier", "sheet.csv")
    assert selected(tool) == ["cats"]


def test_a_sheet_that_no_rule_uses_is_refused(tool):
    load(tool, LOG)
    Path("sheet.csv").write_text("query,manual_label\ncats,remove\n")
    tool("classify", "--classifier", "sheet.csv")
    assert "no rule uses the review sheet" in refusal(tool, write_filter())


def test_sheets_are_checked_without_a_database(tool):
    Path("a.csv").write_text("query,manual_label\ncats,Spam\ndogs,spam\n")
    Path("b.csv").write_text("query,manual_label\ndogs,keep\n")
    sheets = [ManualLabelsClassifier("a.csv"), ManualLabelsClassifier("b.csv")]
    for rule in ("exclude: {manual: spam}", "require: {manual: keep}"):
        used = load_filter(write_filter(f"queries: {{{rule}}}"))
        check_reviews([used], sheets)
        assert removed_queries(used, sheets) == {query_id("cats")}
    check_reviews([Filter()], sheets, query_labels=["manual"])
    with pytest.raises(InputError, match="no rule uses"):
        check_reviews([used, Filter()], sheets)
    with pytest.raises(InputError, match=r"labelled .spam"):
        check_reviews([load_filter(write_filter("queries: {exclude: {manual: x}}"))], sheets)


@pytest.fixture
def review(tool):
    load(tool, [search(text, text, [1]) for text in ("007", "1-2", "=1+1", 'say "hi"', "fine")])
    write_filter("queries: {exclude: {manual: remove}}")
    Path("c.py").write_text(
        "from longeval_cli import *\nclassifiers = ManualLabelsClassifier('sheet.tsv')"
    )

    def run(text, status=0):
        Path("sheet.tsv").write_bytes(text.encode())
        return tool("classify", "--classifier", "c.py", status=status)

    return run


@pytest.mark.parametrize("separator", "\t,;")
def test_a_sheet_that_a_spreadsheet_altered(tool, review, separator):
    rows = [
        ("Review",),
        ("Query_ID", "Query", "Manual Label"),
        (query_id("007"), "7", "Remove"),
        ("", "", ""),
        (query_id("1-2").upper(), "02-Jan", " REMOVE "),
        ("", "'=1+1", "remove"),
        (query_id("fine"), "fine"),
    ]
    review("\ufeff" + "".join(separator.join(row) + "\r\n" for row in rows))
    assert selected(tool) == ["fine", 'say "hi"']


def test_a_stray_quote_swallows_no_label(tool, review):
    review('query\tmanual_label\n"fine\t\n007\tremove\n')
    assert selected(tool) == ["'=1+1", "1-2", "fine", 'say "hi"']


def test_a_second_sheet_adds_to_the_first(tool, review):
    review("query\tmanual_label\n007\tremove\nfine\tremove\n")
    review("query\tmanual_label\n007\t\n1-2\tremove\nfine\tkeep\n")
    assert selected(tool) == ["'=1+1", "fine", 'say "hi"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query\tmanual_label\n7\tremove\n", "line 2: no query has"),
        ("query\tlabel\n007\tremove\n", "no header row names the columns manual_label"),
        ("query\tmanual_label\n007\tremove\n007\tkeep\n", "line 3: this query is labelled"),
    ],
)
def test_a_label_is_never_lost_silently(review, text, message):
    assert message in review(text, status=1).stderr


def test_verdicts_become_columns_of_the_sheet(tool):
    load(tool, LOG)
    tool(
        "classify",
        "--classifier",
        "word-count",
        "--classifier",
        "clicks",
        "--filter",
        write_filter(),
    )
    tool("export", "queries", "filter.yaml", "--output", "q.tsv", "--verdicts")
    header, *rows = (line.split("\t")[1:] for line in Path("q.tsv").read_text().splitlines())
    assert header == ["query", "clicks", "word-count", "searches", "users"]
    assert sorted(row[:3] for row in rows) == [["cats", "1", "1"], ["dogs and cats", "2", "3"]]
