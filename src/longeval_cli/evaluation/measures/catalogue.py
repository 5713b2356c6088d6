"""Every measure, in the order in which trec_eval prints them."""

import numpy as np

from longeval_cli.evaluation.measures import binary, graded
from longeval_cli.evaluation.measures.measure import Measure, geometric_mean, total
from longeval_cli.evaluation.measures.parameters import levels, pairs, ranks, reals

_CUTOFFS = "5,10,15,20,30,100,200,500,1000"
_TENTHS = ",".join(str(tenth / 10) for tenth in range(11))

_DECLARED = (
    Measure("runid", "The tag on the last row of the run.", None, per_topic=False),
    Measure(
        "num_q",
        "Topics scored.",
        lambda rankings: np.ones_like(rankings.lengths),
        aggregate=total,
        per_topic=False,
    ),
    Measure("num_ret", "Documents retrieved.", lambda rankings: rankings.lengths, aggregate=total),
    Measure("num_rel", "Relevant documents.", lambda rankings: rankings.relevant, aggregate=total),
    Measure(
        "num_rel_ret",
        "Relevant documents retrieved.",
        lambda rankings: rankings.hits.counts,
        aggregate=total,
    ),
    Measure("map", "Average precision.", binary.average_precision),
    Measure(
        "gm_map",
        "The geometric mean of average precision, which stresses the worst topics.",
        binary.average_precision,
        aggregate=geometric_mean,
        per_topic=False,
    ),
    Measure("Rprec", "Precision at the number of relevant documents.", binary.r_precision),
    Measure(
        "bpref", "How often relevant documents precede judged non-relevant ones.", binary.bpref
    ),
    Measure("recip_rank", "One over the first relevant document's rank.", binary.reciprocal_rank),
    Measure("recip_rank_cut", "Reciprocal rank at cutoffs.", binary.reciprocal_rank, ranks, "10"),
    Measure(
        "iprec_at_recall",
        "Interpolated precision at levels of recall.",
        binary.interpolated_precision,
        levels,
        _TENTHS,
    ),
    Measure("P", "Precision at cutoffs.", binary.precision, ranks, _CUTOFFS),
    Measure("recall", "Recall at cutoffs.", binary.recall, ranks, _CUTOFFS),
    Measure("ndcg", "Normalised discounted cumulative gain; takes grade=gain.", graded.ndcg, pairs),
    Measure("ndcg_cut", "nDCG at cutoffs, with grades as gains.", graded.ndcg_cut, ranks, _CUTOFFS),
    Measure("map_cut", "Average precision at cutoffs.", binary.average_precision, ranks, _CUTOFFS),
    Measure(
        "set_F", "F of all that was retrieved; takes beta squared.", binary.f_measure, reals, "1"
    ),
)
MEASURES = {measure.name: measure for measure in _DECLARED}

GROUPS = {
    "official": (
        *("runid", "num_q", "num_ret", "num_rel", "num_rel_ret", "map", "gm_map"),
        *("Rprec", "bpref", "recip_rank", "iprec_at_recall", "P"),
    ),
}
ALIASES = {"ap": "map", "mrr": "recip_rank", "rr": "recip_rank", "precision": "P"}
