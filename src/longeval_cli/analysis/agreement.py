"""How far two sets of labels agree: on pairs, on grades, and on which system is better."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import TypeVar

import numpy as np

from longeval_cli.analysis.formats import Rows, Tabular
from longeval_cli.analysis.run_scores import MEASURES, kendall_tau, mean_rows, requested
from longeval_cli.evaluation import Evaluator, read_qrels
from longeval_cli.evaluation.trec.layouts import RUN
from longeval_cli.evaluation.trec.loader import Source, is_path, read
from longeval_cli.judging.judgments import is_model_labelled, read_judgments, read_model_grades
from longeval_cli.judging.pool import Marks, Named, Runs, name_runs
from longeval_cli.judging.sheet import is_sheet, read_pairs
from longeval_cli.snapshot.manifest import QUERIES
from longeval_cli.snapshot.reader import read_queries
from longeval_cli.snapshot.relevance import Grades
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.terminal import notice

T = TypeVar("T")
Regrading = Mapping[int, int]  # new grades by old ones
Grade = int | None  # None is unjudged

MAX_GRADES = 256


def paired(
    a: Mapping[str, Mapping[str, T]], b: Mapping[str, Mapping[str, T]], queries: Iterable[str]
) -> Iterator[tuple[str, str, T | None, T | None]]:
    """Query, document and both grades, for each document that either side lists."""
    for query in queries:
        first, second = a.get(query, {}), b.get(query, {})
        for document in first.keys() | second.keys():
            yield query, document, first.get(document), second.get(document)


@dataclass(frozen=True)
class Confusion:
    """`counts[i][j]` pairs have the grade `rows[i]` in A and `columns[j]` in B.

    The last row and the last column are None, for unjudged.
    """

    rows: list[Grade]
    columns: list[Grade]
    counts: list[list[int]]


def confusion(a: Grades, b: Grades, queries: Iterable[str]) -> Confusion:
    cells = Counter(pair[2:] for pair in paired(a, b, queries))
    rows, columns = ([*sorted({g for c in cells if (g := c[n]) is not None}), None] for n in (0, 1))
    for side, count in (("A", len(rows) - 1), ("B", len(columns) - 1)):
        if count > MAX_GRADES:
            raise InputError(
                f"{side} has {count:,} different grades, and a confusion matrix takes "
                f"{MAX_GRADES}. If they are scores or counts, turn them into grades first."
            )
    return Confusion(rows, columns, [[cells[row, column] for column in columns] for row in rows])


@dataclass(frozen=True)
class Overlap:
    both: int
    only_a: int
    only_b: int


@dataclass(frozen=True)
class Kappa:
    """Cohen's, on the pairs that both sides judge. None if independent labels could not differ."""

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
class Agreement(Tabular):
    a: str
    b: str
    level: int
    queries: Overlap
    pairs: Overlap  # of all queries
    confusion: Confusion  # of the shared queries
    kappa: Kappa
    orderings: dict[str, Ordering]  # by measure

    def rows(self) -> Rows:
        """The confusion matrix, as a row for each two grades. Null is unjudged."""
        header, matrix = ("grade_a", "grade_b", "pairs"), self.confusion
        cells = zip(product(matrix.rows, matrix.columns), chain(*matrix.counts), strict=True)
        return header, ({"grade_a": a, "grade_b": b, "pairs": count} for (a, b), count in cells)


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
    name_a, a = _read("A", qrels_a, qrels_b, regrade_a or {})
    name_b, b = _read("B", qrels_b, qrels_a, regrade_b or {})
    matrix = confusion(a, b, shared := sorted(a.keys() & b.keys()))
    if not (both := sum(sum(row[:-1]) for row in matrix.counts[:-1])):
        empty = name_b if a else name_a
        why = _why(a, b, shared) if a and b else f"{empty} has no grade of 0 or more."
        raise InputError(f"No pair is judged in both {name_a} and {name_b}. {why}")
    top_a, top_b = (max(max(each.values()) for each in side.values()) for side in (a, b))
    if top_a != top_b:
        notice(
            f"A's grades reach {top_a} and B's {top_b}, and weighted kappa takes them at face "
            "value. If the scales differ, make them one with --regrade-a or --regrade-b."
        )
    queries = Overlap(len(shared), len(a) - len(shared), len(b) - len(shared))
    pairs = Overlap(both, *(sum(map(len, side.values())) - both for side in (a, b)))
    kappa, named = _kappa(matrix, level), name_runs(runs)
    sides: list[Grades] = [{query: side[query] for query in shared} for side in (a, b)]
    orderings = _orderings(sides, named, requested(measures), level) if named else {}
    return Agreement(name_a, name_b, level, queries, pairs, matrix, kappa, orderings)


def _read(side: str, source: Source, other: Source, regrade: Regrading) -> tuple[str, Grades]:
    """Its name, and its grades of 0 or more."""
    name, labels = str(source) if is_path(source) else f"qrels {side}", _labels(source, other)
    if any(grade % 1 for grades in labels.values() for grade in grades.values()):
        raise InputError(f"{name} holds a model's scores, and agreement needs whole grades.")
    qrels = {
        query: {d: new for d, g in grades.items() if (new := regrade.get(int(g), int(g))) >= 0}
        for query, grades in labels.items()
    }
    if negatives := sum(len(labels[query]) - len(qrels[query]) for query in qrels):
        notice(
            f"Negative grades count as unjudged, and {name} has {negatives:,}. If they mean not "
            f"relevant, regrade them, as with --regrade-{side.lower()} -2=0."
        )
    return name, {query: grades for query, grades in qrels.items() if grades}


def _labels(source: Source, other: Source) -> Marks:
    """Other tools' exports name a query by its text, which a sheet or a snapshot turns to an id."""
    if is_model_labelled(source):
        return read_model_grades(source)
    if is_sheet(source):
        return read_judgments([source]).grades
    if is_sheet(other):
        rows = read_pairs(Path(other)).values()
        return read_qrels(source, {r["query_id"]: r["query"] for r in rows if "query" in r} or None)
    in_snapshot = is_path(other) and ((folder := Path(other).parent) / QUERIES).is_file()
    return read_qrels(source, read_queries(folder) if in_snapshot else None)


def _kappa(matrix: Confusion, level: int) -> Kappa:
    """1 - the observed distance / that of independent labels, in Python's exact integers."""
    counts = np.array(matrix.counts, object)[:-1, :-1]
    a, b = np.array(matrix.rows[:-1], object), np.array(matrix.columns[:-1], object)
    of_a, of_b, apart = counts.sum(axis=1), counts.sum(axis=0), np.subtract.outer(a, b)
    for side, grades in (("A", a[of_a > 0]), ("B", b[of_b > 0])):
        if (relevant := grades >= level).all() or not relevant.any():
            notice(
                f"{side} calls {'all' if relevant.any() else 'none'} of the shared pairs "
                "relevant, so binary kappa says nothing: it can only be 0 or undefined."
            )
    kappas = []
    for distance in (np.not_equal.outer(a >= level, b >= level), abs(apart), apart**2):
        observed, chance = counts.sum() * (counts * distance).sum(), of_a @ distance @ of_b
        kappas.append((chance - observed) / chance if chance else None)
    return Kappa(*kappas)


def _why(a: Grades, b: Grades, shared: list[str]) -> str:
    """The likely cause of having no pair in common."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold())).lstrip("0")

    ours, theirs = ([d for q in side for d in side[q]] if shared else [*side] for side in (a, b))
    known, advice = {plain(name): name for name in ours}, "Do both use one corpus's ids?"
    if not set(ours).isdisjoint(theirs):
        advice = "Some documents are in both, under other queries. Are the queries numbered alike?"
    elif twin := next((name for name in theirs if plain(name) in known), None):
        advice = f"{shorten(known[plain(twin)])} and {shorten(twin)} differ only in letter case, "
        advice += "punctuation or leading zeros. Ids must match exactly."
    elif not shared:
        advice = "Are they of one collection? A query's id in a snapshot is the SHA-256 of its "
        advice += "normalised text, so topic numbers must be replaced by the ids in queries.tsv.gz."
    if not shared:
        return f"They share no query id: A has {some(a)}; B has {some(b)}. {advice}"
    first = f"For the query {shorten(shared[0])}"
    return f"{first}, A has {some(a[shared[0]])}; B has {some(b[shared[0]])}. {advice}"


def _orderings(two: list[Grades], runs: Named, asked: list[str], level: int) -> dict[str, Ordering]:
    evaluators = [Evaluator(qrels, asked, complete=True, level=level) for qrels in two]
    rows, means, orderings = mean_rows(asked), {}, {}
    for name, run in runs.items():
        table = read(run, RUN)
        means[name] = [each.score(table.tag, *each.judge(table)).mean for each in evaluators]
    for row in rows:
        a, b = ({name: float(means[name][side][row.name]) for name in runs} for side in (0, 1))
        orderings[row.name] = Ordering(a, b, kendall_tau(a, b))
    return orderings
