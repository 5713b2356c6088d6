import subprocess
import sys
from pathlib import Path

import pytest
from support import SHARED

NIST = SHARED / "data/trec-eval/nist"
RUN = b"caf\xe9 Q0 a 1 2 mine\ncaf\xe9 Q0 b 2 1 mine\n"


@pytest.fixture
def files(cli):
    Path("qrels").write_bytes(b"caf\xe9 0 b 1\n2 0 b 1\n")
    Path("run").write_bytes(RUN)
    Path("twice").write_bytes(RUN + RUN)


@pytest.mark.shared("data/trec-eval/nist")
@pytest.mark.parametrize(
    ("qrels", "run", "expected"),
    [
        ("qrels.test", "results.test", "out.test"),
        ("qrels.test.with-comments", "results.test", "out.test"),
        ("qrels.comment.test", "results.comment.test", "out.comment.test"),
    ],
)
def test_nist_cases(cli, qrels, run, expected):
    assert cli("eval", NIST / qrels, NIST / run).stdout_bytes == (NIST / expected).read_bytes()


def test_options_standard_input_and_ids_that_are_not_utf8(cli, files):
    assert cli("eval", "qrels", "-", "-qc", "-mmap", "-m", "runid", stdin=RUN).stdout_bytes == (
        b"map                   \t2\t0.0000\n"
        b"map                   \tcaf\xe9\t0.5000\n"
        b"runid                 \tall\tmine\n"
        b"map                   \tall\t0.2500\n"
    )


def test_notices_go_to_standard_error(cli, files):
    result = cli("eval", "-m", "map", "qrels", "run")
    assert result.stdout.split() == ["map", "all", "0.5000"]
    assert "with -c" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-m mapp qrels run", 1, "Did you mean 'map'?"),
        ("qrels absent", 2, "Cannot read absent"),
        ("run qrels", 2, "swapped"),
        ("qrels twice", 4, "lines 1 and 3"),
    ],
)
def test_exit_statuses_are_trec_evals(cli, files, arguments, status, message):
    result = cli("eval", *arguments.split(), status=status)
    assert message in result.stderr
    assert not result.stdout


def test_starts_without_the_heavy_libraries(files):
    command = [sys.executable, "-X", "importtime", "-m", "longeval_cli", "eval", "qrels", "run"]
    imports = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert loaded & {"numpy", "pyarrow", "sqlalchemy", "scipy", "tqdm"} == {"numpy"}
