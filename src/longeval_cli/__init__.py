"""Turn search logs into information-retrieval test collections that change over time.

The public names load on first use, so that `eval` starts without SQLAlchemy or Arrow.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_PUBLIC = {
    "support.errors": "LongevalError",
    "config.filters": "Filter load_filter",
    "store.database": "open_database",
    "store.results": "stored_runs stored_scores",
    "logs.records": "Search Interaction Rejection query_id BaseLogParser",
    "logs.reader": "load_parser",
    "logs.importer": "import_logs",
    "selection.summaries": "summarize",
    "selection.classifiers.base": "Classification RowClassifier AggregateClassifier Scope "
    "QueryView SessionView ResultView InteractionView "
    "DocumentView",
    "selection.classifiers.text": "IsBooleanClassifier WordCountClassifier "
    "AbstractLengthClassifier IntentClassifier intent_of "
    "RecencyClassifier recency_of",
    "selection.classifiers.behaviour": "ClicksClassifier ClickDelayClassifier "
    "SearchBurstClassifier TrendingClassifier",
    "selection.classifiers.manual": "ManualLabelsClassifier",
    "selection.classifiers.registry": "load_classifiers",
    "labels": "QueryDocIdMap loaders_from_db loaders_from_file write_clax_scores",
    "selection.aggregation": "aggregate",
    "selection.inspection": "sql",
    "labels.trainer": "train train_from_export",
    "labels.scores": "load_model",
    "labels.qrels": "LabelSettings",
    "documents.source": "BaseDocumentSource DocumentRecord DocumentSourceError",
    "documents.registry": "load_source",
    "selection.review_sheet": "export_queries",
    "labels.click_export": "export_clicks",
    "snapshot.export": "export_snapshot",
    "snapshot.reader": "Snapshot open_snapshot open_release",
    "snapshot.topics": "Topic TopicGenerator TopicEvidence",
    "snapshot.datasets": "as_ir_dataset",
    "snapshot.converters.conversion": "convert import_collection",
    "snapshot.verification": "verify",
    "retrieval.baselines": "retrieve",
    "retrieval.live": "retrieve_engine",
    "evaluation": "Evaluator evaluate",
    "evaluation.validation": "validate",
    "judging.sample": "sample sample_qrels",
    "judging.judges": "judge",
    "analysis.agreement": "agreement",
    "analysis.diff": "diff",
    "analysis.comparison": "compare",
    "analysis.groups": "compare_by compare_release_by",
    "analysis.persistence": "compare_release",
    "analysis.significance": "Significance",
    "analysis.leaderboard": "leaderboard",
    "analysis.report.leaderboard": "format_leaderboard write_leaderboard",
    "analysis.tables": "format_comparison",
    "pipeline.setup": "init",
    "pipeline.builder": "build",
    "pipeline.publications": "publish revise",
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
