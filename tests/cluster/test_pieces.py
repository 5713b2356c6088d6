"""However Spark cuts a partition into batches, the result is that of the whole."""

from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli import SearchBurstClassifier
from longeval_cli.support.times import SECOND

pytestmark = pytest.mark.needs("pyspark")

CUTS = st.sets(st.integers(1, 60))


def cut(table, cuts):
    ends = sorted({0, len(table), *(each for each in cuts if each < len(table))})
    return (table[start:end] for start, end in pairwise(ends))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30)), min_size=1), CUTS)
def test_a_burst_is_found_across_batches(searches, cuts):
    from longeval_cli.cluster.sessions import _peaks

    sessions, seconds = zip(*sorted(searches), strict=True)
    table = pa.table({"session_id": sessions, "time": [second * SECOND for second in seconds]})
    found = {}
    for verdicts in _peaks(SearchBurstClassifier(searches=2, within_seconds=5), cut(table, cuts)):
        for row in verdicts.to_pylist():
            found[row["subject"]] = max(row["value"], found.get(row["subject"], 0))
    expected = {}
    for who, start in searches:
        peak = sum(other == who and start <= time <= start + 5 for other, time in searches)
        if peak >= 2:
            expected[who] = max(peak, expected.get(who, 0))
    assert found == expected


@given(st.lists(st.sampled_from("abcdefg"), min_size=1), CUTS)
def test_the_records_of_one_search_stay_together(ids, cuts):
    from longeval_cli.cluster.searches import _whole_searches

    table = pa.table({"search_id": sorted(ids)})
    parts = [part["search_id"].to_pylist() for part in _whole_searches(cut(table, cuts))]
    assert [each for part in parts for each in part] == sorted(ids)
    assert sum(len(set(part)) for part in parts) == len(set(ids))
