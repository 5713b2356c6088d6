"""The position-based model: a click needs an examined rank and an attractive document."""

from collections.abc import Sequence
from dataclasses import replace

from longeval_cli.labels import shrinkage  # as a module, since it imports this package
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.labels.models.browsing import Browsing
from longeval_cli.labels.models.examination import estimate_examination, supplied_examination
from longeval_cli.selection.counts import Counts


def fit_pbm(counts: Counts, known: Sequence[float] = ()) -> Fit:
    """Attraction, corrected for position and shrunk where there is little evidence.

    P(click) = examination(rank) * attraction(pair). The examination curve is `known`, or comes
    first, since fitting it jointly with a prior on attraction overestimates it. A score is the
    posterior mean attraction, so it is above 0 even without a click.
    """
    showings = Showings.of(counts)
    examination = supplied_examination(showings, known) if known else estimate_examination(showings)
    examinations = showings.per_pair(showings.impressions * examination.curve[showings.rank - 1])
    fit = shrinkage.shrink(counts, showings.totals(), examinations)
    parameters = {"examination": examination.describe(), **fit.parameters}
    return replace(fit, parameters=parameters, browsing=Browsing(fit.score, examination.curve))
