"""Submissions as teams pack them, and their places."""

import csv
import gzip
import io
import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import pytest
from releases import write_snapshot
from scipy.stats import ttest_1samp

from longeval_cli import compare, leaderboard, write_leaderboard
from longeval_cli.judging import submissions

MONTHS = {"march": ("2025-03-01", "2025-04-01"), "april": ("2025-04-01", "2025-05-01")}
QUERIES = {"march": range(12), "april": range(4, 20)}
DOCUMENTS = [{"id": f"d{n}", "title": f"word{n}"} for n in range(8)]


def write_release(withheld=()):
    """Only d0 is relevant, and d0 to d3 are labelled."""
    for name, span in MONTHS.items():
        queries = {f"q{n}": f"query {n}" for n in QUERIES[name]}
        qrels = {key: {f"d{n}": int(n == 0) for n in range(4)} for key in queries}
        secret = "secret" if name in withheld else None
        write_snapshot(
            f"release/{name}",
            span=span,
            queries=queries,
            qrels=qrels,
            documents=DOCUMENTS,
            withhold=secret,
        )


def run(month, rank=lambda query: 1):
    """It has d0 at that rank."""
    lines = []
    for query in QUERIES[month]:
        documents = ["d1", "d2", "d3"]
        documents.insert(rank(query) - 1, "d0")
        lines += [f"q{query} Q0 {doc} {n} {-n} tag\n" for n, doc in enumerate(documents, 1)]
    return "".join(lines).encode()


def files(team, rank=lambda query: 1):
    runs = {f"{month}/run.txt.gz": gzip.compress(run(month, rank)) for month in MONTHS}
    return runs | {"ir-metadata.yml": f"tag: t\nactor:\n  team: {json.dumps(team)}\n".encode()}


def pack(name, content, method=zipfile.ZIP_DEFLATED):
    path = Path("in", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(path, "w", method) as archive:
            for member, data in content.items():
                archive.writestr(member, data)
        return
    for member, data in content.items():
        (path / member).parent.mkdir(parents=True, exist_ok=True)
        (path / member).write_bytes(data)


def ranked(**settings):
    return leaderboard("release", "in", ["recip_rank"], **{"holes": "zero"} | settings)


def codes(result):
    return {each.name: {f.code for f in each.errors} for each in result.submissions if each.errors}


@pytest.fixture
def campaign(cli):
    write_release()
    pack("good", files("good"))


def moved(change):
    return {change(name): data for name, data in files("x").items()}


@pytest.mark.parametrize("name", ["x", "x.zip", "x.ZIP"])
@pytest.mark.parametrize(
    "content",
    [
        moved(lambda name: f"final/v2/{name}"),
        moved(lambda name: f"./{name.upper()}"),
        moved(lambda name: name.replace("ir-metadata.yml", "march/ir_metadata.yaml")),
        moved(lambda name: name.replace("/run", "/runs/mine/run")),
        files("x") | {"__MACOSX/march/._run.txt.gz": b"\0", ".git/march/run.txt": b"old"},
        files("x") | {"march/run.txt": run("march")},
        files("x") | {"march/run.txt.gz": b"\xef\xbb\xbf" + run("march").replace(b"\n", b"\r\n")},
        files("x") | {"ir-metadata.yml": b"\xef\xbb\xbftag: t\r\nactor: {team: x, a: {b: }}\r\n"},
    ],
)
def test_any_packing_gives_the_same_result(campaign, name, content):
    pack(name, content)
    result = ranked()
    assert [(each.name, each.findings) for each in result.submissions][1] == ("x/t", [])
    assert result.over_time.all.places == {"good/t": (1, 2), "x/t": (1, 2)}


def test_a_member_is_never_written_by_its_own_path(campaign, tmp_path, monkeypatch):
    (scratch := tmp_path / "a/b/c").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    pack("up.zip", moved(lambda name: "..\\..\\" + name.replace("/", "\\")))
    pack("root.zip", moved(lambda name: f"{tmp_path}/{name}"))
    before = set(tmp_path.rglob("*"))
    assert list(ranked().over_time.all.places) == ["good/t", "root", "up"]  # both claim x/t
    assert set(tmp_path.rglob("*")) == before


def test_nothing_that_is_broken_stops_the_others(campaign, cli, monkeypatch):
    monkeypatch.setattr(submissions, "MOST_FILES", 9)
    bomb = gzip.compress(b"\n" * (2**24 + 12 * 2**19 + 1), 1)
    broken = {
        "cut": gzip.compress(run("march"))[:-9],
        "bomb": bomb,
        "empty": b"",
        "swapped": run("april"),
        "ids": run("march").replace(b" d", b" doc-d"),
    }
    for name, data in broken.items():
        pack(f"{name}.zip", files(name) | {"march/run.txt.gz": data})
    pack("two", files("two") | {"march/run.txt": run("march", lambda query: 2)})
    pack("half", {"april/run.txt": run("april"), "ir-metadata.yml": b"[" * 5000})
    pack("flat", {"run.txt": run("april")})
    pack("many.zip", {str(n): b"" for n in range(10)})
    pack("bzip.zip", files("bzip"), zipfile.ZIP_BZIP2)
    pack("link", files("link"))
    os.remove("in/link/march/run.txt.gz")
    os.symlink(Path("release/march/qrels.trec.gz").resolve(), "in/link/march/run.txt.gz")
    Path("in/damaged.zip").write_bytes(Path("in/ids.zip").read_bytes()[:99])
    Path("in/notes.txt").write_text("The organiser's own.")
    result = ranked()
    assert codes(result) == {
        **{name: {"file_read_error"} for name in ("bomb/t", "bzip", "cut/t", "damaged", "two/t")},
        "empty/t": {"empty_run"},
        "flat": {"no_run"},
        "half": {"missing_run"},
        "ids/t": {"unknown_snapshot_document"},
        "link/t": {"missing_run"},
        "many": {"too_large"},
        "swapped/t": {"unknown_snapshot_query"},
    }
    assert list(result.snapshots["march"].all.places) == ["good/t"]
    assert len(result.snapshots["april"].all.places) == 9
    assert list(result.over_time.all.places) == ["good/t"]
    assert len(ranked(snapshots=["april"]).over_time.all.places) == 9
    write_leaderboard(result, "board")
    assert "limit of 22 MiB" in Path("board/findings/bomb.zip.txt").read_text()
    assert not any("longeval-" in path.read_text() for path in Path("board/findings").iterdir())
    assert "prefix 'doc-'" in cli("leaderboard", "release", "in/ids.zip", status=1).stderr
    said = cli("sample", "in", "--snapshot", "release/march", "--budget", 9, "--output", "s.tsv")
    assert "ids/t is left out. ids.zip/march/run.txt.gz, query q0, document doc-d0" in said.stderr
    assert "leaderboard release in --judgments s.tsv" in said.stdout


def test_sample_names_the_file_whose_ids_are_wrong(campaign, cli):
    Path("bad.txt").write_bytes(run("march").replace(b" d", b" x"))
    options = "--snapshot", "release/march", "--pool-depth", 2, "--output", "s.tsv"
    said = cli("sample", "in/good/march/run.txt.gz", "bad.txt", *options, status=1).stderr
    assert "They are in 'bad.txt'." in said


def test_options_that_would_do_nothing_are_refused_as_by_compare(campaign, cli):
    for more, message in ((["--seed", 1], "permutation"), (["--json", "--format", "csv"], "both")):
        assert message in cli("leaderboard", "release", "in", *more, status=2).stderr


def test_a_team_may_send_several_systems(campaign):
    for system in ("a.zip", "b"):
        pack(f"team/{system}", {f"{month}/run.txt": run(month) for month in MONTHS})
    assert list(ranked().over_time.all.places) == ["good/t", "team/a", "team/b"]


def test_places_are_the_stars_of_compare(cli):
    write_release()
    draw = random.Random(3)
    ranks = {
        f"s{n}": [draw.randint(1 + n // 2, 1 + (n + 2) // 2) for _ in range(20)] for n in range(6)
    }
    for name, each in ranks.items():
        pack(name, {f"{month}/run.txt": run(month, each.__getitem__) for month in MONTHS})
    runs = {name: f"in/{name}/april/run.txt" for name in ranks}
    stars = {
        (name, other)
        for name in ranks
        for other, system in compare(
            "release/april", runs, ["ndcg@10"], baseline=name
        ).systems.items()
        if (c := system.measures["est_ndcg_cut_10"].against_baseline)
        if c.significant and c.difference < 0
    }
    assert 0 < len(stars) < 15
    assert leaderboard("release", "in").snapshots["april"].all.places == {
        name: (1 + sum(b == name for _, b in stars), 6 - sum(a == name for a, _ in stars))
        for name in ranks
    }


def test_holes_keep_a_place_open_until_they_are_judged(campaign):
    novel = {m: run(m, lambda q: 2 + q % 2).replace(b"d1", b"d7") for m in MONTHS}
    pack("novel", {f"{month}/run.txt": data for month, data in novel.items()})
    assert ranked().over_time.all.places == {"good/t": (1, 1), "novel": (2, 2)}
    assert set(ranked(holes="estimate").over_time.all.places.values()) == {(1, 2)}
    grades = {f"q{n}": {"d0": 1, "d1": 0, "d2": 0, "d3": 0, "d7": 0} for n in range(20)}
    judged = ranked(holes="estimate", judgments=grades).over_time.all
    assert judged.places == {"good/t": (1, 1), "novel": (2, 2)}
    assert judged.comparison.systems["novel"].measures[judged.measure].mean == pytest.approx(5 / 12)


def test_snapshots_count_equally_and_a_recurring_query_is_one_topic(campaign, cli):
    pack("copy", files("copy", lambda query: 1 if query < 12 else 4))
    result = ranked()
    assert (
        result.snapshots["april"].new.comparison.systems["copy/t"].measures["recip_rank"].mean
        == 0.25
    )
    found = result.over_time.all.comparison.systems["copy/t"].measures["recip_rank"]
    assert found.mean == pytest.approx((1 + (8 + 8 / 4) / 16) / 2)
    assert found.against_baseline.p == pytest.approx(ttest_1samp([0] * 12 + [1] * 8, 0).pvalue)
    options = "-m", "recip_rank", "--format", "csv", "--test", "permutation"
    printed = cli("leaderboard", "release", "in", *options).stdout
    rows = [r for r in csv.DictReader(io.StringIO(printed)) if r["measure"] == "recip_rank"]
    assert ("april", "new", "copy/t", "2", "0.25") in [
        (r["snapshot"], r["queries"], r["system"], r["best_place"], r["mean"]) for r in rows
    ]


def test_withheld_qrels_are_needed_only_to_rank(cli):
    write_release(withheld=["april"])
    pack("good", files("good"))
    pack("late", {"april/run.txt": run("april")})
    said = cli("leaderboard", "release", "in", "--json")
    assert "april is not ranked" in said.stderr
    assert list(json.loads(said.stdout)["snapshots"]) == ["march"]
    result = ranked(withheld="secret")
    assert (codes(result), result.over_time.snapshots) == ({}, ["april"])
    for style, row in (("markdown", "| 1–2 | late |"), ("latex", "1–2 & late &")):
        assert (
            row
            in cli("leaderboard", "release", "in", "--withheld", "secret", "--format", style).stdout
        )
    assert (
        "inside the snapshot"
        in cli("leaderboard", "release", "in", "--output", "release/march/b", status=1).stderr
    )


@pytest.mark.needs("playwright")
@pytest.mark.program("chromium")
def test_the_page_keeps_names_as_text_and_fits_a_phone(campaign):
    from playwright.sync_api import sync_playwright

    names = ["<img src=x onerror=alert(1)>", "W" * 60]
    for number, name in enumerate(names):
        pack(f"{number}.zip", files(name, lambda query: 2 + query % 2))
    pack("<b>", {"run.txt": b""})
    write_leaderboard(leaderboard("release", "in"), "board")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path("board/leaderboard.html").resolve().as_uri())
        assert page.locator("img, script, b").count() == 0
        shown = set(page.locator("tbody th").all_text_contents())
        assert shown == {"good/t", "<b>", *(f"{name}/t" for name in names)}
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            wider = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
            assert page.locator(".scroll").evaluate_all(wider) == 0
