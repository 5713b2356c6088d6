"""What a collection's files hold. Nothing here knows of a manifest or a database."""

import html
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import msgspec

from longeval_cli.snapshot.relevance import Grades, ModelGrades, triples
from longeval_cli.snapshot.topics import BY_PEOPLE, Topic, one_line
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, lines_within, read_text, write_text
from longeval_cli.support.sheets import Sheet, column_key, from_text

T = TypeVar("T")

FREQUENCY, BANDS = "frequency", ("head", "torso", "tail")

QueryLabels = dict[str, dict[str, str]]  # by name and query id; a query without a value is absent

# What data cards and reports say of a label, by its `made_by`.
MAKERS = {
    "frequency": "by a rule: with the released queries ordered by their searches, head starts in "
    "the first third of those searches, torso in the second and tail in the last",
    "rules": "by built-in rules, which can be wrong. No assessor judged them",
    "publisher": "by the publisher's own classifier or review sheet",
}


# The files that we write. They are read strictly, by parsers that `parsed` calls.

QUERIES_HEADER = "query_id\tquery"
_MODEL_HEADER, _MODEL_MARK = "query_id\tdoc_id\tmodel_grade\tpair_key", "model-labelled"

Parser = Callable[[Iterator[str]], T]
json_line = json.JSONEncoder(ensure_ascii=False).encode


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with write_text(path) as stream:
        stream.writelines(f"{line}\n" for line in lines)


def parsed(lines: Iterable[str], parse: Parser[T]) -> T:
    """What `parse` makes of the lines, or a ValueError that names the one at which it stopped."""
    number = 1

    def counted() -> Iterator[str]:
        nonlocal number
        for line in lines:
            yield line.removesuffix("\n")
            number += 1

    try:
        return parse(counted())
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"line {number}: {error}") from error


def _rows(lines: Iterator[str], pattern: str, what: str, header: str = "") -> Iterator[Any]:
    """The groups of `pattern` in each line."""
    if header and next(lines, "") != header:
        raise ValueError(f"expected the header {header!r}")
    for found in map(re.compile(pattern).fullmatch, lines):
        if not found:
            raise ValueError(f"expected {what}")
        yield found.groups()


def add_new(found: dict[str, T], items: Iterable[tuple[str, T]]) -> dict[str, T]:
    for key, value in items:
        if key in found:
            raise ValueError(f"the id {shorten(key)} is repeated")
        found[key] = value
    return found


def parse_queries(lines: Iterator[str]) -> dict[str, str]:
    rows = _rows(lines, r"(\S+)\t([^\t\r]*)", "an id, a tab and a query", QUERIES_HEADER)
    return add_new({}, rows)


def qrels_lines(grades: Grades) -> Iterator[str]:
    return (f"{query} 0 {doc} {n}" for query, each in grades.items() for doc, n in each.items())


def parse_qrels(lines: Iterator[str]) -> Grades:
    qrels: dict[str, dict[str, int]] = {}
    rows = _rows(lines, r"(\S+) 0 (\S+) (-?[0-9]{1,9})", "a query, 0, a document and a grade")
    for query, doc, grade in rows:
        if doc in (graded := qrels.setdefault(query, {})):
            raise ValueError(f"the document {shorten(doc)} is labelled again")
        graded[doc] = int(grade)
    return qrels


def query_label_lines(query_ids: Iterable[str], labels: QueryLabels) -> Iterator[str]:
    yield "\t".join(["query_id", *labels])
    for query in query_ids:
        yield "\t".join([query, *(values.get(query, "") for values in labels.values())])


def parse_labels(lines: Iterator[str]) -> tuple[set[str], QueryLabels]:
    """The query ids, and the labels."""
    first, *names = next(lines, "").split("\t")
    if first != "query_id" or len({*names}) != len(names):
        raise ValueError("expected query_id and the labels' distinct names")
    rows = _rows(lines, r"(\S+)" + r"\t([^\t]*)" * len(names), "an id and a cell for each label")
    by_query = add_new({}, ((query, cells) for query, *cells in rows))
    return set(by_query), {
        name: {query: cells[place] for query, cells in by_query.items() if cells[place]}
        for place, name in enumerate(names)
    }


def model_grade_lines(grades: ModelGrades) -> Iterator[str]:
    """A table like that of `judge`, which no reader takes for qrels or judgments."""
    yield _MODEL_HEADER
    for *ids, grade in sorted(triples(grades)):
        cells = ('"{}"'.format(i.replace('"', '""')) if '"' in i else i for i in ids)
        key = "/".join([_MODEL_MARK, *(quote(name, safe="") for name in ids)])
        yield "\t".join([*cells, repr(float(grade)), key])


def parse_model_grades(lines: Iterator[str]) -> dict[str, dict[str, float]]:
    grades: dict[str, dict[str, float]] = {}
    row = rf"\S+\t\S+\t(\S+)\t{_MODEL_MARK}/([^/]+)/([^/]+)"
    for grade, query, doc in _rows(lines, row, "a model's grade", _MODEL_HEADER):
        add_new(grades.setdefault(unquote(query), {}), [(unquote(doc), float(grade))])
    return grades


def parse_topics(lines: Iterator[str]) -> dict[str, Topic]:
    topics = map(msgspec.json.Decoder(Topic).decode, lines)
    return add_new({}, ((topic.query_id, topic) for topic in topics))


class _Document(msgspec.Struct):
    id: str


_document_in = msgspec.json.Decoder(_Document).decode


def id_in(line: str | bytes) -> str:
    """A document's id. Its other fields are passed over."""
    return _document_in(line).id


# Queries and documents, as anyone may have saved them.

_IDS, _TEXTS = ("_id", "query_id", "queryid", "qid", "id"), ("query", "text")  # best first
_Rows = Iterator[tuple[Any, ...]]  # a line's number, and what stands for its id and text


def queries_in(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Query texts by id, in the file's order: tab-separated, JSON lines, CSV or Parquet."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        try:
            return queries_of(pq.read_table(path), str(path))
        except ValueError as error:
            raise InputError(f"{path} is not a whole Parquet file: {error}") from error
    if read := {".jsonl": _objects, ".csv": _csv_records}.get(suffix):
        rows = ((n, *map(each.get, _query_names(each))) for n, each in read(path, encoding))
        return checked_queries(rows, path)
    return checked_queries(_table_queries(path, encoding), path, tidy=str)


def queries_of(given: Any, source: str = "`queries`") -> dict[str, str]:
    """Query texts by id, from a mapping, an Arrow table or a data frame."""
    names = list(getattr(given, "column_names", getattr(given, "columns", ())))
    if isinstance(given, Mapping):
        ids, texts = given.keys(), given.values()
    elif all(chosen := _query_names(names)):
        columns = (given[name] for name in chosen)
        ids, texts = (each.to_pylist() if hasattr(each, "to_pylist") else each for each in columns)
    else:
        found = f"the columns {some(names, 10)}" if names else f"a {type(given).__name__}"
        expected = "texts by id, or the columns qid and query, or query_id and text"
        raise InputError(f"{source}: expected {expected}, but found {found}.")
    return checked_queries(zip(range(1, len(ids) + 1), ids, texts, strict=True), source, "row")


def checked_queries(
    rows: _Rows, source: Path | str, unit: str = "line", tidy: Callable[[str], str] = one_line
) -> dict[str, str]:
    queries: dict[str, str] = {}
    for number, key, text in rows:
        # A data frame holds whole numbers as floats once one was missing.
        if isinstance(key, float) and key.is_integer() and abs(key) < 2**53:
            key = int(key)
        where = f"{source}, {unit} {number}"
        if type(key) is bool or not isinstance(key, str | Integral) or not isinstance(text, str):
            found = f"{shorten(key)} and {shorten(text)}"
            raise InputError(f"{where}: expected an id and a text, but found {found}.")
        queries[_new_id(key, queries, where)] = tidy(text)
    if not queries:
        raise InputError(f"{source} holds no queries.")
    return queries


def _query_names(header: Iterable[object]) -> list[Any]:
    """The header's names for the id and the text. One that it lacks is None."""
    names = {column_key(str(name)): name for name in header}
    return [next((names[n] for n in known if n in names), None) for known in (_IDS, _TEXTS)]


def _csv_records(path: Path, encoding: str | None) -> Iterator[tuple[int, Json]]:
    with read_text(path, encoding) as stream:
        for number, row in Sheet(stream, str(path), [*_IDS, *_TEXTS], enough=2).rows():
            key, text = _query_names(row)
            if not row.get(text):
                raise InputError(f"{path}, line {number}: {shorten(row.get(key))} has no query.")
            yield number, row | {text: from_text(row[text])}


def _table_queries(path: Path, encoding: str | None) -> _Rows:
    """Without a header, the columns are the id and the query. Quotes are plain text."""
    id_column, text_column, width = 0, 1, 2
    for number, line in _lines(path, encoding):
        cells = [cell.strip() for cell in line.split("\t")]
        if all(names := _query_names(cells)):
            (id_column, text_column), width = map(cells.index, names), len(cells)
            continue
        if cells[0].casefold() == '"query_id"':
            raise InputError(f"{path}, line {number}: the cells are quoted. Remove the quotes.")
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
        read = _objects if path.name.endswith((".jsonl", ".jsonl.gz")) else tagged_documents
        for number, document in read(path, encoding):
            if "_id" in document and ("id" not in document or path.name.startswith("corpus.")):
                document["id"] = document.pop("_id")
                document = with_abstract(document)
            if type(document.get("id")) not in (str, int):
                raise InputError(f'{path}, line {number}: the document needs an "id", as text.')
            document["id"] = _new_id(document["id"], seen, f"{path}, line {number}")
            seen.add(document["id"])
            yield document


def with_abstract(document: Json) -> Json:
    """Other collections' name for the text becomes ours, which is searched and shown by default."""
    for key in ("text", "contents"):
        if key in document and not document.get("abstract"):
            document["abstract"] = document.pop(key)
    return {"id": None, "title": None, "abstract": None} | document


def _objects(path: Path, encoding: str | None) -> Iterator[tuple[int, Json]]:
    decode = msgspec.json.Decoder(Json).decode
    for number, line in _lines(path, encoding, 2**28):
        try:
            yield number, decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not a JSON object ({error}).") from error


def _lines(path: Path, encoding: str | None, longest: int = 2**20) -> Iterator[tuple[int, str]]:
    with read_text(path, encoding) as stream:
        for number, line in enumerate(lines_within(stream, str(path), longest), 1):
            if not line.isspace():
                yield number, line


def _new_id(given: object, seen: Container[str], where: str) -> str:
    if (name := str(given)).split() != [name]:
        fault = "is empty or holds whitespace, which TREC files cannot hold"
        raise InputError(f"{where}: the id {shorten(name)} {fault}.")
    if name in seen:
        raise InputError(f"{where}: the id {shorten(name)} occurs twice. Keep one.")
    return name


# TREC's tagged text: documents and topics. It is SGML, which XML parsers refuse.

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
