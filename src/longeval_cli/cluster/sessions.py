"""Session rules. A session's searches lie anywhere, so each rule needs a shuffle of its own."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as f

from longeval_cli.cluster.searches import as_linked
from longeval_cli.cluster.spark import Tables, mapped
from longeval_cli.config.filters import Rule
from longeval_cli.selection.classifiers.base import Classifier, RowClassifier
from longeval_cli.selection.classifiers.behaviour import SearchBurstClassifier
from longeval_cli.selection.classifiers.rows import merge_sessions, session_events
from longeval_cli.selection.rules import matches
from longeval_cli.store.verdicts import VERDICTS
from longeval_cli.support.times import SECOND

_SPANS = pa.schema([("id", pa.string()), ("started_at", pa.int64()), ("ended_at", pa.int64())])


def matching_sessions(searches: DataFrame, rule: Rule, classifier: Classifier) -> DataFrame:
    """session_id, once for each session whose verdict matches the rule."""
    if isinstance(classifier, SearchBurstClassifier):
        verdicts = _bursts(searches, classifier)
    else:
        assert isinstance(classifier, RowClassifier)
        verdicts = _by_row(searches, classifier)

    def matching(tables: Tables) -> Tables:
        for table in tables:
            yield pa.table({"session_id": table["subject"].filter(matches(rule, table))})

    return mapped(verdicts, matching, pa.schema([("session_id", pa.string())]))


def _by_row(searches: DataFrame, classifier: RowClassifier) -> DataFrame:
    def spans(tables: Tables) -> Tables:
        return (merge_sessions([session_events(as_linked(table)[0])]) for table in tables)

    def judged(tables: Tables) -> Tables:
        return (verdicts for table in tables for verdicts in classifier.judge(table))

    ends = f.min("started_at").alias("started_at"), f.max("ended_at").alias("ended_at")
    return mapped(mapped(searches, spans, _SPANS).groupBy("id").agg(*ends), judged, VERDICTS)


def _bursts(searches: DataFrame, classifier: SearchBurstClassifier) -> DataFrame:
    times = searches.where("session_id <> ''").select("session_id", "time")
    ordered = times.repartition("session_id").sortWithinPartitions("session_id", "time")
    peaks = mapped(ordered, partial(_peaks, classifier), VERDICTS)
    return peaks.groupBy("subject").agg(
        f.max("label").alias("label"), f.max("value").alias("value")
    )


def _peaks(classifier: SearchBurstClassifier, tables: Tables) -> Tables:
    """A session is judged piece by piece. Pieces overlap by one window, so no burst is cut."""
    window = round(classifier.within_seconds * SECOND)
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= 2 * len(held[0]):  # or a dense burst would be judged too often
            yield classifier.judge(piece := pa.concat_tables(held))
            same = pc.equal(piece["session_id"], piece["session_id"][-1])
            recent = pc.greater_equal(piece["time"], piece["time"][-1].as_py() - window)
            held = [piece.filter(pc.and_(same, recent))]
    if held:
        yield classifier.judge(pa.concat_tables(held))
