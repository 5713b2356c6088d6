"""What a collection's files hold. Nothing here knows of a manifest or a database."""

import html
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from longeval_cli.snapshot.topics import Origin, Topic, one_line
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, lines_within, read_text
from longeval_cli.support.sheets import Sheet, from_text

# TREC's tagged text: documents and topics. It is SGML, which XML parsers refuse.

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


# Queries, documents and labels, a line each.

_ID_NAMES = ("_id", "query_id", "query id", "query-id", "queryid", "qid", "id")  # best first
_TEXT_NAMES = ("query", "text")
_COLUMNS = "the columns qid and query, or query_id and text"
_SORTED_AT_ONCE, _BATCH = 2**26, 64  # in bytes, and in documents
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


def queries_in(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Query texts by id, in the file's order: tab-separated, JSON lines, CSV or Parquet."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        try:
            return queries_of(pq.read_table(path), str(path))
        except ValueError as error:
            raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    read = {".jsonl": _json_queries, ".csv": _csv_queries}.get(suffix, _table_queries)
    return distinct_queries(path, read(path, encoding))


def queries_of(given: Any, source: str = "`queries`") -> dict[str, str]:
    """Query texts by id, from a mapping, an Arrow table or a data frame."""
    pairs = given.items() if isinstance(given, Mapping) else _query_columns(given, source)

    def rows() -> Iterator[tuple[int, str, str]]:
        for number, (key, text) in enumerate(pairs, 1):
            # A data frame holds whole numbers as floats once one was missing.
            whole = isinstance(key, float) and key.is_integer() and abs(key) < 2**53
            if not (whole or isinstance(key, str | Integral)) or not isinstance(text, str):
                raise InputError(
                    f"{source}, row {number}: expected an id and a text, "
                    f"but found {shorten(key)} and {shorten(text)}."
                )
            yield number, str(int(key) if whole else key), one_line(text)

    return distinct_queries(source, rows(), "row")


def _query_columns(table: Any, source: str) -> Iterator[tuple[Any, Any]]:
    names = list(getattr(table, "column_names", getattr(table, "columns", ())))
    if not (places := _query_places(map(str, names))):
        found = f"the columns {some(names, 10)}" if names else f"a {type(table).__name__}"
        raise InputError(f"{source}: expected texts by id, or {_COLUMNS}, but found {found}.")
    columns = (table[names[place]] for place in places)
    return zip(*(c.to_pylist() if hasattr(c, "to_pylist") else c for c in columns), strict=True)


def _query_places(header: Iterable[str]) -> tuple[int, int] | None:
    """The columns of the id and the text, if this is a header."""
    places = {name.casefold(): place for place, name in enumerate(header)}
    ids, texts = ([places[n] for n in names if n in places] for names in (_ID_NAMES, _TEXT_NAMES))
    return (ids[0], texts[0]) if ids and texts else None


def distinct_queries(
    source: Path | str, rows: Iterable[tuple[int, str, str]], unit: str = "line"
) -> dict[str, str]:
    queries: dict[str, str] = {}
    for number, query_id, text in rows:
        if fault := _id_fault(query_id, query_id in queries):
            raise InputError(f"{source}, {unit} {number}: {fault}")
        queries[query_id] = text
    if not queries:
        raise InputError(f"{source} holds no queries.")
    return queries


def _json_queries(path: Path, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    for number, record in _objects(path, encoding):
        ids = [record[key] for key in _ID_NAMES if key in record]
        text = record.get("text", record.get("query"))
        if not ids or type(ids[0]) not in (str, int) or not isinstance(text, str):
            raise InputError(f'{path}, line {number}: the query needs an "_id" and a "text".')
        yield number, str(ids[0]), one_line(text)


def _csv_queries(path: Path, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    with read_text(path, encoding) as stream:
        sheet = Sheet(stream, str(path), [*_ID_NAMES, *_TEXT_NAMES], enough=2)
        if not (places := _query_places(sheet.columns)):
            raise InputError(f"{path}: expected {_COLUMNS}, but found {some(sheet.header, 10)}.")
        key, text = (sheet.columns[place] for place in places)
        for number, row in sheet.rows():
            if not row[text]:
                raise InputError(f"{path}, line {number}: {shorten(row[key])} has no query.")
            yield number, row[key], one_line(from_text(row[text]))


def _table_queries(path: Path, encoding: str | None) -> Iterator[tuple[int, str, str]]:
    """Without a header, the columns are the id and the query. Quotes are plain text."""
    id_column, text_column, width = 0, 1, 2
    for number, line in _lines(path, encoding):
        cells = [cell.strip() for cell in line.split("\t")]
        if places := _query_places(cells):
            (id_column, text_column), width = places, len(cells)
            continue
        if cells[0].casefold() == '"query_id"':
            raise InputError(
                f"{path}, line {number}: the cells are quoted. Save it without quotes."
            )
        if len(cells) <= max(id_column, text_column) or any(cells[width:]):
            raise InputError(
                f"{path}, line {number}: expected an id, one tab and the query, "
                f"but found {shorten(line.rstrip())}."
            )
        yield number, cells[id_column], cells[text_column]


def documents_in(paths: Iterable[Path], encoding: str | None = None) -> Iterator[Json]:
    """Stream the documents. Each has an `id` that is a string, distinct and without whitespace.

    BEIR's `_id` and `text` become `id` and `abstract`. What is not JSON lines is tagged text.
    """
    seen: set[str] = set()
    for path in paths:
        for number, document in (_objects if _is_json(path) else tagged_documents)(path, encoding):
            if "_id" in document and ("id" not in document or path.name.startswith("corpus.")):
                document["id"] = document.pop("_id")
                document = with_abstract(document)
            if type(document.get("id")) not in (str, int):
                raise InputError(f'{path}, line {number}: the document needs an "id", as text.')
            doc_id = document["id"] = str(document["id"])
            if fault := _id_fault(doc_id, doc_id in seen):
                raise InputError(f"{path}, line {number}: {fault}")
            seen.add(doc_id)
            yield document


def with_abstract(document: Json) -> Json:
    """Other collections' name for the text becomes ours, which is searched and shown by default."""
    for key in ("text", "contents"):
        if key in document and not document.get("abstract"):
            document["abstract"] = document.pop(key)
    return {"id": None, "title": None, "abstract": None} | document


def sorted_by_id(documents: Iterable[Json]) -> Iterator[Json]:
    """A merge sort through one temporary file, since a corpus may not fit into memory."""
    held: list[tuple[str, bytes]] = []
    size, runs = 0, []
    with TemporaryFile() as spill:

        def read_back(places: list[int]) -> Iterator[tuple[str, bytes]]:
            for place in places:
                spill.seek(place)
                yield from pickle.load(spill)

        for document in documents:
            held.append((document["id"], msgspec.json.encode(document)))
            if (size := size + len(held[-1][1])) > _SORTED_AT_ONCE:
                held.sort()
                places = []
                for start in range(0, len(held), _BATCH):
                    places.append(spill.tell())
                    pickle.dump(held[start : start + _BATCH], spill)
                runs.append(read_back(places))
                held, size = [], 0
        yield from (msgspec.json.decode(line) for _, line in merge(*runs, sorted(held)))


def _is_json(path: Path) -> bool:
    return path.name.removesuffix(".gz").endswith(".jsonl")


def _objects(path: Path, encoding: str | None) -> Iterator[tuple[int, Json]]:
    decode = msgspec.json.Decoder(Json).decode
    for number, line in _lines(path, encoding, 2**28):
        try:
            yield number, decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not a JSON object ({error}).") from error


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


def _lines(path: Path, encoding: str | None, longest: int = 2**20) -> Iterator[tuple[int, str]]:
    with read_text(path, encoding) as stream:
        for number, line in enumerate(lines_within(stream, str(path), longest), 1):
            if not line.isspace():
                yield number, line


def _id_fault(name: str, repeated: bool) -> str | None:
    if name.split() != [name]:
        return (
            f"the id {shorten(name)} is empty or holds whitespace, which TREC files cannot carry."
        )
    return f"the id {shorten(name)} occurs twice. Keep one." if repeated else None
