"""From clicks and expected examinations to scores: the step that the click models share."""

import numpy as np

from longeval_cli.columns import Floats
from longeval_cli.labels.mixture import Evidence, fit_mixture
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.progress import notice
from longeval_cli.selection.counts import Counts

_LEAST_EXAMINATION = 1e-6  # per showing: a cascade model may hold that nobody got this far


def shrink(counts: Counts, examinations: Floats) -> Fit:
    """Each pair's posterior mean attraction, with its evidence and a 90% interval.

    `examinations` is the number of times that each pair is expected to have been looked at.
    """
    totals = Showings.of(counts).totals()
    shown = totals["query_sessions"]
    evidence = totals | {"examinations": np.clip(examinations, _LEAST_EXAMINATION * shown, shown)}
    mixture = fit_mixture(Evidence(**evidence))
    if not mixture.distinct:
        notice("The log is too small to grade. Export its labels with --discretizer any-click.")
    parameters = {
        "levels": mixture.levels.tolist(),
        "shares": mixture.shares.tolist(),
        "gradable": mixture.distinct,
    }
    low, high = mixture.interval()
    return Fit(mixture.attraction(), evidence | {"score_low": low, "score_high": high}, parameters)
