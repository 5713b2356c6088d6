"""Quepid's imports: a case's ratings, as CSV and for its API, and a book."""

from collections.abc import Iterator

from longeval_cli.errors import InputError, some
from longeval_cli.files import Json
from longeval_cli.progress import notice
from longeval_cli.sheets import as_text, write_sheet
from longeval_cli.snapshot.converters.base import Job, texts_as_keys, write_json_list
from longeval_cli.snapshot.opening import Snapshot

_MAX_QUERY, _MAX_DOC_ID = 2048, 500

_Ratings = dict[str, dict[str, int]]  # by query text and document id


def write(job: Job) -> None:
    snapshot, folder = job.snapshot, job.folder
    texts = texts_as_keys(snapshot)
    ratings = _within_limits({texts[key]: grades for key, grades in snapshot.qrels.items()}, job)
    write_json_list(
        folder / "ratings.json",
        {"file_format": "hash"},
        "ratings",
        ({"query_text": text, "doc_id": doc, "rating": n} for text, doc, n in _rows(ratings)),
    )
    write_sheet(folder / "ratings.csv", ("query", "docid", "rating"), _rows(_inert(ratings, job)))
    used = {grade for grades in ratings.values() for grade in grades.values()}
    scale = list(range(min(0, *used), max(1, *used) + 1))
    book = {
        "name": snapshot.name,
        "scale": scale,
        "scale_with_labels": {str(grade): f"Grade {grade}" for grade in scale},
        "show_rank": False,
        "support_implicit_judgements": True,
    }
    write_json_list(folder / "book.json", book, "query_doc_pairs", _pairs(ratings, snapshot))


def _within_limits(ratings: _Ratings, job: Job) -> _Ratings:
    """Quepid skips a pair that is too long. A query goes whole, so that none is half rated."""
    kept = {
        text: grades
        for text, grades in ratings.items()
        if len(text) <= _MAX_QUERY and max(map(len, grades)) <= _MAX_DOC_ID
    }
    limits = f"Quepid's limits of {_MAX_QUERY:,} characters a query and {_MAX_DOC_ID} a document id"
    if not kept:
        raise InputError(f"No query of {job.snapshot.name} is within {limits}.")
    if lost := [text for text in ratings if text not in kept]:
        notice(
            f"{job.snapshot.name}: queries left out, past {limits}: {len(lost):,} ({some(lost)})"
        )
    return kept


def _inert(ratings: _Ratings, job: Job) -> _Ratings:
    """Leave out what a spreadsheet would run. Quepid would take an escape as part of the text."""
    kept = {
        text: grades
        for text, grades in ratings.items()
        if all(as_text(cell) == cell for cell in (text, *grades))
    }
    if lost := [text for text in ratings if text not in kept]:
        notice(
            f"{job.snapshot.name}: queries left out of ratings.csv, where a spreadsheet would run "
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
