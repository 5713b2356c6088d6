"""What a topic generator is given and gives back."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from longeval_cli.support.errors import InputError, shorten

Texts = tuple[str, str]  # a description and a narrative

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


@dataclass(frozen=True)
class Excerpt:
    """The start of a released document. Its title or its text may be empty."""

    grade: int
    title: str
    text: str


@dataclass(frozen=True)
class TopicEvidence:
    """A released query, with some of its labelled documents, highest grade first."""

    query: str
    relevant: tuple[Excerpt, ...]
    not_relevant: tuple[Excerpt, ...]


@dataclass(frozen=True)
class TopicGenerator:
    """`write` returns a description and a narrative. `name` and `kind` are published.

    `version` stands for all else that shapes a reply. Without one, replies are not cached.
    With one, `write` is called on `concurrency` threads.
    """

    name: str
    write: Callable[[TopicEvidence], Texts]
    kind: Literal["model", "extractive"] = "model"
    version: str = ""
    concurrency: int = 1

    def __post_init__(self) -> None:
        if self.kind not in ("model", "extractive"):
            raise InputError(f"`kind` should be 'model' or 'extractive', not {shorten(self.kind)}.")
        if not isinstance(self.name, str) or not public_name(self.name):
            raise InputError(f"`name` should name the model or method, not {shorten(self.name)}.")

    @property
    def origin(self) -> "Origin":
        return Origin(public_name(self.name), self.kind)


def public_name(name: str) -> str:
    """Local servers know a model by its path, of which only the end may be published."""
    return one_line(re.split(r"[/\\]", name.rstrip("/\\ "))[-1])


def one_line(text: str) -> str:
    return _BLANKS.sub(" ", text).strip()


def cut(text: str, limit: int) -> str:
    """One line of at most `limit` characters, which ends after a word where it can."""
    line = one_line(text.lstrip()[: 4 * limit])
    if len(line) <= limit:
        return line
    whole_words = line[:limit].rpartition(" ")[0]
    return (whole_words if len(whole_words) > limit / 2 else line[: limit - 1]) + "…"


@dataclass(frozen=True)
class Origin:
    """The generator, as it is published."""

    name: str
    kind: Literal["model", "extractive", "people"]


BY_PEOPLE = Origin("assessors", "people")


@dataclass(frozen=True)
class Topic:
    query_id: str
    title: str  # the released query
    description: str
    narrative: str
    generator: Origin
