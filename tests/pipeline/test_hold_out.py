"""No public file tells of a query that is held out."""

import gzip
from pathlib import Path

import pytest
from small_site import edit, write_collection, write_site
from support import MARCH, click, contents, search, write_log

from longeval_cli import open_snapshot, query_id
from longeval_cli.snapshot.withheld import HoldOut

BUILD, PUBLISH = ("build", "c.yaml", "--output", "out"), ("publish", "c.yaml", "--output", "out")
OWLS, MONTHS = query_id("owls"), ("march", "april", "may")
IDS = [query_id(text) for text in ("cats", "dogs", "eels", "owls")]
SEED = next(n for n in range(999) if HoldOut(share=0.3, until="", seed=n).among(IDS) == [OWLS])
KEY = f"hold_out: {{share: 0.3, until: april, seed: {SEED}}}\n"
SECRET = "withhold_qrels: secret\nwithhold_snapshots: april\n"


@pytest.fixture
def site(cli):
    write_site(*MONTHS)
    for days in (0, 31, 61):
        time = MARCH + days * 86400
        write_log(f"logs/{days}.jsonl", [search(days, "owls", [4], time), click(days, 4, time)])


def has_owls(name):
    return OWLS in open_snapshot(f"out/release/{name}").queries


def test_the_share_is_seeded_and_grows_by_adding():
    ids = [query_id(str(n)) for n in range(5000)]
    few, more, other = (
        set(HoldOut(share=s, until="", seed=n).among(ids))
        for s, n in ((0.2, 0), (0.5, 0), (0.2, 1))
    )
    assert abs(len(few) - 1000) < 4 * 28 and few < more  # four standard deviations
    assert abs(len(few & other) - 200) < 4 * 14


def test_only_the_withheld_snapshot_has_them(cli, site):
    Path("judged.trec").write_text(f"{OWLS} 0 5 1\n{IDS[0]} 0 1 1\n")
    Path("model.trec").write_text(f"{OWLS} 0 4 1\n{IDS[0]} 0 1 1\n")
    grades = "judgments: judged.trec\njudgment_scale: {1: 1}\nmodel_grades: model.trec\n"
    more = "topics: true\nquery_labels: frequency\ndocuments: {negative_ratio: 0, extend: false}"
    write_collection(*MONTHS, keys=KEY + SECRET + grades + more, baselines="[BM25]")
    cli(*BUILD)
    assert open_snapshot("out/release/april", "secret").qrels[OWLS] == {"4": 1, "5": 1}
    for name in ("march", "may"):
        for path in filter(Path.is_file, Path("out").glob(f"re*/{name}/**/*")):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            assert not any(word in data for word in (OWLS.encode(), b"owls", b"tame")), path
        counts = open_snapshot(f"out/release/{name}").facts.counts
        assert (counts.queries, counts.queries_held_out) == (3, 1)
        assert counts.queries_without_positive_label == 0
    assert "Held out" in Path("out/release/march/README.md").read_text()
    cli(*PUBLISH)


def test_drafts_follow_the_key_and_what_is_published_does_not(cli, site):
    cli(*BUILD)
    write_collection(*MONTHS, keys=KEY.replace("april", "may"))
    assert "holds out" in cli(*PUBLISH, "march", status=1).stderr
    write_collection(*MONTHS)
    cli(*PUBLISH, "march")
    before = contents("out/release/march")
    write_collection(*MONTHS, keys=KEY.replace("april", "may"))
    assert "march is published with 1 of the queries" in cli(*BUILD).stderr
    assert contents("out/release/march") == before
    assert [*map(has_owls, MONTHS)] == [True, False, True]


def test_a_revision_from_the_log_brings_none_back(cli, site):
    write_collection(*MONTHS, keys=KEY + SECRET)
    cli(*BUILD)
    cli(*PUBLISH)
    database = "sqlite:///out/private/longeval.sqlite3"
    cli("forget-user", "ann", "--database-url", database)
    cli("revise", "c.yaml", "march", "--output", "out", "--reason", "A request.")
    counts = open_snapshot("out/release/march.v2").facts.counts
    assert (has_owls("march.v2"), counts.queries_held_out, counts.queries_removed) == (False, 1, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("april,", "apirl,", "Did you mean 'april'"), ("0.3", "30", "share"), (KEY[9:], "", "empty")],
)
def test_a_slip_in_the_key_stops_the_build(cli, site, old, new, message):
    write_collection(*MONTHS, keys=KEY)
    edit("c.yaml", old, new)
    assert message in cli(*BUILD, status=1).stderr
