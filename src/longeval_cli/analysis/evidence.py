"""Scoring runs on all that is known: qrels, click labels, a sample, judgments and model grades."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from glob import escape, glob
from pathlib import Path

import numpy as np

from longeval_cli.analysis.choices import Choices, Extras
from longeval_cli.analysis.run_scores import (
    Order,
    RunScores,
    depth_of,
    estimable,
    ranks_among,
    score_runs,
)
from longeval_cli.evaluation import read_qrels
from longeval_cli.evaluation.trec.layouts import QRELS
from longeval_cli.evaluation.trec.loader import Source, is_path, read
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.judging.design import Estimator
from longeval_cli.judging.judgments import (
    identity,
    is_model_labelled,
    known_judgments,
    lists_only_relevant,
    read_judgments,
    read_model_grades,
    source_name,
)
from longeval_cli.judging.pool import TOP, Marks, Named
from longeval_cli.judging.sheet import is_sheet, read_grades
from longeval_cli.snapshot.manifest import CLICK_LABELS, JUDGMENTS, LABELS, MODEL_GRADES
from longeval_cli.snapshot.reader import Snapshot, is_snapshot, open_snapshot
from longeval_cli.support.errors import InputError, some
from longeval_cli.support.terminal import notice

PREFIX = "est_"  # in the name, so that every format of a table says what its figures are
_SAMPLED = ("map", "P.10", "ndcg_cut.10")
_FIRST_BUDGET = 5, 1000  # pairs a query, and at most in all
_LONGEST_TEXT = 2000


def score_labels(labels: Source, runs: Named, chosen: Choices) -> RunScores:
    """`labels` are a snapshot's folder, qrels, or a filled sheet."""
    path = Path(name := source_name(labels))
    if is_model_labelled(labels):
        raise InputError(
            f"{name} is model-labelled, which makes it evidence, and no qrels. "
            f"Run: compare SNAPSHOT RUN... --model-grades {shlex.quote(name)}"
        )
    if is_sheet(labels):
        return _score_sheet(name, runs, chosen)
    if is_path(labels) and path.is_dir():
        snapshot, qrels = open_snapshot(path, chosen.withheld), None
    elif is_path(labels) and path.is_file() and is_snapshot(home := path.resolve().parent):
        snapshot, qrels = open_snapshot(path.parent if is_snapshot(path.parent) else home), path
    else:
        return _score_qrels(labels, name, runs, chosen)
    found = score_snapshots({snapshot: runs}, chosen.requests, chosen.level, chosen.evidence, qrels)
    return found[snapshot.name]


def _score_sheet(name: str, runs: Named, chosen: Choices) -> RunScores:
    """A pool is as good as qrels, and a sample gives estimates."""
    grades, qrels = read_grades(Path(name)), dict[str, dict[str, int]]()
    for pair, grade in grades.items():
        qrels.setdefault(pair.topic, {})[pair.document] = grade
    if all(pair.probability == 1 for pair in grades):
        return _score_qrels(qrels, name, runs, chosen)
    if chosen.evidence["judgments"] or chosen.evidence["model_grades"]:
        raise InputError(
            f"{name} is a sample, which stands alone here. To combine it with other evidence: "
            f"compare SNAPSHOT RUN... --judgments {shlex.quote(name)}"
        )
    plain = score_runs(qrels, runs, chosen.requests if chosen.named else _SAMPLED, chosen.level)
    scores = weighted(plain, Estimator(grades, chosen.level))
    notice(
        f"These are estimates from a sample of {len(grades):,} pairs. They hold for the runs that "
        "it was drawn from. AP and nDCG share an error of scale, which the intervals omit."
    )
    return scores


def weighted(plain: RunScores, estimator: Estimator) -> RunScores:
    """Estimates in place of the scores that a sample's grades give as qrels."""
    assert plain.holes
    estimators = {PREFIX + name: estimator.measure(row) for name, row in plain.holes.rows.items()}
    keys = read({t: dict(sorted(each.items())) for t, each in plain.qrels.items()}, QRELS).keys
    found = (ranks_among(keys, run.top(plain.topics, run.depth)) for run, _ in plain.holes.runs)
    ranks = [np.where(each > 0, each, np.inf) for each in found]
    values = {name: np.array([*map(each, ranks)]) for name, each in estimators.items()}
    return replace(plain, values=values, holes=None, grades=plain.qrels)


def score_snapshots(
    runs: Mapping[Snapshot, Named],
    measures: Collection[str],
    level: int,
    evidence: Extras,
    qrels: Path | None = None,
    on_read: Callable[[Snapshot, str, Table, Order], None] | None = None,
) -> dict[str, RunScores]:
    """Each snapshot's runs on its qrels, with estimates from what it releases and `evidence`."""
    if qrels and qrels.with_name(LABELS).is_file():  # withheld, and so is the rest beside them
        runs = {open_snapshot(each.folder, qrels.parent): named for each, named in runs.items()}
    known, scored = known_judgments(given := evidence.get("judgments", []), list(runs)), {}
    queries = {key: text for snapshot in runs for key, text in snapshot.queries.items()}
    models = [_model_grades(source, queries) for source in evidence.get("model_grades", ())]
    for snapshot, named in runs.items():
        found, seeing = known[snapshot], on_read and partial(on_read, snapshot)
        scores = score_runs(qrels or snapshot.qrels_path, named, measures, level, snapshot, seeing)
        scored[snapshot.name], scores.grades = scores, found.grades
        scores.clicks = not snapshot.is_judged
        listing = not scores.clicks and lists_only_relevant(scores.qrels)
        if _is_complete(scores, snapshot.name, listing and not found.grades, evidence):
            continue
        _plan_next_round(scores, named, found.used, found.seen)
        if scores.clicks or given or models:
            apart = snapshot.has_judgments and not listing
            own = snapshot.model_grades if snapshot.has_qrels else {}
            graded = [own, *models] if own and own not in models else models
            labels = snapshot.click_labels if apart else scores.qrels
            _estimate(scores, level, labels, found.grades, graded, listing)
    return scored


def _score_qrels(qrels: Source, name: str, runs: Named, chosen: Choices) -> RunScores:
    """Outside a snapshot, qrels are taken for judgments, unless they are known to be labels."""
    scores, evidence = score_runs(qrels, runs, chosen.requests, chosen.level), chosen.evidence
    judged, graded = evidence["judgments"], evidence["model_grades"]
    withheld = is_path(qrels) and Path(qrels).with_name(LABELS).is_file()
    clicks = scores.qrels.graded_by == "clicks" or withheld
    listing = not clicks and lists_only_relevant(scores.qrels)
    if listing:  # `sample` is told of them as judgments, so they may come here as such too
        judged = [each for each in judged if identity(each) != identity(qrels)]
    if _is_complete(scores, name, listing and not judged, evidence):
        return scores
    scores.clicks = clicks
    _plan_next_round(scores, runs, [*([] if clicks else [name]), *map(source_name, judged)], {})
    if not (clicks or judged or graded):
        return scores
    labels: Marks = scores.qrels
    if not (clicks or listing):
        labels, judged = {}, [scores.qrels, *judged]
    if withheld and (beside := Path(name).with_name(JUDGMENTS)).is_file():
        labels, judged = read_qrels(beside.with_name(CLICK_LABELS)), [beside, *judged]
    if withheld and (beside := Path(name).with_name(MODEL_GRADES)).is_file():
        graded = [beside, *graded]
    judgments = read_judgments(judged).grades
    if listing and judgments.keys().isdisjoint(scores.topics):
        raise InputError(f"The judgments grade no query of {name}. Fill them in, or drop them.")
    models = [_model_grades(source, dict.fromkeys(scores.topics, "")) for source in graded]
    _estimate(scores, chosen.level, labels, judgments, models, listing)
    return scores


def _is_complete(scores: RunScores, name: str, only_relevant: bool, evidence: Extras) -> bool:
    """Drop the holes if they count as zero, as they do while only relevant documents are known."""
    if only_relevant and evidence.get("model_grades"):
        raise InputError(
            f"{name} lists only relevant documents, so it counts as complete, and a model's grades "
            "cannot be weighed. Have a sample judged, and add it with --judgments."
        )
    if only_relevant or evidence.get("holes") == "zero":
        scores.holes = None
    return scores.holes is None


def _model_grades(source: Source, queries: Mapping[str, str]) -> Marks:
    found = read_model_grades(source, queries if any(queries.values()) else None)
    if found.keys().isdisjoint(queries):
        raise InputError(
            f"{source_name(source)} grades none of the queries: it has {some(found)}, and "
            f"the qrels have {some(queries)}. Ids must match exactly."
        )
    return found


def _estimate(
    scores: RunScores, level: int, labels: Marks, judged: Marks, models: list[Marks], certain: bool
) -> None:
    """Put an estimate after each measure that can have one. See `estimates.Evidence`."""
    from longeval_cli.judging import estimates  # loads scipy and Arrow

    assert scores.holes
    rows, snapshot = scores.holes.rows, scores.snapshot
    depths = {wanted: depth_of(row) for row in rows.values() if (wanted := estimable(row))}
    judged = scores.grades = {topic: judged[topic] for topic in scores.topics if judged.get(topic)}
    pools = {depth: scores.tops.pool(depth, labels, judged) for depth in {*depths.values()}}
    queries, texts = snapshot.queries if snapshot else {}, {}
    if snapshot and pools and (packed := snapshot.facts.documents):
        for name, document in snapshot.lookup(pools[max(pools)].documents).items():
            fields = (t for t in map(document.get, packed.text_fields) if isinstance(t, str))
            texts[name] = " ".join(fields)[:_LONGEST_TEXT]
    language = snapshot.facts.language if snapshot else "english"
    evidence = estimates.Evidence(labels, judged, models, queries, texts, certain, language)
    results: estimates.Estimates = {}
    for depth, pool in pools.items():
        chosen = [wanted for wanted in depths if depths[wanted] == depth]
        results |= estimates.estimate(pool, evidence, chosen, level)
    plain, scores.values = scores.values, {}
    for measure, row in rows.items():
        scores.values[measure] = plain[measure]
        if wanted := estimable(row):
            name = scores.estimates[measure] = f"{PREFIX}{wanted[0]}_{wanted[1]}"
            scores.values[name], draws = results[wanted]
            if draws is not None:
                scores.draws[name] = draws
    scores.judgments = sum(map(len, judged.values())) if results else 0
    scores.unestimated = tuple(measure for measure in rows if measure not in scores.estimates)


def _plan_next_round(
    scores: RunScores, runs: Named, judgments: Sequence[str], seen: Mapping[str, set[str]]
) -> None:
    """Give `scores` the arguments of the `sample` command that would settle what is open."""
    assert scores.holes
    options: list[object] = [part for name in judgments for part in ("--judgments", name)]
    depth, output = scores.tops.depth, f"round-{len(judgments) + 1}"
    if not any(len(scores.holes.within(run, depth)[0]) for run in range(len(runs))):
        depth = scores.holes.depth
    if snapshot := scores.snapshot:
        left = sum(d not in seen.get(topic, ()) for topic, d in scores.tops.pool(TOP).pairs())
        budget = min(_FIRST_BUDGET[0] * len(scores.topics), _FIRST_BUDGET[1])
        size = ("--budget", budget) if budget < left else ("--pool-depth", depth)
        page = f"{snapshot.name}-{output}.html"
        options = ["--snapshot", snapshot.folder, *options, *size, "--output", page]
    else:
        options += ["--pool-depth", depth, "--output", f"{output}.tsv"]
    scores.runs, scores.next_round = _as_typed(runs), list(map(str, options))


def _as_typed(runs: Named) -> str:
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
    fits = len(paths) > 2 and {*map(Path, glob(pattern))} == {*map(Path, paths)}
    return typed if fits else shlex.join(paths)
