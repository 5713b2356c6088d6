"""Document ids, checked where they enter."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from longeval_cli.evaluation.trec.layouts import QRELS
from longeval_cli.evaluation.trec.reading import read
from longeval_cli.support.errors import InputError, PluginError
from longeval_cli.support.files import lines_within, read_text
from longeval_cli.support.ids import document_id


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
        for number, line in enumerate(lines_within(stream, str(path)), 1):
            try:
                if not line.isspace():
                    ids.add(document_id(line))
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}. Give one id a line.") from None
    return ids


def judged_queries(qrels: Path) -> set[str]:
    return set(read(qrels, replace(QRELS, whole=False)).topics.names)


def judged_ids(qrels: Path) -> set[str]:
    """Every document of a qrels file, whatever its label, which may be a score."""
    table = read(qrels, replace(QRELS, whole=False))
    return set(table.documents.texts(np.arange(len(table))))
