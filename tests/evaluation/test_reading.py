import gzip
import os
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longeval_cli.evaluation import evaluate, read_qrels, read_rankings
from longeval_cli.evaluation.inputs import read_topics
from longeval_cli.evaluation.trec import fields, layouts, loader
from longeval_cli.evaluation.trec.table import Ids, Strings
from longeval_cli.support.errors import InputError

RUN = b"2 Q0 a#1 1 2.5 t\n2 Q0 9 2 1 t\n2 Q0 10 3 1.0 t\n10 Q0 b 1 -1e-3 t\n"
RANKINGS = {"10": ["b"], "2": ["a#1", "9", "10"]}
BOM = b"\xef\xbb\xbf"


@pytest.fixture(params=[11, 1 << 19], ids=["tiny blocks", "one block"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "BLOCK_BYTES", request.param)

    def write(content, name="file"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        RUN,
        RUN[:-1],
        BOM + RUN.replace(b"\n", b"\r\n"),
        RUN.replace(b"\n10", b"\n" + BOM + b"10"),
        RUN.replace(b"\n", b"\r"),
        RUN.replace(b" ", b"\t"),
        RUN.replace(b" ", b" \t ").replace(b"\n", b" \n\n "),
        b"# has six fields like rows\n" + RUN,
        b"# one\n  # two\n" + RUN + b"#",
        b"".join(sorted(RUN.splitlines(keepends=True), key=lambda line: line[::-1])),
        gzip.compress(RUN[:20], mtime=0) + gzip.compress(RUN[20:], mtime=0),
    ],
)
def test_reads_like_the_clean_file(write, content, caplog):
    assert read_rankings(write(content)) == RANKINGS
    assert not caplog.text


def test_reads_gzip_from_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(RUN))
    os.close(writer)
    assert read_rankings(f"/dev/fd/{reader}") == RANKINGS
    os.close(reader)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_rankings, b"#\r\n\r\n1 Q0 a 1 nan t\r\n1 Q0 b 1 inf t", "line 3: .*'nan'.*2 such"),
        *(
            (read_rankings, RUN + b"1 Q0 a 1 %b t" % score, "line 5: the score .* not a finite")
            for score in (b"1_0", b"1e400", b"-", b".", b"1.2.3", b"1-2", b"0x10", "٣".encode())
        ),
        (read_rankings, RUN + b"1 Q0 a 1 1,5 t", "decimal point"),
        (read_rankings, b"qid Q0 docno rank score tag\n" + RUN, "line 1: .*header"),
        (read_rankings, RUN + b"1 Q0 a b 1 0.5 t", "line 5: found 7 .*space inside an id"),
        (read_rankings, RUN + b"1 Q0 a 1 0.5", "line 5: found 5"),
        (read_rankings, b"1 0 a 1", "swapped"),
        (read_rankings, RUN.replace(b" ", b","), "not commas"),
        (read_rankings, RUN + b"\n2 Q0 9 7 0 t", "lines 2 and 6: topic '2' .* '9' twice"),
        (read_rankings, RUN.decode().encode("utf-16"), "UTF-16"),
        (read_rankings, RUN.decode().encode("utf-16-le"), "UTF-16"),
        (read_rankings, gzip.compress(RUN, mtime=0)[:-9], "not a whole gzip"),
        (read_rankings, b"", "no run rows"),
        (read_qrels, b"# nothing\n", "no qrels rows"),
        (read_qrels, RUN, "swapped"),
        (read_qrels, b'"1" "0" "a" "1"', "without quotes"),
        (read_qrels, b"My judgments\n1 0 a 1", "line 1: .*a title"),
        (read_qrels, b"#N/A\t0\tb\t1\n1\t0\ta\t1", "line 1: the topic is #N/A"),
        (read_rankings, RUN + b"#REF! Q0 a 1 1 t", "line 5: the topic is #REF!"),
        (read_qrels, b"1\ta\t1", "Three-column"),
        (read_qrels, b"1 0 a 1\n1 0 b 0.5\n1 0 c high", "line 2: the grade '0.5'.*2 such"),
        (read_qrels, b"1 0 a 1\n1 0 a 2", "lines 1 and 2: .*grades 1 and 2"),
    ],
)
def test_refuses_with_the_cause(write, read, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content))


def test_harmless_oddities_get_a_notice(write, caplog):
    qrels = write(b"1 0 a 2.0\n1 0 a 2\n2 0 a -1\n", "qrels")
    assert read_qrels(qrels) == {"1": {"a": 2}, "2": {"a": -1}}
    assert "lines 1 and 2" in caplog.text
    result = evaluate(qrels, write(b"1 Q0 b 1 2 first\n1 Q0 a 2 1 last more\n"))
    assert (result.run_id, result.mean["num_rel"], result.mean["map"]) == ("last", 1, 1 / 2)
    assert "line 2: ignored what follows the tag" in caplog.text


@pytest.mark.parametrize("extra", [[], ["0." + "3" * 50]])
def test_scores_are_the_nearest_doubles(tmp_path, extra):
    rng = random.Random(0)
    scores = ["1.00000002", "+1", ".5", "5.", "-0", "9007199254740993", "4.9e-324", *extra]
    for _ in range(3000):
        value = rng.uniform(-1, 1) * 10 ** rng.randint(-5, 9)
        scores += [repr(value), f"{value:.{rng.randint(0, 16)}f}"]
    path = tmp_path / "run"
    path.write_text("".join(f"1 Q0 {n} 1 {score} t\n" for n, score in enumerate(scores)))
    assert loader.read(path, layouts.RUN).values.tolist() == [float(score) for score in scores]


def test_long_ids_are_ordered_and_overlong_lines_refused(tmp_path):
    ids = ["x" * 4000 + end for end in ("b", "ab", "a", "")] + ["x" * 8, "w" * 60_000]
    path = tmp_path / "run"
    path.write_text("".join(f"1 Q0 {name} 1 0 t\n" for name in sorted(ids)))
    assert read_rankings(path) == {"1": ids}
    for length in (fields.MAX_LINE_BYTES + 1, 2 * fields.BLOCK_BYTES):
        path.write_bytes(RUN + b"x" * length + b"\n")
        with pytest.raises(InputError, match="line 5: longer than the limit of 65,536 bytes"):
            read_rankings(path)


def test_equal_hashes_are_neither_matches_nor_repeats(write, monkeypatch):
    monkeypatch.setattr(Ids, "hashes", lambda ids, *_: np.zeros(len(ids), np.uint64))
    qrels = write(b"2 0 b 1\n2 0 10 1\n10 0 9 1\n10 0 b 1\n", "qrels")
    result = evaluate(qrels, write(RUN), ["recip_rank"])
    assert result.per_topic == {"10": {"recip_rank": 1}, "2": {"recip_rank": 1 / 3}}


STEMS = st.sampled_from(["", "abc", "abcd", "é" * 4, "x" * 127, "x" * 128, "x" * 300])
ID = st.builds(str.__add__, STEMS, st.text("ab\uffff", min_size=1, max_size=5))


@given(st.lists(st.tuples(st.integers(0, 2), ID), min_size=1, max_size=60))
def test_ids_rank_by_group_and_bytes(pairs):
    groups, ids = zip(*pairs, strict=True)
    keys = [(group, name.encode()) for group, name in pairs]
    for column in (Ids.of(ids), Strings(list(ids))):
        ranks = column.ranks(np.arange(len(ids)), np.array(groups))
        assert ranks.tolist() == [sum(other < key for other in keys) for key in keys]


def test_topics_with_an_endless_line_are_refused_before_it_is_read(tmp_path):
    path = tmp_path / "topics"
    path.write_bytes(b"1\t" + "é".encode() * fields.BLOCK_BYTES + b"\0")
    with pytest.raises(InputError, match="line 1 is over the limit"):
        read_topics(path)


def test_a_run_without_topics_has_no_rankings():
    assert read_rankings({}) == {}
    assert read_rankings({"1": {}}) == {"1": []}
