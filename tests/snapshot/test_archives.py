import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from releases import write_snapshot
from support import EXAMPLE, contents

from longeval_cli import LongevalError, build, open_release, open_snapshot
from longeval_cli.snapshot.archives import write_upload
from longeval_cli.support.files import sha256

APRIL = ("2025-04-01", "2025-05-01")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def upload(*folders, to="upload"):
    return write_upload([open_snapshot(folder) for folder in folders], Path(to))


def amend(folder, **keys):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def revises(reason):
    return {"manifest_sha256": "0" * 64, "reason": reason, "changes": []}


def test_standard_tools_check_and_unpack_any_name():
    folder = write_snapshot(Path("release", "-März *" + "x" * 120))
    released = contents("release")
    (folder / "notes.txt").write_text("private")
    written = upload(folder)
    assert [path.name for path in written] == [f"{folder.name}.tar", "SHA256SUMS", "README.md"]
    subprocess.run(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd="upload", check=True)
    Path("copy").mkdir()
    subprocess.run(["tar", "-xf", written[0], "-C", "copy"], check=True)
    assert contents("copy") == released


def test_the_readmes_commands_give_a_release_that_verifies(monkeypatch):
    shutil.copytree(EXAMPLE, "example")
    build(Path("example/collection.yaml"), Path("demo"))
    readme = write_upload(open_release("demo/release"), Path("upload"))[-1].read_text()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", readme, re.S))
    subprocess.run(["bash", "-ec", blocks["sh"]], cwd="upload", check=True)
    subprocess.run([sys.executable, "-c", blocks["python"]], cwd="upload", check=True)
    assert contents("upload/release") == contents("demo/release")


@pytest.mark.needs("markdown_it")
@pytest.mark.parametrize("text", ["a|b\\|c", "`<b>[x](y)", "*a*\n\n# b", "``` | x"])
def test_users_text_stays_text_in_the_readme(text):
    from markdown_it import MarkdownIt

    folder = write_snapshot("s")
    amend(folder, collection=text, licence=text, version=2, revises=revises(text))
    tokens = MarkdownIt().enable("table").parse(upload(folder)[-1].read_text())
    parts = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in parts} == {"text", "code_inline"}
    assert [part.content for part in parts].count(" ".join(text.split())) == 3


def test_the_bytes_depend_on_the_files_alone():
    for place in "ab":
        write_snapshot(f"{place}/s")
    for path in Path("b").rglob("*.*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700)
    upload("a/s", to="first"), upload("b/s", to="second")
    assert contents("first") == contents("second")
    with tarfile.open("first/s.tar", "r:") as archive:
        stamps = {(m.mode, m.mtime, m.uid, m.gid, m.uname, m.gname) for m in archive}
    assert stamps == {(0o644, 946_684_800, 0, 0, "", "")}


def test_withheld_qrels_never_enter():
    folder = write_snapshot("release/s", withhold="secret")
    key = Path("secret/s/qrels.trec.gz")
    (folder / key.name).write_bytes(key.read_bytes())
    write_upload([open_snapshot(folder, "secret")], Path("upload"))
    assert key.read_bytes() not in Path("upload/s.tar").read_bytes()
    assert "withholds the qrels of `s`" in Path("upload/README.md").read_text()
    files = open_snapshot(folder).manifest["files"]
    for name in (key.name, f"../../{key}", str(key.resolve())):
        amend(folder, files=files | {name: sha256(key)})
        with pytest.raises(LongevalError):
            upload(folder, to="other")
    assert contents("other") == {}


def test_the_readme_lists_each_version_and_what_the_latest_withholds():
    amend(write_snapshot("r/s", withhold="secret"), licence="CC0")
    amend(write_snapshot("r/s.v2", name="s"), version=2, revises=revises("The task is over"))
    readme = upload("r/s.v2", "r/s")[-1].read_text()
    old, new = (f"{Path('upload', name).stat().st_size:,}" for name in ("s.tar", "s.v2.tar"))
    assert [line for line in readme.splitlines() if line.startswith("| `s`")] == [
        f"| `s` | 1 | 2025-03-01 | 2025-04-01 | 2 | 4 | withheld | `s.tar` | {old} |  |",
        f"| `s` | 2 | 2025-03-01 | 2025-04-01 | 2 | 4 | included | `s.v2.tar` | {new} | "
        "`The task is over` |",
    ]
    assert "withholds" not in readme
    assert "- `s`: `CC0`\n- `s.v2`: No licence" in readme


def test_a_later_upload_adds_and_restores_but_leaves_the_rest():
    first, second = write_snapshot("r/a"), write_snapshot("r/b", span=APRIL)
    before = upload(first)[0].stat()
    upload(second, first)
    after = Path("upload/a.tar").stat()
    assert (before.st_ino, before.st_mtime_ns) == (after.st_ino, after.st_mtime_ns)
    Path("upload/b.tar").unlink()
    upload(first, second), upload(first, second, to="fresh")
    assert contents("upload") == contents("fresh")


@pytest.mark.parametrize("name", ["a.tar", "SHA256SUMS", "README.md"])
@pytest.mark.parametrize("edit", [lambda old: b"mine\n", lambda old: b"mine\n" + old])
def test_a_changed_or_foreign_file_stops_everything(name, edit):
    upload(write_snapshot("r/a"))
    path = Path("upload", name)
    path.write_bytes(edit(path.read_bytes()))
    before = contents("upload")
    with pytest.raises(LongevalError, match=f"{name} .* never overwritten"):
        upload("r/a", write_snapshot("r/b", span=APRIL))
    assert contents("upload") == before


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_snapshot_gives_no_archive(damage):
    damage(write_snapshot("s") / "qrels.trec.gz")
    with pytest.raises(LongevalError, match=r"qrels\.trec\.gz is"):
        upload("s")
    assert contents("upload") == {}


KILLED = """
import os, sys
from pathlib import Path
from longeval_cli import open_release
from longeval_cli.snapshot.archives import write_upload

def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(sys.argv[1]):
        os.kill(os.getpid(), 9)

sys.addaudithook(kill)
write_upload(open_release("r"), Path("upload"))
"""


@pytest.mark.parametrize("name", ["b.tar", "SHA256SUMS", "README.md"])
def test_the_next_run_finishes_one_that_was_killed(name):
    upload(write_snapshot("r/a"))
    before = contents("upload")
    upload("r/a", write_snapshot("r/b", span=APRIL), to="fresh")
    assert subprocess.run([sys.executable, "-c", KILLED, name]).returncode == -signal.SIGKILL
    assert contents("upload").get(name) == before.get(name)
    upload("r/a", "r/b")
    assert contents("upload") == contents("fresh")
