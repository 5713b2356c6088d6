"""Asking a language model many questions: through an OpenAI-compatible endpoint, several at a
time, and with every answer kept, so that a run resumes where it stopped."""

import json
import re
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from longeval_cli.config.services import Service, Timeout, connect, refuse_written_secrets, secret
from longeval_cli.config.settings import SettingsFile
from longeval_cli.support.errors import LongevalError
from longeval_cli.support.files import Json, fingerprint, write_json
from longeval_cli.support.http import BadReplyError, RejectedError
from longeval_cli.support.workers import in_parallel

Q = TypeVar("Q")
A = TypeVar("A")

_PATH = "/chat/completions"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_CONTROL_TOKEN = re.compile(r"<(?=[^\s\d])|\[(?=/?[A-Z_]+\])")  # as in <|im_end|> and [/INST]
_ABOUT_THE_TEXT = re.compile(r"(?i)content[ _](filter|policy)|context[ _](length|size|window)")
_FORMAT_TRIES = 3
_HOPELESS = 20  # refusals before any answer


class RefusedError(LongevalError):
    """The model gives no answer to this question, and asking again would not help."""


class _Endpoint(Service, frozen=True, kw_only=True):
    model: str
    api_key_env: str | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    timeout: Timeout = 120


class Chat:
    """The endpoint that `file` names, with the instructions that every question to it shares."""

    def __init__(self, file: SettingsFile, instructions: str) -> None:
        refuse_written_secrets(file, "`api_key_env`")
        settings = file.read(_Endpoint)
        if not settings.model.strip("/\\ "):
            raise file.error(("model",), "should name the model.")
        key = settings.api_key_env and secret(file, "api_key_env", settings.api_key_env)
        base = msgspec.structs.replace(settings, url=settings.url.rstrip("/").removesuffix(_PATH))
        self._client = connect(file, base, key and f"Bearer {key}")
        self._settings, self._instructions = settings, instructions
        self.url, self.model, self.concurrency = self._client.url, base.model, base.concurrency

    def digest(self, question: Json) -> str:
        """Of all that shapes the answer to `question`."""
        return fingerprint(self.url, self._request(question))

    def ask(self, question: Json, read: Callable[[Any], A]) -> A:
        """What `read` makes of the JSON that the model answers, or else a `RefusedError`."""
        tries = count(1)

        def answer(reply: Any) -> A:
            content = self._content(reply["choices"][0])
            try:
                return read(_json_in(content))
            except (ValueError, LookupError, TypeError, RecursionError):
                # Many models refuse in prose, which only its repetition tells from a slip.
                last = next(tries) >= min(_FORMAT_TRIES, self._settings.attempts)
                raise (RefusedError if last else BadReplyError)(
                    f"a reply in another format, {self._client.quote(content)}"
                ) from None

        try:
            return self._client.post(_PATH, self._request(question), answer)
        except RejectedError as error:
            if _ABOUT_THE_TEXT.search(error.body):
                raise RefusedError(f"a rejection, {self._client.quote(error.body)}") from None
            raise

    def _request(self, question: Json) -> Json:
        """Users' text travels only in JSON strings, which it cannot close.

        A chat template's tokens in it are escaped, as a server would take them for its own.
        """
        data = json.dumps(question, ensure_ascii=False)
        data = _CONTROL_TOKEN.sub(lambda found: f"\\u{ord(found[0]):04x}", data)
        contents = {"system": self._instructions, "user": data}
        messages = [{"role": role, "content": text} for role, text in contents.items()]
        # Some models refuse these settings, so neither has a default.
        chosen = {name: getattr(self._settings, name) for name in ("temperature", "max_tokens")}
        sampling = {name: value for name, value in chosen.items() if value is not None}
        return {"model": self.model, "messages": messages, **sampling}

    def _content(self, choice: Json) -> str:
        if choice.get("finish_reason") == "length":
            raise RefusedError("a reply that was cut off at the limit of tokens (`max_tokens`)")
        if choice.get("finish_reason") == "content_filter":
            raise RefusedError("a reply that the endpoint's content filter withheld")
        if refusal := choice["message"].get("refusal"):
            raise RefusedError(f"a refusal, {self._client.quote(refusal)}")
        return str(choice["message"].get("content") or "")


def _json_in(content: str) -> Any:
    """Thoughts may quote a document, so only what follows their last closing tag counts.

    Some chat templates open them in the prompt, and the reply then has no opening tag.
    """
    with suppress(ValueError):
        return json.loads(content)
    answer = content.rpartition("</think>")[2].strip()
    fenced = _FENCED.fullmatch(answer)
    return json.loads(fenced[1] if fenced else answer)


@dataclass(frozen=True)
class CachedModel(Generic[Q, A]):
    """A model whose answers and refusals are kept in `folder`, a file each."""

    ask: Callable[[Q], A]
    key: Callable[[Q], str]
    check: Callable[[Any], A]  # raises ValueError unless a kept value is an answer
    folder: Path
    concurrency: int = 1

    def kept(self, question: Q) -> A | RefusedError | None:
        with suppress(FileNotFoundError, ValueError):  # a damaged entry is asked for again
            return self.check(json.loads(self._path(question, "json").read_bytes()))
        with suppress(FileNotFoundError, ValueError):
            return RefusedError(json.loads(self._path(question, "refused").read_bytes()))
        return None

    def answers(self, questions: Iterable[Q]) -> Generator[tuple[Q, A | RefusedError]]:
        """In the order of the questions, which must differ. Close it to stop asking.

        If the model begins with nothing but refusals, the fault is not in the questions. That is
        an error, and those refusals are not kept.
        """
        answers = in_parallel(self._answer, questions, self.concurrency, in_order=True)
        if self.concurrency == 1:  # a user's function need not be safe on another thread
            answers = ((question, self._answer(question)) for question in questions)
        with closing(answers):
            first = []
            for question, answer in islice(answers, _HOPELESS):
                first.append((question, answer))
                if not isinstance(answer, RefusedError):
                    break
            if first and isinstance(last := first[-1][1], RefusedError):
                raise RefusedError(
                    f"The model answered none of the first {len(first)} requests. The last got "
                    f"{last}. Check the endpoint's settings, or choose another model."
                )
            for question, answer in chain(first, answers):
                if isinstance(answer, RefusedError):
                    write_json(self._path(question, "refused"), str(answer))
                yield question, answer

    def _answer(self, question: Q) -> A | RefusedError:
        if (kept := self.kept(question)) is not None:
            return kept
        try:
            answer = self.ask(question)
        except RefusedError as refusal:
            return RefusedError(str(refusal))  # without the traceback and its replies
        write_json(self._path(question, "json"), answer)
        return answer

    def _path(self, question: Q, kind: str) -> Path:
        return self.folder / f"{self.key(question)}.{kind}"
