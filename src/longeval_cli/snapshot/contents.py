"""The lines of a snapshot's files. Nothing here knows of a manifest or a database."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec

from longeval_cli.support.errors import InputError, shorten
from longeval_cli.support.files import Json, lines_within, read_text

_ID_NAMES = {"query_id", "query id", "query-id", "queryid", "qid", "id"}
_TEXT_NAMES = {"query", "text"}
_MODEL_HEADER, _MODEL_MARK = "query_id\tdoc_id\tmodel_grade\tpair_key", "model-labelled"

FREQUENCY, BANDS = "frequency", ("head", "torso", "tail")

QueryLabels = dict[str, dict[str, str]]  # by name and query id; a query without a value is absent

# What data cards and reports say of a label, by its `made_by`.
MAKERS = {
    "frequency": "by a rule: with the released queries ordered by their searches, head starts in "
    "the first third of those searches, torso in the second and tail in the last",
    "rules": "by built-in rules, which can be wrong. No assessor judged them",
    "publisher": "by the publisher's own classifier or review sheet",
}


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


def queries_in(path: Path) -> dict[str, str]:
    """Query texts by id, in the file's order. Quotes are plain text.

    Without a header, the columns are the id and the query. With one, there may be others.
    """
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


def documents_in(paths: Iterable[Path]) -> Iterator[Json]:
    """Stream the documents. Each has an `id` that is a string, distinct and without whitespace."""
    decode = msgspec.json.Decoder(Json).decode
    seen: set[str] = set()
    for path in paths:
        for number, line in _lines(path, 2**28):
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


def query_label_lines(query_ids: Iterable[str], labels: QueryLabels) -> Iterator[str]:
    yield "\t".join(["query_id", *labels])
    for query in query_ids:
        yield "\t".join([query, *(values.get(query, "") for values in labels.values())])


def parse_labels(lines: Iterable[tuple[int, str]]) -> tuple[set[str], QueryLabels]:
    """The query ids and the labels in numbered lines, or a ValueError."""
    rows = ((number, line.removesuffix("\n").split("\t")) for number, line in lines)
    _, (first, *names) = next(rows, (1, [""]))
    labels: QueryLabels = {name: {} for name in names}
    if first != "query_id" or len(labels) != len(names):
        raise ValueError("line 1 is not query_id and the labels' distinct names")
    seen: set[str] = set()
    for number, (query, *cells) in rows:
        if len(cells) != len(names):
            raise ValueError(f"line {number} does not have a cell for each label")
        if query in seen:
            raise ValueError(f"line {number} repeats the id {shorten(query)}")
        seen.add(query)
        for values, cell in zip(labels.values(), cells, strict=True):
            if cell:
                values[query] = cell
    return seen, labels


def model_grade_lines(grades: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    """A table like that of `judge`, which no reader takes for qrels or judgments."""
    yield _MODEL_HEADER
    for query, each in grades.items():
        for doc, grade in each.items():
            ids = query, doc
            cells = ('"{}"'.format(i.replace('"', '""')) if '"' in i else i for i in ids)
            key = "/".join([_MODEL_MARK, *(quote(name, safe="") for name in ids)])
            yield "\t".join([*cells, repr(float(grade)), key])


def parse_model_grades(lines: Iterable[tuple[int, str]]) -> dict[str, dict[str, float]]:
    """By query and document, or a ValueError."""
    grades: dict[str, dict[str, float]] = {}
    for number, line in lines:
        if (number, line := line.removesuffix("\n")) != (1, _MODEL_HEADER):
            try:
                _, _, grade, key = line.split("\t")
                query, doc = map(unquote, key.removeprefix(f"{_MODEL_MARK}/").split("/"))
                grades.setdefault(query, {})[doc] = float(grade)
            except ValueError as error:
                raise ValueError(f"line {number} is not a model's grade") from error
    return grades


def _lines(path: Path, longest: int = 2**20) -> Iterator[tuple[int, str]]:
    with read_text(path) as stream:
        for number, line in enumerate(lines_within(stream, str(path), longest), 1):
            if not line.isspace():
                yield number, line


def _id_fault(name: str, repeated: bool) -> str | None:
    if name.split() != [name]:
        return (
            f"the id {shorten(name)} is empty or holds whitespace, which TREC files cannot carry."
        )
    return f"the id {shorten(name)} occurs twice. Keep one." if repeated else None
