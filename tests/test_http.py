import socket
import ssl
import subprocess
import time
from types import SimpleNamespace

import pytest
from stand_in import serving

from longeval_cli.support import http, workers
from longeval_cli.support.http import HttpClient, HttpError, RequestFailedError

NOON = "Sat, 01 Mar 2025 12:00:00 GMT"


@pytest.fixture
def server():
    with serving(lambda request: {"ok": 1}) as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in the client's waits, which are listed."""
    waits = []
    fake = SimpleNamespace(monotonic=lambda: sum(waits), time=time.time)
    monkeypatch.setattr(http, "time", fake)
    for module in (http, workers):
        monkeypatch.setattr(module, "pause", lambda seconds=0: seconds and waits.append(seconds))
    return waits


def ask(url, **options):
    return HttpClient(url, **options).get("/", {}, lambda reply: reply["ok"])


def test_passing_faults_are_retried_with_doubling_waits(server, clock):
    server.faults += [(500, {}), (429, {}), "drop", "cut", "html", "hang", lambda reply: {}]
    assert ask(server.url, attempts=8, timeout=0.5) == 1
    assert clock == [2, 4, 8, 16, 32, 60, 60]


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": "600"}),
        (503, {"Retry-After": "Sat, 01 Mar 2025 12:10:00 GMT"}),
        (429, {"X-RateLimit-Retry-After": "600"}),
        (429, {"X-RateLimit-Retry-After": "2025-03-01T12:10:00+0000"}),
        (429, {"X-RateLimit-Retry-After": "1740831000", "Retry-After": "soon"}),
    ],
)
def test_the_wait_is_as_long_as_the_headers_say(server, clock, caplog, status, headers):
    server.faults.append((status, headers | {"Date": NOON}))
    assert ask(server.url) == 1
    assert sum(clock) == 600
    assert "wait 10 minutes" in caplog.text


@pytest.mark.parametrize(("left", "waits"), [("0", [30]), ("1", [])])
def test_a_spent_quota_delays_the_next_request(server, clock, left, waits):
    server.faults.append((200, {"X-RateLimitRemaining": left, "X-RateLimit-Retry-After": 30}))
    client = HttpClient(server.url)
    client.get("/", {}, dict)
    assert not clock
    client.get("/", {}, dict)
    assert clock == waits


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((401, {}), "refuses access"),
        ((403, {}), "refuses access"),
        ((400, {}, "bad key s3cret"), r"HTTP 400: .*bad key \*\*\*"),
        ((429, {}, {"error": {"code": "insufficient_quota"}}), "no credit.*insufficient_quota"),
        ((429, {"Retry-After": 360_000}), "100 hours"),
    ],
)
def test_a_refusal_is_final(server, fault, message):
    server.faults.append(fault)
    with pytest.raises(HttpError, match=message):
        ask(server.url, authorization="Bearer s3cret")
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [429, 500, 503])
def test_the_cause_in_the_body_is_shown_without_the_secret(server, clock, status):
    server.faults += [(status, {}, {"message": 'bad query from s3"cret'})] * 5
    with pytest.raises(HttpError, match=rf"HTTP {status}: .*bad query from \*\*\*"):
        ask(server.url, authorization='Bearer s3"cret')


def test_a_redirect_is_not_followed(server):
    with serving(lambda request: {"ok": 1}) as other:
        server.faults.append((307, {"Location": other.url}))
        with pytest.raises(HttpError, match="no redirect is followed"):
            ask(server.url, authorization="Bearer s3cret")
        assert not other.requests


def test_no_connection_is_worse_than_one_failed_request(server, clock):
    server.faults += [(502, {})] * 5
    with pytest.raises(RequestFailedError, match=r"5 times\. The last: HTTP 502"):
        ask(server.url)
    with socket.socket() as ours, pytest.raises(HttpError, match="no connection") as failure:
        ours.bind(("127.0.0.1", 0))  # and does not listen
        ask(f"http://127.0.0.1:{ours.getsockname()[1]}")
    assert not isinstance(failure.value, RequestFailedError)


def test_the_rate_counts_retries_too(server, clock):
    server.faults.append((503, {}))
    client = HttpClient(server.url, rate=4, retry_seconds=0)
    for _ in range(3):
        client.get("/", {}, dict)
    assert clock == [0.25] * 3


@pytest.mark.program("openssl")
def test_an_authority_without_key_usage_is_trusted_and_no_other(tmp_path, monkeypatch):
    def certify(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run(["openssl", "req", "-x509", *key, *files, *options], check=True)

    def strict(*arguments, usual=ssl.create_default_context, **options):  # as from Python 3.13
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ssl, "create_default_context", strict)
    certify("ca"), certify("other")
    certify("node", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("node.pem", "node.key")
    with serving(lambda request: {"ok": 1}, tls) as server:
        assert ask(server.url, ca_file=tmp_path / "ca.pem") == 1
        with pytest.raises(HttpError, match=r"Check that .*other.pem signed it"):
            ask(server.url, ca_file=tmp_path / "other.pem")
        with pytest.raises(HttpError, match="name its file as `ca_file`"):
            ask(server.url)
