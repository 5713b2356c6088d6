"""Throwaway OpenSearch and Solr servers, which listen on loopback only, and a small Spark."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from support import ROOT

OPENSEARCH = ROOT / "work" / "tools" / "opensearch"  # conda-forge's packages
SOLR = ROOT / "work" / "tools" / "solr"

_USER = "nobody" if os.geteuid() == 0 else None  # both refuse to run as root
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
    with _installed(OPENSEARCH, "opensearch", "config data logs plugins tmp") as (java, home):
        environment = {
            "OPENSEARCH_JAVA_HOME": java,
            "OPENSEARCH_JAVA_OPTS": _JAVA,
            "OPENSEARCH_TMPDIR": home / "tmp",
        }

        def ready():
            server = Server("http://" + (home / "logs" / "http.ports").read_text().split()[0])
            server.ask("GET", "/_cluster/health?wait_for_status=green")
            return server

        command = ["bin/opensearch", *(f"-E{setting}" for setting in _SETTINGS)]
        with _running(command, home, environment, ready) as server:
            yield server


@contextmanager
def solr():
    """It has one empty core, `shop`, with the default configuration."""
    with _installed(SOLR, "apache-solr", "cores logs") as (java, home), socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
        probe.close()
        shutil.copy(home / "server/solr/solr.xml", home / "cores")
        core = shutil.copytree(home / "server/solr/configsets/_default", home / "cores" / "shop")
        (core / "core.properties").touch()
        for path in (core, *core.rglob("*")) if _USER else ():
            shutil.chown(path, _USER)
        environment = {
            "SOLR_JAVA_HOME": java,
            "SOLR_JAVA_MEM": _JAVA,
            "SOLR_JETTY_HOST": "127.0.0.1",
            "SOLR_LOGS_DIR": home / "logs",
            "SOLR_PID_DIR": home / "logs",
            "GC_TUNE": "-XX:+UseSerialGC",
            "STOP_PORT": "-1",
        }

        def ready():
            server = Server(f"http://127.0.0.1:{port}/solr")
            server.ask("GET", "/shop/admin/ping")
            return server

        command = ["bin/solr", "start", "-f", "-p", port, "--solr-home", home / "cores"]
        with _running(command, home, environment, ready) as server:
            yield server


@contextmanager
def _installed(package, program, writable):
    """Java's folder and the program's, in a copy: `nobody` may be unable to enter the checkout."""
    with tempfile.TemporaryDirectory(prefix=f"longeval-{program}-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        prefix = shutil.copytree(package, Path(name, "prefix"), symlinks=True, copy_function=_link)
        home = prefix / "libexec" / program
        for part in writable.split():
            (home / part).mkdir(exist_ok=True)
            if _USER:
                shutil.chown(home / part, _USER)
        yield prefix / "lib" / "jvm", home


@contextmanager
def _running(command, home, environment, ready):
    output, deadline = home / "output", time.monotonic() + _START_SECONDS
    options = {"cwd": home, "env": {"PATH": os.defpath, **environment}, "user": _USER}
    with (
        open(output, "wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            server = None
            while not server:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} failed:\n{output.read_text()[-3000:]}")
                time.sleep(0.2)
                with suppress(OSError):
                    server = ready()
            yield server
        finally:
            process.kill()


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:  # another file system
        shutil.copy2(source, target)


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
