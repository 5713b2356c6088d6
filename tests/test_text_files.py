"""Users' text: encodings, quotes in sheets, and document ids."""

import csv
import gzip
import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longeval_cli.config.settings import SettingsFile
from longeval_cli.documents.pools import read_ids
from longeval_cli.evaluation.inputs import read_topics
from longeval_cli.indexing.analysis import read_stopwords
from longeval_cli.snapshot.contents import queries_in
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import decoded, read_text
from longeval_cli.support.ids import document_id, document_ids
from longeval_cli.support.sheets import Sheet, read_sheet

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "cp1252", "gb18030"])
def test_text_is_the_same_in_any_encoding(tmp_path, encoding):
    text = "café,thé\r\n" * 30_000  # characters straddle the chunks
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode(encoding)))
    with read_text(path, encoding) as stream:
        assert stream.read() == text


@pytest.mark.parametrize("size", [1, 2**16 - 6, 2**16 - 5, 2**16 - 4, 2**16 - 3])
def test_byte_order_marks_go_from_the_start_of_any_line(size):
    joined = f"\ufeff{'a' * size}\n\ufeffb\ufeff"
    assert decoded(io.BytesIO(joined.encode()), "f").read() == f"{'a' * size}\nb\ufeff"


@pytest.mark.parametrize(
    ("end", "encoding", "message"),
    [
        (b"caf\xe9\n", None, r"f is not UTF-8 text, at line 50001\. Save it as UTF-8\.$"),
        (b"caf\xc3", "utf-8", "line 50001.*set `encoding`"),
        (b"\x81", "cp1252", "not CP1252 text"),
        (b"", "hex", "no known `encoding`"),
        (b"", "ansii", "no known `encoding`"),
    ],
)
def test_bytes_that_do_not_fit_refuse_the_file(end, encoding, message):
    with pytest.raises(InputError, match=message):
        decoded(io.BytesIO(b"tea\n" * 50_000 + end), "f", encoding).read()


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (read_stopwords, "65,536 characters"),
        (read_ids, "65,536 characters"),
        (read_topics, "16,384 characters"),
        (queries_in, "1,048,576 characters"),
        (lambda path: list(read_sheet(path, ["id"])), "1,048,576 characters"),
        (SettingsFile, "1 MB"),
    ],
)
def test_one_huge_line_is_refused_at_a_limit(tmp_path, read, limit):
    (path := tmp_path / "one-line.gz").write_bytes(gzip.compress(b"a," * 2**20, 1) * 500)
    with pytest.raises(InputError, match=limit):
        read(path)


def cells(text, **options):
    return list(Sheet(io.StringIO(text, newline=""), "f", ["id"], **options).cells())


def queries(text):
    return [row if isinstance(row, str) else row[1] for _, row in cells(text)]


def table(texts, mark):
    rows = ([str(n), text, "u"] for n, text in enumerate(texts))
    return "".join(mark.join(row) + "\n" for row in [["id", "q", "user"], *rows])


def test_tab_separated_queries_keep_their_quotes():
    typed = ['"new york"', '"a b" c', '"open', "lamp", '"a" OR "b"', 'tv 27"', '"last', "end"]
    assert queries(table(typed, "\t")) == typed
    assert [line for line, _ in cells(table(typed, "\t"))] == [2, 3, 4, 5, 6, 7, 8, 9]


def test_a_stray_quote_in_a_csv_spoils_only_its_row():
    found = queries(table(['"a b" c', '"open', "lamp", '"tea, green"'], ","))
    assert found == ['"a b" c', "the quotes are not balanced", "lamp", "tea, green"]


@pytest.mark.parametrize("mark", ["\t", ",", ";", ", "])
def test_two_stray_quotes_do_not_make_one_cell_of_the_rows_between(mark):
    text = table(['"open', "lamp", 'tv 27"'], mark)
    with pytest.raises(InputError, match="swallows"):
        cells(text.replace("\n1", "\na damaged line\n1"))
    with pytest.raises(
        InputError, match=r"line 2: .*swallows the rows up to line 4.*quotes: false"
    ):
        cells(text)
    assert [row[1] for _, row in cells(text, quotes=False)] == ['"open', "lamp", 'tv 27"']


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"id"\t"q"\n1\t"lamp"\n', ["lamp"]),
        ('id\tq\n"1"\t"lamp"\n2\t"tea"\n', ["lamp", "tea"]),
        ('id\tq\n1\t"tea, green"\n2\t""\n', ["tea, green", ""]),
        ('id,q\n1,"lamp"\n', ["lamp"]),
        ('id,q\n1,"First\nSecond, and third"\n', ["First\nSecond, and third"]),
    ],
)
def test_quoting_by_a_program_is_undone(text, expected):
    assert queries(text) == expected


@quick
@given(
    st.lists(st.lists(st.sampled_from(["a", " ", '"', ", ", "\n", "; "])).map("".join), max_size=6),
    st.sampled_from("\t,;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_csv_writes_comes_back(texts, mark, quoting):
    writer = csv.writer(written := io.StringIO(), delimiter=mark, quoting=quoting)
    writer.writerows([["id", "q", "user"], *([n, text, "u"] for n, text in enumerate(texts))])
    assert queries(written.getvalue()) == [text.strip() for text in texts]


@quick
@given(st.lists(st.text('a "', max_size=5).map(str.strip), max_size=8), st.sampled_from("\t,"))
def test_no_quote_makes_a_row_vanish(texts, mark):
    try:
        assert [line for line, _ in cells(table(texts, mark))] == [*range(2, len(texts) + 2)]
    except InputError as error:
        assert "swallows" in str(error)


@pytest.mark.parametrize("value", [12, 12.0, "12", "12.0", " 12.0\r\n"])
def test_a_whole_number_is_one_id_however_it_is_written(value):
    assert document_id(value) == "12"


@pytest.mark.parametrize("value", ["0704.0000", "1.10", "v2.0", "1.2.0", "007", "c++", "é", "1e5"])
def test_other_ids_stay_as_they_are(value):
    assert document_id(value) == value


@pytest.mark.parametrize(
    "value", [None, True, 1.5, float("nan"), 2.0**53, "1.23E+17", "", "a b", "a\0", "é" * 501, [1]]
)
def test_bad_ids(value):
    with pytest.raises(ValueError, match="document id"):
        document_id(value)


@quick
@given(
    st.lists(st.none() | st.text("12.0-E+ é\0", max_size=5))
    | st.lists(st.none() | st.floats())
    | st.lists(st.none() | st.integers(-(2**63), 2**63 - 1))
)
def test_a_column_of_ids_is_read_as_its_values_are(values):
    def one(value):
        try:
            return document_id(value)
        except ValueError:
            return None

    assert document_ids(pa.array(values)[1:]).to_pylist() == [*map(one, values[1:])]
