"""trec_eval's order: by falling score, and within a tie by falling document id."""

import numpy as np

from longeval_cli.evaluation.arrays import Ints, changes, spans
from longeval_cli.evaluation.trec.table import Table


def ranks_of(run: Table, rows: Ints, *, rising_ids: bool = False) -> Ints:
    """The rank, from 1, of each of `rows` in its topic. Only their own ties are resolved.

    `rising_ids` breaks ties the other way, as the preference measures do.
    """
    topics, scores = run.topics.codes, run.values
    order, places = _order(run), rows
    if order is not None:
        places, topics, scores = _places_in(order, rows), topics[order], scores[order]
    new_topic = changes(topics)
    topic_starts = np.flatnonzero(new_topic)
    topic_start = topic_starts[np.searchsorted(topic_starts, places, "right") - 1]

    edges = np.flatnonzero(np.append(new_topic | changes(scores), True))
    ties = np.searchsorted(edges, places, "right") - 1
    ranks: Ints = edges[ties] - topic_start + 1
    tied = np.flatnonzero(edges[ties + 1] - edges[ties] > 1)
    ties, tie_of = np.unique(ties[tied], return_inverse=True)
    sizes = edges[ties + 1] - edges[ties]
    members = spans(edges[ties], sizes)
    ascending = run.documents.ranks(
        members if order is None else order[members], np.repeat(ties, sizes)
    )
    last = np.cumsum(sizes) - 1
    after = last[tie_of] - ascending[np.searchsorted(members, places[tied])]
    ranks[tied] += sizes[tie_of] - 1 - after if rising_ids else after
    return ranks


def top_rows(run: Table, depth: int) -> tuple[Ints, Ints]:
    """The rows ranked down to `depth`, and their ranks."""
    topics, scores = run.topics.codes, run.values
    order = _order(run)
    ordered = topics if order is None else topics[order]
    starts = np.flatnonzero(changes(ordered))
    lasts = np.minimum(starts + depth, np.append(starts[1:], len(run))) - 1
    lowest = np.zeros(len(run.topics.names))
    lowest[ordered[starts]] = scores[lasts if order is None else order[lasts]]
    rows = np.flatnonzero(scores >= lowest[topics])
    ranks = ranks_of(run.take(rows), np.arange(len(rows)))
    return rows[ranks <= depth], ranks[ranks <= depth]


def _order(run: Table) -> Ints | None:
    """None if each topic's rows stand together already, by falling score."""
    new_topic, rising = changes(run.topics.codes), run.values[1:] > run.values[:-1]
    if np.count_nonzero(new_topic) > len(run.topics.names) or (rising & ~new_topic[1:]).any():
        return _by_topic_and_score(run)
    return None


def _by_topic_and_score(run: Table) -> Ints:
    order = np.argsort(run.values)[::-1]
    # numpy sorts integers of up to 16 bits by radix, which is several times faster.
    topics = run.topics.codes.astype(np.min_scalar_type(len(run.topics.names)))
    return order[np.argsort(topics[order], kind="stable")]


def _places_in(order: Ints, rows: Ints) -> Ints:
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places[rows]
