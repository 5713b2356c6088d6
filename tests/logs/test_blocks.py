"""Parsing by columns gives what parsing line by line does."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MARCH, click, search

from longeval_cli.logs.formats import longeval
from longeval_cli.logs.formats.longeval import LongEvalParser
from longeval_cli.logs.parsers import read_log
from longeval_cli.logs.records import KINDS, FunctionParser
from longeval_cli.support.columns import rows

UUID = "123e4567-e89b-12d3-a456-426614174000"
ids = st.sampled_from(
    ["a", "é", "a-b", UUID, "f" * 32, "", " a", "a b", "a\xa0", "\u200b", "undefined", "x" * 1001]
)
times = st.sampled_from([MARCH, MARCH * 1000, -1, 10**13, None])
queries = st.sampled_from(["q", "Ü b", " q", "a  b", "a\tb", "a\u2003b", "a\x85", "a\0", "", None])
types = st.sampled_from(["click", "PDF", "Straße", "", None, "a b"])
rankings = st.lists(ids, max_size=2) | st.none()
tame = st.builds(search, ids, queries, rankings, times, ids | st.none())
tame |= st.builds(click, ids, ids, times, types)
other_types = st.builds(
    search,
    st.sampled_from([7, "a"]),
    st.sampled_from([7, "q"]),
    st.sampled_from([[1, -2], [2**70], [1.0], "1", [None]]),
    st.sampled_from([MARCH + 0.5, "2025-03-01T01:00+02:00", "soon", MARCH]),
    st.sampled_from([7, True, None]),
)
broken = st.sampled_from([b"", b" ", b"{", b"}", b"{}", b"{}{}", b"[]", b"1"])


def encoded(records):
    return records.map(lambda record: json.dumps(record, ensure_ascii=False).encode())


def parsed(data, parser, kinds=KINDS):
    stream = io.BufferedReader(io.BytesIO(data))
    batches = list(read_log(stream, "log", parser, lambda _: None, kinds))
    return (
        [sorted(row for b in batches for row in rows(getattr(b, kind))) for kind in KINDS],
        [reject for batch in batches for reject in batch.rejects],
        sum(batch.records for batch in batches),
        sum(batch.skipped.total() for batch in batches),
    )


@settings(max_examples=300)
@given(
    st.lists(encoded(tame), max_size=9)
    | st.lists(encoded(tame | other_types) | broken, max_size=4),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([KINDS, KINDS[:1], KINDS[1:]]),
    st.sampled_from([4, 200, 2**20]),
)
def test_columns_and_lines_agree(monkeypatch, lines, end, kinds, block):
    monkeypatch.setattr(longeval, "BLOCK_BYTES", block)
    data, by_line = end.join(lines), FunctionParser(LongEvalParser().parse)
    assert parsed(data, LongEvalParser(), kinds) == parsed(data, by_line, kinds)


@pytest.mark.parametrize("docs", [[1, 2], ["a", "é"]])
@pytest.mark.parametrize("time", [MARCH, MARCH * 1000, MARCH + 0.5, "2025-03-01T00:00:00Z"])
def test_only_odd_lines_are_parsed_one_by_one(monkeypatch, docs, time):
    odd = [json.dumps(click("undefined", 1, time)), '{"date": 17']
    plain = [
        search(UUID, "Tee für zwei", docs, time),
        click(UUID, "a-b", time),
        click("s", 1, time),
    ]
    seen = []
    monkeypatch.setattr(LongEvalParser, "parse", lambda _, line: seen.append(line))
    (searches, clicks), *_ = parsed(
        "\n".join([*odd, *map(json.dumps, plain)]).encode(), LongEvalParser()
    )
    assert (seen, len(searches), len(clicks)) == (odd, 1, 2)
