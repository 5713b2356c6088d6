"""The page of a comparison: its tables, then each query's two rankings side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from longeval_cli.analysis.comparison import Comparison
from longeval_cli.analysis.gate import QueryChange
from longeval_cli.analysis.report.page import check_output, render
from longeval_cli.analysis.scores import Scores
from longeval_cli.analysis.tables import OUTCOMES, score_table
from longeval_cli.snapshot.reader import Snapshot
from longeval_cli.support.errors import InputError
from longeval_cli.support.files import Json, write_text
from longeval_cli.support.terminal import logger

_QUERIES = 300  # on a page, shared among its snapshots and systems
_DEEPEST = 20


@dataclass(frozen=True)
class Hit:
    document: str
    grade: float | None  # None for a hole
    judged: bool  # by a person
    other: int | None  # its rank in the other ranking


def write_comparison(
    compared: Mapping[str, tuple[Comparison, Scores]], output: Path, tolerance: float
) -> None:
    """`compared` is by snapshot, earliest first, and has `per_query`."""
    snapshots = [each for _, scores in compared.values() if (each := scores.basis.snapshot)]
    check_output(output, snapshots)
    withheld = [each for each in snapshots if each.is_withheld]
    if any(output.resolve().parent == each.folder.resolve().parent for each in withheld):
        raise InputError(
            f"{output} would show withheld labels, in the folder of the release. "
            "Write the page to another folder."
        )
    pairs = sum(len(result.systems) - 1 for result, _ in compared.values())
    each_pair = max(_QUERIES // max(pairs, 1), 1)
    parts = [_part(name, *two, each_pair) for name, two in reversed([*compared.items()])]
    page = render(
        "comparison.html", parts=parts, withheld=withheld, outcomes=OUTCOMES, tolerance=tolerance
    )
    with write_text(output) as stream:
        stream.write(page)
    logger.info(f"The page is in {output}.")


def _part(name: str, result: Comparison, scores: Scores, limit: int) -> Json:
    systems, rankings = [], _Rankings(scores)
    documents: set[str] = set()
    for system, group in groupby(result.per_query, lambda change: change.system):
        changes = list(group)
        losses = [each for each in changes if each.difference < 0]
        wins = [each for each in reversed(changes) if each.difference > 0]
        most_losses = limit - min(len(wins), limit // 4)
        shown = losses[:most_losses], wins[: limit - len(losses[:most_losses])]
        kinds = []
        for title, whole, part in zip(("Losses", "Wins"), (losses, wins), shown, strict=True):
            queries = [(each, rankings.sides(result.baseline or "", each)) for each in part]
            documents.update(hit.document for _, two in queries for side in two for hit in side)
            kinds.append({"title": title, "count": len(whole), "queries": queries})
        ties = len(changes) - len(losses) - len(wins)
        systems.append(
            {"name": system, "measure": changes[0].measure, "kinds": kinds, "ties": ties}
        )
    return {
        "name": name,
        "result": result,
        "table": score_table(result, result.systems),
        "systems": systems,
        "clicks": scores.basis.clicks or scores.basis.snapshot is not None,
        "titles": dict(_titles(scores.basis.snapshot, documents)),
    }


class _Rankings:
    def __init__(self, scores: Scores) -> None:
        assert scores.basis.tops  # whatever scores runs for `compare` keeps them
        self._scores, self._pool = scores, scores.basis.tops.pool(_DEEPEST)
        self._places = {topic: place for place, topic in enumerate(self._pool.topics)}

    def sides(self, baseline: str, change: QueryChange) -> list[list[Hit]]:
        old, new = (self._top(name, change.query_id) for name in (baseline, change.system))
        return [[*self._hits(change.query_id, *two)] for two in ((old, new), (new, old))]

    def _top(self, system: str, topic: str) -> list[str]:
        pool = self._pool
        slots = pool.slots[self._scores.systems.index(system), self._places[topic]]
        return [pool.documents[place] for place in pool.document[slots[slots >= 0]]]

    def _hits(self, topic: str, ours: Sequence[str], theirs: Sequence[str]) -> Iterator[Hit]:
        judged = self._scores.basis.judged.get(topic, {})
        grades = self._scores.basis.qrels.get(topic, {})
        for name in ours:
            grade = judged.get(name, grades.get(name, -1))
            other = theirs.index(name) + 1 if name in theirs else None
            yield Hit(name, grade if grade >= 0 else None, name in judged, other)


def _titles(snapshot: Snapshot | None, documents: set[str]) -> Iterator[tuple[str, str]]:
    """A document without a title shows the start of its text."""
    if snapshot and (packed := snapshot.facts.documents):
        for name, document in snapshot.lookup(documents).items():
            texts = map(document.get, ("title", *packed.text_fields))
            title = next((each for each in texts if isinstance(each, str) and each.strip()), "")
            yield name, " ".join(title[:1000].split())
