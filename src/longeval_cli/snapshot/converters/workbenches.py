"""Imports for search engineers' relevance tools: Quepid, and OpenSearch's Workbench.

Both know a query by its text.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import Json, fingerprint, write_text
from longeval_cli.support.sheets import as_text, write_sheet
from longeval_cli.support.terminal import notice

_MAX_QUERY, _MAX_DOC_ID = 2048, 500  # in Quepid
_MAX_NAME = 50  # in the Workbench
_REFUSED_IN_NAMES = re.compile(r'["\\<>]')

_Ratings = dict[str, dict[str, int]]  # by query text and document id


def write_quepid(snapshot: Snapshot, folder: Path) -> None:
    """A case's ratings, as CSV and for Quepid's API, and a book."""
    texts = _texts_as_keys(snapshot)
    ratings = _within_limits(
        {texts[key]: grades for key, grades in snapshot.qrels.items()}, snapshot
    )
    _write_json_list(
        folder / "ratings.json",
        {"file_format": "hash"},
        "ratings",
        ({"query_text": text, "doc_id": doc, "rating": n} for text, doc, n in _rows(ratings)),
    )
    write_sheet(
        folder / "ratings.csv", ("query", "docid", "rating"), _rows(_inert(ratings, snapshot))
    )
    used = {grade for grades in ratings.values() for grade in grades.values()}
    scale = list(range(min(0, *used), max(1, *used) + 1))
    book = {
        "name": snapshot.name,
        "scale": scale,
        "scale_with_labels": {str(grade): f"Grade {grade}" for grade in scale},
        "show_rank": False,
        "support_implicit_judgements": not snapshot.is_imported,
    }
    _write_json_list(folder / "book.json", book, "query_doc_pairs", _pairs(ratings, snapshot))


def _within_limits(ratings: _Ratings, snapshot: Snapshot) -> _Ratings:
    """Quepid skips a pair that is too long. A query goes whole, so that none is half rated."""
    kept = {
        text: grades
        for text, grades in ratings.items()
        if len(text) <= _MAX_QUERY and max(map(len, grades)) <= _MAX_DOC_ID
    }
    limits = f"Quepid's limits of {_MAX_QUERY:,} characters a query and {_MAX_DOC_ID} a document id"
    if not kept:
        raise InputError(f"No query of {snapshot.name} is within {limits}.")
    if lost := [text for text in ratings if text not in kept]:
        notice(f"{snapshot.name}: queries left out, past {limits}: {len(lost):,} ({some(lost)})")
    return kept


def _inert(ratings: _Ratings, snapshot: Snapshot) -> _Ratings:
    """Leave out what a spreadsheet would run. Quepid would take an escape as part of the text."""
    kept = {
        text: grades
        for text, grades in ratings.items()
        if all(as_text(cell) == cell for cell in (text, *grades))
    }
    if lost := [text for text in ratings if text not in kept]:
        notice(
            f"{snapshot.name}: queries left out of ratings.csv, where a spreadsheet would run "
            f"them or their document ids as formulas: {len(lost):,} ({some(lost)}). "
            "ratings.json and book.json hold them."
        )
    return kept


def _rows(ratings: _Ratings) -> Iterator[tuple[str, str, int]]:
    return ((text, doc, n) for text, grades in ratings.items() for doc, n in grades.items())


def _pairs(ratings: _Ratings, snapshot: Snapshot) -> Iterator[Json]:
    judged = {doc_id for grades in ratings.values() for doc_id in grades}
    fields = {
        document["id"]: {key: document[key] for key in ("title", "abstract") if document.get(key)}
        for document in (snapshot.documents() if snapshot.has_documents else ())
        if document["id"] in judged
    }
    for text, doc_id, grade in _rows(ratings):
        yield {
            "query_text": text,
            "doc_id": doc_id,
            "position": None,
            "document_fields": fields.get(doc_id, {}),
            "judgements": [{"rating": float(grade), "unrateable": False, "judge_later": False}],
        }


def write_workbench(snapshot: Snapshot, folder: Path) -> None:
    """Request bodies for the Search Relevance Workbench: a query set, and judgments."""
    texts = _texts_as_keys(snapshot)
    name = _name(snapshot.name)
    span = f"from {snapshot.start:%Y-%m-%d} until {snapshot.end:%Y-%m-%d}"
    how = "Judged, or estimated" if snapshot.has_judgments else "Estimated"
    asked, origin = f"Queries searched {span}", f"{how} from clicks {span}"
    if snapshot.is_imported:
        asked, origin = f"The queries of {name}", f"The judgments of {name}"
    _write_json_list(
        folder / "query_set.json",
        {"name": name, "description": asked, "sampling": "manual"},
        "querySetQueries",
        ({"queryText": text} for text in texts.values()),
    )
    if not snapshot.has_qrels:
        return
    _write_json_list(
        folder / "judgments.json",
        {"name": name, "description": origin, "type": "IMPORT_JUDGMENT"},
        "judgmentRatings",
        (
            {
                "query": texts[query_id],
                # The plug-in casts a rating to a string, so a JSON number would fail.
                "ratings": [{"docId": doc, "rating": f"{n:.3f}"} for doc, n in grades.items()],
            }
            for query_id, grades in snapshot.qrels.items()
        ),
    )


def _name(snapshot: str) -> str:
    """A name that has to change ends in a digest, so that two snapshots never share one."""
    allowed = _REFUSED_IN_NAMES.sub("_", snapshot)
    if allowed == snapshot and len(snapshot) <= _MAX_NAME:
        return snapshot
    suffix = f"-{fingerprint(snapshot)[:8]}"
    return allowed[: _MAX_NAME - len(suffix)] + suffix


def _texts_as_keys(snapshot: Snapshot) -> dict[str, str]:
    """The queries, for a target that has no query ids and would merge equal texts."""
    owners: dict[str, str] = {}
    for query_id, text in snapshot.queries.items():
        if (owner := owners.setdefault(text, query_id)) != query_id:
            raise InputError(
                f"The queries {owner} and {query_id} of {snapshot.name} are both {shorten(text)}. "
                "This target knows a query by its text, and would mix their labels. "
                "Choose a target that keeps ids, such as beir."
            )
    return snapshot.queries


def _write_json_list(path: Path, head: Json, key: str, items: Iterable[Json]) -> None:
    """Write `head` with the list `key` at its end, one item a line, without holding the list."""
    with write_text(path) as stream:
        stream.write(_dumps({**head, key: []}).removesuffix("]}"))
        for place, item in enumerate(items):
            stream.write((",\n" if place else "\n") + _dumps(item))
        stream.write("\n]}\n")


_dumps = json.JSONEncoder(ensure_ascii=False).encode
