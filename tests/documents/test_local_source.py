import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_log

from longeval_cli.documents.source import DocumentRecord
from longeval_cli.documents.source_file import load_source
from longeval_cli.support.errors import InputError, PluginError


def test_the_usual_keys_become_fields_and_details(tmp_path):
    path = tmp_path / "documents.jsonl.gz"
    line = b'{"id": 7, "title": "T", "fullText": "F", "publishedDate": "1965-02-03", "doi": "x"}'
    path.write_bytes(gzip.compress(line + b"\n\n"))
    source = load_source(path)
    details = {"publishedDate": "1965-02-03", "doi": "x"}
    assert source.fetch_batch(["7", "8"]) == [
        DocumentRecord("7", "T", None, "F", datetime(1965, 2, 3, tzinfo=UTC), details)
    ]


def test_the_publication_range_is_half_open(tmp_path):
    dates = {"a": "2023-12-31", "b": 2024, "c": "2024-06", "d": "2025-01-01", "e": None}
    records = [{"id": name, "publishedDate": date} for name, date in dates.items()]
    source = load_source(write_log(tmp_path / "d.jsonl", records))
    bounds = (datetime(year, 1, 1, tzinfo=UTC) for year in (2024, 2025))
    assert sorted(source.iter_published_ids(*bounds)) == ["b", "c"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{oops", "line 2: invalid json"),
        ('{"title": "T"}', 'line 2: the document has no "id"'),
        ('{"id": "a b"}', "line 2: .* holds a space"),
        ('{"id": "b", "title": {}}', "line 2: {} should be text"),
        ('{"id": "b", "publishedDate": "soon"}', "line 2: 'soon' is not a date"),
        ('{"id": "b", "publishedDate": 45366}', "line 2: the date 45366 is a number"),
        ('{"id": "a"}', "line 2: the id 'a' occurs twice, first in .*line 1"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "d.jsonl").write_text('{"id": "a"}\n' + line)
    with pytest.raises(InputError, match=f"d.jsonl, {message}"):
        load_source(tmp_path / "d.jsonl").fetch_batch(["a"])


def test_a_python_file_must_define_a_source(tmp_path):
    (tmp_path / "source.py").write_text("source = 3")
    with pytest.raises(PluginError, match="instance of a BaseDocumentSource"):
        load_source(tmp_path / "source.py")


MAPPING = """\
type: local
path: {path}
fields: {{id: sku, title: name, abstract: about.en, published_at: since, details: {{maker: brand}}}}
"""
ROWS = [
    {"sku": "007", "name": 'Café, "noir"', "about": {"en": "a\nb"}, "since": "2024", "brand": "X"},
    {"sku": "8", "name": "NA", "about": {"en": None}, "since": None, "brand": "Y"},
]
SHEET = (
    "\ufeffProducts\r\n\r\nSKU;Name;about.en;Since;Brand;cost\r\n"
    '007;"Café, ""noir""";"a\nb";2024;X;3\r\n;;;;;\r\n8;NA;;NULL;Y;4\r\n'
)


def mapped(folder, path, mapping=MAPPING):
    (folder / "source.yaml").write_text(mapping.format(path=path))
    return load_source(folder / "source.yaml")


@pytest.mark.parametrize("name", ["d.jsonl", "d.csv", "d.tsv.gz", "d.parquet", "shards"])
def test_every_format_gives_the_same_documents_and_only_the_named_fields(tmp_path, name):
    rows = [row | {"cost": 3} for row in ROWS]
    write_log(tmp_path / "d.jsonl", rows)
    (tmp_path / "d.csv").write_bytes(SHEET.encode())
    (tmp_path / "d.tsv.gz").write_bytes(gzip.compress(SHEET.replace(";", "\t").encode()))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")
    for row in rows:
        write_log(tmp_path / "shards" / f"{row['sku']}.jsonl", [row])
    since = datetime(2024, 1, 1, tzinfo=UTC)
    assert mapped(tmp_path, name).fetch_batch(["007", "7", "8"]) == [
        DocumentRecord("007", 'Café, "noir"', "a\nb", None, since, {"maker": "X"}),
        DocumentRecord("8", "NA", details={"maker": "Y"}),
    ]


def test_a_table_with_the_usual_columns_needs_no_mapping(tmp_path):
    (tmp_path / "d.csv").write_text('"",ID,Title,Full text,doi\n0,a,T,F,x\n')
    columns = {"ID": ["a"], "title": ["T"], "fullText": ["F"], "doi": ["x"]}
    pq.write_table(pa.table(columns), tmp_path / "d.parquet")
    for name in ("d.csv", "d.parquet"):
        assert load_source(tmp_path / name).fetch_batch(["a"]) == [
            DocumentRecord("a", "T", None, "F", details={"doi": "x"})
        ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.jsonl", b"", "no documents"),
        ("d.jsonl", b"\n \n", "no documents"),
        ("d.json", b'[\n  {"id": "a"}\n]', "one JSON array"),
        ("d.csv", b"", "no documents"),
        ("d.csv", b"id,title\n", "no documents"),
        (
            "d.csv",
            "id,title\na,caf\xe9\n".encode("latin-1"),
            "not UTF-8 text, at line 2.*`encoding`",
        ),
        ("d.jsonl.gz", gzip.compress(b'{"id": "a"}', mtime=0)[:-6], "cannot be read"),
        ("d.jsonl", b'{"_id": "a"}', "Did you mean '_id'"),
    ],
)
def test_an_empty_or_broken_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_source(tmp_path / name).fetch_batch(["a"])


@pytest.mark.parametrize("encoding", ["cp1252", "UTF-16"])
@pytest.mark.parametrize("text", ["id,title\r\na,café\r\n", '{"id": "a", "title": "café"}'])
def test_another_encoding_is_named_in_the_source_file(tmp_path, encoding, text):
    (tmp_path / "d.txt").write_bytes(text.encode(encoding))
    source = mapped(tmp_path, "d.txt", f"type: local\npath: d.txt\nencoding: {encoding}")
    assert source.fetch_batch(["a"]) == [DocumentRecord("a", "café")]
    with pytest.raises(InputError, match=r"line 3: encoding: .* no known"):
        mapped(tmp_path, "d.txt", "type: local\npath: d.txt\nencoding: western")


@pytest.mark.parametrize(
    "column", [pa.array([b"caf\xe9"]).view(pa.string()), pa.array([2**62], pa.timestamp("us"))]
)
def test_parquet_with_an_impossible_value_is_refused(tmp_path, column):
    pq.write_table(pa.table({"id": ["a"], "title": column}), tmp_path / "d.parquet")
    with pytest.raises(InputError, match=r"d\.parquet"):
        load_source(tmp_path / "d.parquet").fetch_batch(["a"])


def test_a_misspelt_field_is_refused(tmp_path):
    write_log(tmp_path / "d.jsonl", ROWS)
    source = mapped(tmp_path, "d.jsonl", MAPPING.replace("name", "nmae"))
    with pytest.raises(InputError, match=r"field 'nmae'\. Did you mean 'name'"):
        source.fetch_batch(["8"])


def test_the_version_follows_the_data_alone(tmp_path):
    path = write_log(tmp_path / "d.jsonl", ROWS)
    first = mapped(tmp_path, "d.jsonl").version()
    assert mapped(tmp_path, "d.jsonl", MAPPING + "# a remark").version() == first
    assert mapped(tmp_path, "d.jsonl", MAPPING.replace("maker", "firm")).version() == first
    path.write_text(json.dumps(ROWS[0]))
    assert mapped(tmp_path, "d.jsonl").version() != first


PAPER = {"id": "a", "Title": "T", "DOI": "x", "Publication Date": "2024", "notes": "n", "cost": "3"}


@pytest.mark.parametrize("name", ["d.jsonl", "d.csv", "d.parquet"])
def test_other_fields_are_left_out_until_they_are_named(tmp_path, caplog, name):
    write_log(tmp_path / "d.jsonl", [PAPER])
    (tmp_path / "d.csv").write_text(f"{','.join(PAPER)}\n{','.join(PAPER.values())}\n")
    pq.write_table(pa.Table.from_pylist([PAPER]), tmp_path / "d.parquet")
    usual = {"DOI": "x", "Publication Date": "2024"}
    source = load_source(tmp_path / name)
    paper = DocumentRecord("a", "T", None, None, datetime(2024, 1, 1, tzinfo=UTC), usual)
    assert source.fetch_batch(["a"]) == source.fetch_batch(["a"]) == [paper]
    assert caplog.text.count("not released: cost, notes.") == 1
    source = mapped(tmp_path, name, "type: local\npath: {path}\nfields: {{details: [cost]}}")
    assert source.fetch_batch(["a"])[0].details == usual | {"cost": "3"}
    assert "not released: notes." in caplog.text


def test_a_file_whose_text_would_be_left_out_is_refused(tmp_path):
    source = load_source(write_log(tmp_path / "d.jsonl", [{"id": "a", "body": "B"}]))
    with pytest.raises(InputError, match="no title, abstract or fullText, but: body"):
        source.fetch_batch(["a"])


@pytest.mark.parametrize(
    ("mapping", "records", "message"),
    [
        (MAPPING.replace("name", "nmae"), ROWS, "field 'nmae'"),
        (MAPPING, [*ROWS, ROWS[0]], "line 3: the id '007' occurs twice, first in .*line 1"),
        ("type: local\npath: d.jsonl", [{"id": "a", "body": "B"}], "no title, abstract"),
    ],
)
def test_reading_only_some_documents_still_checks_the_files(tmp_path, mapping, records, message):
    write_log(tmp_path / "d.jsonl", records)
    source = mapped(tmp_path, "d.jsonl", mapping)
    for read in (source.all_ids, lambda: source.narrowed(["8"])):
        with pytest.raises(InputError, match=message):
            read()


def test_a_narrowed_source_leaves_the_whole_one_as_it_is(tmp_path):
    records = [{"ID": 1, "title": "T"}, {"ID": 2, "Title": "U"}, {"ID": 3, "notes": "n"}]
    source = load_source(write_log(tmp_path / "d.jsonl", records))
    assert source.narrowed(["2.0"]).fetch_batch(["1", "2.0"]) == [DocumentRecord("2", "U")]
    assert source.all_ids() == ["1", "2", "3"]
    assert source.fetch_batch(["1"]) == [DocumentRecord("1", "T")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"id": 7.0, "title": "T"}', "line 151: the id '7' occurs twice, first in .*line 8"),
        (b'{"id": "90.0"}', "line 151: the id '90' occurs twice, first in .*line 91"),
        (b'{"id": "a b"}', "line 151: .* holds a space"),
        (b'{"id": true}', "line 151: a document id should be text"),
        (b'{"id": "a", "title": "caf\xe9"}', "not UTF-8 text, at line 151"),
        (b'{"id": "a"} {"id": "b"}', "line 151: invalid json"),
        (b'{"id": "a", "title": oops}', "line 151: invalid json"),
        (b'{"id": "wanted", "publishedDate": "soon"}', "line 151: 'soon' is not a date"),
        (b"", None),
        (b'\xef\xbb\xbf{"ID": "wanted"}\r', None),
    ],
)
def test_skimming_the_unwanted_lines_changes_no_result(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr("longeval_cli.documents.sources.local._BLOCK", 500)
    lines = [json.dumps({"id": n, "title": "é"}, ensure_ascii=False).encode() for n in range(200)]
    (tmp_path / "d.jsonl").write_bytes(b"\n".join([*lines[:150], line, *lines[150:]]))
    source, asked = load_source(tmp_path / "d.jsonl"), ["120", "wanted", "199"]
    if message:
        with pytest.raises(InputError, match=message):
            source.narrowed(asked)
    else:
        found, ids = source.narrowed(asked).fetch_batch(asked), source.all_ids()
        assert found == source.fetch_batch(asked) and len(found) == 2 + bool(line)
        assert sorted(ids) == sorted([*map(str, range(200)), *["wanted"] * bool(line)])
