"""Two systems that really differ from the baselines. They see neither labels nor true grades.

    python systems.py SNAPSHOT RUNS_DIR

writes `RUNS_DIR/SYSTEM/run.txt` for each.
"""

import sys
from pathlib import Path

from generate import FIELDS

from longeval_cli import open_snapshot

# What authors also call each subject. No real thesaurus is as complete.
SYNONYMS = dict(entry.split("/") for entries in FIELDS.values() for entry in entries.split(", "))


def thesaurus(query, papers):
    """Papers with the subject in their title, under either name, the newest first. Then others."""
    names = query, SYNONYMS.get(query, query).lower()

    def merit(paper):
        found = [any(n in paper[field].lower() for n in names) for field in ("title", "abstract")]
        return found[0], any(found), paper["publishedDate"]

    return sorted((paper for paper in papers if merit(paper)[1]), key=merit, reverse=True)


def newest(query, papers):
    """Papers that mention any word of the query, the newest first."""
    found = [p for p in papers if any(word in p["abstract"].lower() for word in query.split())]
    return sorted(found, key=lambda paper: paper["publishedDate"], reverse=True)


if __name__ == "__main__":
    snapshot = open_snapshot(sys.argv[1])
    papers = list(snapshot.documents())
    for system in (thesaurus, newest):
        path = Path(sys.argv[2], system.__name__, "run.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as run:
            for query_id, query in snapshot.queries.items():
                for rank, paper in enumerate(system(query.lower(), papers), 1):
                    print(query_id, "Q0", paper["id"], rank, -rank, system.__name__, file=run)
