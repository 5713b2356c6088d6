"""A query that is removed by one of its spellings leaves a published snapshot that merged it."""

import shutil
from pathlib import Path

import pytest
from small_site import edit, write_site
from support import MARCH, click, search, write_log

from longeval_cli import open_snapshot, query_id

OUT = ("--output", "out")
REVISE = ("revise", "c.yaml", "march", *OUT, "--reason", "A request.")


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (",Tame cats,remove\n,cats tame,keep", ()),
        (f"{query_id('tame cats')},,remove", ()),
        ("", ("--remove-query", "Tame cats")),
    ],
)
def test_a_removed_spelling_takes_the_merged_query_with_it(cli, row, options):
    write_site("march")
    edit("march.yaml", "queries:", "merge_queries: word-order\nqueries:")
    texts = enumerate(["tame cats", "tame cats", "cats tame"])
    searches = [search(f"t{n}", text, [5, 1], MARCH, f"u{n}") for n, text in texts]
    write_log("logs/tame.jsonl", [*searches, click("t0", 5)])
    cli("build", "c.yaml", *OUT)
    cli("publish", "c.yaml", *OUT)
    assert open_snapshot("out/release/march").queries[query_id("cats tame")] == "tame cats"
    shutil.rmtree("logs")
    Path("review.csv").write_text(f"query_id,query,manual_label\n,cats,keep\n{row}\n")
    cli(*REVISE, *options)
    left = open_snapshot("out/release/march.v2").queries.values()
    assert sorted(left) == ["cats", "dogs", "eels"]
