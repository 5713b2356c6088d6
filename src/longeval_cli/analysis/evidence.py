"""Scoring runs on all that is known: qrels, click labels, a sample, judgments and model grades."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from glob import escape, glob
from pathlib import Path
from typing import TypedDict

import numpy as np

from longeval_cli.analysis.scores import MEASURES, Basis, Holes, Scores, depth_of, score_runs
from longeval_cli.evaluation import read_qrels, read_rankings
from longeval_cli.evaluation.measures.measure import Row
from longeval_cli.evaluation.trec.reader import Source, Sources, is_path, listed
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.design import Pair
from longeval_cli.judging.judgments import (
    is_model_labelled,
    known_judgments,
    lists_only_relevant,
    read_judgments,
    read_model_grades,
    source_name,
)
from longeval_cli.judging.pool import TOP, Grades, Runs, Tops, name_runs
from longeval_cli.judging.sheet import is_sheet, read_grades
from longeval_cli.judging.weights import Estimator
from longeval_cli.snapshot.manifest import CLICK_LABELS, JUDGMENTS, LABELS, MODEL_GRADES
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_snapshot
from longeval_cli.support.errors import InputError, one_of, some
from longeval_cli.support.terminal import notice

HOLES: tuple[str, ...] = ("estimate", "zero")
PREFIX = "est_"  # in the name, so that every format of a table says what its figures are
_SAMPLED = ("map", "P.10", "ndcg_cut.10")
_FIRST_BUDGET = 5, 1000  # pairs a query, and at most in all
_LONGEST_TEXT = 2000


class Evidence(TypedDict, total=False):
    """What a comparison may know beyond its qrels, and whether to count `holes` as `zero`."""

    judgments: Sources
    model_grades: Sources
    holes: str


@dataclass(frozen=True)
class _Sources:
    judgments: list[Source]
    model_grades: list[Source]
    with_holes: bool

    @classmethod
    def of(cls, evidence: Evidence) -> "_Sources":
        if unknown := evidence.keys() - Evidence.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if (holes := evidence.get("holes", HOLES[0])) not in HOLES:
            raise InputError(f"Holes cannot be {holes!r}. {one_of(holes, HOLES)}")
        judgments = listed(evidence.get("judgments", ()))
        grades = listed(evidence.get("model_grades", ()))
        if holes == "zero" and (judgments or grades):
            raise InputError("Judgments and model grades serve the estimates. Drop --holes zero.")
        return cls(judgments, grades, holes != "zero")


def score_labels(
    labels: Source,
    runs: Runs,
    measures: Iterable[str],
    level: int,
    withheld: str | Path | None,
    evidence: Evidence,
) -> Scores:
    """`labels` are a snapshot's folder, qrels, or a filled sheet."""
    named, given = name_runs(runs), _Sources.of(evidence)
    if not is_path(labels):
        return _score_qrels(labels, named, measures, level, given)
    path = Path(labels)
    if path.is_dir():
        snapshot = open_snapshot(path, withheld)
        return score_snapshots({snapshot: named}, measures, level, evidence)[snapshot.name]
    if is_model_labelled(path):
        raise InputError(
            f"{labels} is model-labelled, which makes it evidence, and no qrels. "
            f"Run: compare SNAPSHOT RUN... --model-grades {shlex.quote(str(labels))}"
        )
    if not is_sheet(path):
        if path.is_file() and is_snapshot(home := path.resolve().parent):
            snapshot = open_snapshot(path.parent if is_snapshot(path.parent) else home)
            found = score_snapshots({snapshot: named}, measures, level, evidence, qrels=path)
            return found[snapshot.name]
        return _score_qrels(labels, named, measures, level, given)
    grades = read_grades(path)
    if all(pair.probability == 1 for pair in grades):
        return _score_qrels(_by_topic(grades), named, measures, level, given, name=str(labels))
    if given.judgments or given.model_grades:
        raise InputError(
            f"{labels} is a sample, which stands alone here. To combine it with other evidence: "
            f"compare SNAPSHOT RUN... --judgments {shlex.quote(str(labels))}"
        )
    scores = estimate_runs(
        grades, named, _SAMPLED if measures is MEASURES else measures, level=level
    )
    notice(
        f"These are estimates from a sample of {len(grades):,} pairs. They hold for the runs that "
        "it was drawn from. AP and nDCG share an error of scale, which the intervals omit."
    )
    return scores


def score_snapshots(
    runs: Mapping[Snapshot, Mapping[str, Source]],
    measures: Iterable[str],
    level: int,
    evidence: Evidence,
    *,
    qrels: Path | None = None,
    on_read: Callable[[Snapshot, str, Table], None] | None = None,
) -> dict[str, Scores]:
    """Each snapshot's runs on its qrels, with estimates from what it releases and `evidence`."""
    given = _Sources.of(evidence)
    if qrels and qrels.with_name(LABELS).is_file():  # withheld, and so is the rest beside them
        runs = {open_snapshot(each.folder, qrels.parent): named for each, named in runs.items()}
    judgments = {snapshot: known_judgments(given.judgments, snapshot) for snapshot in runs}
    for name in map(source_name, given.judgments):
        if not any(name in found.used for found in judgments.values()):
            raise InputError(
                f"{name} has no judgment for {' or '.join(snapshot.name for snapshot in runs)}: it "
                "was drawn for another snapshot, or has other queries. Leave it out."
            )
    queries = {key: text for snapshot in runs for key, text in snapshot.queries.items()}
    models = _model_grades(given.model_grades, queries)
    scored = {}
    for snapshot, named in runs.items():
        scores = score_runs(
            qrels or snapshot.qrels_path,
            named,
            measures,
            level=level,
            queries=snapshot.queries,
            with_holes=True,
            on_read=on_read and partial(on_read, snapshot),
        )
        basis = replace(scores.basis, snapshot=snapshot, judged=judgments[snapshot].grades)
        scores = replace(scores, basis=basis, holes=scores.holes if given.with_holes else None)
        found, clicks = judgments[snapshot], not snapshot.is_imported
        listing = not clicks and lists_only_relevant(basis.qrels)
        if listing and not found.grades:
            scores = _as_complete(scores, snapshot.name, given)
        if holes := scores.holes:
            settle = _settling(named, holes, snapshot, found.used, found.seen)
            scores = replace(scores, basis=replace(scores.basis, clicks=clicks, settle=settle))
        if holes and (clicks or given.judgments or given.model_grades):
            apart = snapshot.has_judgments and not listing
            labels = snapshot.click_labels if apart else holes.qrels
            own = snapshot.model_grades if snapshot.has_qrels else {}
            graded = [own, *models] if own and own not in models else models
            scores = _estimated(scores, holes, level, labels, found.grades, graded, listing)
        scored[snapshot.name] = scores
    return scored


def _score_qrels(
    qrels: Source,
    runs: Mapping[str, Source],
    measures: Iterable[str],
    level: int,
    given: _Sources,
    name: str | None = None,
) -> Scores:
    """Outside a snapshot, qrels are taken for judgments, unless they are known to be labels."""
    scores = score_runs(qrels, runs, measures, level=level, with_holes=True)
    if (holes := scores.holes) is None or not given.with_holes:
        return replace(scores, holes=None)
    name = name or source_name(qrels)
    withheld = is_path(qrels) and Path(qrels).with_name(LABELS).is_file()
    clicks = holes.qrels.graded_by == "clicks" or withheld
    listing = not clicks and lists_only_relevant(holes.qrels)
    if listing:  # `sample` is told of them as judgments, so they may come here as such too
        others = [each for each in given.judgments if not _is_same(each, qrels)]
        given = replace(given, judgments=others)
    if listing and not given.judgments:
        return _as_complete(scores, name, given)
    done = [*([] if clicks else [name]), *map(source_name, given.judgments)]
    settle = _settling(runs, holes, None, done, {})
    scores = replace(scores, basis=replace(scores.basis, clicks=clicks, settle=settle))
    if not (clicks or given.judgments or given.model_grades):
        return scores
    labels: Grades = holes.qrels if clicks or listing else {}
    judged: list[Source] = [] if clicks or listing else [holes.qrels]
    graded = given.model_grades
    if withheld and (beside := Path(name).with_name(JUDGMENTS)).is_file():
        labels, judged = read_qrels(beside.with_name(CLICK_LABELS)), [beside]
    if withheld and (beside := Path(name).with_name(MODEL_GRADES)).is_file():
        graded = [beside, *graded]
    judgments = read_judgments([*judged, *given.judgments]).grades
    if listing and judgments.keys().isdisjoint(scores.topics):
        raise InputError(
            f"The judgments grade no query of {name}. Fill them in, or leave them out."
        )
    models = _model_grades(graded, dict.fromkeys(scores.topics, ""))
    return _estimated(scores, holes, level, labels, judgments, models, listing)


def _is_same(first: Source, second: Source) -> bool:
    if is_path(first) and is_path(second):
        return Path(first).resolve() == Path(second).resolve()
    return first is second


def _as_complete(scores: Scores, name: str, given: _Sources) -> Scores:
    """Qrels that list only relevant documents leave no holes, until some of the rest is judged."""
    if given.model_grades:
        raise InputError(
            f"{name} lists only relevant documents, so it counts as complete, and a model's grades "
            "cannot be weighed. Have a sample judged, and add it with --judgments."
        )
    return replace(scores, holes=None)


def _model_grades(sources: Sequence[Source], queries: Mapping[str, str]) -> list[Grades]:
    found: list[Grades] = []
    for source in sources:
        found.append(read_model_grades(source, queries if any(queries.values()) else None))
        if found[-1].keys().isdisjoint(queries):
            raise InputError(
                f"{source_name(source)} grades none of the queries: it has {some(found[-1])}, and "
                f"the qrels have {some(queries)}. Ids must match exactly."
            )
    return found


def _estimated(
    scores: Scores,
    holes: Holes,
    level: int,
    labels: Grades,
    judgments: Grades,
    models: Sequence[Grades],
    certain: bool,
) -> Scores:
    """`scores`, with an estimate after each measure that can have one. See `estimates.Evidence`."""
    from longeval_cli.judging import estimates  # loads scipy and Arrow

    wanted = {row.name: (row, found) for row in holes.rows if (found := _estimable(row))}
    judgments = {topic: judgments[topic] for topic in scores.topics if judgments.get(topic)}
    pools = {
        d: holes.tops.pool(d, labels, judgments) for d in {depth_of(r) for r, _ in wanted.values()}
    }
    queries, texts = {}, {}
    if (snapshot := scores.basis.snapshot) and pools:
        queries, texts = snapshot.queries, _texts(snapshot, pools[max(pools)].documents)
    evidence = estimates.Evidence(labels, judgments, models, queries, texts, certain)
    results: dict[tuple[str, int], estimates.Estimated] = {}
    for depth, pool in pools.items():
        chosen = list({found for row, found in wanted.values() if depth_of(row) == depth})
        results |= dict(zip(chosen, estimates.estimate(pool, evidence, chosen, level), strict=True))
    values, draws, plain = {}, {}, {}
    for row in holes.rows:
        values[row.name] = scores.values[row.name]
        if found := _estimable(row):
            name = f"{PREFIX}{found[0]}_{found[1]}"
            values[name], plain[name] = results[found].values, row.name
            if (drawn := results[found].draws) is not None:
                draws[name] = drawn
    count = sum(map(len, judgments.values())) if plain else 0
    others = without_estimate(holes.rows)
    basis = replace(
        scores.basis, judgments=count, judged=judgments, estimates=plain, unestimated=others
    )
    return replace(scores, values=values, draws=draws, basis=basis)


def without_estimate(rows: Iterable[Row]) -> tuple[str, ...]:
    return tuple(row.name for row in rows if not _estimable(row))


def _estimable(row: Row) -> tuple[str, int] | None:
    """The measure and cutoff to estimate. Plain reciprocal rank is cut at 10."""
    if row.name == "recip_rank":
        return "recip_rank_cut", TOP
    cutoff = row.arguments[0] if row.measure.name in ("ndcg_cut", "P", "recip_rank_cut") else None
    return (
        (row.measure.name, cutoff) if isinstance(cutoff, int) and cutoff <= depth_of(row) else None
    )


def _texts(snapshot: Snapshot, wanted: Iterable[str]) -> dict[str, str]:
    if not snapshot.facts.documents:
        return {}
    texts, names = {}, snapshot.facts.documents.text_fields
    for name, document in snapshot.lookup(wanted).items():
        fields = (text for text in map(document.get, names) if isinstance(text, str))
        texts[name] = " ".join(fields)[:_LONGEST_TEXT]
    return texts


def _settling(
    runs: Mapping[str, Source],
    holes: Holes,
    snapshot: Snapshot | None,
    judgments: Sequence[str],
    seen: Mapping[str, set[str]],
) -> str:
    """The `sample` command for the next round of judging."""
    options: list[object] = [part for name in judgments for part in ("--judgments", name)]
    depth = holes.tops.depth
    if not any(len(holes.within(run, depth)[0]) for run in range(len(runs))):
        depth = holes.depth
    if snapshot is None:
        options += ["--pool-depth", depth, "--output", f"round-{len(judgments) + 1}.tsv"]
    else:
        left = sum(d not in seen.get(topic, ()) for topic, d in holes.tops.pool(TOP).pairs())
        budget = min(_FIRST_BUDGET[0] * len(holes.kept), _FIRST_BUDGET[1], left)
        size = ("--budget", budget) if budget < left else ("--pool-depth", depth)
        page = f"{snapshot.name}-round-{len(judgments) + 1}.html"
        options = ["--snapshot", snapshot.folder, *options, *size, "--output", page]
    return f"longeval-cli sample {_as_typed(runs)} {shlex.join(map(str, options))}"


def _as_typed(runs: Mapping[str, Source]) -> str:
    """The paths for a shell, as one pattern if there is one that matches just them."""
    paths = [os.fspath(run) for run in runs.values() if is_path(run)]
    if len(paths) < len(runs):
        return "RUN..."
    parts = zip(*(Path(path).parts for path in paths), strict=False)
    shared = [names[0] if len(set(names)) == 1 else None for names in parts]
    pattern, typed = (
        os.path.join(*(quote(name) if name else "*" for name in shared))
        for quote in (escape, shlex.quote)
    )
    if len(paths) > 2 and {*map(Path, glob(pattern))} == {*map(Path, paths)}:
        return typed
    return shlex.join(paths)


def estimate_runs(
    grades: Mapping[Pair, int], runs: Runs, measures: Iterable[str], *, level: int = 1
) -> Scores:
    """Estimates on every sampled topic. One that a run lacks scores 0."""
    estimator = Estimator(grades, level)
    estimators = estimator.measures([measures] if isinstance(measures, str) else measures)
    if not (named := name_runs(runs)):
        raise InputError("Name at least one run.")
    ranks, retrieved, tops = [], [], Tops(estimator.topics, TOP)
    for name, run in named.items():
        rankings = read_rankings(run)
        if rankings.keys().isdisjoint(estimator.topics):
            raise InputError(
                f"No topic is in both the sample ({some(estimator.topics)}) and {name} "
                f"({some(rankings)}). Ids must match exactly."
            )
        tops.add_rankings(rankings)
        places = {t: {d: n for n, d in enumerate(rankings.get(t, ()), 1)} for t in estimator.topics}
        ranks.append(np.array([places[p.topic].get(p.document, np.inf) for p in estimator.pairs]))
        retrieved.append([min(len(places[topic]), TOP) for topic in estimator.topics])
    return Scores(
        list(named),
        estimator.topics,
        {PREFIX + row: np.array([*map(estimate, ranks)]) for row, estimate in estimators.items()},
        np.array(retrieved),
        np.array([estimator.sampled(row, TOP) for row in ranks]),
        basis=Basis(tops=tops, judged=_by_topic(grades)),
    )


def _by_topic(grades: Mapping[Pair, int]) -> dict[str, dict[str, int]]:
    qrels: dict[str, dict[str, int]] = {}
    for pair, grade in grades.items():
        qrels.setdefault(pair.topic, {})[pair.document] = grade
    return qrels
