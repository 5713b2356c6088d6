"""The manual's examples run and do what it says of them, and its links lead somewhere."""

import csv
import json
import re
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import openpyxl
import pytest
from manual import DOCS, PAGES, blocks, follow, shown
from stand_in import completion, sent, serving
from support import EXAMPLE, ROOT

from longeval_cli import load_filter, open_snapshot, query_id, verify
from longeval_cli.evaluation import Evaluator
from longeval_cli.pipeline.collection import load_collection

# What a block of `sh` may need, and so not be run for.
EXEMPT = r"^(make|pip install) |spark-submit|spark://|CORE_API_KEY"
CLAIMS = {}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def claims(page):
    """Registers a check of what the page printed, and of the folder `work` that it left."""
    return lambda check: CLAIMS.setdefault(page, check)


def runnable(page):
    """Its blocks, but for those that need outside data or OpenSearch: other tests follow those."""
    if page.name == "your-engine.md":
        return []
    return [block for block in blocks(page) if "shared" not in block.needs]


def cases():
    for page in PAGES:
        if any(block.language in ("bash", "python") for block in runnable(page)):
            marks = [pytest.mark.xdist_group("spark")] * (page.name == "scaling.md")
            yield pytest.param(page, marks=marks, id=name_of(page))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """What `make demo` builds, by the real executable."""
    folder = tmp_path_factory.mktemp("demo")
    program = Path(sys.executable).with_name("longeval-cli")
    command = [program, "build", EXAMPLE / "collection.yaml", "--output", folder]
    return folder, subprocess.run(command, check=True, capture_output=True, text=True).stdout


def grade(request):
    query, *texts = map(str, sent(request).values())
    return completion(json.dumps({"grade": 2 * (query in " ".join(texts))}))


@pytest.mark.parametrize("page", list(cases()))
def test_the_examples_run(page, tmp_path, request, monkeypatch):
    steps = runnable(page)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    before, built = {*tmp_path.rglob("*")}, ""
    if any(re.search("(work|[.]{2})/demo", block.text) for block in steps):
        folder, built = request.getfixturevalue("demo")
        shutil.copytree(folder, tmp_path / "work/demo")
    needs = {name for block in steps for name in block.needs}
    if "pyspark" in needs:
        request.getfixturevalue("spark")
    absent = {name for name in needs if not find_spec(name)}
    monkeypatch.setenv("JUDGE_API_KEY", "stand-in")
    with serving(grade) as server:
        present = [block for block in steps if not absent & {*block.needs}]
        printed = follow(present, tmp_path, {"http://localhost:8000": server.url})
    if check := CLAIMS.get(name_of(page)):
        check(built + printed, tmp_path / "work")
    written = {path.relative_to(tmp_path).parts[0] for path in {*tmp_path.rglob("*")} - before}
    assert written == {"work"}, "A reader's clone should stay clean."
    if absent:
        pytest.skip(f"needs: all ran but the examples for {', '.join(sorted(absent))}")


@claims("README.md")
def eval_agrees_with_the_table_of_build(printed, work):
    score = re.search(r"^ndcg_cut_10\s+all\s+(\S+)$", printed, re.M)
    assert re.search(rf"^snapshot-1 +BM25 .* {score[1]} ", printed, re.M)


@claims("examples/minimal-example/README.md")
def the_tutorial_leads_to_scores_and_a_report(printed, work):
    [funnel] = [block.text for block in blocks(DOCS / "filters.md") if block.language == "text"]
    assert funnel in printed
    qrels = (work / "tutorial/qrels.trec").read_text().splitlines()
    assert len({line.split()[0] for line in qrels}) == 23
    score = re.search(r"^ndcg_cut_10\s+all\s+(0\.[1-9]\d*)$", printed, re.M)
    assert re.search(rf"^BM25 .* {score[1]}", printed[score.end() :], re.M), "compare disagrees"
    report = (work / "tutorial/report.html").read_text("utf-8")
    assert "Hiemstra_LM" in report and "thesaurus</bdi> is best" in report
    before, after = printed.split("from 115 judgments")
    assert re.search(r"^thesaurus +\S+ +\S+ \*", before, re.M)
    assert re.search(r"^newest +\S+ +\S+ \?", before, re.M)
    truth = true_scores(work / "tutorial", {line.split()[0] for line in qrels})
    for system in ("thesaurus", "newest"):
        ends = re.search(rf"^{system} .*\[(\S+), (\S+)\] \*", after, re.M).groups()
        assert float(ends[0]) < truth[system] - truth["BM25"] < float(ends[1])
    assert truth["thesaurus"] > truth["BM25"] > truth["newest"]


def true_scores(work, queries):
    grades = {query: {} for query in queries}
    with open(EXAMPLE / "true-grades.tsv") as stream:
        for row in csv.DictReader(stream, delimiter="\t"):
            if row["snapshot"] == "snapshot-1" and (query := query_id(row["query"])) in grades:
                grades[query][row["doc_id"]] = int(row["grade"])
    evaluator = Evaluator(grades, ["ndcg_cut.10"], complete=True)
    runs = work.glob("retrieval/*/runs/*/run.txt")
    return {run.parent.name: evaluator.evaluate(run).mean["ndcg_cut_10"] for run in runs}


@claims("docs/comparing.md")
def judgments_end_the_provisional_order(printed, work):
    assert printed.index("provisional") < printed.index("from 120 judgments")


@claims("docs/shared-task.md")
def the_task_ends_in_a_final_leaderboard(printed, work):
    assert "prefix 'doc-' only in the run" in printed
    provisional, final = (
        part.split("\n\n")[1].splitlines()[1:] for part in printed.split("Over time")[1:3]
    )
    assert provisional[0].split()[:2] == ["1–2", "alder/thesaurus"]
    assert final[0].split()[:2] == ["1", "alder/thesaurus"]
    new = {row.split()[1]: row.split()[-4] for row in final}
    assert new["cedar/copy"] == new["birch/newest"] and "fir/prefixed" not in new
    assert "\n(1, 1)\n" in printed
    page = (work / "task/board/leaderboard.html").read_text("utf-8")
    assert "alder/thesaurus</bdi> is first" in page


@claims("docs/collections.md")
def revisions_remove_a_query_and_add_judgments(printed, work):
    assert load_collection(work / "papers/collection.yaml").baselines == ("BM25", "PL2")
    first, last = (
        open_snapshot(work / "papers/out/release" / name)
        for name in ("snapshot-1.v2", "snapshot-3.v3")
    )
    assert "groundwater depletion" not in first.queries.values()
    assert list(last.judgments.values()) == [{"1484": 3}] and not last.is_withheld


@claims("docs/logs.md")
def the_statements_answer_their_questions(printed, work):
    assert re.search(r"^query +users\n\w.* \d+\n", printed, re.M)
    assert re.search(r"^peak +sessions\n1.0 +\d+\n", printed, re.M)
    assert "date(2025, 1, 1)" in printed


@claims("docs/filters.md")
def the_filters_have_their_rules(printed, work):
    rules = load_filter(work / "filters/quarter.yaml").rules
    assert {rule.kind for rule in rules} == {"require", "min", "max", "exclude"}
    assert [*load_filter(work / "filters/context.yaml").context]


@claims("docs/sources.md")
def the_source_finds_its_one_document(printed, work):
    assert "Fetched 1 " in printed


@claims("docs/snapshots.md")
def imported_collections_verify(printed, work):
    assert verify(work / "use/imported").ok and verify(work / "use/robust").ok


@claims("docs/judging.md")
def the_sheets_have_their_sizes(printed, work):
    def lines(name):
        return len((work / "judge" / name).read_text("utf-8").splitlines())

    assert "from 120 judgments" in printed and re.search(r"missing\nthesaurus ", printed)
    assert "provisional" in printed and "est_ndcg_cut_10" in printed
    assert lines("weighted-qrels.tsv") == 1 + 48
    assert lines("grades.tsv") == lines("pool.tsv") > 240
    books = map(openpyxl.load_workbook, work.glob("judge/team-?.xlsx"))
    assert sum(book.active.max_row - 1 for book in books) == 36


@claims("docs/baselines.md")
def a_later_snapshot_embeds_only_what_is_new(printed, work):
    if find_spec("sentence_transformers"):
        first, second = (open_snapshot(work / f"demo/release/snapshot-{n}") for n in (1, 2))
        counts = [first.document_count, second.document_count - first.document_count]
        assert re.findall(r"New embeddings: (\d+)", printed) == [*map(str, counts)]
    keys = (work / "baselines/baseline-keys.yaml").read_text()
    path = work.parent / EXAMPLE.relative_to(ROOT) / "collection.yaml"
    path.write_text(path.read_text() + keys.replace(", Dense, Hybrid", ""))
    assert load_collection(path).analysis.language == "french"


def test_the_documented_parser_and_classifiers_work_together(cli, tmp_path):
    for name in ("tab_parser.py", "my_classifiers.py"):
        (tmp_path / name).write_text(shown(name))
    (tmp_path / "log.tsv").write_text(
        "search\t2025-01-01\ts1\tu1\twhy tides?\td1,d2\nclick\t2025-01-01\ts1\td2\n"
    )
    for command in ("import-queries", "import-clicks"):
        assert ": 1 new" in cli(command, "log.tsv", "--parser", "tab_parser.py", "--strict").stdout
    verdicts = cli("classify", "--classifier", "my_classifiers.py").stdout
    assert re.search(r"is-question .* 1: 1 .*\nsearches .* 1: 1 ", verdicts)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_example_escapes_the_tests(page):
    users = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    users += "".join(block.text for block in blocks(page) if block.language == "bash")
    for block in blocks(page):
        if block.name:
            assert block.name in users, "No command or test uses this file."
        elif block.language == "sh":
            assert re.search(EXEMPT, block.text, re.M), block.text
        else:
            assert block.language in ("bash", "python", "text", ""), block.text


def test_the_command_reference_is_current():
    generator = runpy.run_path(str(DOCS / "generate_commands.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["render"](), "Run: make docs"


def assert_exists(target, anchor):
    assert target.exists(), target
    if anchor:
        prose = re.sub(r"(?ms)^```.*?^```", "", target.read_text("utf-8").lower())
        headings = re.findall(r"^#+ (.*)", prose, re.M)
        assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert_exists(page.parent / name if name else page, anchor)


def test_the_pages_that_the_source_names_exist():
    files = [path for top in ("src", "examples", "benchmarks") for path in (ROOT / top).rglob("*")]
    kinds = (".py", ".pyi", ".yaml", ".sql", ".html")
    source = "".join(path.read_text("utf-8") for path in files if path.suffix in kinds)
    named = set(re.findall(r"docs/([\w-]+\.md)#?([\w-]*)", source))
    assert named
    for name, anchor in named:
        assert_exists(DOCS / name, anchor)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []
