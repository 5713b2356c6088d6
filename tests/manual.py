"""Runs a page of the manual from top to bottom, as a reader would follow it in one shell.

A fenced block is, by its language and its first line:

- a file, if it starts with its name in a comment, or has the name after its language;
- `bash` or `python`: run. Words after the language name the packages that it needs. A command
  fails the page unless it succeeds, or ends in a comment such as `# exits with 1` and does so;
- `text`: something that the page prints. A line of `...` stands for any lines;
- `sh`: not run, as it installs something, or needs a cluster or an outside service;
- without a language: a layout, which is only read.

Commands of `longeval-cli` run in this process, since starting each would take most of the time.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner
from support import ROOT

from longeval_cli.cli import main

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("examples/*/README.md"))]

# The shell asks for a command with a line on its standard output, and reads the status in reply.
_PRELUDE = """
exec 3>&1 4<&0 >>"$SCRATCH/printed" 2>&1 </dev/null
longeval-cli() {
    printf '%s\\0' "$PWD" "${LONGEVAL_DATABASE_URL-}" "$@" > "$SCRATCH/request"
    echo >&3
    read -r status <&4
    cat "$SCRATCH/out"
    cat "$SCRATCH/err" >&2
    return "$status"
}
"""


@dataclass(frozen=True)
class Block:
    language: str
    needs: tuple
    name: str | None
    text: str


def blocks(page):
    found = []
    for info, text in re.findall(r"^```(.*)\n((?s:.*?))^```", page.read_text("utf-8"), re.M):
        language, *words = info.split() or [""]
        name = words.pop() if words and "." in words[-1] else None
        if comment := re.match(r"(?:#|--) ([\w-]+\.\w+)\n", text):
            name, text = comment[1], text[comment.end() :]
        found.append(Block(language, tuple(words), name, text))
    return found


def shown(name):
    """The content of the file of this name that a page shows."""
    [text] = [block.text for page in PAGES for block in blocks(page) if block.name == name]
    return text


def follow(steps, folder, urls=None):
    """Run the blocks in the folder, with our servers for their `urls`. Gives what they print."""
    with tempfile.TemporaryDirectory() as name:
        scratch, script = Path(name), _PRELUDE
        for number, block in enumerate(steps):
            text, saved = block.text, scratch / f"block{number}"
            for old, new in (urls or {}).items():
                text = text.replace(old, new)
            saved.write_text(text, "utf-8")
            if block.name:
                script += f"cp {shlex.quote(str(saved))} {block.name}\n"
            elif block.language == "python":
                script += f"python {shlex.quote(str(saved))}\n"
            elif block.language == "bash":
                script += re.sub(r"# exits with (\d)", r"&& exit 99 || [ $? = \1 ]", text)
        printed = _shell(script, folder, scratch)
    for block in steps:
        if block.language == "text":
            pattern = "(?s:.*)".join(map(re.escape, block.text.split("...\n")))
            assert re.search(pattern, printed), f"Not printed:\n{block.text}\nBut:\n{printed}"
    return printed


def _shell(script, folder, scratch):
    variables = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "SCRATCH": str(scratch),
        "HF_DATASETS_CACHE": str(scratch / "datasets"),
        "IR_DATASETS_HOME": str(scratch / "ir_datasets"),
    }
    variables.pop("LONGEVAL_DATABASE_URL", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = ["bash", "-euo", "pipefail", "-c", script]
    with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as shell:
        while shell.stdout.readline():
            print(_answer(scratch), file=shell.stdin, flush=True)
    printed = (scratch / "printed").read_text("utf-8")
    assert shell.returncode == 0, printed[-3000:]
    return printed


def _answer(scratch):
    folder, url, *arguments, _ = (scratch / "request").read_text("utf-8").split("\0")
    with chdir(folder):
        result = CliRunner().invoke(
            main, arguments, env={"LONGEVAL_DATABASE_URL": url or None}, catch_exceptions=False
        )
    (scratch / "out").write_bytes(result.stdout_bytes)
    (scratch / "err").write_bytes(result.stderr_bytes)
    return result.exit_code
