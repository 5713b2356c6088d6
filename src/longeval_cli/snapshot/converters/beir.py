"""BEIR's folder, which its `GenericDataLoader` reads."""

import csv

from longeval_cli.files import Json, write_text
from longeval_cli.snapshot.converters.base import Job, write_json_lines


def write(job: Job) -> None:
    snapshot, folder = job.snapshot, job.folder
    write_json_lines(folder / "corpus.jsonl", map(_entry, snapshot.documents()))
    queries = ({"_id": query_id, "text": text} for query_id, text in snapshot.queries.items())
    write_json_lines(folder / "queries.jsonl", queries)
    if snapshot.has_qrels:
        with write_text(folder / "qrels/test.tsv") as stream:
            writer = csv.writer(stream, delimiter="\t", lineterminator="\n")  # BEIR undoes quotes
            writer.writerow(("query-id", "corpus-id", "score"))
            for query_id, grades in snapshot.qrels.items():
                writer.writerows((query_id, *judgment) for judgment in grades.items())


def _entry(document: Json) -> Json:
    text = "\n\n".join(filter(None, (document.get("abstract"), document.get("fullText"))))
    return {"_id": document["id"], "title": document.get("title") or "", "text": text}
