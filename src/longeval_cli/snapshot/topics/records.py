"""The lines of `topics.jsonl`, and what a manifest says of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from longeval_cli.errors import InputError, shorten
from longeval_cli.files import read_text
from longeval_cli.snapshot.topics.base import Kind


@dataclass(frozen=True)
class Origin:
    """The generator, as it is published."""

    name: str
    kind: Kind


@dataclass(frozen=True)
class Topic:
    query_id: str
    title: str  # the released query
    description: str
    narrative: str
    generator: Origin


@dataclass(frozen=True)
class TopicsEntry:
    """`topics` in a manifest. It stays public, so it must not depend on the labels."""

    generator: Origin


def read_topics(path: Path) -> dict[str, Topic]:
    with read_text(path) as stream:
        try:
            return parse_topics(enumerate(stream, 1))
        except ValueError as error:
            raise InputError(f"{path}: {error}. Export the snapshot again.") from error


def parse_topics(lines: Iterable[tuple[int, str]]) -> dict[str, Topic]:
    """Topics by query id, or a ValueError that names the line."""
    decode = msgspec.json.Decoder(Topic).decode
    topics: dict[str, Topic] = {}
    for number, line in lines:
        try:
            topic = decode(line)
        except msgspec.DecodeError as error:
            raise ValueError(f"line {number} is not a topic ({error})") from error
        if topics.setdefault(topic.query_id, topic) is not topic:
            raise ValueError(f"line {number} repeats the id {shorten(topic.query_id)}")
    return topics
