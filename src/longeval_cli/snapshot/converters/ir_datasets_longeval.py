"""The folder that `ir_datasets_longeval.load` reads, as of that package's release 0.0.15."""

from longeval_cli.files import Json, write_json, write_text
from longeval_cli.progress import notice
from longeval_cli.snapshot.converters.base import Job, write_json_lines

# The loader fails on a document that lacks one of its keys.
_OPTIONAL = "createdDate doi arxivId pubmedId magId oaiIds publishedDate updatedDate"
_ABSENT: Json = {"authors": [], "links": [], **dict.fromkeys(_OPTIONAL.split())}


def write(job: Job) -> None:
    snapshot, folder = job.snapshot, job.folder
    # One file, since the loader reads several in the order in which the file system lists them.
    write_json_lines(folder / "documents/documents.jsonl", map(_loadable, snapshot.documents()))
    with write_text(folder / "queries.txt") as stream:
        stream.writelines(f"{query_id}\t{text}\n" for query_id, text in snapshot.queries.items())
    if snapshot.has_qrels:
        with write_text(folder / "qrels.txt") as stream:
            for query_id, grades in snapshot.qrels.items():
                stream.writelines(f"{query_id} 0 {doc} {grade}\n" for doc, grade in grades.items())
    month = f"{snapshot.start:%Y-%m}"
    if twins := [other.name for other in job.earlier.values() if f"{other.start:%Y-%m}" == month]:
        notice(
            f"{twins[-1]} and {snapshot.name} both get the timestamp {month}, as the loader knows "
            "only months. get_snapshot() tells them apart, and get_prior_datasets() is in order."
        )
    metadata = {
        "snapshot": snapshot.name,
        "timestamp": month,
        # Latest first, as in the loader's LongEval-Web and LongEval-Sci 2026.
        "prior-datasets": [f"../{name}" for name in reversed(list(job.earlier))],
    }
    write_json(folder / "metadata.json", metadata)


def _loadable(document: Json) -> Json:
    """The loader ignores `fullText`, and silently skips a document with no title or abstract."""
    title, abstract = document.get("title") or "", document.get("abstract") or ""
    if not title and not abstract:
        abstract = document.get("fullText") or " "
    absent = {key: value for key, value in _ABSENT.items() if document.get(key) is None}
    return document | absent | {"title": title, "abstract": abstract}
