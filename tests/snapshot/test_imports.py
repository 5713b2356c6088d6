"""Other collections: read as they are, and converted to snapshots."""

import gzip
import json
import random
import re
import subprocess
import sys
from math import log2

import ir_measures
import pytest

from longeval_cli import convert, import_collection, open_release, open_snapshot, verify
from longeval_cli.evaluation import read_qrels
from longeval_cli.snapshot import contents, originals
from longeval_cli.snapshot.originals import Original
from longeval_cli.support.errors import InputError, LongevalError

QRELS = {"51": {"d1": 2, "d2": 0, "gone": 1}, "52": {"d3": 1, "d2": -1}}
QUERIES = {"51": "moon tides", "52": "wing lift"}
TEXTS = {
    "d3": ("Wings", "lift of a wing"),
    "d1": ("Tides", "the moon & the sea"),
    "d2": ("", "a<b and c>d moon wing"),
    "d4": ("Café", "moon"),
}
TREC_QRELS = "".join(f"{q} 0 {d} {n}\n" for q, each in QRELS.items() for d, n in each.items())
DOCUMENTS = """<DOC>
<DOCNO> d3 </DOCNO><DOCID>7</DOCID>
<HEADLINE><P>Wings</P></HEADLINE>
<TEXT>lift of<!-- PJG 12 -->a
<F P=100>wing</F></TEXT>
</DOC>
<doc><docno>d1</docno><title>Tides</title><text>the moon &amp; the sea</text></doc>
<Doc lang="en"><DocNo>d2</DocNo>a<b and c>d moon wing</Doc>
"""
TOPICS = """<top>
<num> Number: 051
<title> Topic: moon
tides
<desc> Description:
Why are there tides?
<narr> Narrative:
Any cause counts.
</top>
<TOP><NUM>52</NUM><TITLE>wing lift</TITLE></TOP>
<top><num>53<title>unjudged</top>
"""


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


LAYOUTS = {
    "beir": {
        "corpus.jsonl": lines({"_id": d, "title": t, "text": x} for d, (t, x) in TEXTS.items()),
        "queries.jsonl": lines({"_id": q, "text": t} for q, t in {**QUERIES, "9": "sea"}.items()),
        "qrels/test.tsv": "query-id\tcorpus-id\tscore\n"
        + re.sub(r"(\S+) 0 (\S+) ", r"\1\t\2\t", TREC_QRELS),
        "qrels/train.tsv": "query-id\tcorpus-id\tscore\n9\td1\t1\n",
    },
    "longeval": {
        "documents/a.jsonl": lines(
            {"id": d, "title": t, "abstract": x} for d, (t, x) in TEXTS.items()
        ),
        "queries.txt": "".join(f"{query}\t{text}\n" for query, text in QUERIES.items()),
        "qrels.txt": TREC_QRELS,
        "metadata.json": '{"timestamp": "2024-11"}',
    },
    "trec": {
        "disk/fr/001": DOCUMENTS,
        "disk/last.gz": "<DOC><DOCNO>d4</DOCNO><TI>Café</TI>moon</DOC>",
        "README": "Each <DOC> is a document.",
        "topics.51-53": TOPICS,
        "qrels.51-52": TREC_QRELS,
    },
}


def lay_out(folder, layout, changes=(), encoding="utf-8"):
    for name, text in (LAYOUTS[layout] | dict(changes)).items():
        if text is not None:
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            data = text.encode(encoding)
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder


def texts(snapshot):
    return [(each["id"], (each["title"], each["abstract"])) for each in snapshot.documents()]


@pytest.fixture
def runs(tmp_path):
    rankings = {"good": "d1 d3 d4", "bad": "d2 d4 d1"}
    for name, ranking in rankings.items():
        ranked = list(enumerate(ranking.split(), 1))
        rows = (f"{query} Q0 {doc} {n} {9 - n} {name}\n" for query in QUERIES for n, doc in ranked)
        (tmp_path / f"{name}.txt").write_text("".join(rows))
    return [tmp_path / f"{name}.txt" for name in rankings]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_snapshot(cli, tmp_path, runs, layout):
    source = lay_out(tmp_path / "source", layout)
    cli("convert", source, "made", "--from", layout, "--assessors", "Ten <librarians>")
    made = open_snapshot(tmp_path / "made")
    assert (made.queries, made.qrels, texts(made)) == (QUERIES, QRELS, sorted(TEXTS.items()))
    assert (made.judgments, made.click_labels) == (QRELS, {})
    assert made.manifest.get("from") == ("2024-11-01" if layout == "longeval" else None)
    checked = verify(made.folder)
    assert checked.ok and "'gone'" in checked.notes[0].message
    cli("retrieve", "made", "retrieval/made", "--model", "BM25", "--model", "PL2")
    cli("report", "made", "--output", "page.html", "--runs", "retrieval")
    page = (tmp_path / "page.html").read_text().split("</style>")[1]
    card = (made.folder / "README.md").read_text()
    assert "Ten &lt;librarians&gt;" in page and "`Ten <librarians>`" in card and "PL2" in page
    for text in (card, page):
        assert not re.search(r"(?i)click|privacy|searche[sd]|1970|provisional", text)
    for to in ("huggingface", "workbench", "quepid", "beir", "ir-datasets-longeval"):
        convert(made.folder, tmp_path / to, to=to)
    for name in ("huggingface/README.md", "workbench/judgments.json", "workbench/query_set.json"):
        assert not re.search(r"(?i)click|search|1970", (tmp_path / name).read_text())
    for to in ("beir", "ir-datasets-longeval"):
        back = open_snapshot(tmp_path / to)
        assert (back.queries, back.qrels, texts(back)) == (QUERIES, QRELS, texts(made))
        assert json.loads(cli("diff", "made", to, "--json").stdout)["labels"]["unchanged"] == 5


@pytest.mark.parametrize("layout", ["beir", "longeval"])
def test_commands_read_a_folder_as_it_is(cli, tmp_path, runs, layout):
    source = lay_out(tmp_path / "source", layout)
    before = sorted(source.rglob("*"))
    cli("retrieve", source, "out", "--model", "BM25")
    found = [line.split() for line in (tmp_path / "out/runs/BM25/run.txt").read_text().splitlines()]
    assert [(row[0], row[2]) for row in found if row[3] == "1"] == [("51", "d1"), ("52", "d3")]
    cli("validate", "--snapshot", source, "--qrels", source, "--run", "out/runs/BM25/run.txt")
    ndcg = (2 / (2 + 1 / log2(3)) + 1 / log2(3)) / 2
    for qrels in (source, open_snapshot(source).qrels_path):
        assert f"{ndcg:.4f}" in cli("eval", qrels, runs[0], "-m", "ndcg_cut.10").stdout
    cli("sample", *runs, "--snapshot", source, "--pool-depth", 3, "--output", "sheet.tsv")
    sheet = (tmp_path / "sheet.tsv").read_text()
    assert "lift of a wing" in sheet and "moon tides" in sheet
    is_drawn = bool(re.search(r"(?m)^(?=.*moon tides).*\bd1\b", sheet))
    assert is_drawn == (layout == "longeval"), "a judged pair is skipped, and a clicked one is not"
    assert sorted(source.rglob("*")) == before
    assert "--from " + layout in verify(source).faults[0].message


@pytest.mark.parametrize("qrels", [TREC_QRELS, "51 0 d1 1\n52 0 d3 1\n"])
def test_compare_takes_the_qrels_for_judgments(cli, tmp_path, runs, qrels):
    table = "query-id\tcorpus-id\tscore\n" + re.sub(r"(\S+) 0 (\S+) ", r"\1\t\2\t", qrels)
    source = lay_out(tmp_path / "source", "beir", {"qrels/test.tsv": table})
    made = import_collection(source, tmp_path / "made", layout="beir")
    other = lay_out(tmp_path / "other", "longeval", {"qrels.txt": qrels})
    credited = import_collection(other, tmp_path / "credited", layout="longeval", assessors="We")
    (tmp_path / "alone").write_text(qrels)
    alone, *others = (
        json.loads(cli("compare", labels, *runs, "--json").stdout)["systems"]
        for labels in ("alone", source, credited.folder, made.folder, made.qrels_path)
    )
    assert others == [alone] * 4 and "est_" not in json.dumps(alone)
    assert "click" not in cli("compare", made.folder, *runs).output.lower()


def test_longeval_qrels_are_click_labels(cli, tmp_path, runs):
    source = lay_out(tmp_path / "source", "longeval")
    made = import_collection(source, tmp_path / "made", layout="longeval")
    assert (made.click_labels, made.judgments, made.manifest["format_version"]) == (QRELS, {}, 3)
    assert verify(made.folder).ok
    first, *others = (
        json.loads(cli("compare", labels, *runs, "--json").stdout)
        for labels in (source, source / "qrels.txt", made.folder)
    )
    assert (first["provisional"], first["ordered_by"]) == (True, "est_ndcg_cut_10")
    assert [each["systems"] for each in others] == [first["systems"]] * 2
    cli("report", "made", "--output", "page.html")
    convert(made.folder, tmp_path / "tables", to="huggingface")
    for name in ("made/README.md", "page.html", "tables/README.md"):
        text = (tmp_path / name).read_text()
        assert "clicks" in text and "assessors" not in text


def test_further_judgments_join_the_qrels(cli, tmp_path, runs):
    source = lay_out(tmp_path / "source", "beir")
    (tmp_path / "more").write_text("51 0 d3 0\n51 0 d4 0\n52 0 d1 1\n52 0 d4 0\n")
    result = json.loads(cli("compare", source, *runs, "--judgments", "more", "--json").stdout)
    ndcg = (2 / (2 + 1 / log2(3)) + 1) / 2
    estimate = result["systems"]["good"]["measures"]["est_ndcg_cut_10"]["mean"]
    assert estimate == pytest.approx(ndcg, abs=0.05)


def test_beir_qrels_agree_with_ir_measures_however_they_are_saved(tmp_path):
    expected = {}
    for row in ir_measures.read_trec_qrels(TREC_QRELS):
        expected.setdefault(row.query_id, {})[row.doc_id] = row.relevance
    clean = LAYOUTS["beir"]["qrels/test.tsv"]
    quoted = re.sub(r"[^\t\n]+", r'"\g<0>"', clean)
    windows = "\ufeff\n" + clean.replace("\n", "\r\n").replace("score", "Score")
    turned = re.sub(r"(.*)\t(.*)\t(.*)", r"\3\tnote\t\2\t\1", clean)
    for text in (clean, quoted, windows, turned):
        (tmp_path / "test.tsv").write_bytes(text.encode())
        assert read_qrels(tmp_path / "test.tsv") == expected
    (tmp_path / "test.tsv").write_text(clean + '7\t"a""b"\t1\n')
    assert read_qrels(tmp_path / "test.tsv")["7"] == {'a"b': 1}


def test_another_split_and_encoding(tmp_path):
    source = lay_out(tmp_path / "beir", "beir")
    train = import_collection(
        source, tmp_path / "a", layout="beir", qrels=source / "qrels/train.tsv"
    )
    assert train.queries == {"9": "sea"}
    source = lay_out(tmp_path / "trec", "trec", encoding="latin-1")
    with pytest.raises(InputError, match="set `encoding`"):
        import_collection(source, tmp_path / "b", layout="trec")
    made = import_collection(source, tmp_path / "b", layout="trec", encoding="latin-1")
    assert made.document("d4")["title"] == "Café"
    assert made.topics["51"].narrative == "Any cause counts."
    convert(made.folder, tmp_path / "c", to="trec-topics")
    again = [topic for _, topic in contents.tagged_topics(tmp_path / "c/topics.txt")]
    assert again == list(made.topics.values())


@pytest.mark.parametrize(
    ("layout", "changes", "message"),
    [
        ("trec", {"disk/fr/001": DOCUMENTS[:-8]}, "line 8: <doc> is never closed"),
        ("trec", {"disk/fr/001": DOCUMENTS.replace("</DOC>", "")}, "line 1: expected <doc>"),
        ("trec", {"disk/fr/001": DOCUMENTS.replace("<doc>", "")}, "line 7: expected <doc>"),
        ("trec", {"disk/copy": DOCUMENTS}, "'d3' occurs twice"),
        ("trec", {"disk/more.0z": "packed"}, "Unpack it"),
        ("trec", {"more-topics": TOPICS}, "Choose with `queries=`"),
        ("trec", {"qrels.51-52": "3 0 d1 1\n51 0 d1 1\n"}, "number them alike"),
        ("trec", {"qrels.51-52": "51 0 1 1\n"}, "No judged document"),
        ("longeval", {"qrels.txt": None}, "no qrels"),
        ("longeval", {"metadata.json": '{"timestamp": "soon"}'}, "no month"),
        ("longeval", {"documents/a.jsonl": '{"id": "d1", "body": "x"}'}, "has a title"),
        ("beir", {"corpus.jsonl": None}, "no corpus.jsonl"),
        ("beir", {"queries.jsonl": '{"_id": "51"}'}, "line 1: expected an id and a text"),
        ("beir", {"qrels/test.tsv": "query-id\tcorpus-id\tscore\n51\td1\t.5"}, "line 2"),
    ],
)
def test_a_damaged_collection_is_refused_whole(tmp_path, layout, changes, message):
    source = lay_out(tmp_path / "source", layout, changes)
    with pytest.raises(LongevalError, match=message):
        import_collection(source, tmp_path / "made", layout=layout)
    assert list(tmp_path.iterdir()) == [source]


def test_a_snapshot_without_its_manifest_is_not_taken_for_judged(tmp_path):
    made = import_collection(lay_out(tmp_path / "a", "beir"), tmp_path / "made", layout="beir")
    (made.folder / "manifest.json").unlink()
    with pytest.raises(InputError, match="manifest"):
        open_snapshot(made.folder)


def test_longeval_folders_make_a_release_in_order_of_time(tmp_path):
    lay_out(tmp_path / "all/a", "longeval")
    lay_out(tmp_path / "all/b", "longeval", {"metadata.json": '{"timestamp": "2023-01"}'})
    assert [each.name for each in open_release(tmp_path / "all")] == ["b", "a"]


@pytest.mark.parametrize("seed", range(5))
def test_small_buffers_change_nothing(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(contents, "_CHUNK", chance.randint(1, 40))
    for size in ("_SORTED_AT_ONCE", "_READ_AT_ONCE"):
        monkeypatch.setattr(originals, size, chance.randint(2, 2000))
    ids = [f"é{n}" for n in chance.sample(range(10**4), 300)]
    path = tmp_path / "documents"
    path.write_text("".join(f"<DOC>\n<DOCNO>{i}</DOCNO>of {i}</DOC>\n" for i in ids), "utf-8")
    assert [line for line, _ in contents.tagged_documents(path)] == list(range(1, 600, 2))
    found = Original("trec", path, None, [path], "utf-8").by_id()
    assert [(d["id"], d["abstract"]) for d in found] == [(i, f"of {i}") for i in sorted(ids)]


def test_eval_reads_a_folder_without_arrow(tmp_path, runs):
    code = (
        "import sys; from longeval_cli.cli.evaluate import evaluate; "
        "evaluate(standalone_mode=False); sys.exit('pyarrow' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code, lay_out(tmp_path / "a", "beir"), runs[0]], check=True
    )


def test_converting_loads_no_database_or_http_library(tmp_path):
    code = (
        "import sys; from longeval_cli.cli.convert import convert; "
        "convert(standalone_mode=False); sys.exit(bool({'sqlalchemy', 'httpx'} & {*sys.modules}))"
    )
    source = lay_out(tmp_path / "a", "longeval")
    subprocess.run([sys.executable, "-c", code, source, tmp_path / "b", "--to", "beir"], check=True)
