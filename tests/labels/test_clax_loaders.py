"""The batches for CLAX. These tests need no JAX."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import MARCH, click, load, search, write_filter

from longeval_cli import QueryDocIdMap, load_filter, query_id
from longeval_cli.labels import loaders_from_db, loaders_from_file
from longeval_cli.labels.clax_loaders import Loader, row_type
from longeval_cli.support.errors import InputError

RANKINGS = (["a", "b", "a", "c", "d"], ["c"], ["b", "a"])


@pytest.fixture
def export(tool):
    searches = [search(f"s{n}", "cats", RANKINGS[n % 3], MARCH + n, f"u{n}") for n in range(12)]
    load(tool, [*searches, click("s0", "c", MARCH + 20), click("s2", "a", MARCH + 20)])
    tool("export", "clicks", "out", "--filter", write_filter(), "--shard-size", 5)
    return Path("out")


def listed(loader):
    return [{name: values.tolist() for name, values in batch.items()} for batch in loader]


def test_database_and_export_give_the_same_padded_batches(export, db, caplog):
    options = {"holdout": 4, "batch_size": 4, "max_positions": 4}
    ids, train, validation = loaders_from_db(db, load_filter("filter.yaml"), **options)
    assert "4 displayed results lie below max_positions" in caplog.text
    assert dict(ids) == {(query_id("cats"), doc): n for n, doc in enumerate("abcd", 1)}
    assert listed(validation) == [  # sessions 0, 4 and 8; a second showing leaves a gap in ranks
        {
            "query_doc_ids": [[1, 2, 3, 0], [3, 0, 0, 0], [2, 1, 0, 0]],
            "positions": [[1, 2, 4, 0], [1, 0, 0, 0], [1, 2, 0, 0]],
            "clicks": [[0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
            "mask": [[1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 0, 0]],
            "n": [3, 1, 2],
        }
    ]
    assert [batch["n"].tolist() for batch in train] == [[1, 2, 3, 2], [3, 1, 3, 1, 2]]
    same_ids, *same = loaders_from_file(export, **options)
    assert (same_ids, *map(listed, same)) == (ids, listed(train), listed(validation))


def test_lists_of_one_result_are_padded(export):
    _, train, _ = loaders_from_file(export, max_positions=1)
    assert [batch["mask"].tolist() for batch in train] == [[[True, False]] * 10]


@given(st.integers(2, 9), st.integers(2, 9), st.integers(2, 80))
def test_each_session_is_in_one_batch_and_never_alone(holdout, batch_size, more):
    rows = np.zeros(holdout + more, row_type(2))
    rows["query_doc_ids"][:, 0] = numbers = np.arange(len(rows))
    for validates in (False, True):
        loader = Loader(None, rows, holdout, batch_size, validates)
        batches = [batch["query_doc_ids"][:, 0] for batch in loader]
        assert np.array_equal(np.hstack(batches), numbers[(numbers % holdout == 0) == validates])
        assert len(batches) == len(loader)
        assert {*map(len, batches[:-1])} <= {batch_size}
        assert 2 <= len(batches[-1]) <= batch_size + 1


def test_what_clax_would_mistrain_on_is_refused(export):
    for options, cause in [
        ({"holdout": 12}, "11 sessions train and 1 validate"),
        ({"holdout": 1}, "holdout must be 2 or more"),
        ({"batch_size": 1}, "batch_size must be 2 or more"),
        ({"max_positions": 0}, "max_positions must be 1 or more"),
    ]:
        with pytest.raises(InputError, match=cause):
            loaders_from_file(export, **options)


def test_a_damaged_export_is_refused_before_training(export):
    path = export / "manifest.json"
    written = path.read_text()
    for change, cause in [
        (lambda m: m.update(format_version=2), "version 2"),
        (lambda m: m["counts"].update(clicks=3), "2 clicks, but its manifest says 3"),
        (lambda m: m["shards"][1].update(sha256="0"), "has the checksum"),
    ]:
        change(manifest := json.loads(written))
        path.write_text(json.dumps(manifest))
        with pytest.raises(InputError, match=cause):
            loaders_from_file(export)


def test_the_id_map_is_saved_and_loaded(export):
    ids, _, _ = loaders_from_file(export)
    ids.save("ids.parquet")
    loaded = QueryDocIdMap.load("ids.parquet")
    assert loaded == ids
    assert (loaded[query_id("cats"), "d"], loaded.get((query_id("cats"), "e"))) == (4, None)
    for other in (export / "draws.parquet", export / "manifest.json"):
        with pytest.raises(InputError, match="is not a file that"):
            QueryDocIdMap.load(other)
