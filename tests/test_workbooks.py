"""Sheets as Excel workbooks."""

import subprocess
import sys
import time
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import load, search, selected, write_filter

from longeval_cli.support import workbooks
from longeval_cli.support.errors import InputError
from longeval_cli.support.sheets import from_text, read_sheet, write_sheet

AWKWARD = ["007", "1E5", "1-2", "=1+1", "'=1+1", "#N/A", "a\x00\x0b\r\ufffeb", "_x0041_", "a\nb"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sheet.xlsx"


def save(path, **worksheets):
    book = openpyxl.Workbook()
    for title, rows in worksheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def rewrite(path, old, new):
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in parts.values())
    with ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(AWKWARD) | st.text(), max_size=3).map("".join)))
def test_text_comes_back_as_written(tmp_path_factory, more):
    path, texts = tmp_path_factory.mktemp("book") / "sheet.XLSX", AWKWARD + more
    write_sheet(path, ["n", "text"], enumerate(texts))
    read = [from_text(row["text"]) for _, row in read_sheet(path, ["text"])]
    assert read == [text.strip() for text in texts]


def test_text_is_text_and_prose_wraps_under_a_frozen_header(path):
    write_sheet(path, ["id", "text", "p"], [[each, "word " * 9000, 0.25] for each in AWKWARD])
    sheet = openpyxl.load_workbook(path).active
    assert {(cell.data_type, cell.quotePrefix) for cell in sheet["A"]} == {("s", True)}
    assert (sheet.freeze_panes, sheet["A5"].value, sheet["C2"].value) == ("A2", "=1+1", 0.25)
    assert sheet["B2"].alignment.wrap_text and sheet.column_dimensions["B"].width == 72
    assert sheet.row_dimensions[2].height == 409  # the most that Excel allows
    assert len(sheet["B2"].value) == 32_767 and sheet["B2"].value.endswith("…")


def test_equal_rows_give_equal_bytes_at_any_time(path, monkeypatch):
    write_sheet(path, ["a"], [["b"]])
    first, later = path.read_bytes(), time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    write_sheet(path, ["a"], [["b"]])
    assert path.read_bytes() == first
    assert ZipFile(path).read("docProps/core.xml").count(b"1980-01-01T00:00:00") == 2


def test_a_workbook_as_people_leave_it(path):
    header = [None, "Doc ID", " Grade"]
    rows = [["Round 1"], [], header, [None, "a", 2, "a note"], [], header, [None, 7, 0.5], [1, "c"]]
    save(path, notes=[["Grade with care"]], work=rows)
    rewrite(path, b"<v>2</v>", b"<v>2.0</v>")
    rewrite(path, b'ref="A1:D8"', b'ref="A1:A1"')
    read = [(n, row["doc_id"], row["grade"]) for n, row in read_sheet(path, ["grade", "doc_id"])]
    assert read == [(4, "a", "2"), (7, "7", "0.5"), (8, "c", "")]


@pytest.mark.parametrize(
    ("worksheets", "message"),
    [
        ({"a": [["mark"]]}, "no worksheet has a header row with the columns grade"),
        ({"a": [["grade"]], "b": [["grade"]]}, "the worksheets 'a', 'b' all have"),
        ({"a": [["grade", "Grade"]]}, "two columns are named 'grade'"),
    ],
)
def test_an_unclear_header_is_refused(path, worksheets, message):
    save(path, **worksheets)
    with pytest.raises(InputError, match=message):
        list(read_sheet(path, ["grade"]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-200]),
        lambda path: path.write_bytes(
            b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)
        ),  # encrypted
        lambda path: rewrite(path, b"</sheetData>", b"<"),
        lambda path: ZipFile(path, "w").close(),
    ],
)
def test_a_damaged_file_is_explained(path, damage):
    write_sheet(path, ["grade"], [[1]])
    damage(path)
    with pytest.raises(InputError, match="is damaged, has a password"):
        list(read_sheet(path, ["grade"]))


def test_limits_and_other_formats(path, monkeypatch):
    write_sheet(path, ["grade"], [[1]] * 3)
    monkeypatch.setattr(workbooks, "MAX_ROWS", 3)
    with pytest.raises(InputError, match="cannot hold 3 rows"):
        write_sheet(path, ["grade"], [[1]] * 3)
    with pytest.raises(InputError, match="more than 3 rows"):
        list(read_sheet(path, ["grade"]))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        list(read_sheet(path, ["grade"]))
    with pytest.raises(InputError, match=r"cannot be \.ods\. Use \.xlsx"):
        write_sheet(path.with_suffix(".ods"), ["grade"], [])


def test_openpyxl_is_loaded_only_for_a_workbook():
    code = "import sys, longeval_cli.support.sheets; assert 'openpyxl' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_review_in_a_workbook_removes_a_query(tool):
    load(tool, [search(n, query, ["d"]) for n, query in enumerate(["007", "=1+1", "cats"])])
    tool("export", "queries", write_filter(), "--output", "review.xlsx")
    book = openpyxl.load_workbook("review.xlsx")
    book.active["E1"] = "manual_label"
    for query in book.active["B"][1:]:
        query.offset(column=3).value = "remove" if query.value == "=1+1" else None
    book.save("review.xlsx")
    tool("classify", "--classifier", "review.xlsx")
    write_filter("queries: {exclude: {manual: remove}}")
    assert sorted(selected(tool)) == ["007", "cats"]
