"""Request bodies for OpenSearch's Search Relevance Workbench: a query set, and judgments."""

import re

from longeval_cli.files import fingerprint
from longeval_cli.snapshot.converters.base import Job, texts_as_keys, write_json_list

_MAX_NAME = 50
_REFUSED_IN_NAMES = re.compile(r'["\\<>]')


def write(job: Job) -> None:
    snapshot, folder = job.snapshot, job.folder
    texts = texts_as_keys(snapshot)
    name = _name(snapshot.name)
    span = f"from {snapshot.start:%Y-%m-%d} until {snapshot.end:%Y-%m-%d}"
    write_json_list(
        folder / "query_set.json",
        {"name": name, "description": f"Queries searched {span}", "sampling": "manual"},
        "querySetQueries",
        ({"queryText": text} for text in texts.values()),
    )
    if not snapshot.has_qrels:
        return
    write_json_list(
        folder / "judgments.json",
        {"name": name, "description": f"Estimated from clicks {span}", "type": "IMPORT_JUDGMENT"},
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
