"""Every measure, in the order in which trec_eval prints them.

R is a topic's number of relevant documents.
"""

from collections.abc import Callable, Iterator
from operator import methodcaller

import numpy as np

from longeval_cli.evaluation.measures import binary, graded
from longeval_cli.evaluation.measures.measure import (
    PERSISTENCE,
    Measure,
    Values,
    geometric_mean,
    levels,
    mean,
    pairs,
    persistence,
    ranks,
    reals,
    total,
)

DEFAULT_GROUPS = {
    "qrels": "official",
    "qrels_jg": "qrels_jg",
    "prefs": "prefs",
    "qrels_prefs": "prefs",
}
PREFERENCE_FORMATS = ("prefs", "qrels_prefs")

_CUTOFFS = "5,10,15,20,30,100,200,500,1000"
_TENTHS = ",".join(str(tenth / 10) for tenth in range(11))
_FIFTHS = ",".join(str(fifth / 5) for fifth in range(1, 11))


def _preference(
    name: str, explanation: str, *call: str, aggregate: Callable[[Values], float] = mean
) -> Measure:
    """`call` is a method of `Preferences` and its argument: that code loads only when needed."""
    function = methodcaller(*call)
    return Measure(
        f"prefs_{name}", explanation, function, aggregate=aggregate, formats=PREFERENCE_FORMATS
    )


def _preferences() -> Iterator[Measure]:
    for name, which, *call in (
        ("poss", "that the judgments imply", "possible", "all"),
        ("ful", "fulfilled", "fulfilled", "all"),
        ("ful_ret", "fulfilled with both documents retrieved", "fulfilled", "retrieved"),
    ):
        explanation = f"The number of preferences {which}."
        yield _preference(f"num_prefs_{name}", explanation, *call, aggregate=total)
    for suffix, scope, note in (
        ("", "all", ". A preference between two documents that are not retrieved fails."),
        ("_ret", "retrieved", ", where both documents are retrieved."),
        ("_imp", "implied", ", where either document is retrieved."),
    ):
        for name, how, method in (
            ("simp", "", "share"),
            ("pair", " per pair", "share_by_pair"),
            ("avgjg", " per group", "share_by_group"),
        ):
            explanation = f"The share of preferences fulfilled{how}{note}"
            yield _preference(f"{name}{suffix}", explanation, method, scope)
        if scope != "implied":
            explanation = f"prefs_avgjg{suffix} with as many non-relevant documents as relevant."
            yield _preference(f"avgjg_Rnonrel{suffix}", explanation, "balanced_share", scope)


_DECLARED = (
    Measure(
        "runid",
        "The tag on the last row of the run.",
        None,
        per_topic=False,
        formats=tuple(DEFAULT_GROUPS),
    ),
    Measure(
        "num_q",
        "The number of topics scored.",
        lambda outcome: np.ones(outcome.topic_count, np.intp),
        aggregate=total,
        per_topic=False,
        formats=tuple(DEFAULT_GROUPS),
    ),
    Measure(
        "num_ret",
        "The number of documents retrieved.",
        lambda rankings: rankings.lengths,
        aggregate=total,
    ),
    Measure(
        "num_rel",
        "The number of relevant documents, R.",
        lambda rankings: rankings.relevant.copy(),  # which later runs share
        aggregate=total,
    ),
    Measure(
        "num_rel_ret",
        "The number of relevant documents retrieved.",
        lambda rankings: rankings.hits.counts,
        aggregate=total,
    ),
    Measure(
        "map",
        "Average precision. It is the sum of the precision at each relevant document retrieved, "
        "over the number of relevant documents.",
        binary.average_precision,
    ),
    Measure(
        "gm_map",
        "The geometric mean of average precision. It stresses the worst topics; a value below "
        "0.00001 counts as that.",
        binary.average_precision,
        aggregate=geometric_mean,
        per_topic=False,
    ),
    Measure("Rprec", "Precision at the number of relevant documents.", binary.r_precision),
    Measure(
        "bpref",
        "How often relevant documents precede judged non-relevant ones. Unjudged documents play no"
        " part.",
        binary.bpref,
    ),
    Measure(
        "recip_rank",
        "One over the first relevant document's rank. It is 0 if none is retrieved.",
        binary.reciprocal_rank,
    ),
    Measure(
        "recip_rank_cut",
        "Reciprocal rank at cutoffs. It is 0 if the top k hold nothing relevant.",
        binary.reciprocal_rank,
        ranks,
        "10",
    ),
    Measure(
        "iprec_at_recall",
        "Interpolated precision at levels of recall. It is the best precision once that share of "
        "the relevant documents, rounded to a whole number, is retrieved.",
        binary.interpolated_precision,
        levels,
        _TENTHS,
    ),
    Measure(
        "P",
        "Precision at cutoffs. It is the relevant documents in the top k, over k, even if fewer "
        "were retrieved.",
        binary.precision,
        ranks,
        _CUTOFFS,
    ),
    Measure(
        "relstring",
        "The grades of the top documents, as text. '>' is a grade above 9, '.' a negative one, and"
        " '-' a document that the qrels lack.",
        binary.grade_string,
        reals,
        "10",
        summary=False,
    ),
    Measure(
        "recall",
        "Recall at cutoffs. It is the share of the relevant documents that are in the top k.",
        binary.recall,
        ranks,
        _CUTOFFS,
    ),
    Measure(
        "infAP",
        "Average precision inferred from a sampled pool. A negative grade marks a document that "
        "was pooled but not judged.",
        binary.inferred_average_precision,
    ),
    Measure(
        "gm_bpref",
        "The geometric mean of bpref. A value below 0.00001 counts as that.",
        binary.bpref,
        aggregate=geometric_mean,
        per_topic=False,
    ),
    Measure(
        "Rprec_mult",
        "Precision at multiples of the number of relevant documents. For the multiple x of R "
        "documents, the rank is x R + 0.9, rounded down.",
        binary.precision_at_multiple,
        levels,
        _FIFTHS,
    ),
    Measure(
        "utility",
        "A weighted sum of right and wrong decisions. The four weights are for relevant and other "
        "documents retrieved, then relevant and other documents not retrieved (which needs -N).",
        binary.utility,
        reals,
        "1,-1,0,0",
    ),
    Measure(
        "11pt_avg",
        "The mean interpolated precision over levels of recall.",
        binary.mean_interpolated_precision,
        reals,
        _TENTHS,
    ),
    Measure(
        "binG",
        "G for binary relevance. Each relevant document retrieved is worth 1 / log2(2 + other "
        "documents above it), and the mean is over all relevant ones.",
        binary.binary_g,
    ),
    Measure(
        "G",
        "Gain, discounted by how far the ranking lags the ideal one. Each gain is divided by "
        "log2(2 + that lag), and the sum by the total ideal gain.",
        graded.g,
        pairs,
    ),
    Measure(
        "dcg",
        "Discounted cumulative gain. It is the sum of gain / log2(rank + 1); a gain is the grade, "
        "unless given as grade=gain.",
        graded.dcg,
        pairs,
    ),
    Measure(
        "ideal_dcg", "The DCG of the best ranking of all judged documents.", graded.ideal_dcg, pairs
    ),
    Measure(
        "ndcg",
        "Normalised discounted cumulative gain. It is the sum of gain / log2(rank + 1), over that "
        "of the best ranking; a gain is the grade, unless given as grade=gain.",
        graded.ndcg,
        pairs,
    ),
    Measure(
        "ndcg_rel",
        "The mean nDCG at each document of positive gain. One that is not retrieved gets the nDCG "
        "of the whole ranking.",
        graded.ndcg_at_relevant,
        pairs,
    ),
    Measure(
        "Rndcg",
        "The mean nDCG at the ranks where the ideal gain drops. The end of the ranking counts too,"
        " if it is two or more past the last of them.",
        graded.ndcg_at_levels,
        pairs,
    ),
    Measure(
        "ndcg_cut",
        "nDCG at cutoffs. The ranking and the ideal one are both cut at k, and gains are grades "
        "unless global gains are given.",
        graded.ndcg_cut,
        ranks,
        _CUTOFFS,
    ),
    Measure(
        "ndcg_p",
        "nDCG with its original discount. That is 1 at the first rank, and log2(rank) after it.",
        graded.original_ndcg,
        pairs,
    ),
    Measure(
        "map_cut",
        "Average precision at cutoffs. The divisor is the number of relevant documents, even if "
        "that exceeds k.",
        binary.average_precision,
        ranks,
        _CUTOFFS,
    ),
    Measure(
        "relative_P",
        "Precision at cutoffs, over the best that is possible there.",
        binary.relative_precision,
        ranks,
        _CUTOFFS,
    ),
    Measure(
        "success", "Whether a relevant document is in the top k.", binary.success, ranks, "1,5,10"
    ),
    Measure("set_P", "The precision of all that was retrieved.", binary.set_precision),
    Measure(
        "set_relative_P",
        "set_P, over the best that so many documents could reach.",
        binary.set_relative_precision,
    ),
    Measure("set_recall", "The recall of all that was retrieved.", binary.set_recall),
    Measure("set_map", "The product of set_P and set_recall.", binary.set_average_precision),
    Measure(
        "set_F",
        "The F measure of all that was retrieved. For precision P and recall C it is (x + 1) P C /"
        " (x P + C), so the parameter x is beta squared.",
        binary.f_measure,
        reals,
        "1",
    ),
    Measure(
        "num_nonrel_judged_ret",
        "The number of judged non-relevant documents retrieved.",
        binary.judged_nonrelevant,
        aggregate=total,
    ),
    *_preferences(),
    Measure(
        "map_avgjg",
        "Average precision, averaged over judgment groups.",
        binary.over_groups(binary.average_precision),
        formats=("qrels_jg",),
    ),
    Measure(
        "P_avgjg",
        "Precision at cutoffs, averaged over judgment groups.",
        binary.over_groups(binary.precision),
        ranks,
        _CUTOFFS,
        formats=("qrels_jg",),
    ),
    Measure(
        "Rprec_mult_avgjg",
        "Rprec_mult, averaged over judgment groups.",
        binary.over_groups(binary.precision_at_multiple),
        levels,
        _FIFTHS,
        formats=("qrels_jg",),
    ),
    Measure(
        "yaap",
        "Average precision as smoothed log odds. For R relevant documents whose precisions add up "
        "to S, it is ln((1 + S) / (1 + R - S)).",
        binary.log_odds_precision,
        status="experimental",
    ),
    Measure(
        "rbp",
        "Rank-biased precision. It is (1 - p) times the sum of gain * p^(rank - 1), with each "
        "topic's gains scaled to lie between 0 and 1.",
        graded.rank_biased_precision,
        persistence,
        f"p={PERSISTENCE}",
    ),
    Measure(
        "rbp_resid",
        "How much rbp could rise if all were judged. It counts the ranks past the end too, but is "
        "0 if every retrieved document is judged.",
        graded.rank_biased_residual,
        persistence,
        f"p={PERSISTENCE}",
    ),
    Measure("unj", "The share of the top k that is not judged.", binary.unjudged, ranks, "5,10,20"),
)
MEASURES = {measure.name: measure for measure in _DECLARED}


def _from(first: str, last: str) -> tuple[str, ...]:
    names = tuple(MEASURES)
    return tuple(
        name
        for name in names[names.index(first) : names.index(last) + 1]
        if name not in ("recip_rank_cut", "dcg", "ideal_dcg", "ndcg_p")
    )


GROUPS = {
    "official": _from("runid", "P"),
    "all_trec": (*_from("runid", "num_nonrel_judged_ret"), *_from("rbp", "unj")),
    "set": (*_from("runid", "num_rel_ret"), "utility", *_from("set_P", "set_F")),
    "prefs": ("runid", "num_q", *_from("prefs_num_prefs_poss", "prefs_avgjg")),
    "all_prefs": ("runid", "num_q", *_from("prefs_num_prefs_poss", "prefs_avgjg_imp")),
    "qrels_jg": ("runid", "num_q", *_from("map_avgjg", "Rprec_mult_avgjg")),
}
ALIASES = {"ap": "map", "mrr": "recip_rank", "rr": "recip_rank", "precision": "P"}
