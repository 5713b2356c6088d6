"""The privacy gate on labels: enough users clicked on the query, and were shown the pair."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from longeval_cli.labels.scores import IDS, Scores
from longeval_cli.selection.summary import Summary
from longeval_cli.support.columns import Flags, Lookup, numbers
from longeval_cli.support.progress import notice

_CLICKED, _SHOWN = "clicked_by_enough", "shown_to_enough"


def gate_columns(summary: Summary) -> dict[str, Flags]:
    """For a scores file: a flag for each row of the summary's pairs."""
    query = numbers(summary.counts.pairs["query"])
    return {_CLICKED: summary.clicked_by_enough[query], _SHOWN: summary.shown_to_enough}


def gated(scores: Scores, summary: Summary) -> Scores:
    """With the summary's gate, if the file lacks it. All its pairs are in the summary."""
    if scores.has(_CLICKED) and scores.has(_SHOWN):
        return scores
    pairs, table = summary.counts.pairs, scores.table
    query_ids = summary.queries["query_id"].take(pairs["query"])
    shown = Lookup(pc.binary_join_element_wise(query_ids, pairs["doc_id"], " "))
    row = shown.find(pc.binary_join_element_wise(*table.select(IDS).columns, " "))
    for name, flags in gate_columns(summary).items():
        table = table.drop_columns([name] * scores.has(name)).append_column(name, [flags[row]])
    return replace(scores, table=table)


def passes_gate(scores: Scores) -> tuple[Flags, Flags]:
    """For each row: whether enough users clicked on its query, and whether enough were shown it."""
    if scores.has(_CLICKED) and scores.has(_SHOWN):
        return scores.flags(_CLICKED), scores.flags(_SHOWN)
    least = (scores.selection or {}).get("privacy", {}).get("min_users", 1)
    if least <= 1 or not (scores.has("clicks") and scores.has("query_sessions")):
        everything = np.ones(scores.table.num_rows, bool)
        return everything, everything
    notice(
        f"{scores.path} does not say how many users are behind its clicks, so each search counts "
        f"as a user for `min_users` ({least}). Run `longeval-cli train` again before you publish."
    )
    clicks = np.bincount(scores.query, scores.column("clicks"))
    return clicks[scores.query] >= least, scores.column("query_sessions") >= least
