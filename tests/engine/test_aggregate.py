"""`aggregate` on Spark stores what `import` and `classify` give on DuckDB."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
from support import EXAMPLE, MARCH, ROOT, click, contents, search, selected, write_filter, write_log

from longeval_cli import load_filter, open_database, query_id, summarize

pytestmark = [
    pytest.mark.needs("pyspark"),
    pytest.mark.program("java"),
    pytest.mark.xdist_group("spark"),
]

LOCAL = ("--database-url", "sqlite:///local.sqlite3")
PARSER = """
from longeval_cli import Interaction, load_parser

built_in = load_parser("longeval")

def parser(line):
    if line.startswith("shown "):
        _, search, doc, rank = line.split()
        return Interaction(search, doc, 1740787200, "impression", int(rank))
    return built_in.parse(line)

parser.stateless = True
"""
CLASSIFIERS = """
from longeval_cli import Classification, RowClassifier

class Long(RowClassifier):
    name, level = "days", "sessions"
    def classify(self, row):
        return Classification("days", value=(row.ended_at - row.started_at).days)

class Shouted(RowClassifier):
    name, level = "shouted", "results"
    def classify(self, row):
        return Classification.flag(row.query.isupper() and len(row.doc_ids) == 3)

class Deep(RowClassifier):
    name, level = "deep", "interactions"
    def classify(self, row):
        return Classification.flag(row.rank == 4)

classifiers = [Long(), Shouted(), Deep()]
"""
RULES = """
queries: {require: {is-boolean: 0}, min: {clicks: 3}}
sessions: {exclude: {bot: bot}, max: {days: 36}}
results: {exclude: {shouted: 1}}
interactions: {exclude: {click-delay: late, deep: 1}}
"""


def test_the_example_is_the_same(spark, cli):
    build = ("build", EXAMPLE / "collection.yaml", "--output", "built")
    cli(*build, "--spark-master", "local")
    on_spark = contents("built/release")
    assert "Nothing has changed" in cli(*build, "--spark-master", "local").stdout
    shutil.rmtree("built/release")
    assert "import" in json.loads(cli(*build, "--json").stdout)["redone"]
    assert contents("built/release") == on_spark
    assert "snapshot-3/qrels.trec.gz" in on_spark


def messy_records():
    rng, records = random.Random(1), []
    for number in range(20_000):  # more than one group of counts, all but a few for one query
        topic = rng.randrange(60) if number % 8 == 0 else 0
        text = rng.choice([f"topic {topic}", f"TOPIC {topic}"]) + " AND x" * (topic == 7)
        docs = rng.choices(range(9), k=rng.choice([3, 5]))
        when, user = MARCH + rng.randrange(-(86400 * 5), 86400 * 33), f"u{rng.randrange(3000)}"
        records.append(search(f"s-{number}", text, docs, when, user))
        for doc in rng.sample(range(10), rng.randrange(3)):
            late, kind = rng.choice([9, 9, 9, 10**5]), rng.choice(["click", "click", "save"])
            records.append(click(f"s-{number}", doc, when + late, kind))
    for n in range(3000):
        records += [search(f"b{n}", "topic 1", [1], MARCH + n, "bot"), click(f"b{n}", 1, MARCH + n)]
    for n in range(6):
        asked = [
            ("rare", "one"),
            ("a@example.org", f"p{n}"),
            ("browsers", f"w{n}"),
            ("bare", f"v{n}"),
        ]
        for text, user in asked:
            records.append(
                search(f"{text}{n}", text, [1, 2] * (text != "bare"), MARCH + 99 * n, user)
            )
            who = "signed in" if text == "browsers" else user
            records.append(click(f"{text}{n}", 2, MARCH + 999) | {"uid": who})
    records += [search("s-1", "an earlier twin", [1], MARCH - 10**6), click("nobody", 1)]
    records += [search("unclicked", "unclicked", [1])]
    records += [search("bare0", "bare", [2, 1], MARCH, "v0"), *records[:500]]
    rng.shuffle(records)
    return records


def write_messy_logs():
    lines = [json.dumps(record).encode() for record in messy_records()]
    lines += [b"shown bare%d %d %d" % (n, doc, doc) for n in range(6) for doc in (1, 2)]
    lines += [b"{broken", b""]
    texts = [b"\n".join(lines[part::6]) for part in range(6)]
    for folder in ("logs", "remote"):
        Path(folder).mkdir()
    Path("logs/a b.jsonl").write_bytes(b"\xef\xbb\xbf" + texts[0].replace(b"\n", b"\r\n"))
    Path("logs/_hidden[1].jsonl").write_bytes(texts[1])
    Path("logs/c.jsonl.gz").write_bytes(gzip.compress(texts[2]))
    Path("remote/d [100%].jsonl").write_bytes(texts[3])
    Path("remote/e.jsonl.gz").write_bytes(gzip.compress(texts[4]))
    Path("f.jsonl").write_bytes(texts[5])
    with tarfile.open("remote/f.tar.gz", "w:gz") as archive:
        archive.add("f.jsonl")
    Path("p.py").write_text(PARSER)
    Path("c.py").write_text(CLASSIFIERS)


def stored_summary(url):
    with open_database(url) as db:
        found = summarize(db, load_filter("filter.yaml"))
    return found.selection, found.funnel, found.queries, *vars(found.counts).values()


def submit_and_kill_an_executor(folder, *command):
    """What the job prints, on a real cluster of two executors, of which one dies halfway."""
    tools, disks, output = Path(sys.executable).parent, folder / "disks", folder / "output"
    settings = {
        # Hadoop's mount table stands in for a file system that only Spark can read.
        "spark.hadoop.fs.viewfs.mounttable.site.link./logs": (folder / "remote").as_uri(),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.log.level": "FATAL",
        "spark.sql.shuffle.partitions": 3,
        "spark.ui.enabled": "false",
    }
    options = [f"--conf={name}={value}" for name, value in settings.items()]
    options += ["--master", "local-cluster[2,1,1024]", ROOT / "examples/spark/job.py"]
    environment = {"PATH": f"{tools}:{os.environ['PATH']}", "SPARK_LOCAL_DIRS": str(disks)}
    environment |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
    with output.open("w") as stream:
        arguments = [tools / "spark-submit", *options, *command]
        job = subprocess.Popen(
            arguments, env=os.environ | environment, stdout=stream, stderr=stream
        )
        while len(kept_results(disks)) < 10:  # the queries have their numbers by then
            assert job.poll() is None, output.read_text()
            time.sleep(0.2)
        os.kill(executors(job.pid)[0], signal.SIGKILL)
        assert job.wait() == 0, output.read_text()
    return output.read_text()


def kept_results(disks):
    names = (name for _, _, files in os.walk(disks) for name in files)
    return {name.split("_")[1] for name in names if name.startswith("rdd_")}


def executors(driver):
    """The process ids of the executors that this Java process started."""
    tasks = Path(f"/proc/{driver}/task").glob("*/children")
    children = [int(pid) for task in tasks for pid in task.read_text().split()]
    return [p for p in children if b"ExecutorBackend" in Path(f"/proc/{p}/cmdline").read_bytes()]


def test_a_messy_log_gives_the_same_summary_though_an_executor_is_killed(cli, tmp_path):
    write_messy_logs()
    given = ("--filter", write_filter(RULES, privacy="{min_users: 5}"))
    imported = cli("import", "logs", "remote", "--parser", "p.py", "--json", *LOCAL).stdout
    cli("classify", "--classifier", "c.py", *given, *LOCAL)
    cli("classify", *given, *LOCAL)

    plugins = ("--parser", "p.py", "--classifier", "c.py")
    command = ("aggregate", "logs", "viewfs://site/logs", *plugins, *given, "--json")
    printed = submit_and_kill_an_executor(tmp_path, *command)
    said, _ = json.JSONDecoder().raw_decode(printed, printed.index("\n{\n") + 1)
    assert said["read"]["rejected"] == {"invalid-json": 1}
    assert said["read"]["records"] == json.loads(imported)["records"]
    assert said["distinct_searches"] == json.loads(imported)["searches"]["new"]
    local = stored_summary(LOCAL[1])
    assert stored_summary("sqlite:///longeval.sqlite3") == local
    remaining = [(step.searches, step.clicks) for step in local[1]]
    assert len(set(remaining)) == len(remaining), "a rule drops nothing, and so is not tested"
    assert "bare" in selected(cli)
    assert not {"rare", "browsers", "a@example.org"} & set(selected(cli))
    assert b"rare" not in Path("longeval.sqlite3").read_bytes()


def test_review_failures_and_forgetting_on_aggregates(spark, cli, postgres_server, monkeypatch):
    asked = [("kept", "ann"), ("kept", "bob"), ("rude", "ann"), ("cids", "cid")]
    records = [search(f"s{n}", text, [1, 2], user=user) for n, (text, user) in enumerate(asked)]
    write_log("log.jsonl", [*records, click("s0", 1)])
    write_filter("queries: {exclude: {manual: remove}}")

    def aggregate(log="log.jsonl", parser="longeval", status=0):
        return cli("aggregate", log, "--parser", parser, "--filter", "filter.yaml", status=status)

    def review(label):
        Path("review.tsv").write_text(f"query_id\tmanual_label\n{query_id('rude')}\t{label}\n")
        assert "not in the log" not in cli("classify", "--classifier", "review.tsv").stderr
        return selected(cli)

    with postgres_server.database() as url:
        monkeypatch.setenv("LONGEVAL_DATABASE_URL", url)
        assert "Still to apply" in aggregate().stdout
        assert "has not run" in cli("train", "filter.yaml", "--output", "s", status=1).stderr
        assert review("remove") == ["cids", "kept"]
        assert review("keep") == ["cids", "kept", "rude"]
        assert "aggregates for 'march'" in cli("database-status").stdout
        assert "Skipped 'word-count'" in cli("classify", "--classifier", "word-count").stderr
        for needs_searches in (
            ("import", "log.jsonl", "--parser", "longeval"),
            ("export", "clicks", "clicks", "--filter", "filter.yaml"),
        ):
            assert "and no searches" in cli(*needs_searches, status=1).stderr
        stricter = write_filter(name="stricter.yaml", privacy="{min_users: 2}")
        assert "no aggregate for" in cli("train", stricter, "--output", "s", status=1).stderr

        before = stored_summary(url)
        Path("bug.py").write_text("def parser(line):\n    return undefined_name\n")
        assert "bug.py, line 2: NameError" in aggregate(parser="bug.py", status=1).stderr
        Path("cut.gz").write_bytes(gzip.compress(Path("log.jsonl").read_bytes())[:-9])
        assert "cannot be read to its end" in aggregate("cut.gz", status=1).stderr
        assert "No line of" in aggregate("filter.yaml", status=1).stderr
        assert "does not exist" in aggregate("absent", status=1).stderr
        assert stored_summary(url) == before

        cli("forget-user", "cid")
        assert "no aggregate for" in cli("train", "filter.yaml", "--output", "s", status=1).stderr
        aggregate()
        assert selected(cli) == ["kept", "rude"]
