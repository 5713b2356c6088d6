"""The document click-through rate."""

from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.selection.counts import Counts


def fit_dctr(counts: Counts) -> Fit:
    """Clicks over impressions, with no regard to position."""
    totals = Showings.of(counts).totals()
    return Fit(totals["clicks"] / totals["query_sessions"], totals)
