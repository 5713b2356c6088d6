"""How far two sets of labels agree: on pairs, on grades, and on which system is better."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from longeval_cli.analysis.scores import MEASURES, kendall_tau, score_runs
from longeval_cli.evaluation import read_qrels
from longeval_cli.evaluation.result import arrow_table
from longeval_cli.evaluation.trec.reader import Source, is_path
from longeval_cli.judging.judgments import is_model_labelled, read_judgments, read_model_grades
from longeval_cli.judging.pool import Runs, name_runs
from longeval_cli.judging.sheet import is_sheet, read_pairs
from longeval_cli.snapshot.manifest import QUERIES
from longeval_cli.snapshot.reader import read_queries
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.terminal import notice

if TYPE_CHECKING:
    import pyarrow as pa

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


@dataclass(frozen=True)
class Overlap:
    both: int
    only_a: int
    only_b: int


@dataclass(frozen=True)
class Kappa:
    """On the pairs that both sides judge. None is undefined."""

    binary: float | None
    linear: float | None
    quadratic: float | None


@dataclass(frozen=True)
class Ordering:
    """Each system's mean on the shared queries, by either side's labels."""

    a: dict[str, float]
    b: dict[str, float]
    tau: float | None


@dataclass(frozen=True)
class Agreement:
    a: str
    b: str
    level: int
    queries: Overlap
    pairs: Overlap  # of all queries
    confusion: Confusion  # of the shared queries
    kappa: Kappa
    orderings: dict[str, Ordering]  # by measure

    def to_table(self) -> "pa.Table":
        """The confusion matrix, as a row for each two grades. Null is unjudged."""
        matrix = self.confusion
        rows = (
            (a, b, count)
            for a, counts in zip(matrix.rows, matrix.counts, strict=True)
            for b, count in zip(matrix.columns, counts, strict=True)
        )
        return arrow_table(["grade_a", "grade_b", "pairs"], rows)


@dataclass(frozen=True)
class _Side:
    letter: str
    name: str
    qrels: Qrels  # without negative grades, and without the queries that have no others

    @property
    def pairs(self) -> int:
        return sum(map(len, self.qrels.values()))

    def grades(self) -> set[int]:
        return {grade for grades in self.qrels.values() for grade in grades.values()}

    def documents(self) -> Iterator[str]:
        return (document for grades in self.qrels.values() for document in grades)


def agreement(
    qrels_a: Source,
    qrels_b: Source,
    runs: Runs = (),
    *,
    measures: Iterable[str] = MEASURES,
    level: int = 1,
    regrade_a: Mapping[int, int] | None = None,
    regrade_b: Mapping[int, int] | None = None,
) -> Agreement:
    """Compare two sets of labels, given as filled sheets, or as qrels in any form.

    `regrade_a` and `regrade_b` replace grades, all at once, before anything is computed. A grade
    that is negative after that is unjudged, as in `evaluate`. `level` is the lowest relevant grade.
    """
    a = _read("A", qrels_a, qrels_b, regrade_a or {})
    b = _read("B", qrels_b, qrels_a, regrade_b or {})
    shared = sorted(a.qrels.keys() & b.qrels.keys())
    cells = count_cells(a.qrels, b.qrels, shared)
    judged = {(x, y): n for (x, y), n in cells.items() if x is not None and y is not None}
    if not judged:
        raise InputError(f"No pair is judged in both {a.name} and {b.name}. {_why(a, b, shared)}")
    matrix, both = confusion(cells), sum(judged.values())
    _notice_limits(a, b, judged, level)
    return Agreement(
        a.name,
        b.name,
        level,
        Overlap(len(shared), len(a.qrels) - len(shared), len(b.qrels) - len(shared)),
        Overlap(both, a.pairs - both, b.pairs - both),
        matrix,
        Kappa(
            kappa(judged, lambda x, y: (x >= level) != (y >= level)),
            kappa(judged, lambda x, y: abs(x - y)),
            kappa(judged, lambda x, y: (x - y) ** 2),
        ),
        _orderings(a, b, shared, name_runs(runs), measures, level),
    )


def _labels(source: Source, other: Source) -> Qrels:
    if not is_path(source):
        return read_qrels(source)
    if is_model_labelled(path := Path(source)):
        return _whole(path, read_model_grades(path))
    if is_sheet(path):
        return read_judgments([path]).grades
    return read_qrels(source, _query_texts(other))


def _whole(path: Path, scores: Mapping[str, Mapping[str, float]]) -> Qrels:
    if any(score % 1 for found in scores.values() for score in found.values()):
        raise InputError(f"{path} holds a model's scores, and agreement needs whole grades.")
    return {query: {d: int(g) for d, g in found.items()} for query, found in scores.items()}


def _query_texts(source: Source) -> dict[str, str] | None:
    """Other tools' exports name a query by its text, which a sheet or a snapshot turns to an id."""
    if not is_path(source):
        return None
    if is_sheet(path := Path(source)):
        rows = read_pairs(path).values()
        return {row["query_id"]: row["query"] for row in rows if "query" in row} or None
    return read_queries(path.parent) if (path.parent / QUERIES).is_file() else None


def _read(letter: str, source: Source, other: Source, regrade: Mapping[int, int]) -> _Side:
    name = str(source) if is_path(source) else f"qrels {letter}"
    qrels, negatives = {}, 0
    for query, grades in _labels(source, other).items():
        kept = {doc: new for doc, old in grades.items() if (new := regrade.get(old, old)) >= 0}
        negatives += len(grades) - len(kept)
        if kept:
            qrels[query] = kept
    if negatives:
        notice(
            f"Negative grades count as unjudged, and {name} has {negatives:,}. If they mean not "
            f"relevant, regrade them, as with --regrade-{letter.lower()} -2=0."
        )
    return _Side(letter, name, qrels)


def _why(a: _Side, b: _Side, shared: list[str]) -> str:
    """The likely cause of having no pair in common."""
    for side in (a, b):
        if not side.qrels:
            return f"{side.name} has no grade of 0 or more."
    if not shared:
        advice = _spelling(a.qrels, b.qrels) or (
            "Are they of one collection? A query's id in a snapshot is the SHA-256 of its "
            "normalised text, so topic numbers must be replaced by the ids in queries.tsv.gz."
        )
        return f"They share no query id: A has {some(a.qrels)}; B has {some(b.qrels)}. {advice}"
    if set(a.documents()).isdisjoint(b.documents()):
        advice = _spelling(a.documents(), b.documents()) or "Do both use one corpus's ids?"
    else:
        advice = "Some documents are in both, under other queries. Are the queries numbered alike?"
    return (
        f"For the query {shorten(shared[0])}, A has {some(a.qrels[shared[0]])}; "
        f"B has {some(b.qrels[shared[0]])}. {advice}"
    )


def _spelling(first: Iterable[str], second: Iterable[str]) -> str | None:
    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold())).lstrip("0")

    known = {plain(name): name for name in first}
    for name in second:
        if twin := known.get(plain(name)):
            return (
                f"{shorten(twin)} and {shorten(name)} differ only in letter case, punctuation or "
                "leading zeros. Ids must match exactly."
            )
    return None


def _notice_limits(a: _Side, b: _Side, judged: Mapping[tuple[int, int], int], level: int) -> None:
    """Say when a figure follows from the scales, and not from what the labels say."""
    tops = max(a.grades()), max(b.grades())
    if tops[0] != tops[1]:
        notice(
            f"A's grades reach {tops[0]} and B's {tops[1]}, and weighted kappa takes them at face "
            "value. If the scales differ, make them one with --regrade-a or --regrade-b."
        )
    for side, grades in zip((a, b), zip(*judged, strict=True), strict=True):
        if len(relevant := {grade >= level for grade in grades}) == 1:
            notice(
                f"{side.letter} calls {'all' if True in relevant else 'none'} of the shared pairs "
                "relevant, so binary kappa says nothing: it can only be 0 or undefined."
            )


def _orderings(
    a: _Side,
    b: _Side,
    shared: list[str],
    runs: Mapping[str, Source],
    measures: Iterable[str],
    level: int,
) -> dict[str, Ordering]:
    if not runs:
        return {}
    measures = [measures] if isinstance(measures, str) else list(measures)
    first = score_runs({query: a.qrels[query] for query in shared}, runs, measures, level=level)
    second = score_runs({query: b.qrels[query] for query in shared}, runs, measures, level=level)
    means = {name: (first.means(name), second.means(name)) for name in first.values}
    return {name: Ordering(x, y, kendall_tau(x, y)) for name, (x, y) in means.items()}
