"""Reading the queries and documents of a snapshot folder. It needs no manifest and no database."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from longeval_cli.errors import InputError, shorten
from longeval_cli.files import Json, read_text

_ID_NAMES = {"query_id", "query id", "query-id", "queryid", "qid", "id"}
_TEXT_NAMES = {"query", "text"}


def queries_file(folder: Path) -> Path:
    found = [path for name in ("queries.tsv", "queries.tsv.gz") if (path := folder / name).exists()]
    if not found:
        raise InputError(
            f"{folder} holds no queries.tsv or queries.tsv.gz. "
            "Name one snapshot's folder, such as release/snapshot-1."
        )
    if len(found) > 1:
        raise InputError(f"{folder} holds both queries.tsv and queries.tsv.gz. Remove one.")
    return found[0]


def read_queries(folder: Path) -> dict[str, str]:
    """Query texts by id, in the file's order. Quotes are plain text.

    Without a header, the columns are the id and the query. With one, there may be others.
    """
    path = queries_file(folder)
    queries: dict[str, str] = {}
    id_column, text_column, width = 0, 1, 2
    for number, line in _lines(path):
        cells = [cell.strip() for cell in line.split("\t")]
        names = [cell.casefold() for cell in cells]
        ids = [place for place, name in enumerate(names) if name in _ID_NAMES]
        texts = [place for place, name in enumerate(names) if name in _TEXT_NAMES]
        if ids and texts:
            id_column, text_column, width = ids[0], texts[0], len(cells)
            continue
        if names[0] == '"query_id"':
            raise InputError(
                f"{path}, line {number}: the cells are quoted. Save it without quotes."
            )
        if len(cells) <= max(id_column, text_column) or any(cells[width:]):
            raise InputError(
                f"{path}, line {number}: expected an id, one tab and the query, "
                f"but found {shorten(line.rstrip())}."
            )
        query_id = cells[id_column]
        if fault := _id_fault(query_id, query_id in queries):
            raise InputError(f"{path}, line {number}: {fault}")
        queries[query_id] = cells[text_column]
    if not queries:
        raise InputError(f"{path} holds no queries.")
    return queries


def document_files(folder: Path) -> list[Path]:
    """The files `documents/*.jsonl[.gz]`, by name. A snapshot without documents has none."""
    return sorted(
        path
        for pattern in ("*.jsonl", "*.jsonl.gz")
        for path in (folder / "documents").glob(pattern)
        if not path.name.startswith(".")
    )


def read_documents(folder: Path) -> Iterator[Json]:
    """Stream the documents. Each has an `id` that is a string, distinct and without whitespace."""
    return documents_in(document_files(folder))


def documents_in(paths: Iterable[Path]) -> Iterator[Json]:
    """`read_documents` for the given files."""
    decode = msgspec.json.Decoder(Json).decode
    seen: set[str] = set()
    for path in paths:
        for number, line in _lines(path):
            try:
                document = decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: not a JSON object ({error}).") from error
            if type(document.get("id")) not in (str, int):
                raise InputError(f'{path}, line {number}: the document needs an "id", as text.')
            doc_id = document["id"] = str(document["id"])
            if fault := _id_fault(doc_id, doc_id in seen):
                raise InputError(f"{path}, line {number}: {fault}")
            seen.add(doc_id)
            yield document


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with read_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if not line.isspace():
                yield number, line


def _id_fault(name: str, repeated: bool) -> str | None:
    if name.split() != [name]:
        return (
            f"the id {shorten(name)} is empty or holds whitespace, which TREC files cannot carry."
        )
    return f"the id {shorten(name)} occurs twice. Keep one." if repeated else None
