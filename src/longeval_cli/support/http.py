"""A JSON client for one service: time-outs, retries, rate limits, and a secret that stays one."""

import json
import os
import re
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx

from longeval_cli import __version__
from longeval_cli.support.errors import LongevalError, shorten
from longeval_cli.support.terminal import notice
from longeval_cli.support.times import SECOND, to_micros
from longeval_cli.support.workers import ANNOUNCED_WAIT, pause, retried

T = TypeVar("T")

_PASSING = {408, 429, 500, 502, 503, 504}
_LONGEST_WAIT = 25 * 3600  # seconds: a daily quota is the longest that is worth waiting for
_FIRST_EPOCH = 10**9  # a larger number in a header is a time, not a duration


class HttpError(LongevalError):
    """The service refuses us or cannot be reached, so other requests would fail too."""


class RequestFailedError(HttpError):
    """One request failed at every attempt. Others may succeed."""


class RejectedError(HttpError):
    """HTTP 400. Only its `body` tells whether other requests would fail too."""

    def __init__(self, message: str, body: str = "") -> None:
        super().__init__(message)
        self.body = body


class BadReplyError(Exception):
    """Raised by a `read` function for a partial or broken reply, to have it asked for again."""


class _UnavailableError(BadReplyError):
    """No connection, or no quota left."""


def check_url(url: str) -> str:
    """`url` if it is a plain address, or else a ValueError that does not repeat it."""
    if re.search("[@?#]", url):
        raise ValueError(
            "should hold no user, password or parameters. Secrets come from the environment"
        )
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16:
            return url.rstrip("/")
    raise ValueError("should be an address such as https://search.example.org:9200")


def read_secret(variable: str) -> str:
    """An environment variable. A ValueError repeats not even its name, which may be the secret."""
    secret = os.environ.get(variable, "").strip()
    if not secret:
        raise ValueError("should name an environment variable that is set and holds the secret")
    if not (secret.isascii() and secret.isprintable()):
        raise ValueError("names a variable that holds a line break or a character outside ASCII")
    return secret


class HttpClient:
    """Threads may share one, and then share its waits. It never follows a redirect.

    `authorization` is the value of `header`. It and `secrets` are blanked in every message.
    `rate` is the most requests that begin in a second, retries included.
    """

    def __init__(
        self,
        url: str,
        *,
        authorization: str | None = None,
        header: str = "Authorization",
        secrets: Sequence[str] = (),
        rate: float | None = None,
        timeout: float = 60,
        attempts: int = 5,
        retry_seconds: float = 2,
        ca_file: Path | None = None,
    ) -> None:
        self.url = check_url(url)
        self._attempts, self._retry_seconds = attempts, retry_seconds
        self._secrets = [*(authorization or "").split()[-1:], *secrets]
        self._not_before = self._next_turn = 0.0
        self._gap, self._turn, self._ca_file = 1 / rate if rate else 0, threading.Lock(), ca_file
        headers = {"User-Agent": f"longeval-cli/{__version__}", "Accept": "application/json"}
        self._client = httpx.Client(
            headers=headers | ({header: authorization} if authorization else {}),
            timeout=timeout,
            follow_redirects=False,
            verify=_trusting(ca_file) if ca_file else True,
        )
        weakref.finalize(self, self._client.close)

    def get(self, path: str, params: Mapping[str, Any], read: Callable[[Any], T]) -> T:
        """What `read` makes of the reply's JSON. If that has another shape, it is asked again."""
        return self.request("GET", path, read, params=params)

    def post(self, path: str, body: object, read: Callable[[Any], T]) -> T:
        """As `get`. The service must tolerate receiving the request twice."""
        return self.request("POST", path, read, json=body)

    def quote(self, said: object) -> str:
        """The service's words, fit for a message."""
        text = str(said)
        for secret in self._secrets:
            in_json = json.dumps(secret)[1:-1]
            for spelling in (in_json.replace("/", "\\/"), in_json, secret):
                text = text.replace(spelling, "***")
        return shorten(text, 300)

    def request(self, method: str, path: str, read: Callable[[Any], T], **content: Any) -> T:
        """`content` is httpx's `params` and `json`."""
        attempt = partial(self._attempt, method, path, read, content)
        try:
            return retried(attempt, BadReplyError, self._attempts, self._retry_seconds, self.url)
        except BadReplyError as error:
            kind = HttpError if isinstance(error, _UnavailableError) else RequestFailedError
            raise kind(f"{self.url} failed {self._attempts} times. The last: {error}.") from None

    def _attempt(self, method: str, path: str, read: Callable[[Any], T], content: Any) -> T:
        with self._turn:
            pause()
            while (remaining := max(self._not_before, self._next_turn) - time.monotonic()) > 0:
                pause(remaining)
            self._next_turn = time.monotonic() + self._gap
        try:
            reply = self._client.request(method, self.url + path, **content)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = (
                    f"Check that {self._ca_file} signed it, for this host name."
                    if self._ca_file
                    else "If you have an authority of your own, name its file as `ca_file`."
                )
                raise HttpError(
                    f"The certificate of {self.url} is not trusted: {error}. {advice}"
                ) from None
            raise _UnavailableError(f"no connection, {self.quote(error)}") from None
        except httpx.RequestError as error:
            raise BadReplyError(f"{type(error).__name__}, {self.quote(error)}") from None
        self._check(reply)
        try:
            return read(reply.json())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise BadReplyError(f"an unexpected reply, {self.quote(reply.text)}") from None

    def _check(self, reply: httpx.Response) -> None:
        status, headers = reply.status_code, reply.headers
        if status in (401, 403):
            raise HttpError(
                f"{self.url} refuses access (HTTP {status}). Check the key or password in the "
                "environment, and what it is allowed to read."
            )
        if status == 429 and "insufficient_quota" in reply.text:
            raise HttpError(
                f"The account at {self.url} has no credit left, so waiting will not help. "
                f"It answered {self._describe(reply)}"
            )
        left = headers.get("X-RateLimit-Remaining", headers.get("X-RateLimitRemaining"))
        if status == 429 or left == "0":
            self._hold(_asked_wait(headers, "Retry-After", "X-RateLimit-Retry-After"))
        elif status in _PASSING:
            self._hold(_asked_wait(headers, "Retry-After"))
        if status == 429:
            raise _UnavailableError(self._describe(reply))
        if status in _PASSING:
            raise BadReplyError(self._describe(reply))
        if 300 <= status < 400:
            target = self.quote(headers.get("Location", "").partition("?")[0])
            raise HttpError(
                f"{self.url} redirects to {target}, and no redirect is followed. "
                "If that is the service, put its address in place of this one."
            )
        if not reply.is_success:
            message = f"{self.url} answered {self._describe(reply)}"
            raise RejectedError(message, reply.text) if status == 400 else HttpError(message)

    def _describe(self, reply: httpx.Response) -> str:
        said = reply.text.strip()
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            error = reply.json()["error"]  # Solr and OpenSearch bury the cause in a long reply
            said = error.get("msg") or error["root_cause"][0]["reason"]
        return f"HTTP {reply.status_code}: {self.quote(said or reply.reason_phrase)}"

    def _hold(self, seconds: float) -> None:
        """Keep every thread from sending for this long."""
        if seconds > _LONGEST_WAIT:
            raise HttpError(f"{self.url} asks us to wait {seconds / 3600:,.0f} hours. Try later.")
        until = time.monotonic() + seconds
        if seconds >= ANNOUNCED_WAIT and until >= self._not_before + ANNOUNCED_WAIT:
            length = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
            notice(f"{self.url} asks us to wait {length}. Ctrl-C stops the run.")
        self._not_before = max(self._not_before, until)


def _trusting(ca_file: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    # Python 3.13 sets this, and Elasticsearch's own authorities lack the `keyUsage` that it wants.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _asked_wait(headers: httpx.Headers, *names: str) -> float:
    """The longest wait in these headers. A time is read by the service's own clock."""
    now = _moment(headers.get("Date", "")) or time.time()
    waits = [0.0]
    for value in filter(None, map(headers.get, names)):
        if re.fullmatch(r"\d+(\.\d+)?", value) and float(value) < _FIRST_EPOCH:
            waits.append(float(value))
        elif moment := _moment(value):
            waits.append(moment - now)
    return max(waits)


def _moment(text: str) -> float | None:
    for parse in (str, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return to_micros(parse(text)) / SECOND
    return None


# What OpenSearch, Elasticsearch and Solr mean by a query's characters, and by a reply's flags.

_SYNTAX = re.compile(r"""(?i)[-+=&|!(){}\[\]^"'~*?:\\/]|(?<!\S)(?=(?:and|or|not)(?!\S))""")


def lucene_text(query: str) -> str:
    """The query as words for a Lucene parser. It holds no `${` either, which Solr would expand.

    OpenSearch reads `<` and `>` as a range even when they are escaped, so they become spaces.
    """
    return _SYNTAX.sub(r"\\\g<0>", re.sub("[<>]", " ", query))


def require_whole(reply: Any) -> None:
    """These engines answer HTTP 200 even when they have searched only a part of the index."""
    shards, clusters = reply.get("_shards", {}), reply.get("_clusters", {})
    if (
        reply.get("timed_out")
        or shards.get("failed")
        or shards.get("successful", 0) < shards.get("total", 0)  # not always counted as failed
        or clusters.get("successful", 0) < clusters.get("total", 0)
        or reply.get("responseHeader", {}).get("partialResults")
    ):
        raise BadReplyError("a partial reply, as some shards did not answer in time")
