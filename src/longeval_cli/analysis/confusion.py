"""Two sets of labels counted against each other, and Cohen's kappa of the counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from longeval_cli.support.errors import InputError

Qrels = Mapping[str, Mapping[str, int]]
Grade = int | None  # None is unjudged
Cells = Mapping[tuple[Grade, Grade], int]

MAX_GRADES = 256


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` pairs have the grade `rows[i]` in A and `columns[j]` in B.

    The last row and the last column are None, for unjudged.
    """

    rows: list[Grade]
    columns: list[Grade]
    counts: list[list[int]]


def paired(a: Qrels, b: Qrels, queries: Iterable[str]) -> Iterator[tuple[str, str, Grade, Grade]]:
    """Query, document and both grades, for each document that either side lists."""
    for query in queries:
        first, second = a.get(query, {}), b.get(query, {})
        for document in first.keys() | second.keys():
            yield query, document, first.get(document), second.get(document)


def count_cells(a: Qrels, b: Qrels, queries: Iterable[str]) -> Cells:
    return Counter((first, second) for _, _, first, second in paired(a, b, queries))


def confusion(cells: Cells) -> Confusion:
    rows = _classes((first for first, _ in cells), "A")
    columns = _classes((second for _, second in cells), "B")
    return Confusion(rows, columns, [[cells.get((r, c), 0) for c in columns] for r in rows])


def _classes(grades: Iterable[Grade], side: str) -> list[Grade]:
    distinct = sorted({grade for grade in grades if grade is not None})
    if len(distinct) > MAX_GRADES:
        raise InputError(
            f"{side} has {len(distinct):,} different grades, and a confusion matrix takes "
            f"{MAX_GRADES}. If they are scores or counts, turn them into grades first."
        )
    return [*distinct, None]


def kappa(
    cells: Mapping[tuple[int, int], int], distance: Callable[[int, int], int]
) -> float | None:
    """Cohen's kappa: 1 - observed distance / the distance of independent labels.

    It is undefined if independent labels could not disagree.
    """
    firsts: Counter[int] = Counter()
    seconds: Counter[int] = Counter()
    for (a, b), count in cells.items():
        firsts[a] += count
        seconds[b] += count
    observed = firsts.total() * sum(count * distance(a, b) for (a, b), count in cells.items())
    chance = sum(m * n * distance(a, b) for a, m in firsts.items() for b, n in seconds.items())
    return (chance - observed) / chance if chance else None
