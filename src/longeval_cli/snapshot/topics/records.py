"""The lines of `topics.jsonl`."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from longeval_cli.errors import shorten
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
