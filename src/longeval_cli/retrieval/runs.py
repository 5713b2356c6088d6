"""Writing rankings as a TREC run."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longeval_cli.indexing.search import Ranking
from longeval_cli.support.columns import places_within, text_bytes

_BATCH_LINES = 50_000


def write_run(stream: BinaryIO, rankings: Iterable[tuple[str, Ranking]], tag: str) -> list[str]:
    """Write `query Q0 document rank score tag` lines, and return the queries without any."""
    unanswered = []
    batch: dict[str, Ranking] = {}
    lines = 0
    for query_id, ranking in rankings:
        if not len(ranking.scores):
            unanswered.append(query_id)
            continue
        batch[query_id] = ranking
        lines += len(ranking.scores)
        if lines >= _BATCH_LINES:
            stream.write(_lines(batch, tag))
            batch, lines = {}, 0
    if batch:
        stream.write(_lines(batch, tag))
    return unanswered


def _lines(batch: dict[str, Ranking], tag: str) -> memoryview:
    text = pa.large_string()
    sizes = np.array([len(ranking.scores) for ranking in batch.values()])
    starts = pa.array([f"{query_id} Q0" for query_id in batch], text)
    scores = np.concatenate([ranking.scores for ranking in batch.values()])
    lines = pc.binary_join_element_wise(
        starts.take(np.repeat(np.arange(len(sizes)), sizes)),
        pa.concat_arrays([ranking.ids for ranking in batch.values()]),
        pa.array(places_within(sizes) + 1).cast(text),
        pa.array(scores).cast(text),  # the fewest digits that read back as the same number
        pa.scalar(f"{tag}\n", text),
        pa.scalar(" ", text),
    )
    return text_bytes(lines)[0].data
