"""The PyTerrier approaches of tira-ir-starter, run in containers by TIRA's client."""

import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO
from xml.etree import ElementTree

from longeval_cli.indexing.index import FORMAT, own_manifest
from longeval_cli.indexing.models import Baseline
from longeval_cli.retrieval.builtin import document_checksums, read_texts
from longeval_cli.support.errors import LongevalError, shorten
from longeval_cli.support.files import Json, fingerprint, write_folder, write_json, write_text
from longeval_cli.support.plugins import require

_TEAM = "tira-ir-starter"
_NOT_IN_XML = dict.fromkeys([*range(32), 0xFFFE, 0xFFFF], " ")
_REMEDY = "Check it with `tira-cli verify-installation --local-only`, or leave out --backend tira."


class TiraError(LongevalError):
    """Docker is missing, or TIRA or one of its containers failed."""


class Tira:
    """Indexes the snapshot into `folder`, unless a current index is there."""

    def __init__(
        self, snapshot: Path, folder: Path, fields: tuple[str, ...], recompute: bool
    ) -> None:
        self._folder, self._fields = folder, fields
        self.source = fingerprint(document_checksums(snapshot), fields, _TEAM)
        current = own_manifest(folder, FORMAT).get("source") == self.source
        self.index_reused = not recompute and current and bool(_terrier_index(folder))
        if not self.index_reused:
            self._build_index(snapshot)
        self.documents: int = own_manifest(folder, FORMAT)["documents"]

    def method(self, model: Baseline) -> Json:
        return {
            "indexing": {"method": f"{_TEAM}/{_system('Index')}", "fields": list(self._fields)},
            "retrieval": [{"name": model.name, "method": f"{_TEAM}/{_system(model.name)}"}],
        }

    def run(self, stream: BinaryIO, queries: dict[str, str], model: Baseline) -> list[str]:
        details, index = self._details(model.name), _terrier_index(self._folder)[0]
        with self._scratch() as inputs, self._scratch() as outputs:
            _write_topics(inputs / "queries.xml", queries)
            self._execute(details, inputs, outputs, input_run=str(index.parent.resolve()))
            run = outputs / "run.txt"
            if not run.is_file() or not run.stat().st_size:
                raise _left_no(model.name, "run")
            return _copy_run(run, stream, queries, model.name)

    def _build_index(self, snapshot: Path) -> None:
        details, ours = self._details("Index"), bool(own_manifest(self._folder, FORMAT))
        with write_folder(self._folder, replace=ours) as partial, self._scratch() as inputs:
            documents, used = 0, Counter[str]()
            with write_text(inputs / "documents.jsonl") as stream:
                for name, text in read_texts(snapshot, self._fields, used):
                    stream.write(json.dumps({"docno": name, "text": text}) + "\n")
                    documents += 1
            self._execute(details, inputs, partial)
            if not _terrier_index(partial):
                raise _left_no("Index", "index")
            manifest = {"format": FORMAT, "source": self.source, "documents": documents}
            write_json(partial / "manifest.json", manifest | {"fields": used})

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
        with _calling(f"TIRA did not describe {_system(approach)!r}. Check the network."):
            details: Json = client.public_system_details(_TEAM, _system(approach))
        image = details.get("public_image_name") or details.get("tira_image_name")
        if not image or not details.get("command"):
            raise TiraError(f"TIRA names no image or no command for {_system(approach)!r}.")
        return {
            "image": image,
            "command": details["command"],
            "forward_environment_variables": details.get("forward_environment_variable"),
        }

    def _execute(
        self, details: Json, inputs: Path, outputs: Path, input_run: str | None = None
    ) -> None:
        with _calling(f"Docker could not run {details['image']}. {_REMEDY}"):
            self._client.local_execution.run(
                **details,
                input_dir=str(inputs.resolve()),
                output_dir=str(outputs.resolve()),
                input_run=input_run,
                allow_network=False,
            )

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        # Beside the index: Docker often cannot mount the system's temporary folder.
        with TemporaryDirectory(".partial", ".", self._folder.parent, True) as folder:
            yield Path(folder)


@contextmanager
def _calling(failure: str) -> Iterator[None]:
    """The client prints its logs among our results, and its errors have no common parent."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise TiraError(f"{failure} The client said: {error}") from error


def _system(approach: str) -> str:
    return f"{approach} (tira-ir-starter-pyterrier)"


def _left_no(approach: str, what: str) -> TiraError:
    """The client ignores a container's exit status, so only its files show a failure."""
    return TiraError(f"{_system(approach)!r} wrote no {what}. Its output above may say why.")


def _terrier_index(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.rglob("data.properties"))


def _write_topics(path: Path, queries: dict[str, str]) -> None:
    topics = ElementTree.Element("topics")
    for query_id, text in queries.items():
        topic = ElementTree.SubElement(topics, "topic", number=query_id)
        ElementTree.SubElement(topic, "query").text = text.translate(_NOT_IN_XML)
    ElementTree.ElementTree(topics).write(path, encoding="utf-8")


def _copy_run(run: Path, stream: BinaryIO, queries: dict[str, str], approach: str) -> list[str]:
    """Copy a container's run, and return the queries that it leaves out."""
    answered = set()
    with open(run, "rb") as lines:
        for number, line in enumerate(lines, 1):
            cells = line.decode(errors="replace").split()
            if len(cells) != 6 or cells[0] not in queries:
                raise TiraError(
                    f"{_system(approach)!r} wrote a broken run. "
                    f"Line {number} is no result for one of the queries: {shorten(line)}."
                )
            answered.add(cells[0])
            stream.write(b" ".join(line.split()) + b"\n")
    return [query_id for query_id in queries if query_id not in answered]
