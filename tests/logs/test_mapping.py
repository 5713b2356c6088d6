import copy
import csv
import gzip
import io
import json
import pickle
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from manual import shown
from support import MARCH, sessions, stored, write_filter

from longeval_cli import import_logs, load_parser
from longeval_cli.engine.duck import open_duckdb
from longeval_cli.logs import links
from longeval_cli.logs.formats.mapping import batches
from longeval_cli.logs.parsers import read_log
from longeval_cli.store import segments
from longeval_cli.store.database import open_database
from longeval_cli.support.columns import rows as rows_of
from longeval_cli.support.errors import InputError
from longeval_cli.support.tabular import RecordFile, Unreadable

ROOT = Path(__file__).parents[2]
SELECT = shown("select.sql")
PER_SEARCH, PER_RESULT = shown("per-search.yaml"), shown("per-result.yaml")
TWO_TABLES = shown("two-tables.yaml")

PAGES = [("s1", "cats, big", ["a", "b", "c"], ["b"]), ("s2", "dogs", ["c", "d"], [])]
CLICKS = [[0, 1, 0], [0, 0]]
NESTED = [
    {
        "id": id,
        "ts": MARCH + n,
        "user": "u",
        "request": {"text": query},
        "hits": [{"id": doc} for doc in docs],
        "opened": clicked,
    }
    for n, (id, query, docs, clicked) in enumerate(PAGES)
]
SEARCHES = [
    {"id": id, "ts": MARCH + n, "user": "u", "q": query, "docs": docs}
    for n, (id, query, docs, _) in enumerate(PAGES)
]
RESULTS = [
    {"id": id, "ts": MARCH + n, "user": "u", "q": query}
    | {"doc": doc, "position": rank, "click": doc in clicked}
    for n, (id, query, docs, clicked) in enumerate(PAGES)
    for rank, doc in enumerate(docs, 1)
]
CLICK = {"id": "s1", "ts": MARCH + 5, "doc": "b"}


@pytest.fixture
def db_url(tmp_path):
    """Parsing does not depend on the database, so one will do."""
    return f"sqlite:///{tmp_path / 'longeval.sqlite3'}"


def write(name, rows):
    path = Path(name)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".parquet":
        pq.write_table(pa.table({key: [row.get(key) for row in rows] for key in columns}), path)
    else:
        with open(path, "w", newline="") as stream:
            writer = csv.DictWriter(stream, columns, delimiter="\t,"[path.suffix == ".csv"])
            writer.writeheader()
            for row in rows:
                writer.writerow(
                    {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()}
                )
    return name


def run(tool, mapping, *files, status=0):
    Path("mapping.yaml").write_text(mapping)
    result = tool("import", *files, "--parser", "mapping.yaml", "--json", status=status)
    return result.output if status else json.loads(result.stdout)


def clicks(tool):
    return [session["clicks"] for session in sessions(tool, snapshot_filter=write_filter())]


def pages(db):
    """(query, second, first rank, ranking, documents acted on) of each search, as linked."""
    view = segments.view(db)
    with open_duckdb() as engine:
        for name in ("searches", "interactions", "spellings"):
            parts = [*map(segments.from_parquet, view.parts(name))]
            engine.table(name, pa.concat_tables(parts or [segments.STORED[name].empty_table()]))
        links.identify_queries(engine)
        links.link(engine)
        sql = """SELECT spelling, time // 1000000, first_rank, array_to_string(ranking, ' '),
            coalesce((SELECT string_agg(doc_id, ' ' ORDER BY doc_id) FROM actions a
                      WHERE a.search_id = p.search_id), '')
            FROM pages p ORDER BY ALL"""
        return list(rows_of(engine.fetch(sql)))


def parsed(parser, name, data=None):
    """The searches, the interactions, and (line, reason) of the rejects."""
    stream = io.BufferedReader(io.BytesIO(Path(name).read_bytes() if data is None else data))
    found = list(read_log(stream, name, parser, lambda _: None))
    return (
        [row for batch in found for row in batch.searches.to_pylist()],
        [row for batch in found for row in batch.interactions.to_pylist()],
        sorted((reject.line, reject.reason) for batch in found for reject in batch.rejects),
    )


def parser_of(text, name="mapping.yaml"):
    Path(name).write_text(text)
    return load_parser(name)


def column(db, name, table="searches"):
    return [row[0] for row in stored(db, table, name)]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv", ".parquet"])
@pytest.mark.parametrize(
    ("mapping", "tables"),
    [
        (PER_SEARCH, [NESTED]),
        (PER_RESULT, [RESULTS]),
        (TWO_TABLES, [SEARCHES, [CLICK]]),
        (TWO_TABLES, [[CLICK | {"q": "cats, big"}, *SEARCHES]]),
    ],
    ids=["searches", "results", "two-tables", "mixed"],
)
def test_the_manuals_shapes_in_every_format(tool, mapping, tables, suffix):
    summary = run(tool, mapping, *(write(f"{n}{suffix}", rows) for n, rows in enumerate(tables)))
    assert [summary["searches"][count] for count in ("new", "known", "conflicts")] == [2, 0, 0]
    assert summary["rejected"] == {}
    assert clicks(tool) == CLICKS


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("packing", [".gz", ".zst", ".tar.gz"])
def test_packed_files(tool, suffix, packing):
    plain = Path(write(f"log{suffix}", RESULTS))
    packed = Path(f"{plain}{packing}")
    if packing == ".tar.gz":
        with tarfile.open(packed, "w:gz") as archive:
            archive.add(plain)
    elif packing == ".gz":
        packed.write_bytes(gzip.compress(plain.read_bytes()))
    else:
        packed.write_bytes(pa.compress(plain.read_bytes(), "zstd", asbytes=True))
    assert run(tool, PER_RESULT, packed)["interactions"]["new"] == 5 + 1


@settings(max_examples=15)
@given(st.permutations(range(5)), st.integers(1, 4), st.integers(1, 5), st.booleans())
@example([0, 1, 2, 3, 4], 1, 5, True)
@example([0, 1, 2, 3, 4], 2, 5, True)
@example([0, 1, 2, 3, 4], 2, 5, False)
def test_order_split_and_batch_size_change_nothing(order, cut, batch_size, from_zero):
    rows = [row | {"position": row["position"] - from_zero} for row in RESULTS]
    rows = [row | {"ts": MARCH + n} for row, n in zip(rows, (2, 1, 0, 3, 4), strict=True)]
    shuffled = [rows[n] for n in order]

    def stored(parts, size):
        with tempfile.TemporaryDirectory() as folder, open_database(f"sqlite:///{folder}/d") as db:
            Path(folder, "m.yaml").write_text(PER_RESULT)
            parser = pickle.loads(pickle.dumps(copy.deepcopy(load_parser(f"{folder}/m.yaml"))))
            files = [write(f"{folder}/{n}.csv", part) for n, part in enumerate(parts)]
            import_logs(db, files, parser, batch_size=size)
            return pages(db)

    expected = [("cats, big", MARCH, 1, "a b c", "b"), ("dogs", MARCH + 3, 1, "c d", "")]
    assert stored([shuffled[:cut], shuffled[cut:]], batch_size) == expected


@pytest.mark.parametrize("docs", ["a,b", "a; b", "a|b|", "a b", "['a', 'b']", "{a,b}", "['a' 'b']"])
def test_rankings_as_text_with_flags(tool, db, docs):
    mapping = TWO_TABLES.replace("clicks:", "  click_flags: flags\nclicks:")
    run(tool, mapping, write("log.csv", [SEARCHES[0] | {"docs": docs, "flags": "0 1"}]))
    assert (column(db, "ranking"), column(db, "doc_id", "interactions")) == (["a b"], ["b"])


def test_flags_as_people_write_them(tool, db):
    yes, no = ["1", "TRUE", "Yes", "1.0", "3", "t"], ["0", "False", "no", "0.0", "", "NULL"]
    flags = [*yes, *no, "maybe", "-1", "0.5"]
    rows = [RESULTS[0] | {"id": f"s{n}", "click": flag} for n, flag in enumerate(flags)]
    assert run(tool, PER_RESULT, write("log.csv", rows))["rejected"] == {"invalid-click-flag": 3}
    clicked = [id for id, kind in stored(db, "interactions", "search_id, type") if kind == "click"]
    assert clicked == [f"s{n}" for n in range(len(yes))]


def test_nulls_and_mangled_numbers_are_not_ids(tool, db):
    nulls = ["NULL", "\\N", "nan", "None"]
    changes = [{"user": null, "q": "nan"} for null in nulls]
    changes += [{"docs": f"a,{null},b"} for null in nulls]
    changes += [{"user": "1.23E+17"}, {"docs": "a,1.23E+17", "id": "1,23E+17"}]
    rows = [SEARCHES[0] | {"id": n} | change for n, change in enumerate(changes)]
    summary = run(tool, TWO_TABLES, write("log.csv", rows))
    assert summary["rejected"] == {"invalid-document-id": 4, "mangled-id": 2}
    assert column(db, "user_id") == [""] * 4


@pytest.mark.parametrize(
    ("extra", "written", "utc"),
    [
        ("", "1740787200000", "2025-03-01 00:00"),
        ("", "1740787200000000", "2025-03-01 00:00"),
        ("", "2025-03-01T12:00:00-02:00", "2025-03-01 14:00"),
        ("", "2025-10-26 02:30", "2025-10-26 00:30"),
        ("", "2025-03-30 02:30", "2025-03-30 01:30"),
        ('time_format: "%d/%m/%Y %H:%M"', "02/03/2025 12:00", "2025-03-02 11:00"),
    ],
)
def test_times(tool, db, extra, written, utc):
    log = write("log.csv", [SEARCHES[0] | {"ts": written}])
    run(tool, f"{TWO_TABLES}timezone: Europe/Berlin\n{extra}", log)
    assert column(db, "time") == [datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp() * 1e6]


def test_a_bare_nan_is_a_null_and_a_broken_line_is_counted(tool, db):
    log = Path(write("log.jsonl", [SEARCHES[0] | {"user": float("nan")}]))
    log.write_text(log.read_text() + '{"id": "s2", "ts\n')
    assert run(tool, TWO_TABLES, log)["rejected"] == {"invalid-json": 1}
    assert column(db, "user_id") == [""]


def test_numbers_that_are_not_epoch_times(tool):
    rows = [SEARCHES[0] | {"ts": time} for time in (MARCH, 45717.4, 202503011200, "02/03/2025")]
    assert run(tool, TWO_TABLES, write("log.csv", rows))["rejected"] == {"invalid-timestamp": 3}


def test_parquet_nanoseconds_and_a_cut_file(tool, db):
    times = pa.array([MARCH * 10**9 + 1999] * 2, pa.timestamp("ns"))
    pq.write_table(pa.Table.from_pylist(SEARCHES).set_column(1, "ts", times), "log.parquet")
    run(tool, TWO_TABLES, "log.parquet")
    assert column(db, "time") == [MARCH * 10**6 + 1] * 2
    Path("cut.parquet").write_bytes(Path("log.parquet").read_bytes()[:-20])
    assert "not a whole Parquet file" in run(tool, TWO_TABLES, "cut.parquet", status=1)


@pytest.mark.parametrize(("extra", "first"), [("", 10), ("  ranks_from: 0\n", 11)])
def test_a_later_page_of_ranks_from_zero(tool, extra, first, db):
    run(tool, PER_RESULT + extra, write("log.csv", [RESULTS[0] | {"position": 10}]))
    assert column(db, "rank", "interactions") == [first]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("field", ["user", "click", "doc"])
def test_a_misspelt_field_is_an_error(tool, db, suffix, field):
    mapping = PER_RESULT.replace(f": {field}\n", f": {field}x\n")
    message = run(tool, mapping, write(f"log{suffix}", RESULTS), status=1)
    assert f"no record has the field '{field}x'" in message
    assert f"Did you mean '{field}'" in message
    assert "'position'" in message
    assert column(db, "search_id") == []


def test_an_empty_list_does_not_hide_a_misspelt_field(tool):
    log = write("log.jsonl", [NESTED[0] | {"hits": []}, NESTED[1]])
    assert "'hits.idd'" in run(tool, PER_SEARCH.replace("hits.id", "hits.idd"), log, status=1)


def test_an_optional_field_may_be_absent(tool):
    mapping = PER_SEARCH.replace("opened", "rare") + "  optional: clicked\n"
    assert run(tool, mapping, write("log.jsonl", NESTED))["searches"]["new"] == 2


def test_conditions(tool):
    mapping = TWO_TABLES.replace("searches:", "searches:\n  where: {event: search}")
    rows = [row | {"event": "Search"} for row in SEARCHES]
    rows += [CLICK | {"event": "click"}, CLICK | {"event": "hover", "doc": "a"}]
    log = write("log.jsonl", rows)
    assert "'evnt'" in run(tool, mapping + "  where: {evnt: click}", log, status=1)
    assert run(tool, mapping + "  where: {event: click}", log)["skipped"] == {"other": 1}
    assert clicks(tool) == CLICKS


def test_a_condition_on_a_list_takes_no_record_that_another_condition_refuses(tool):
    mapping = TWO_TABLES + "  where: {event: click, tags: sale}"
    rows = [*SEARCHES, CLICK | {"event": "hover", "tags": ["sale"]}]
    assert parsed(parser_of(mapping), write("log.jsonl", rows))[1] == []


def test_a_row_of_two_sections_is_one_record(tool):
    rows = [SEARCHES[0] | {"doc": "b"}, SEARCHES[1] | {"doc": "c", "ts": "soon"}]
    summary = run(tool, TWO_TABLES, write("log.csv", rows))
    assert (summary["records"], summary["rejected"]) == (2, {"invalid-timestamp": 1})


def test_results_and_clicks_must_be_told_apart(tool):
    mapping = (
        PER_RESULT.replace("  clicked: click\n", "") + TWO_TABLES[TWO_TABLES.index("clicks") :]
    )
    logs = write("shown.csv", RESULTS), write("clicks.csv", [CLICK])
    assert "cannot be told" in run(tool, mapping, *logs, status=1)
    run(tool, mapping + "  files: clicks*", *logs)
    assert clicks(tool) == CLICKS


def test_quotes_as_plain_text(tool, db):
    Path("log.tsv").write_text(f'id\tts\tuser\tq\tdocs\ns\t{MARCH}\tu\t"big cats\ta\n')
    run(tool, TWO_TABLES + "quotes: false", "log.tsv")
    assert column(db, "query") == ['"big cats']


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        (PER_RESULT + "timezone: Mars", "not a zone's name"),
        (PER_RESULT + "time_format: DD/MM/YYYY", "strptime"),
        (PER_RESULT.replace("clicked", "clickd"), "Did you mean 'clicked'"),
        (PER_SEARCH.replace("ranking:", "click_flags:"), "`ranking` is missing"),
        (PER_RESULT + "encoding: klingon", "line 9: encoding"),
        ("searches: {time: ts, query: q}", "needs `search_id`"),
        ("clicks: {time: ts, doc_id: doc}", "needs `search_id`, or `user`"),
    ],
)
def test_mistakes_in_the_mapping(tool, mapping, message):
    assert message in run(tool, mapping, write("log.csv", RESULTS), status=1)


NINE = MARCH + 9 * 3600
LAYOUTS = {
    "algolia": [("teapot", NINE, 1, "t1 t2 t3", "t1 t3 t3")],
    "metarank": [("teapot", NINE, 1, "t1 t2", "t2")],
    "ga4": [("teapot", NINE, 1, "t1 t2", "t2")],
    "coveo": [("[0.5, -0.1]", NINE, 1, "t1 t2", "t2"), ("[0.7, 0.4]", NINE + 60, 1, "m1", "")],
    "diginetica": [("41,97", MARCH, 1, "501 502 503", "503")],
    "aol": [
        ("mug", NINE, 1, "", ""),
        ("teapot", NINE, 1, "", "http://t1.example http://t4.example"),
    ],
    "nginx": [("café pot", NINE, 1, "", "t3")],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_example_layouts(tool, db, layout):
    files = sorted((ROOT / "examples" / "logs").glob(f"{layout}*"))
    [parser] = [file for file in files if file.suffix in (".yaml", ".sql")]
    tool("import", *(file for file in files if file != parser), "--parser", parser, "--strict")
    assert pages(db) == LAYOUTS[layout]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_results_become_lists_across_batches(tool, monkeypatch, suffix):
    monkeypatch.setattr(batches, "BATCH_BYTES", 7000)
    rows = [
        RESULTS[0] | {"id": f"s{n // 7}", "doc": f"d{n % 7}", "position": n % 7 + 1}
        for n in range(7 * 300)
    ]
    searches, others, rejects = parsed(parser_of(PER_RESULT), write(f"log{suffix}", rows))
    assert (len(searches), rejects) == (300, [])
    assert [page["doc_id"] for page in others] == ["d0 d1 d2 d3 d4 d5 d6"] * 300


def test_a_bad_result_row_leaves_a_gap_and_names_its_line(tool, db):
    rows = [RESULTS[0], RESULTS[1] | {"doc": "b b"}, RESULTS[2], RESULTS[3] | {"position": ""}]
    found = parsed(parser_of(PER_RESULT), write("log.csv", rows))
    assert found[2] == [(3, "invalid-document-id"), (5, "invalid-rank")]
    run(tool, PER_RESULT, "log.csv")
    assert pages(db) == [("cats, big", MARCH, 1, "a  c", "")]


def test_context_and_dwell(tool):
    mapping = TWO_TABLES.replace("clicks:", "  context: {locale: page.l, ab: ab}\nclicks:")
    rows = [SEARCHES[0] | {"page": {"l": "de"}, "ab": 2}, SEARCHES[1]]
    rows += [CLICK | {"stay": stay} for stay in (12.5, None, -1)]
    found = parsed(parser_of(mapping + "  dwell: stay"), write("log.jsonl", rows))
    assert [search["context"] for search in found[0]] == ['{"ab":"2","locale":"de"}', None]
    assert [click["dwell"] for click in found[1]] == [12.5, None]
    assert found[2] == [(5, "invalid-dwell")]


def test_ids_of_several_fields_stay_apart(tool):
    rows = [SEARCHES[0] | {"id": "a/b", "user": "c"}, SEARCHES[0] | {"id": "a", "user": "b/c"}]
    parser = parser_of(TWO_TABLES.replace(": id", ": [id, user]"))
    assert len({row["search_id"] for row in parsed(parser, write("log.csv", rows))[0]}) == 2


@pytest.mark.parametrize("first", ["a b", "a,b", ["10.1/x;2-9"]])
def test_an_ambiguous_separator_is_an_error(tool, db, first):
    mapping = TWO_TABLES.replace("clicks:", "  clicked: hit\nclicks:")
    second = {"docs": ["10.1/x;2-9"], "hit": "10.1/x;2-9"}
    second = second if isinstance(first, list) else {"docs": "10.1/x;2-9", "hit": ""}
    log = write("log.csv", [SEARCHES[0] | {"docs": first}, SEARCHES[1] | second])
    assert "Set `separator` under `searches`" in run(tool, mapping, log, status=1)
    run(tool, mapping.replace("clicks:", "  separator: ' '\nclicks:"), log)
    assert column(db, "ranking")[1] == "10.1/x;2-9"


def test_another_encoding(tool, db):
    Path("log.csv").write_bytes(f"id,ts,user,q,docs\r\ns,{MARCH},u,café,a\r\n".encode("cp1252"))
    assert "`encoding`" in run(tool, TWO_TABLES, "log.csv", status=1)
    run(tool, TWO_TABLES + "encoding: cp1252", "log.csv")
    assert column(db, "query") == ["café"]


CELLS = ["a", "b", "", " c ", '"d"', '"e,f"', '"g\nh"', '"i""j"', 'k"', '"l', "x", "y"]


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), max_size=3), max_size=12),
    st.sampled_from(",\t"),
    st.integers(1, 60),
)
def test_batches_hold_what_the_sheet_reads(rows, mark, size):
    data = "\n".join(mark.join(row) for row in [["x", "y"], *rows]).encode()

    def by_row(table, _):
        return [(n, None if isinstance(row, Unreadable) else row) for n, row in table]

    def by_batch(table, stream):
        for batch in batches.read_batches(table, stream):
            for line, row in zip(batch.lines, batch.records.to_pylist(), strict=True):
                yield line, {name: cell.strip() for name, cell in row.items()}
            yield from ((line, None) for line, _ in batch.others)

    def read(way):
        stream = io.BufferedReader(io.BytesIO(data))
        try:
            return dict(way(RecordFile(stream, "log", ["x", "y"]), stream))
        except InputError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "BATCH_BYTES", size)
        assert read(by_batch) == read(by_row)


def test_the_manuals_select(tool):
    Path("log.sql").write_text(SELECT + "; -- done")
    log = write("log.jsonl", [*NESTED, NESTED[0] | {"id": "s3", "user": "monitor"}])
    summary = json.loads(tool("import", log, "--parser", "log.sql", "--json").stdout)
    assert (summary["skipped"], clicks(tool)) == ({"other": 1}, CLICKS)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_a_select_over_columns_rejects_only_the_record_that_fails(tool, suffix):
    select = """SELECT id AS search_id, ts AS time, q AS query, doc AS doc_id,
        position::INT AS Rank, click AS clicked FROM log"""
    parser = pickle.loads(pickle.dumps(parser_of(select, "log.sql")))
    rows = [row | {"position": str(row["position"])} for row in RESULTS]
    log = write(f"log{suffix}", [*rows, rows[0] | {"position": "top"}])
    searches, interactions, rejects = parsed(parser, log)
    assert [search["search_id"] for search in searches] == ["s1", "s2"]
    found = sorted((row["type"], row["doc_id"]) for row in interactions)
    assert found == [("click", "b"), ("impression", "a b c"), ("impression", "c d")]
    assert rejects == [(6 if suffix == ".parquet" else 7, "parser-error")]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("COPY (SELECT 1) TO 'out.csv'", "one SELECT"),
        ("SELEC id", "syntax error"),
        ("SELECT id, ts, nope FROM log", "The columns of `log` are id, ts"),
        ("SELECT id AS search_id, doc AS doc_id, q AS typ FROM log", "Did you mean 'type'"),
        ("SELECT id, ts FROM log", "needs the columns"),
        ("SELECT id, ts FROM read_csv('log.csv')", "disabled"),
        ("SELECT id AS search_id, doc::INT AS doc_id FROM log", "too many records"),
    ],
)
def test_mistakes_in_a_select(tool, select, message):
    Path("log.sql").write_text(select)
    log = write("log.csv", RESULTS * 50)
    assert message in tool("import", log, "--parser", "log.sql", status=1).output


def test_a_select_that_is_stopped_early_leaves_no_folder(tool, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(batches, "BATCH_BYTES", 100)
    Path("log.sql").write_text("SELECT id AS search_id, doc AS doc_id FROM log")
    log = write("log.csv", RESULTS * 50)
    summary = json.loads(tool("import", log, "--parser", "log.sql", "--limit", 2, "--json").stdout)
    assert summary["interactions"]["new"] == 2
    assert not [*tmp_path.glob("longeval-engine-*")]


def test_parquet_dates_that_python_cannot_hold(tool):
    days = pa.array([MARCH // 86400, 2**31 - 1], pa.date32())
    table = pa.Table.from_pylist(SEARCHES)
    pq.write_table(table.set_column(1, "ts", days), "log.parquet")
    assert run(tool, TWO_TABLES, "log.parquet")["rejected"] == {"invalid-timestamp": 1}
    pq.write_table(table.set_column(1, "ts", pa.StructArray.from_arrays([days], "d")), "b.parquet")
    mapping = TWO_TABLES.replace(": ts", ": ts[a=b].d")
    assert "out of range" in run(tool, mapping, "b.parquet", status=1)


def test_a_limit_leaves_later_rejects_alone(tool):
    Path("mapping.yaml").write_text(TWO_TABLES)
    log = write("log.csv", [*SEARCHES, SEARCHES[0] | {"id": "s3"}, SEARCHES[0] | {"ts": "soon"}])
    result = tool("import", log, "--parser", "mapping.yaml", "--limit", "2", "--strict", "--json")
    assert json.loads(result.stdout)["searches"]["new"] == 2


def test_results_without_a_query(tool, db):
    rows = [row | {"q": ""} for row in RESULTS]
    assert run(tool, PER_RESULT, write("a.csv", RESULTS[:1] + rows[1:]))["skipped"] == {"other": 2}
    assert pages(db) == [("cats, big", MARCH, 1, "a b c", "b")]
    mapping = PER_RESULT.replace("query: q", "files: b*")
    mapping += "searches: {search_id: id, time: ts, query: q, user: user}"
    run(tool, mapping, write("b.csv", rows), write("c.csv", SEARCHES))
    assert pages(db)[1] == ("dogs", MARCH + 1, 1, "c d", "")


@pytest.mark.needs("pyspark")
@pytest.mark.program("java")
@pytest.mark.xdist_group("spark")
@pytest.mark.parametrize("engine", ["spark"], indirect=True)
def test_a_select_on_spark(engine):
    from longeval_cli.logs.executors import parse_logs

    folder = ROOT / "examples" / "logs"
    parse_logs(engine, [folder / "nginx.log"], load_parser(folder / "nginx.sql"))
    assert list(rows_of(engine.fetch("SELECT query FROM parsed_searches"))) == [("café pot",)]
    assert engine.fetch("SELECT rank FROM parsed_interactions")["rank"].to_pylist() == [3]
