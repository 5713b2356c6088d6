"""What `aggregate` refuses before Spark starts."""

from pathlib import Path

import pytest
from support import load, search, write_filter, write_log

CLASSIFIERS = """
import threading
from longeval_cli import AggregateClassifier, RowClassifier

class Popular(AggregateClassifier):
    name, level = "popular", "queries"
    def classify(self, scope):
        return ()

class Locked(RowClassifier):
    name, level = "locked", "results"
    def __init__(self):
        self.lock = threading.Lock()
    def classify(self, row):
        return None

classifiers = [Popular(), Locked()]
"""


def refusal(cli, rules="", *options):
    Path("c.py").write_text(CLASSIFIERS)
    log = write_log("log.jsonl", [search("s1", "a", [1])])
    given = ("--parser", "longeval", "--filter", write_filter(rules), "--classifier", "c.py")
    return cli("aggregate", log, *given, *options, status=1).stderr


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ("queries: {require: {popular: 1}}", "cannot be distributed"),
        ("sessions: {exclude: {crawler: 1}}", "Add --classifier FILE"),
        ("sessions: {exclude: {locked: 1}}", "Move the rule under `results:`"),
        pytest.param(
            "results: {exclude: {locked: 1}}",
            "'locked' cannot be sent to the executors: cannot pickle '_thread.lock'",
            marks=pytest.mark.needs("pyspark"),
        ),
    ],
)
def test_what_cannot_be_distributed_is_named(cli, rules, reason):
    assert reason in refusal(cli, rules)


def test_two_filters_need_two_names(cli):
    assert "same `snapshot`" in refusal(cli, "", "--filter", write_filter(name="other.yaml"))


def test_an_imported_log_is_not_mixed_with_aggregates(tool):
    load(tool, [search("s0", "a", [1])])
    assert "holds an imported log" in refusal(tool)
