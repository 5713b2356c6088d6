"""The position-based model: a click needs an examined rank and an attractive document."""

from longeval_cli.labels.mixture import Evidence, fit_mixture
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.labels.models.browsing import Browsing
from longeval_cli.labels.models.examination import estimate_examination
from longeval_cli.progress import notice
from longeval_cli.selection.counts import Counts


def fit_pbm(counts: Counts) -> Fit:
    """Attraction, corrected for position and shrunk where there is little evidence.

    P(click) = examination(rank) * attraction(pair). The examination curve comes first, since
    fitting it jointly with a prior on attraction overestimates it. A score is the posterior mean
    attraction under a mixture of three levels, so it is above 0 even without a click.
    """
    showings = Showings.of(counts)
    examination = estimate_examination(showings)
    examinations = showings.per_pair(showings.impressions * examination.curve[showings.rank - 1])
    evidence = showings.totals() | {"examinations": examinations}
    mixture = fit_mixture(Evidence(**evidence))
    if not mixture.distinct:
        notice("The log is too small to grade. Export its labels with --discretizer any-click.")
    parameters = {
        "examination": examination.describe(),
        "levels": mixture.levels.tolist(),
        "shares": mixture.shares.tolist(),
        "gradable": mixture.distinct,
    }
    score = mixture.attraction()
    return Fit(score, evidence, parameters, Browsing(score, examination.curve))
