"""TREC's tagged text: documents and topics. It is SGML, which XML parsers refuse."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from longeval_cli.snapshot.topics.records import Origin, Topic, one_line
from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json, read_text

BY_PEOPLE = Origin("assessors", "people")

_CHUNK, _LONGEST = 2**20, 2**26  # in characters
# An attribute needs its `=`, so that "a<b and c>d" stays text.
_TAG = re.compile(r"<(/?[a-z][\w:.-]*+)(?:\s[^<>=]*+=[^<>]*+|\s*+/?)>|<[!?][^<>]*+>", re.I)
_ENTITY = re.compile(r"&#?\w{1,32};")
_LABEL = re.compile(r"^(?:number|topic|description|narrative) ?: ?", re.I)
_DOCUMENT_PARTS = {
    "docno": "id",
    **dict.fromkeys(("title", "headline", "head", "hl", "ti"), "title"),
    **dict.fromkeys(("dochdr", "docid", "docoldno", "script", "style"), "unread"),
}


def opening(tag: str) -> re.Pattern[str]:
    return re.compile(rf"<{tag}(?:\s[^<>]*+)?>", re.I)


def tagged_documents(path: Path, encoding: str | None = None) -> Iterator[tuple[int, Json]]:
    """Each `<DOC>` with its line. All text but the id and the title becomes the abstract."""
    for line, pieces in _records(path, "doc", "docno", encoding):
        parts: dict[str, list[str]] = {"id": [], "title": [], "abstract": [], "unread": []}
        inside = ""
        for tag, text in pieces:
            if not inside and tag in _DOCUMENT_PARTS:
                inside = tag
            elif tag == f"/{inside}" or inside == "docno":
                inside = ""
            parts[_DOCUMENT_PARTS.get(inside, "abstract")].append(text)
        title, abstract = (_text(" ".join(parts[name])) for name in ("title", "abstract"))
        yield line, {"id": "".join(parts["id"]).strip(), "title": title, "abstract": abstract}


def tagged_topics(path: Path, encoding: str | None = None) -> Iterator[tuple[int, Topic]]:
    """Each `<top>` with its line. A field ends at the next tag, since few files close them."""
    for line, pieces in _records(path, "top", "num", encoding):
        fields = {tag: _LABEL.sub("", one_line(_text(text))) for tag, text in pieces}
        description = fields.get("desc", "")
        if not (title := fields.get("title") or description):
            raise InputError(f"{path}, line {line}: topic {shorten(fields['num'])} has no <title>.")
        yield line, Topic(fields["num"], title, description, fields.get("narr", ""), BY_PEOPLE)


def _text(marked: str) -> str:
    return " ".join(_ENTITY.sub(lambda found: html.unescape(found[0]), marked).split())


def _records(
    path: Path, name: str, key: str, encoding: str | None
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each record's line, and its tags in lower case, with the text that follows each."""
    start, end = opening(name), re.compile(rf"</{name}>", re.I)
    line, rest = 1, ""
    with read_text(path, encoding) as stream:
        while chunk := stream.read(max(_CHUNK, len(rest))):
            *records, rest = end.split(rest + chunk)
            for record in records:
                found = start.search(record)
                first = line + record.count("\n", 0, found.start() if found else None)
                split = _TAG.split(f"<{name}>{record[found.end() :]}" if found else "")
                tags = [(tag or "").lower() for tag in split[1::2]]
                if tags.count(key) != 1:
                    raise InputError(
                        f"{path}, line {first}: expected <{name}>, one <{key}> and </{name}>. "
                        "Is a tag missing?"
                    )
                yield first, list(zip(tags, split[2::2], strict=True))
                line += record.count("\n")
            if len(rest) > _LONGEST:
                raise InputError(
                    f"{path}, line {line}: no </{name}> in {_LONGEST:,} characters, the limit."
                )
    if found := start.search(rest):
        line += rest.count("\n", 0, found.start())
        raise InputError(f"{path}, line {line}: <{name}> is never closed. Is the file cut short?")
