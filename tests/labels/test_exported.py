import json
from pathlib import Path

import pytest
from support import click, load, search, write_filter

from longeval_cli.config.filters import load_filter
from longeval_cli.labels.click_export import Export
from longeval_cli.selection.summaries import summarize
from longeval_cli.support.errors import InputError


@pytest.fixture
def export(tool):
    records = [
        search(f"s{n}", f"query {n % 4}", ['a"', "b", f"d{n % 3}", "b"], user=f"u{n}")
        for n in range(60)
    ]
    load(tool, records + [click(f"s{n}", "b") for n in range(0, 60, 7)])
    tool("export", "clicks", "out", "--filter", write_filter(), "--shard-size", 25)
    return Path("out")


def test_an_export_gives_the_databases_counts(export, db):
    stored, read = summarize(db, load_filter("filter.yaml")), Export(export).summary
    assert (read.digest, read.selection) == (stored.digest, stored.selection)
    assert read.counts.volume == stored.counts.volume
    assert read.counts.sample.drop_columns("draw") == stored.counts.sample.drop_columns("draw")


def test_a_damaged_export_is_refused_with_the_cause(export):
    path = export / "manifest.json"
    written = path.read_text()
    for change, cause in [
        (lambda m: m.update(format_version=2), "version 2"),
        (lambda m: m["shards"][0].update(records=24), "25 records, but its manifest says 24"),
        (lambda m: m["shards"][1].update(sha256="0"), "00001.jsonl.gz has the checksum"),
        (lambda m: m["shards"].pop(), "50 query_sessions, but its manifest says 60"),
        (lambda m: m["shards"][0].update(path="../log.jsonl"), "lacks the file"),
        (lambda m: m.pop("counts"), "is damaged"),
    ]:
        change(manifest := json.loads(written))
        path.write_text(json.dumps(manifest))
        with pytest.raises(InputError, match=cause):
            _ = Export(export).summary
