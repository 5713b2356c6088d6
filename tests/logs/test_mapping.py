import copy
import csv
import gzip
import json
import pickle
import re
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MARCH, sessions, stored, stored_log, write_filter

from longeval_cli import import_logs, load_parser
from longeval_cli.store.database import open_database

MANUAL = (Path(__file__).parents[2] / "docs" / "mapping.md").read_text()
PER_SEARCH, PER_RESULT, TWO_TABLES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)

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


@settings(max_examples=10)
@given(st.permutations(range(5)), st.integers(1, 4), st.integers(1, 5))
def test_order_split_and_batch_size_change_nothing(order, cut, batch_size):
    rows = [row | {"ts": MARCH + n} for n, row in enumerate(RESULTS)]
    shuffled = [rows[n] for n in order]

    def stored(parts, size):
        with tempfile.TemporaryDirectory() as folder, open_database(f"sqlite:///{folder}/d") as db:
            Path(folder, "m.yaml").write_text(PER_RESULT)
            parser = pickle.loads(pickle.dumps(copy.deepcopy(load_parser(f"{folder}/m.yaml"))))
            files = [write(f"{folder}/{n}.csv", part) for n, part in enumerate(parts)]
            import_logs(db, files, parser, batch_size=size)
            return stored_log(db)

    assert stored([shuffled[:cut], shuffled[cut:]], batch_size) == stored([rows], 100)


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
    changes += [{"user": "1.23E+17"}, {"docs": "a 1,23E+17", "id": "1,23E+17"}]
    rows = [SEARCHES[0] | {"id": n} | change for n, change in enumerate(changes)]
    summary = run(tool, TWO_TABLES, write("log.csv", rows))
    assert summary["rejected"] == {"invalid-document-id": 4, "mangled-id": 2}
    assert column(db, "user_id") == [""] * 4


@pytest.mark.parametrize(
    ("extra", "written", "utc"),
    [
        ("", "1740787200000", "2025-03-01 00:00"),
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
        (PER_SEARCH.replace("  ranking: hits.id\n", ""), "`ranking` is missing"),
    ],
)
def test_mistakes_in_the_mapping(tool, mapping, message):
    assert message in run(tool, mapping, write("log.csv", RESULTS), status=1)
