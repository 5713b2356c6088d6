"""`retrieve --backend tira` through TIRA's real client. The service and Docker are stand-ins."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.needs("tira")

RUN = Path("out/runs/BM25/run.txt")
LINE = "q1 0 d1 1 2.5 pyterrier.BM25\n"


@pytest.fixture
def world(cli, tmp_path, monkeypatch):
    import docker
    from docker.models.containers import Container, ContainerCollection
    from tira.local_execution_integration import LocalExecutionIntegration as Local
    from tira.rest_api_client import Client

    Path("snapshot/documents").mkdir(parents=True)
    Path("snapshot/documents/a.jsonl").write_text('{"id": "d1", "title": "A", "abstract": "é"}\n')
    Path("snapshot/queries.tsv").write_text("q1\t<cat> & \x02dog\nq2\tunicorn\n")
    world = SimpleNamespace(started=[], asked=[], run=LINE, index=True, details={})

    def describe(endpoint, force_reload=False):
        world.asked.append(endpoint)
        command = endpoint.rpartition("/")[2].partition("%20")[0]
        return {"tira_image_name": "private", "public_image_name": "public", "command": command} | (
            world.details
        )

    def start(image, command, **options):
        folders = {mount["bind"]: Path(path) for path, mount in options["volumes"].items()}
        inputs = {path.name: path.read_bytes() for path in folders["/tira-data/input"].iterdir()}
        world.started.append(SimpleNamespace(image=image, inputs=inputs, options=options))
        output = folders["/tira-data/output"]
        if "Index" in command and world.index:
            (output / "index").mkdir()
            (output / "index/data.properties").touch()
        elif "Index" not in command:
            assert (folders["/tira-data/input-run"] / "index/data.properties").exists()
            (output / "run.txt").write_text(world.run)
        container = create_autospec(Container, instance=True)
        container.attach.return_value = [b"the container's log"]
        return container

    def forbidden(*arguments, **options):
        pytest.fail("The test tried to connect, or to start a program.")

    def replace(owner, name, **behaviour):
        mock = create_autospec(getattr(owner, name), **behaviour)
        monkeypatch.setattr(owner, name, mock)
        return mock

    monkeypatch.setattr(socket.socket, "connect", forbidden)
    monkeypatch.setattr(socket, "getaddrinfo", forbidden)
    monkeypatch.setattr(subprocess.Popen, "__init__", forbidden)
    monkeypatch.setenv("TIRA_CACHE_DIR", str(tmp_path / "cache"))
    containers = create_autospec(ContainerCollection, instance=True)
    containers.run.side_effect = start
    daemon = SimpleNamespace(containers=containers, images=SimpleNamespace(list=list), close=list)
    world.docker = replace(docker, "from_env", return_value=daemon)
    world.which = replace(shutil, "which", return_value="docker")
    world.service = create_autospec(describe, side_effect=describe)
    monkeypatch.setattr(Client, "archived_json_response", staticmethod(world.service))
    world.pull = replace(Local, "ensure_image_available_locally")
    replace(Local, "get_valid_docker_socket", return_value=None)
    replace(Local, "tirex_tracker_available_in_docker_image", return_value=False)

    def retrieve(*options, status=0):
        command = "retrieve snapshot out --backend tira --model BM25 --json"
        result = cli(*command.split(), *options, status=status)
        return result.stderr if status else json.loads(result.stdout)

    world.retrieve = retrieve
    return world


def test_the_index_is_built_and_then_given_to_each_model(world):
    result = world.retrieve("--model", "pl2")
    assert (result["documents"], result["queries_without_results"]) == (1, ["q2"])
    assert world.asked == [
        f"/v1/systems/tira-ir-starter/{name}%20(tira-ir-starter-pyterrier)"
        for name in ("Index", "BM25", "PL2")
    ]
    index, bm25, _ = world.started
    assert json.loads(index.inputs["documents.jsonl"]) == {"docno": "d1", "text": "A é"}
    topics = ElementTree.fromstring(bm25.inputs["queries.xml"]).findall("topic")
    texts = {topic.get("number"): topic.findtext("query") for topic in topics}
    assert texts == {"q1": "<cat> &  dog", "q2": "unicorn"}
    for call in world.started:
        assert call.image == "public"
        assert call.options["network_disabled"] and call.options["privileged"]
    assert RUN.read_text() == LINE
    assert sorted(path.name for path in Path("out").iterdir()) == ["index", "runs"]


def test_only_what_changed_is_run_again(world):
    def started(*options):
        world.started.clear()
        world.retrieve(*options)
        return len(world.started)

    assert [started(), started(), started("--model", "DPH"), started("--recompute")] == [2, 0, 1, 2]
    Path("snapshot/queries.tsv").write_text("q1\tdog\n")
    assert started() == 1
    Path("snapshot/documents/b.jsonl").write_text('{"id": "d2"}\n')
    assert started() == 2


def test_one_backends_work_never_passes_for_the_others(world, cli):
    world.retrieve()
    cli("retrieve", "snapshot", "out", "--model", "BM25")
    assert RUN.read_text() != LINE
    assert not world.retrieve("--metadata")["index_reused"]
    assert "tira-ir-starter/BM25" in RUN.read_text()
    assert RUN.read_text().endswith(f"# ir_metadata.end\n{LINE}")


def test_what_is_missing_is_named_before_tira_is_asked(world, monkeypatch):
    world.which.return_value = None
    assert "neither docker nor podman" in world.retrieve(status=1)
    world.docker.assert_not_called()
    world.which.return_value, world.docker.side_effect = "docker", OSError("refused")
    assert "Docker is installed, but does not answer" in world.retrieve(status=1)
    monkeypatch.setitem(sys.modules, "tira.rest_api_client", None)
    assert "pip install '.[tira]'" in world.retrieve(status=1)
    assert not world.asked and not Path("out").exists()


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        ("service", "side_effect", OSError(), "TIRA did not describe 'Index"),
        ("pull", "side_effect", ValueError("no space"), "Docker could not run public"),
        (None, "details", {"command": None}, "no image or no command"),
        (None, "index", False, "wrote no index"),
        (None, "run", "", "wrote no run"),
        (None, "run", LINE + "q2 0 d", "Line 2 is no result"),
        (None, "run", LINE.replace("q1", "1"), "Line 1 is no result"),
    ],
)
def test_a_failure_is_named_and_leaves_no_run(world, owner, name, value, message):
    setattr(getattr(world, owner) if owner else world, name, value)
    assert message in world.retrieve(status=1)
    assert not RUN.parent.exists()


@pytest.mark.parametrize("option", ["--depth=5", "--stemmer=none", "--param=BM25.b=0"])
def test_settings_that_tira_would_ignore_are_refused(world, option):
    assert "fixed settings" in world.retrieve(option, status=1)
