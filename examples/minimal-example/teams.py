"""Play five teams, which pack their runs in different ways. One cheats, and one makes a mistake.

python teams.py RELEASE SUBMISSIONS
"""

import gzip
import shutil
import sys
from pathlib import Path

from systems import newest, thesaurus

from longeval_cli import open_release

release, folder = open_release(sys.argv[1]), Path(sys.argv[2])
public = {key: grades for each in release if each.has_qrels for key, grades in each.qrels.items()}


def by_text(system):
    return lambda key, query, papers: [paper["id"] for paper in system(query.lower(), papers)]


def copy(key, query, papers):
    """The public qrels where there are any, and else the newest papers."""
    ids = {paper["id"] for paper in papers}
    known = sorted(ids & public.get(key, {}).keys(), key=lambda doc: (-public[key][doc], doc))
    return known or by_text(newest)(key, query, papers)


def oldest(key, query, papers):
    return by_text(newest)(key, query, papers)[::-1]


def prefixed(key, query, papers):
    return [f"doc-{doc}" for doc in by_text(thesaurus)(key, query, papers)]


TEAMS = {
    "alder": ("thesaurus", by_text(thesaurus)),
    "birch": ("newest", by_text(newest)),
    "cedar": ("copy", copy),
    "elm": ("oldest", oldest),
    "fir": ("prefixed", prefixed),
}
for team, (tag, system) in TEAMS.items():
    for snapshot in release:
        papers = list(snapshot.documents())
        (folder / team / snapshot.name).mkdir(parents=True)
        with gzip.open(folder / team / snapshot.name / "run.txt.gz", "wt", encoding="utf-8") as run:
            for key, query in snapshot.queries.items():
                for rank, doc in enumerate(system(key, query, papers), 1):
                    print(key, "Q0", doc, rank, -rank, tag, file=run)
    (folder / team / "ir-metadata.yml").write_text(f"tag: {tag}\nactor:\n  team: {team}\n")
shutil.make_archive(folder / "alder", "zip", folder / "alder")  # the folder's content
shutil.make_archive(folder / "birch", "zip", folder, "birch")  # the folder itself
shutil.rmtree(folder / "alder")
shutil.rmtree(folder / "birch")
