"""An HTTP server on loopback that answers with JSON, and fails as it is told to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        params = dict(parse_qsl(url.query))
        request = SimpleNamespace(
            path=url.path, params=params, body=body, headers=self.headers, time=monotonic()
        )
        server.requests.append(request)
        fault = server.faults.pop(0) if server.faults else None
        status, headers, reply = 200, {}, None
        if isinstance(fault, tuple):
            status, headers, reply = (*fault, None)[:3]
        if status == 200:
            reply = server.answer(request)
            reply = fault(reply) if callable(fault) else reply
        if fault == "hang":
            server.closing.wait(30)
        if fault in ("drop", "hang"):
            return
        content = b"<html>" if fault == "html" else json.dumps(reply).encode()
        self.send_response_only(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_POST


def completion(content, finish_reason="stop", **message):
    """A chat endpoint's reply."""
    message = {"role": "assistant", "content": content, **message}
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


def sent(request):
    """The data in a request to a chat endpoint."""
    return json.loads(request.body["messages"][1]["content"])


@contextmanager
def serving(answer, tls=None):
    """`answer` gives a request's reply. The server has its `url`, `requests` and `faults`.

    Each request takes one fault: None, (status, headers[, reply]), a function that alters the
    reply, "drop", "cut", "hang" or "html".
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.requests, server.faults = answer, [], []
        server.closing, server.url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
