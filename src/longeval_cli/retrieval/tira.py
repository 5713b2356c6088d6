"""The PyTerrier approaches of tira-ir-starter, run in containers by TIRA's client."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO
from xml.etree import ElementTree

from longeval_cli.indexing.index import FORMAT, own_manifest
from longeval_cli.indexing.models import Baseline
from longeval_cli.retrieval.runs import Texts
from longeval_cli.support.errors import LongevalError, shorten
from longeval_cli.support.files import Json, fingerprint, write_folder, write_json, write_text
from longeval_cli.support.plugins import require

_TEAM = "tira-ir-starter"
_SYSTEM = "{} (tira-ir-starter-pyterrier)".format
_NOT_IN_XML = dict.fromkeys([*range(32), 0xFFFE, 0xFFFF], " ")
_REMEDY = "Check it with `tira-cli verify-installation --local-only`, or leave out --backend tira."


class TiraError(LongevalError):
    """Docker is missing, or TIRA or one of its containers failed."""


class Tira:
    """Indexes the texts into `folder`, unless a current index is there.

    The client ignores a container's exit status, so only its files show a failure.
    """

    def __init__(self, folder: Path, texts: Texts, recompute: bool) -> None:
        self._folder, self._fields = folder, texts.fields
        self.source = fingerprint(texts.checksums, texts.fields, _TEAM)
        before = own_manifest(folder, FORMAT)
        current = before.get("source") == self.source and bool(_terrier_index(folder))
        self.index_reused = current and not recompute
        if self.index_reused:
            return
        details, count = self._details("Index"), 0
        with write_folder(folder, replace=bool(before)) as partial, self._scratch() as inputs:
            with write_text(Path(inputs, "documents.jsonl")) as stream:
                for name, text in texts:
                    stream.write(json.dumps({"docno": name, "text": text}) + "\n")
                    count += 1
            self._execute(details, inputs, str(partial))
            if not _terrier_index(partial):
                raise TiraError(f"{_SYSTEM('Index')!r} wrote no index. Its output may say why.")
            manifest = {"format": FORMAT, "source": self.source, "documents": count}
            write_json(partial / "manifest.json", manifest | {"fields": texts.used})

    def method(self, model: Baseline) -> Json:
        return {
            "indexing": {"method": f"{_TEAM}/{_SYSTEM('Index')}", "fields": list(self._fields)},
            "retrieval": [{"name": model.name, "method": f"{_TEAM}/{_SYSTEM(model.name)}"}],
        }

    def run(self, queries: dict[str, str], model: Baseline, stream: BinaryIO) -> list[str]:
        """Copy the container's run, and return the queries that it leaves out."""
        details, topics, answered = self._details(model.name), ElementTree.Element("topics"), set()
        for query_id, text in queries.items():
            topic = ElementTree.SubElement(topics, "topic", number=query_id)
            ElementTree.SubElement(topic, "query").text = text.translate(_NOT_IN_XML)
        with self._scratch() as inputs, self._scratch() as outputs:
            ElementTree.ElementTree(topics).write(Path(inputs, "queries.xml"), encoding="utf-8")
            self._execute(details, inputs, outputs, _terrier_index(self._folder))
            if not (run := Path(outputs, "run.txt")).is_file() or not run.stat().st_size:
                raise TiraError(f"{_SYSTEM(model.name)!r} wrote no run. Its output may say why.")
            with open(run, "rb") as lines:
                for number, line in enumerate(lines, 1):
                    cells = line.decode(errors="replace").split()
                    if len(cells) != 6 or cells[0] not in queries:
                        raise TiraError(
                            f"{_SYSTEM(model.name)!r} wrote a broken run. "
                            f"Line {number} is no result for one of the queries: {shorten(line)}."
                        )
                    answered.add(cells[0])
                    stream.write(b" ".join(line.split()) + b"\n")
        return [query_id for query_id in queries if query_id not in answered]

    @cached_property
    def _client(self) -> Any:
        """Made at first need, and only if Docker works. Making it contacts no host."""
        api = require("tira.rest_api_client", extra="tira")
        if not (shutil.which("docker") or shutil.which("podman")):
            raise TiraError(
                "--backend tira needs Docker, and neither docker nor podman is on the PATH. "
                "Install one, or leave out --backend tira: the default needs neither."
            )
        client = api.Client()
        with _calling(f"Docker is installed, but does not answer. {_REMEDY}"):
            client.local_execution.docker_is_installed_failsave()  # raises if it is not
        return client

    def _details(self, approach: str) -> Json:
        client = self._client
        with _calling(f"TIRA did not describe {_SYSTEM(approach)!r}. Check the network."):
            details: Json = client.public_system_details(_TEAM, _SYSTEM(approach))
        image = details.get("public_image_name") or details.get("tira_image_name")
        if not image or not (command := details.get("command")):
            raise TiraError(f"TIRA names no image or no command for {_SYSTEM(approach)!r}.")
        variables = details.get("forward_environment_variable")
        return {"image": image, "command": command, "forward_environment_variables": variables}

    def _execute(self, details: Json, inputs: str, outputs: str, index: str | None = None) -> None:
        folders = {"input_dir": inputs, "output_dir": outputs, "input_run": index}
        with _calling(f"Docker could not run {details['image']}. {_REMEDY}"):
            self._client.local_execution.run(**details, **folders, allow_network=False)

    def _scratch(self) -> TemporaryDirectory[str]:
        # Beside the index: Docker often cannot mount the system's temporary folder.
        return TemporaryDirectory(".partial", ".", self._folder.parent.resolve(), True)


@contextmanager
def _calling(failure: str) -> Iterator[None]:
    """The client prints its logs among our results, and its errors have no common parent."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise TiraError(f"{failure} The client said: {error}") from error


def _terrier_index(folder: Path) -> str | None:
    """The folder that holds it, which is a run's input."""
    found = folder.resolve().rglob("data.properties")
    return min((str(path.parent.parent) for path in found), default=None)
