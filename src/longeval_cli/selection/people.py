"""What people typed, and what they did with the results that they clicked: the plan's Python."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from longeval_cli.config.filters import Strong
from longeval_cli.selection.counts import CELLS, SIGNALS, UNKNOWN_RANK, VOLUME, Counts, count_all
from longeval_cli.store.bulk import to_table
from longeval_cli.support.columns import numbers
from longeval_cli.support.query_ids import merged_form

FORMS = pa.schema({"spelling": pa.string(), "level": pa.int32(), "text": pa.string()})

_OPERATORS = ("AND", "OR", "NOT")
_PAIRS = pa.schema({"query": pa.int32(), "doc_id": pa.string()})


def forms(merge: Sequence[str], spellings: pa.Table) -> pa.Table:
    """As typed; the normal form with its operators, which change the meaning; the normal form.

    Then merged in one more way at a time, so that words lose their order last.
    """
    rows = []
    for typed in spellings["spelling"].to_pylist():
        words = unicodedata.normalize("NFKC", typed).split()
        boolean = " ".join(word if word in _OPERATORS else word.casefold() for word in words)
        merged = (merged_form(typed, merge[: n + 1]) for n in range(len(merge)))
        rows += [(typed, *f) for f in enumerate((typed, boolean, boolean.casefold(), *merged))]
    return to_table(rows, FORMS)


def with_signals(counts: Counts, clicked: pa.Table, strong: Strong) -> Counts:
    """From the plan's `clicked_pairs`. A pair that nobody clicked has 0 in each new column."""
    pairs, order = counts.pairs, [(key, "ascending") for key in _PAIRS.names]
    joined = pairs.join(clicked, _PAIRS.names).sort_by(order)
    for signal, names in SIGNALS.items():
        for name in names if getattr(strong, signal) else ():
            pairs = pairs.append_column(name, joined[name].fill_null(0).cast(pa.int32()))
    return replace(counts, pairs=pairs)


def without_rankings(clicked: pa.Table, volume: pa.Table, enough: int) -> Counts:
    """All that is known to have been shown is what was clicked, to those who clicked it."""
    size, users = len(clicked), np.minimum(numbers(clicked["visitors"]), enough).astype(np.int32)
    place = (np.full(size, UNKNOWN_RANK), np.zeros(size, int), np.zeros(size, bool))
    cells = pa.table([np.arange(size), *place, clicked["clicks"], clicked["clicks"]], schema=CELLS)
    pairs = clicked.select(_PAIRS.names).cast(_PAIRS).append_column("users", [users])
    return Counts(pairs, cells, count_all(()).sample, volume.cast(VOLUME))
