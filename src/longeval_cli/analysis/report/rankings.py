"""The page of a comparison: its tables, then each query's two rankings side by side."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from longeval_cli.analysis.comparison import Comparison
from longeval_cli.analysis.contest import OUTCOMES
from longeval_cli.analysis.report.page import write_page
from longeval_cli.analysis.scores import Scores
from longeval_cli.analysis.tables import score_table
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json
from longeval_cli.support.terminal import logger

_QUERIES = 300  # on a page, shared among its snapshots and systems
_DEEPEST = 20

# A document, its grade (negative for a hole), whether a person gave it, and its other rank or 0.
Hit = tuple[str, float, bool, int]


def write_comparison(
    results: Mapping[str, Comparison], scores: Mapping[str, Scores], output: Path, tolerance: float
) -> None:
    """Both are by snapshot, earliest first, and the results have `per_query`."""
    snapshots = [each.snapshot for each in scores.values() if each.snapshot]
    withheld = [each for each in snapshots if each.is_withheld]
    if any(output.resolve().parent == each.folder.resolve().parent for each in withheld):
        raise InputError(
            f"{output} would show withheld labels, in the folder of the release. "
            "Write the page to another folder."
        )
    pairs = sum(len(result.systems) - 1 for result in results.values())
    limit = max(_QUERIES // max(pairs, 1), 1)
    parts = [_part(name, results[name], scores[name], limit) for name in reversed([*results])]
    values = {"parts": parts, "withheld": withheld, "outcomes": OUTCOMES, "tolerance": tolerance}
    write_page(output, "comparison.html", snapshots, **values)
    logger.info(f"The page is in {output}.")


def _part(name: str, result: Comparison, scores: Scores, limit: int) -> Json:
    pool, snapshot, systems, titles = scores.tops.pool(_DEEPEST), scores.snapshot, [], {}
    places = {topic: place for place, topic in enumerate(pool.topics)}

    def top(system: str, topic: str) -> list[str]:
        slots = pool.slots[scores.systems.index(system), places[topic]]
        return [pool.documents[place] for place in pool.document[slots[slots >= 0]]]

    def sides(system: str, topic: str) -> list[list[Hit]]:
        old, new = top(result.baseline or "", topic), top(system, topic)
        titles.update(dict.fromkeys(old + new, ""))
        judged = scores.grades.get(topic, {})
        grades = {**scores.qrels.get(topic, {}), **judged}
        return [
            [(d, grades.get(d, -1), d in judged, d in other and other.index(d) + 1) for d in side]
            for side, other in ((old, new), (new, old))
        ]

    for (system, measure), group in groupby(result.per_query, lambda c: (c.system, c.measure)):
        changes = list(group)
        losses = [each for each in changes if each.difference < 0]
        wins = [each for each in reversed(changes) if each.difference > 0]
        lost = min(len(losses), limit - min(len(wins), limit // 4))
        kinds = [
            {"title": title, "count": len(whole)}
            | {"queries": [(each, sides(system, each.query_id)) for each in whole[:shown]]}
            for title, whole, shown in (("Losses", losses, lost), ("Wins", wins, limit - lost))
        ]
        ties = len(changes) - len(losses) - len(wins)
        systems.append({"name": system, "measure": measure, "kinds": kinds, "ties": ties})
    if snapshot and (packed := snapshot.facts.documents):
        for doc_id, document in snapshot.lookup(titles).items():
            texts = map(document.get, ("title", *packed.text_fields))  # or the start of its text
            title = next((each for each in texts if isinstance(each, str) and each.strip()), "")
            titles[doc_id] = " ".join(title[:1000].split())
    part = {"name": name, "result": result, "table": score_table(result), "systems": systems}
    return part | {"clicks": scores.clicks or snapshot is not None, "titles": titles}
