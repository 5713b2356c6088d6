"""Runs and qrels as plain dicts, read with the evaluator's checks."""

import numpy as np

from longeval_cli.evaluation.ordering import ranks_of
from longeval_cli.evaluation.trec.layouts import QRELS, RUN
from longeval_cli.evaluation.trec.reading import Source, read


def read_qrels(path: Source) -> dict[str, dict[str, int]]:
    """The grade of each judged document, by topic. Topics are in byte order."""
    qrels = read(path, QRELS)
    grades: list[dict[str, int]] = [{} for _ in qrels.topics.names]
    documents = qrels.documents.texts(np.arange(len(qrels)))
    rows = zip(qrels.topics.codes.tolist(), documents, qrels.values.tolist(), strict=True)
    for topic, document, grade in rows:
        grades[topic][document] = int(grade)
    return dict(zip(qrels.topics.names, grades, strict=True))


def read_rankings(path: Source) -> dict[str, list[str]]:
    """Each topic's documents by falling score, ties by falling id. Topics are in byte order."""
    run = read(path, RUN)
    order = np.lexsort((ranks_of(run, np.arange(len(run))), run.topics.codes))
    rankings = np.split(order, np.cumsum(np.bincount(run.topics.codes))[:-1])
    return dict(zip(run.topics.names, map(run.documents.texts, rankings), strict=True))
