"""A throwaway OpenSearch server, which listens on loopback only."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from support import ROOT

OPENSEARCH = ROOT / "work" / "tools" / "opensearch"  # conda-forge's package

_USER = "nobody" if os.geteuid() == 0 else None  # OpenSearch refuses to run as root
_SETTINGS = (
    "network.host=127.0.0.1",
    "http.port=0",  # any free one
    "transport.port=0",
    "node.portsfile=true",
    "discovery.type=single-node",
    "cluster.routing.allocation.disk.threshold_enabled=false",
)
_JAVA = "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1"
_START_SECONDS = 180


class Server:
    def __init__(self, url):
        self.url = url

    def ask(self, method, path, body=None):
        content = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = Request(self.url + path, content, headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)


@contextmanager
def opensearch():
    # `nobody` may be unable to enter the checkout, so the server runs from a copy.
    with tempfile.TemporaryDirectory(prefix="longeval-opensearch-", dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        prefix = shutil.copytree(OPENSEARCH, folder / "prefix", symlinks=True, copy_function=_link)
        home, output = prefix / "libexec" / "opensearch", folder / "output"
        for part in ("config", "data", "logs", "plugins", "tmp"):
            (home / part).mkdir(exist_ok=True)
            if _USER:
                shutil.chown(home / part, _USER)
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(prefix / "lib" / "jvm"),
            "OPENSEARCH_JAVA_OPTS": _JAVA,
            "OPENSEARCH_TMPDIR": str(home / "tmp"),
        }
        command = [home / "bin" / "opensearch", *(f"-E{setting}" for setting in _SETTINGS)]
        with (
            open(output, "wb") as log,
            subprocess.Popen(
                command, cwd=home, env=environment, user=_USER, stdout=log, stderr=log
            ) as process,
        ):
            try:
                server = Server(f"http://{_address(home / 'logs' / 'http.ports', process, output)}")
                server.ask("GET", "/_cluster/health?wait_for_status=green")
                yield server
            finally:
                process.kill()


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copy2(source, target)


def _address(ports, process, output):
    deadline = time.monotonic() + _START_SECONDS
    while not ports.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"OpenSearch did not start:\n{output.read_text()[-3000:]}")
        time.sleep(0.2)
    return ports.read_text().split()[0]


@contextmanager
def spark():
    """A session that is quick on tiny tables: it compiles little, and has two partitions."""
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.buffer.pageSize": "1m",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.log.level": "FATAL",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session
