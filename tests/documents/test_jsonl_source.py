import gzip
import hashlib
from datetime import UTC, datetime

import pytest
from support import write_log

from longeval_cli.documents.registry import load_source
from longeval_cli.documents.source import DocumentRecord
from longeval_cli.errors import InputError, PluginError


def test_keys_become_fields_and_the_rest_details(tmp_path):
    path = tmp_path / "documents.jsonl.gz"
    line = b'{"id": 7, "title": "T", "fullText": "F", "publishedDate": "1965-02-03", "doi": "x"}'
    path.write_bytes(gzip.compress(line + b"\n\n"))
    source = load_source(path)
    details = {"publishedDate": "1965-02-03", "doi": "x"}
    assert source.fetch_batch(["7", "8"]) == [
        DocumentRecord("7", "T", None, "F", datetime(1965, 2, 3, tzinfo=UTC), details)
    ]
    assert source.version() == hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_publication_range_is_half_open(tmp_path):
    dates = {"a": "2023-12-31", "b": 2024, "c": "2024-06", "d": "2025-01-01", "e": None}
    records = [{"id": name, "publishedDate": date} for name, date in dates.items()]
    source = load_source(write_log(tmp_path / "d.jsonl", records))
    bounds = (datetime(year, 1, 1, tzinfo=UTC) for year in (2024, 2025))
    assert sorted(source.iter_published_ids(*bounds)) == ["b", "c"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{oops", "line 2: .* is not a JSON object"),
        ('{"title": "T"}', 'line 2: the document has no "id"'),
        ('{"id": "a b"}', "line 2: .* holds whitespace"),
        ('{"id": "b", "title": ["T"]}', "line 2: `title` should be text"),
        ('{"id": "b", "publishedDate": "soon"}', "line 2: 'soon' is not a date"),
        ('{"id": "a"}', "lines 1 and 2: the id 'a' occurs twice"),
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
