"""The models whose users read from the top: cm, dcm, sdbn and dbn."""

from dataclasses import replace

import numpy as np

from longeval_cli.labels import shrinkage  # as a module, since it imports this package
from longeval_cli.labels.models.base import Fit, Showings
from longeval_cli.labels.models.browsing import Browsing
from longeval_cli.labels.models.chain import Chain, fit_chain
from longeval_cli.labels.models.sessions import Sessions
from longeval_cli.selection.counts import Counts
from longeval_cli.support.columns import Floats, Ints, numbers
from longeval_cli.support.files import Json
from longeval_cli.support.progress import notice

_LEAST_EXAMINED = 1e-4  # share of a pair's impressions


def fit_cm(counts: Counts) -> Fit:
    """The cascade model: users read down to their first click, and leave.

    The model cannot explain a later click. Each counts with as many examinations as a first
    click of that pair needs, so it stays in the evidence and does not raise the score.
    """
    pair, rank, previous, _, impressions, clicks = map(numbers, counts.cells.columns)
    read = previous == 0
    seen, first = np.bincount(pair, impressions * read), np.bincount(pair, clicks * read)
    rate = (first + (first.sum() + 1) / (seen.sum() + 1)) / (seen + 1)
    shown, later = np.bincount(pair, impressions), np.bincount(pair, clicks * ~read)
    by_rank = np.maximum(np.bincount(rank, impressions)[1:], 1)
    curve = np.bincount(rank, impressions * read)[1:] / by_rank
    fit = _scored(counts, Showings.of(counts).totals(), (seen + later / rate) / shown, curve, {})
    return replace(fit, browsing=Browsing(fit.score, after_click=np.zeros(1)))


def fit_dcm(counts: Counts) -> Fit:
    """The dependent click model: a cascade that may go on after a click, depending on its rank."""
    fit, chain = _fit(counts, by_rank=True, tiring=False)
    return replace(fit, browsing=Browsing(fit.score, after_click=1 - chain.stop))


def fit_sdbn(counts: Counts) -> Fit:
    """The simplified dbn: users read on until a clicked document satisfies them."""
    fit, chain = _fit(counts, by_rank=False, tiring=False)
    return replace(fit, browsing=Browsing(fit.score, satisfaction=chain.stop))


def fit_dbn(counts: Counts) -> Fit:
    """The dynamic Bayesian network: users read on until they are satisfied, or give up."""
    fit, chain = _fit(counts, by_rank=False, tiring=True)
    onward = chain.perseverance
    if not chain.estimated:
        notice(
            "The log is too small or too static to tell how soon users give up. "
            f"They are assumed to read on with a chance of {onward:.2f}."
        )
    source = "estimated" if chain.estimated else "assumed"
    return replace(
        fit,
        parameters=fit.parameters | {"perseverance": {"value": onward, "source": source}},
        browsing=Browsing(
            fit.score, satisfaction=chain.stop, after_click=np.full(1, onward), after_skip=onward
        ),
    )


def _fit(counts: Counts, *, by_rank: bool, tiring: bool) -> tuple[Fit, Chain]:
    """The sample gives the share of a pair's impressions that were read; the rest is the log's."""
    totals = Showings.of(counts).totals()
    chain = fit_chain(Sessions.of(counts), totals["mean_rank"], by_rank=by_rank, tiring=tiring)
    stopping = {"stop_after_click": chain.mean_stop}
    return _scored(counts, totals, chain.examined, chain.curve, stopping), chain


def _scored(
    counts: Counts, totals: dict[str, Ints], share: Floats, curve: Floats, parameters: Json
) -> Fit:
    examinations = totals["query_sessions"] * np.clip(share, _LEAST_EXAMINED, 1)
    fit = shrinkage.shrink(counts, totals, examinations)
    examination = {"curve": curve.tolist(), "source": "implied"}
    return replace(fit, parameters={"examination": examination, **parameters, **fit.parameters})
