"""Document ids, checked where they enter."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from longeval_cli.evaluation.trec.layouts import QRELS
from longeval_cli.evaluation.trec.reading import read
from longeval_cli.support.errors import InputError, PluginError, shorten
from longeval_cli.support.files import read_text


def document_id(value: object) -> str:
    """`value` as an id that a TREC file and a database can both hold, or else a ValueError."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"a document id should be text or a whole number, not {shorten(value)}")
    text = str(value)
    if not text or " " in text or not text.isprintable():
        raise ValueError(
            f"the document id {shorten(text)} is empty, or holds whitespace or a control character"
        )
    return text


def checked_ids(values: Iterable[object], hook: str) -> set[str]:
    """The ids that a source's `hook` gave."""
    listed = list(values)  # a generator's own errors are not about ids
    try:
        return set(map(document_id, listed))
    except ValueError as error:
        raise PluginError(f"The source's `{hook}` gave a bad id: {error}.") from None


def read_ids(path: Path) -> set[str]:
    """The ids of a file that has one per line."""
    ids = set()
    with read_text(path) as stream:
        for number, line in enumerate(stream, 1):
            try:
                if text := line.strip():
                    ids.add(document_id(text))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}. Give one id a line.") from None
    return ids


def judged_queries(qrels: Path) -> set[str]:
    return set(read(qrels, replace(QRELS, whole=False)).topics.names)


def judged_ids(qrels: Path) -> set[str]:
    """Every document of a qrels file, whatever its label, which may be a score."""
    table = read(qrels, replace(QRELS, whole=False))
    return set(table.documents.texts(np.arange(len(table))))
