import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import SHARED

from longeval_cli import __version__
from longeval_cli.evaluation.measures.requests import MEASURES

RUN = b"caf\xe9 Q0 a 1 2 mine\ncaf\xe9 Q0 b 2 1 mine\n"
OTHER = b"2 Q0 x 1 3 other\n2 Q0 c 2 2 other\n2 Q0 b 3 1 other\ncaf\xe9 Q0 b 1 1 other\n"
EXECUTABLE = Path(sys.executable).with_name("longeval-eval")


@pytest.fixture
def run(cli):
    """`eval` with a command line in one string, beside a few small files."""
    Path("qrels").write_bytes(b"caf\xe9 0 b 1\n2 0 b 2\n2 0 c 1\n")
    Path("run").write_bytes(RUN)
    Path("other").write_bytes(OTHER)
    Path("twice").write_bytes(RUN + RUN)
    return lambda arguments, **settings: cli("eval", *arguments.split(), **settings)


def values(result):
    return [line.split()[-1] for line in result.stdout.splitlines()]


@pytest.mark.shared("data/trec-eval")
@pytest.mark.parametrize(("folder", "count"), [("nist", 15), ("random", 20)])
def test_output_is_trec_evals_byte_for_byte(cli, monkeypatch, folder, count):
    monkeypatch.chdir(SHARED / "data/trec-eval" / folder)
    cases = [row.split("\t") for row in Path("cases.tsv").read_text().splitlines()]
    assert len(cases) == count
    assert [
        arguments
        for arguments, expected in cases
        if cli("eval", *arguments.split()).stdout_bytes != Path(expected).read_bytes()
    ] == []


def test_options_standard_input_and_ids_that_are_not_utf8(run):
    assert run("qrels - -qc -mmap -m runid", stdin=RUN).stdout_bytes == (
        b"map                   \t2\t0.0000\n"
        b"map                   \tcaf\xe9\t0.5000\n"
        b"runid                 \tall\tmine\n"
        b"map                   \tall\t0.2500\n"
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [(1 / 2 + 2 / 3) / 2, 1]),
        ("-l2", [1 / 3, 0]),
        ("--level 2", [1 / 3, 0]),
        ("-M 2", [1 / 2 / 2, 1]),
        ("--Max=2 --J", [1 / 2, 1]),
        ("-JM2", [1 / 2, 1]),
        ("-D 0.2", [(1 / 2 + 2 / 3) / 2]),
        ("-o --Out x -T trec_results --Rel qrels -D0 -l2", [1 / 3, 0]),
    ],
)
def test_settings_reach_the_scores(run, options, expected):
    result = run(f"qrels {options} other --q --n --meas=map")
    assert values(result) == [f"{value:.4f}" for value in expected]


def test_collection_size_and_global_gains(run):
    assert values(run("-N 10 -m utility.0,0,0,1 qrels run")) == ["8.0000"]
    assert values(run("--glob 1=4,2=6 -D0.2 -m dcg qrels other")) == ["5.5237"]  # 4/log2(3) + 6/2


def test_trec_evals_prefixes_keep_their_meaning(run):
    assert run("--c qrels run").stdout == run("-c qrels run").stdout
    assert run("--he").stdout == run("-h").stdout


def test_no_further_option_takes_a_prefix_from_trec_eval(run):
    flags = "help version query_eval_wanted nosummary complete_rel_info_wanted Judged_docs_only"
    valued = (
        "measure=map level_for_rel=2 Debug_level=0.2 Max_retrieved_per_topic=1 Zscore=absent "
        "Number_docs_in_coll=9 Output_old_results_format=x"
    )
    for option in f"{flags} {valued}".split():
        name, equals, value = option.partition("=")
        status = 255 if name == "Zscore" else 0
        prefixes = (f"--{name[:end]}{equals}{value}" for end in range(1, len(name) + 1))
        assert len({run(f"{each} qrels other", status=status).output for each in prefixes}) == 1


def test_a_double_dash_ends_the_options(run):
    Path("-q").write_bytes(RUN)
    assert values(run("-m map -- qrels -q")) == ["0.5000"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("qrels", 1, "Missing argument"),
        ("-x qrels run", 1, "-x not recognized"),
        ("--R qrels qrels run", 1, "not a unique prefix"),
        ("qrels run -m", 1, "requires argument"),
        ("-l two qrels run", 1, "'two' is not a valid integer"),
        ("-M 1.5 qrels run", 1, "'1.5' is not a valid integer"),
        ("-N 1e6 qrels run", 1, "'1e6' is not a valid integer"),
        ("-D x.2 qrels run", 1, "'x.2' is not a level"),
        ("-C --seed -1 qrels run", 1, "--seed"),
        ("-C --ci-samples 1000001 qrels run", 1, "1000000"),
        ("qrels - -", 1, "only one file"),
        ("-m mapp qrels run", 1, "Did you mean 'map'?"),
        ("--help-measure mapp", 1, "mapp"),
        ("-C --ci-alpha 95 qrels run", 2, "from 0 to 1"),
        ("-C --ci-alpha nan qrels run", 2, "from 0 to 1"),
        ("-m P.0 qrels run", 2, "cutoffs"),
        ("-M -1 qrels run", 2, "-1"),
        ("-R nope qrels run", 2, "nope"),
        ("-T nope qrels run", 2, "nope"),
        ("qrels absent", 2, "Cannot read absent"),
        ("run qrels", 2, "swapped"),
        ("qrels twice", 4, "lines 1 and 3"),
        ("-m prefs_simp qrels run", 4, "prefs"),
        ("-D 0.absent qrels run", 7, "absent"),
        ("-Z absent qrels run", 255, "Cannot read absent"),
        ("-Z run qrels run", 255, "run, line 1"),
    ],
)
def test_exit_statuses_are_trec_evals(run, arguments, status, message):
    result = run(arguments, status=status)
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize(
    ("qrels", "ranking", "status", "score", "message"),
    [
        ("1 0 a 1\n1 0 b 0.9", "1 Q0 a 1 1 t", 2, None, "q, line 2: the grade '0.9'"),
        ("q1 0 a 1", "1 Q0 a 1 1 t", 4, None, "q ('q1') and r ('1')"),
        ("1 0 doc-a 1", "1 Q0 a 1 1 t", 0, "0.0000", "r has 'a' and q has 'doc-a'"),
        ("1 0 a 1", "1 Q0 a b 1 0.5 t", 2, None, "space inside an id"),
        ("1 0 a#2 1", "1 Q0 a#1 1 2 t\n1 Q0 a#2 2 1 t", 0, "0.5000", ""),
        ("1 0 a 1", "1 Q0 a 1 2 t\n1 Q0 a 2 1 t", 4, None, "r, lines 1 and 2"),
        ("1 0 a 1\n1 0 a 0", "1 Q0 a 1 1 t", 4, None, "q, lines 1 and 2"),
        ("1 0 a 1\n1 0 a 1", "1 Q0 a 1 1 t", 0, "1.0000", "counts once"),
        ("1 0 a 1", "1 Q0 a 1 1.00000002 t\n1 Q0 b 2 1.00000001 t", 0, "1.0000", ""),
        ("1 0 a 1\n2 0 a 1", "1 Q0 a 1 1 t", 0, "1.0000", "lacks 1 of the 2 judged topics ('2')"),
    ],
)
def test_common_mistakes(run, qrels, ranking, status, score, message):
    Path("q").write_text(qrels)
    Path("r").write_text(ranking)
    result = run("-m map q r", status=status)
    assert values(result) == ([score] if score else [])
    assert message in result.stderr if message else not result.stderr


def test_each_of_several_runs_prints_what_it_would_alone(run):
    Path("other.gz").write_bytes(gzip.compress(OTHER))
    alone = [run(f"-qC --seed 1 qrels {name}").stdout_bytes for name in ("other", "run", "other")]
    once = gzip.compress(Path("qrels").read_bytes())  # standard input cannot be read again
    assert run("-qC --seed 1 - other run other.gz", stdin=once).stdout_bytes == b"".join(alone)


def test_a_bad_run_ends_the_command(run):
    result = run("-m runid qrels other twice run", status=4)
    assert values(result) == ["other"]
    assert "twice, lines 1 and 3" in result.stderr
    assert not run("--json qrels other twice", status=4).stdout


def test_json(run):
    report = json.loads(run("--json -qC -m map -m num_ret -m relstring qrels run other").stdout)
    first, second = report["runs"]
    assert (first["run"], first["run_id"], second["run"]) == ("run", "mine", "other")
    assert first["mean"] == {"num_ret": 2, "map": 0.5}
    assert first["intervals"] == {"map": {"lower": 0.5, "upper": 0.5}}
    assert second["per_topic"]["2"] == {
        "num_ret": 3,
        "map": (1 / 2 + 2 / 3) / 2,
        "relstring": "'-12'",
    }
    assert isinstance(report["bootstrap"]["seed"], int)
    assert "per_topic" not in json.loads(run("--json qrels run").stdout)["runs"][0]


def test_json_holds_null_for_what_is_not_finite(run):
    Path("z").write_text("2 num_ret 0 1e-320\n")
    report = json.loads(run("--json -Z z -D0.2 -m num_ret qrels other").stdout)
    assert report["runs"][0]["mean"] == {"num_ret": None}


def test_interval_rows(run):
    options = "--seed 3 -m num_q -m recip_rank qrels other"
    assert run(f"-C {options}").stdout == (
        "num_q                 \tall\t2\n"
        "recip_rank            \tall\t0.7500\n"
        "recip_rank_ci_lower   \tall\t0.5000\n"
        "recip_rank_ci_upper   \tall\t1.0000\n"
    )
    assert run(f"--ci-pretty {options}").stdout.endswith("\tall\t0.7500 [0.5000, 1.0000]\n")


def test_z_scores(run):
    Path("z").write_bytes(
        b"\xef\xbb\xbf# norms\r\n\r\n2 num_ret 1 4\r\ncaf\xe9 num_ret 1 0\r\n2 recip_rank 0 0.5\r\n"
    )
    result = run("-q -Z z -m runid -m num_q -m num_ret -m recip_rank qrels other")
    assert result.stdout_bytes == (
        b"Znum_ret               \t2\t0.5000\n"
        b"Zrecip_rank            \t2\t1.0000\n"
        b"Znum_ret               \tcaf\xe9\t0.0000\n"
        b"Zrecip_rank            \tcaf\xe9\t-1000000.0000\n"
        b"runid                 \tall\tother\n"
        b"Znum_q                 \tall\t2.0000\n"
        b"Znum_ret               \tall\t0.5000\n"
        b"Zrecip_rank            \tall\t-499999.5000\n"
    )
    assert "1 of the values ('recip_rank')" in result.stderr


def test_z_scores_of_a_geometric_mean_are_of_its_logarithms(run):
    Path("z").write_bytes(b"caf\xe9 gm_map 0 0.5\n")
    assert values(run("-Z z -m gm_map qrels run")) == ["0.2500"]  # exp(ln(0.5) / 0.5)


@pytest.mark.parametrize(
    "text", ["", "2 map 0", "2 map 0,5 1", "2 map nan 1", "2 map 0 -1", "2 map 0 1\n2 map 0 2"]
)
def test_bad_z_files(run, text):
    Path("z").write_text(text)
    assert run("-Z z qrels other", status=255).stderr.startswith("Error: z")


def test_help_and_version(run):
    table = run("--help-measures").stdout.splitlines()
    assert [line.split()[0] for line in table[2 : 2 + len(MEASURES)]] == list(MEASURES)
    assert any(line.split()[:2] == ["yaap", "experimental"] for line in table)
    explained = run("--help-measure NDCG_CUT").stdout
    assert MEASURES["ndcg_cut"].usage in explained
    assert run("-h -m ndcg@10").stdout.endswith(explained)
    assert "gm_map" in run("--help-measure official").stdout
    assert __version__ in run("-V").stdout
    assert run("-v").stderr == run("--version").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "out", "err"),
    [
        ("--meas map qrels -", 0, b"map                   \tall\t0.5000\n", b"Note: "),
        ("qrels twice", 4, b"", b"Error: twice"),
        ("qrels", 1, b"", b"Usage: longeval-eval"),
    ],
)
def test_the_executable(run, arguments, status, out, err):
    done = subprocess.run([EXECUTABLE, *arguments.split()], input=RUN, capture_output=True)
    assert (done.returncode, done.stdout) == (status, out)
    assert done.stderr.startswith(err)


def test_starts_without_the_heavy_libraries(run):
    command = [sys.executable, "-X", "importtime", "-m", "longeval_cli", "eval", "-C"]
    done = subprocess.run([*command, "qrels", "run"], capture_output=True, check=True, text=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert loaded & {"numpy", "pyarrow", "sqlalchemy", "scipy", "tqdm"} == {"numpy"}
