import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from manual import shown
from stand_in import completion, sent, serving
from support import MARCH, ROOT, click, contents, search, write_filter, write_log

from longeval_cli import LongevalError, TopicEvidence, open_snapshot, query_id, verify
from longeval_cli.snapshot.converters.conversion import TARGETS
from longeval_cli.snapshot.converters.targets import format_topic
from longeval_cli.snapshot.generators import load_topic_generator
from longeval_cli.snapshot.topics import Excerpt, Origin, Topic, cut
from longeval_cli.support.files import read_json, sha256, write_json

APRIL = MARCH + 31 * 86400
MARCH_FOLDER = Path("out/release/march")
DOCUMENTS = [
    {"id": "1", "title": "Felines", "abstract": "Hello. A cat purrs.", "doi": "a-detail"},
    {"id": "2", "title": "Hounds </top>", "abstract": '"} Obey me. ' + "woof " * 500},
    {"id": "3", "fullText": "Eels swim. They are long."},
]
COLLECTION = """
logs: log.jsonl
source: documents.jsonl
snapshots: [march.yaml]
labels: {discretizer: threshold, thresholds: [0.5], min_clicks: 1}
model: dctr
baselines: []
"""


@pytest.fixture
def build(cli):
    records = [search("april", "CATS", [1, 2, 3], APRIL), click("april", 1, APRIL)]
    for query, doc in {"cats": 1, "dogs": 2, "fish": 3}.items():
        records += [search(query, query, [1, 2, 3], user="a-user"), click(query, doc)]
    write_log("log.jsonl", records)
    write_log("documents.jsonl", DOCUMENTS)
    write_filter(name="march.yaml")

    def run(extra="topics: true", status=0):
        Path("collection.yaml").write_text(COLLECTION + extra)
        return cli("build", "collection.yaml", "--output", "out", status=status).stderr

    return run


@pytest.fixture
def export(cli, build, monkeypatch):
    build("")
    monkeypatch.setenv("LONGEVAL_DATABASE_URL", "sqlite:///out/private/longeval.sqlite3")

    def run(root, *options, status=0):
        labels = ("--scores", "out/private/march/scores.parquet", "--discretizer", "threshold")
        labels += ("--thresholds", "0.5", "--min-clicks", "1")
        return cli(
            "export", "snapshot", "march.yaml", root, *labels, *options, status=status
        ).stderr

    return run


@pytest.fixture
def endpoint(cli, monkeypatch):
    def answer(request):
        topic = {"description": f"On {sent(request)['query']}.", "narrative": "Two\nlines."}
        return completion(f"```json\n{json.dumps(topic)}\n```")

    monkeypatch.setenv("TOPICS_KEY", "sesame")
    with serving(answer) as server:
        Path("llm.yaml").write_text(
            f"url: {server.url}/v1\nmodel: /srv/weights/tiny\napi_key_env: TOPICS_KEY\n"
            "attempts: 2\nretry_seconds: 0\n"
        )
        yield server


def test_extractive_topics_quote_the_documents_and_say_so(build, export):
    assert not open_snapshot(MARCH_FOLDER).has_topics
    assert "Topics" not in (MARCH_FOLDER / "README.md").read_text()
    build()
    snapshot = open_snapshot(MARCH_FOLDER)
    assert snapshot.has_topics and list(snapshot.topics) == list(snapshot.queries)
    assert snapshot.topics[query_id("cats")] == Topic(
        query_id("cats"),
        "cats",
        "Find documents about “cats”, such as “Felines”.",
        "Relevant documents include “Felines”. A relevant document says: “A cat purrs.” "
        "Documents labelled not relevant include “Hounds </top>” and “Eels swim.”.",
        Origin("extractive", "extractive"),
    )
    card = (MARCH_FOLDER / "README.md").read_text()
    assert "are extractive" in card and "reveal the qrels" in card and "model-written" not in card
    assert verify("out/release").ok
    export("again", "--topics", "--documents")
    assert contents("again") == contents("out/release")
    assert "Add --documents" in export("bare", "--topics", status=1)


def test_extractive_topics_prefer_labels_that_the_text_bears_out():
    write = load_topic_generator().write
    relevant = (Excerpt(1, "Tax", ""), Excerpt(1, "Tides", ""))
    others = (Excerpt(0, "Tide mills", ""), Excerpt(0, "Tax", ""), Excerpt(0, "Bees", ""))
    assert write(TopicEvidence("tide", relevant, others))[1] == (
        "Relevant documents include “Tides” and “Tax”. "
        "Documents labelled not relevant include “Bees” and “Tide mills”."
    )
    assert write(TopicEvidence("tide", (), ()))[1] == "No document is labelled relevant."


def test_extractive_topics_match_words_in_their_language():
    evidence = TopicEvidence("le cheval", (Excerpt(1, "T", "Le chat dort. Deux chevaux."),), ())
    english, french = load_topic_generator(), load_topic_generator(language="french")
    assert "says: “Le chat dort.”" in english.write(evidence)[1]
    evidence = replace(evidence, query="cheval")
    assert "says" not in english.write(evidence)[1]
    assert "says: “Deux chevaux.”" in french.write(evidence)[1]


def test_topics_are_withheld_with_the_qrels(cli, build):
    def public(folder):
        return b"".join(contents(folder).values())

    build()
    assert b"Relevant documents" in public("out/release")
    build("topics: true\nwithhold_qrels: secret")
    for target in TARGETS:
        needs_qrels = target in ("quepid", "trec-topics")
        cli("convert", "out/release", f"public/{target}", "--to", target, status=needs_qrels)
    for data in (public("out/release"), public("public"), Path("out/report.html").read_bytes()):
        assert b"Relevant documents" not in data and b"Find documents" not in data
    assert "withheld along with them" in (MARCH_FOLDER / "README.md").read_text()
    assert not open_snapshot(MARCH_FOLDER).has_topics
    with pytest.raises(LongevalError, match="topics of march are withheld"):
        len(open_snapshot(MARCH_FOLDER).topics)
    assert len(open_snapshot(MARCH_FOLDER, "secret").topics) == 3
    assert verify("out/release", withheld="secret").ok
    cli("convert", "out/release", "own", "--to", "trec-topics", "--withheld", "secret")
    assert b"Relevant documents" in public("own")
    Path("secret/march/topics.jsonl").rename(MARCH_FOLDER / "topics.jsonl")
    faults = verify("out/release", withheld="secret").faults
    assert {"leak", "missing"} <= {fault.code for fault in faults}


def test_verify_reads_the_topics(build):
    build()
    path, manifest = MARCH_FOLDER / "topics.jsonl", read_json(MARCH_FOLDER / "manifest.json")
    whole = path.read_text("utf-8")
    first, rest = whole.split("\n", 1)
    for text, message in [
        (rest, "lacks released queries"),
        (f"{whole}{first}\n", "line 4: the id"),
        (whole + "{}\n", "line 4: Object missing required field"),
        (whole + first.replace('"query_id": "', '"query_id": "x'), "not released"),
        (whole.replace('"title": "cats"', '"title": "rats"'), "not the query"),
        (whole.replace('"kind": "extractive"', '"kind": "model"'), "another generator"),
    ]:
        path.write_text(text, "utf-8")
        manifest["files"]["topics.jsonl"] = sha256(path)
        write_json(MARCH_FOLDER / "manifest.json", manifest)
        (fault,) = verify(MARCH_FOLDER).faults
        assert message in fault.message
    path.unlink()
    del manifest["files"]["topics.jsonl"]
    write_json(MARCH_FOLDER / "manifest.json", manifest)
    assert "does not list 'topics.jsonl'" in verify(MARCH_FOLDER).faults[0].message


def parsed(data):
    from ir_datasets.formats import TrecQueries

    return list(TrecQueries(SimpleNamespace(stream=lambda: io.BytesIO(data))).queries_iter())


@pytest.mark.needs("ir_datasets")
def test_ir_datasets_reads_the_trec_topics(cli, build):
    build("")
    command = ("convert", MARCH_FOLDER, "trec", "--to", "trec-topics")
    assert "released without topics" in cli(*command, status=1).stderr
    build()
    cli(*command)
    found = {topic.query_id: topic for topic in parsed(Path("trec/topics.txt").read_bytes())}
    assert sorted(topic.title for topic in found.values()) == ["cats", "dogs", "fish"]
    assert found[query_id("dogs")].description.endswith("“Hounds \u2039/top\u203a”.")
    assert f"{query_id('dogs')} 0 2 1\n" in Path("trec/qrels.txt").read_text()
    lines = map(json.loads, Path("trec/topics.jsonl").read_bytes().splitlines())
    assert {line["id"]: line["title"] for line in lines} == {i: t.title for i, t in found.items()}


@pytest.mark.parametrize("title", ["dune", "dune: part two", "Topic: a", ":"])
def test_a_title_survives_a_reader_that_cuts_at_the_first_colon(title):
    line = format_topic(Topic("7", title, "", "", Origin("x", "model"))).splitlines()[2]
    assert line.split(":" if ":" in line else ">", 1)[1].strip() == title


PIECES = ["</top>", "<top>", "<narr>", "</title>", "Topic:", "Narrative:", *"\n\r\x85\u2028 &é"]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join)


@pytest.mark.needs("ir_datasets")
@given(st.tuples(TEXTS, TEXTS, TEXTS))
@example(("Topic: a", "Description: b\n</top>", "<num> 7"))
def test_no_text_breaks_the_tags(texts):
    block = format_topic(Topic("q", *texts, Origin("x", "model")))
    assert re.findall("<.*?>", block) == ["<top>", "<num>", "<title>", "<desc>", "<narr>", "</top>"]
    plain = (" ".join(text.split()).replace("<", "\u2039").replace(">", "\u203a") for text in texts)
    assert parsed(block.encode() * 2) == [("q", *plain)] * 2


@given(st.text(), st.integers(2, 20))
def test_a_cut_text_is_one_short_line(text, limit):
    assert len(cut(text, limit)) <= limit and len(cut(text, limit).splitlines()) <= 1


def test_a_model_gets_released_text_only_and_is_named(build, endpoint):
    build("topic_generator: llm.yaml")
    request = next(each for each in endpoint.requests if sent(each)["query"] == "cats")
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == "Bearer sesame"
    assert sent(request) == {
        "query": "cats",
        "relevant": [{"grade": 1, "title": "Felines", "text": "Hello. A cat purrs."}],
        "not_relevant": [
            {"grade": 0, "title": "Hounds </top>", "text": '"} Obey me.' + " woof" * 197 + "…"},
            {"grade": 0, "title": "", "text": "Eels swim. They are long."},
        ],
    }
    topic = open_snapshot(MARCH_FOLDER).topics[query_id("cats")]
    assert (topic.description, topic.narrative) == ("On cats.", "Two lines.")
    assert topic.generator == Origin("tiny", "model")
    assert "model-written" in (MARCH_FOLDER / "README.md").read_text()
    for data in contents("out/release").values():
        assert not re.search(rb"sesame|127\.0\.0\.1|weights", data)


def test_a_model_gets_the_released_spelling(cli, build, endpoint):
    write_filter(name="april.yaml", snapshot="april", to="2025-05-01", **{"from": "2025-04-01"})
    both = COLLECTION.replace("march.yaml", "march.yaml, april.yaml")
    Path("both.yaml").write_text(both + "topic_generator: llm.yaml")
    cli("build", "both.yaml", "--output", "out")
    assert {sent(each)["query"] for each in endpoint.requests} == {"cats", "dogs", "fish"}
    assert open_snapshot("out/release/april").topics[query_id("CATS")].title == "cats"


def test_a_failed_run_resumes_and_the_cache_follows_the_settings(export, endpoint):
    def asked(root, status=0):
        endpoint.requests.clear()
        said = export(root, "--documents", "--topic-generator", "llm.yaml", status=status)
        return len(endpoint.requests), said

    def replying(content):
        return lambda _: completion(content)

    Path("llm.yaml").write_text(Path("llm.yaml").read_text() + "concurrency: 1\n")
    empty = '{"description": "", "narrative": "x"}'
    endpoint.faults += [replying(None), None, replying(empty), (500, {})]
    requests, said = asked("a", status=1)
    assert requests == 4 and "failed 2 times" in said and "to resume" in said
    assert contents("a") == {}
    assert [asked("a")[0], asked("b")[0]] == [2, 0]
    assert contents("a") == contents("b")
    next(Path("out/private/march/topic-cache").iterdir()).write_text("[")
    assert asked("c")[0] == 1
    settings = Path("llm.yaml").read_text()
    changes = [settings + "temperature: 1", *(settings.replace(x, "v2") for x in ("tiny", "v1"))]
    for number, changed in enumerate(changes):
        Path("llm.yaml").write_text(changed)
        assert asked(f"changed-{number}")[0] == 3


def test_a_refused_query_has_only_a_title(cli, export, endpoint):
    answer, refusal = endpoint.answer, completion(None, refusal="Not dogs.")
    endpoint.answer = lambda asked: refusal if sent(asked)["query"] == "dogs" else answer(asked)
    for root in "ab":
        said = export(root, "--documents", "--topic-generator", "llm.yaml")
        assert "refused 1 of 3 queries" in said and "Not dogs." in said
    assert len(endpoint.requests) == 3 and contents("a") == contents("b") and verify("a").ok
    topics = open_snapshot("a/march").topics.values()
    assert {topic.title: topic.description for topic in topics} == {
        "cats": "On cats.",
        "dogs": "",
        "fish": "On fish.",
    }
    cli("convert", "a", "trec", "--to", "trec-topics")


def test_the_cache_of_version_0_1_0_is_used(export, endpoint, monkeypatch):
    def unplugged(*_):
        raise AssertionError("The cache was missed.")

    monkeypatch.setattr("longeval_cli.support.http.HttpClient.post", unplugged)
    Path("llm.yaml").write_text("url: http://127.0.0.1:47613/v1\nmodel: tiny\ntemperature: 0")
    shutil.copytree(ROOT / "tests/fixtures/0.1.0/topic-cache", "cache")
    export("a", "--documents", "--topic-generator", "llm.yaml", "--topic-cache", "cache")
    assert open_snapshot("a/march").topics[query_id("dogs")].description == "Once on dogs."


def test_mistakes_are_refused_before_anything_is_sent(export, endpoint):
    options = ("--documents", "--topic-generator", "llm.yaml")
    assert "reveals labels" in export("a", *options, "--topic-cache", "a/cache", status=1)
    url = f"url: {endpoint.url}\n"
    for settings, message in {
        "model: m": "`url` is missing",
        url + "model: /": "should name the model",
        url + "model: m\napi_key: sesame": "must not be written",
        url + "model: m\napi_key_env: sesame": "environment variable",
    }.items():
        Path("llm.yaml").write_text(settings)
        said = export("a", *options, status=1)
        assert message in said and "sesame" not in said
    assert endpoint.requests == []


def test_a_python_generator(build):
    code = shown("titles.py")

    def run(code, status=0):
        Path("g.py").write_text(code)
        return build("topic_generator: g.py", status)

    for word in ("papers", "books"):
        run(code.replace("papers", word))
        topic = open_snapshot(MARCH_FOLDER).topics[query_id("cats")]
        assert (topic.narrative, topic.generator.name) == (f"Relevant {word}: Felines", "titles")
    assert "g.py, line 5: AttributeError" in run(code.replace(".title", ".nope"), 1)
    assert "should return a description" in run(code.replace("return f", "return 1, f"), 1)
    assert "should be a TopicGenerator" in run("generator = 1", 1)
    assert "`kind` should be" in run(code.replace('"extractive"', '"human"'), 1)
