"""The Python API: complete, typed, light to start, and in its caller's words."""

import ast
import dataclasses
import inspect
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLE, ROOT

import longeval_cli as le
from longeval_cli.analysis.choices import Choices
from longeval_cli.evaluation import validation
from longeval_cli.logs.parsers import PARSERS
from longeval_cli.pipeline.collection import KEYS, _CollectionFile
from longeval_cli.support.errors import InputError, in_keys, in_options, worded
from longeval_cli.support.terminal import notice

PACKAGE = ROOT / "src/longeval_cli"
GENERATOR = runpy.run_path(str(ROOT / "docs/generate_commands.py"))


def test_every_command_has_its_function():
    functions = GENERATOR["functions"]()
    assert {"eval", "export snapshot", "classify"} <= functions.keys()
    for command, names in functions.items():
        for name in names:
            assert inspect.isfunction(getattr(le, name, None)), f"{command} needs {name}"


def test_no_public_name_is_a_module_or_can_become_one():
    assert [name for name in le.__all__ if not callable(getattr(le, name))] == []
    assert {path.stem for path in PACKAGE.iterdir()}.isdisjoint(le.__all__)


def test_the_python_reference_is_current():
    page = GENERATOR["PYTHON_PAGE"].read_text("utf-8")
    assert page == GENERATOR["render_python"](), "Run: make docs"


@pytest.mark.needs("mypy")
def test_a_type_checker_sees_the_functions(tmp_path):
    (tmp_path / "script.py").write_text(
        "import longeval_cli as le\n"
        "from longeval_cli import evaluate\n"
        "reveal_type(evaluate('qrels', {'q': {'d': 1.0}}).mean)\n"
        "le.evaluate('qrels', 'run').means\n"
        "le.build('collection.yaml', 'out', refersh=[])\n"
        "le.bild\n"
    )
    command = [sys.executable, "-m", "mypy", "script.py", "--no-color-output"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"script.py:(\d): error", printed) == ["4", "5", "6"], printed
    assert re.search(r'script.py:3: note: Revealed type is ".*dict\[', printed)


HEAVY = {"numpy", "pyarrow", "sqlalchemy", "duckdb", "scipy", "httpx", "jinja2", "yaml"}


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return HEAVY.intersection(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("", ""),
        ("eval", "numpy"),
        ("verify", "numpy"),
        ("export qrels", "numpy pyarrow yaml"),
        ("compare", "numpy pyarrow yaml"),
        ("sample", "numpy pyarrow yaml"),
    ],
)
def test_a_command_starts_with_only_what_it_needs(command, allowed):
    call = f"main({[*command.split(), '--help']}, standalone_mode=False)"
    assert loaded_by(f"from longeval_cli.cli import main; {call}") <= set(allowed.split())


def test_the_help_names_every_parser(cli):
    assert f"One of {', '.join(PARSERS)};" in " ".join(cli("import", "--help").stdout.split())


def test_an_unknown_training_run_is_an_error(tmp_path):
    url = f"sqlite:///{tmp_path / 'new'}"
    with le.open_database(url) as db, pytest.raises(le.LongevalError, match="no training run 'x'"):
        le.stored_scores(db, "x")


def test_evaluate_needs_only_numpy():
    call = "evaluate({'q': {'d': 1}}, {'q': {'d': 1.0}}, ['map'])"
    assert loaded_by(f"from longeval_cli import evaluate; {call}") == {"numpy"}


@pytest.mark.parametrize(
    ("message", "in_python", "in_a_build"),
    [
        (
            "Use --discretizer any-click.",
            'Use `discretizer="any-click"`.',
            "Use `labels: {discretizer: any-click}`.",
        ),
        (
            "Lower --min-clicks, or wait.",
            "Lower `min_clicks=`, or wait.",
            "Lower `labels.min_clicks`, or wait.",
        ),
        ("Add --classifier FILE.", "Add `classifiers=`.", "Add `classifiers`."),
        ("Add: --refresh may-2", *['Add: `refresh="may-2"`'] * 2),
        ["Run: longeval-cli train --engine clax"] * 3,
        ["See `sql --help`, not 'a --gmax b' or a/--gmax or --gmax.txt."] * 3,
    ],
)
def test_a_message_is_in_its_callers_terms(message, in_python, in_a_build, caplog):
    assert str(InputError(message)) == in_python
    with pytest.raises(InputError) as raised, in_keys(KEYS):
        notice(message)
        raise InputError(message)
    assert caplog.messages == [in_a_build]
    assert str(raised.value) == in_a_build
    with in_options():
        assert str(InputError(message)) == message


@given(st.text("ab -\\\"'`\n", max_size=8))
def test_a_quoted_value_is_never_reworded(text):
    message = f"No query is {text + ' --gmax ' + text!r}."
    assert worded(message) == message


def test_a_build_advises_keys_of_its_file(cli, tmp_path):
    shutil.copytree(EXAMPLE, "example")
    with open("example/collection.yaml", "a") as stream:
        stream.write("labels: {min_clicks: 1000000}\n")
    printed = cli("build", "example/collection.yaml", "--output", "out", status=1).stderr
    assert "Lower `labels.min_clicks`" in printed and "--" not in printed
    with pytest.raises(le.LongevalError, match="`refresh=` takes a draft"):
        le.build("example/collection.yaml", "out", refresh="may")
    printed = cli(
        "build", "example/collection.yaml", "--output", "out", "--refresh", "may", status=1
    )
    assert "--refresh takes a draft" in printed.stderr


def texts(node):
    """The strings below a node, without docstrings."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "?" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def keywords_in(*patterns):
    """Those that the messages of these files name to a caller in Python."""
    files = {path for pattern in patterns for path in PACKAGE.glob(pattern)}
    messages = (text for path in files for text in texts(ast.parse(path.read_text("utf-8"))))
    changed = (new for text in messages if " " in text and (new := worded(text)) != text)
    return {name for text in changed for name in re.findall(r"`(\w+)=", text)}


def test_every_keyword_in_a_message_exists():
    public = [getattr(le, name) for name in le.__all__]
    records = [each for each in public if dataclasses.is_dataclass(each)]
    takers = [*filter(inspect.isfunction, public), *records, le.LabelSettings]
    takers += [Choices, validation.validate]  # which `compare` and `validate` pass keywords on to
    known = {name for each in takers for name in inspect.signature(each).parameters}
    named = keywords_in("[!c]*/**/*.py", "config/*.py")
    assert len(named) > 30 and named - known == set()


def test_every_option_that_a_stage_of_a_build_names_is_a_key_or_out_of_its_reach():
    with in_keys(KEYS):
        named = keywords_in(
            *(f"{stage}/**/*.py" for stage in ("logs", "selection", "labels", "documents")),
            *(f"snapshot/{name}.py" for name in ("export", "documents", "relevance", "writer")),
            *(f"retrieval/{name}.py" for name in ("builtin", "dense", "live")),
        )
    # A build always sets these itself, or never does.
    settled = "documents ids limit qrels reason rejects snapshot snapshot_filter strict"
    assert named - {*inspect.signature(le.build).parameters, *settled.split()} == set()


@pytest.mark.parametrize("key", KEYS.values())
def test_every_key_in_a_message_exists(key):
    kind = _CollectionFile
    for name in key.split("."):
        kind = kind.__annotations__[name]


@pytest.mark.needs("pandas")
def test_a_collection_from_a_notebook(tmp_path, monkeypatch):
    """Text paths and data frames alone, and the same result as `build` gives."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    rules, source = "filter.yaml", "document_source.py"
    le.init_db(url := "sqlite:///notebook.sqlite3")
    with le.open_database(url) as db:
        read = le.import_logs(db, "search-log.jsonl.gz", "parser.py")
        assert le.database_status(db).counts["searches"] == read.searches.new
        assert (
            le.sql(db, "SELECT count(*) AS n FROM searches").to_pandas().n[0] == read.searches.new
        )
        le.classify(db, "classifiers.py")
        le.classify(db, snapshot_filter=rules)
        le.export_queries(db, rules, "queries.tsv")
        le.export_clicks(db, rules, "clicks")
        le.train(db, rules, "scores.parquet")
        scores = le.read_scores("scores.parquet").to_table().to_pandas()
        qrels = le.export_qrels(scores).to_table().to_pandas()
        le.collect_document_candidates(db, rules, source, qrels=qrels)
        le.select_documents(db, rules, qrels, published_ratio=0.1, negative_ratio=0, seed=42)
        le.fetch_documents(db, source)
        le.export_documents(db, rules, "documents")
        settings = le.SnapshotSettings(documents=True)
        le.export_snapshot(db, rules, "release", scores, settings=settings)
    folder = "release/snapshot-1"
    assert le.verify("release").ok
    topics = le.open_snapshot(folder).to_table("queries").to_pandas()
    topics = topics.rename(columns={"query_id": "qid", "text": "query"})  # as PyTerrier has them
    found = le.retrieve(folder, "runs", queries=topics, models=["BM25", "PL2"]).to_table()
    found = found.to_pandas().rename(columns={"query_id": "qid", "doc_id": "docno"})
    runs = dict(iter(found.groupby("system")))
    assert le.validate(qrels, runs["BM25"], snapshot=folder).ok
    per_query = le.evaluate(qrels, runs["BM25"], ["ndcg@10"], complete=True).to_table().to_pandas()
    assert set(per_query.query_id) == set(qrels.query_id) == set(topics.qid)
    mean = le.evaluate(folder, runs["BM25"], ["ndcg_cut.10"], complete=True).mean["ndcg_cut_10"]
    assert per_query.iloc[:, 1].mean() == pytest.approx(mean)
    assert set(le.compare(folder, runs).to_table().to_pandas().system) == {"BM25", "PL2"}
    assert le.sample(runs, "sheet.tsv", budget=50, snapshot=folder).to_table().num_rows == 50
    le.convert(folder, "beir", to="beir")
    le.write_report("release", "report.html")

    built = le.build("collection.yaml", "out").to_table().to_pandas()
    assert built.set_index(["snapshot", "system"]).ndcg_cut_10["snapshot-1", "BM25"] == mean
    assert le.open_snapshot("out/" + folder).qrels == le.open_snapshot(folder).qrels
    assert le.publish("collection.yaml", "out", "snapshot-1").sealed == ["snapshot-1"]
    revised = le.revise(
        "collection.yaml", "snapshot-1", "out", reason="A test.", remove_queries=topics.qid[0]
    )
    assert set(le.open_snapshot(revised.draft).queries) == set(topics.qid[1:])
    assert le.forget_user("someone", collection="collection.yaml").searches == 0
