"""The functions of the commands that join a stage with a later one, which it cannot import.

The other stages load on use, so that `eval` and `validate` start without Arrow or SQLAlchemy.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from longeval_cli.evaluation import Evaluator, Result, validation
from longeval_cli.evaluation.trec.loader import Source, Sources

if TYPE_CHECKING:
    from longeval_cli.config.filters import AnyFilter
    from longeval_cli.labels.qrels import LabelSettings
    from longeval_cli.labels.scores import AnyScores
    from longeval_cli.snapshot.export import ExportedSnapshot, SnapshotSettings
    from longeval_cli.snapshot.reader import Snapshot
    from longeval_cli.store.database import Database

T = TypeVar("T")


def own_qrels(qrels: T) -> T | str:
    """A snapshot's folder stands for its qrels."""
    if not (isinstance(qrels, str | Path) and os.path.isdir(qrels)):
        return qrels
    from longeval_cli.snapshot.reader import qrels_in

    return qrels_in(str(qrels))


def evaluate(
    qrels: Source, run: Source, measures: Iterable[str] | None = None, **settings: Any
) -> Result:
    """Score one run. `qrels` may be a snapshot's folder; all else is as for `Evaluator`."""
    return Evaluator(own_qrels(qrels), measures, **settings).evaluate(run)


def validate(
    qrels: Source | None = None,
    run: Source | None = None,
    *,
    snapshot: "Snapshot | Path | str | None" = None,
    **settings: Any,
) -> validation.Report:
    """Check qrels, a run or both. What is wrong with them is a finding, not an exception.

    The run must keep to the ids of `snapshot`, or to `queries` and `documents`. The other settings
    are `require_query_coverage`, `require_judged`, `strict_ranks`, `allow_float_grades` and
    `expected_task`, as for the command, and `limit`, the most findings to list of a code and file.
    """
    return next(validate_each(qrels, [run], snapshot=snapshot, **settings))


def validate_each(
    qrels: Source | None, runs: Iterable[Source | None], **settings: Any
) -> Iterator[validation.Report]:
    """`validate` for each run. The snapshot is read once."""
    qrels = own_qrels(qrels)
    if (snapshot := settings.pop("snapshot", None)) is not None:
        from longeval_cli.snapshot.reader import folder_of, read_document_ids, read_queries

        folder = folder_of(snapshot)
        settings["queries"] = read_queries(folder)
        settings["documents"] = read_document_ids(folder)
    return (validation.validate(qrels, run, **settings) for run in runs)


def export_snapshot(
    db: "Database",
    snapshot_filter: "AnyFilter",
    root: Path | str,
    scores: "AnyScores",
    labels: "LabelSettings | None" = None,
    settings: "SnapshotSettings | None" = None,
    *,
    judgments: Sources | None = None,
    model_grades: Source | None = None,
) -> "ExportedSnapshot":
    """Write `root/<snapshot>`, whole or not at all. Equal inputs give equal bytes.

    `judgments` and `model_grades` may be files too, and replace those of `settings`.
    """
    from longeval_cli.config.filters import as_filter
    from longeval_cli.judging.judgments import read_judgments, read_model_grades
    from longeval_cli.snapshot import export

    snapshot_filter, settings = as_filter(snapshot_filter), settings or export.SnapshotSettings()
    if judgments is not None:
        judged = read_judgments(judgments, snapshot_filter.named())
        settings = replace(settings, judgments=judged.grades)
    if model_grades is not None:
        settings = replace(settings, model_grades=read_model_grades(model_grades))
    return export.export_snapshot(db, snapshot_filter, root, scores, labels, settings)
