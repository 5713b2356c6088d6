"""Every measure, in the order in which trec_eval prints them. Its function explains it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from longeval_cli.evaluation.measures import binary, graded
from longeval_cli.evaluation.measures.measure import (
    PERSISTENCE,
    Measure,
    Values,
    geometric_mean,
    levels,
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
_RECIPROCAL_CUT = "Reciprocal rank at cutoffs. It is 0 if the top k hold nothing relevant."
_MAP_CUT = "Average precision at cutoffs. The divisor is all relevant documents, even beyond k."


def _geometric(name: str, function: Callable[..., Values]) -> Measure:
    about = f"The geometric mean of {name}. It stresses the worst topics; the floor is 0.00001."
    return Measure(f"gm_{name}", function, about=about, aggregate=geometric_mean, per_topic=False)


def _over_groups(name: str, function: Callable[..., Values], *parameters: Any) -> Measure:
    averaged, about = (
        partial(binary.over_groups, function),
        f"{name}, averaged over judgment groups.",
    )
    return Measure(f"{name}_avgjg", averaged, *parameters, about=about, formats=("qrels_jg",))


def _preferences() -> Iterator[Measure]:
    """`Comparer` computes them all together, and loads only when it is needed."""
    about = {
        "num_prefs_poss": "The number of preferences that the judgments imply.",
        "num_prefs_ful": "The number of preferences fulfilled.",
        "num_prefs_ful_ret": "The number of preferences fulfilled with both documents retrieved.",
    }
    for scope, note in (
        ("", ". A preference between two documents that are not retrieved fails."),
        ("_ret", ", where both documents are retrieved."),
        ("_imp", ", where either document is retrieved."),
    ):
        for name, how in (("simp", ""), ("pair", " per pair"), ("avgjg", " per group")):
            about[name + scope] = f"The share of preferences fulfilled{how}{note}"
        if scope != "_imp":
            balanced = f"prefs_avgjg{scope} with as many non-relevant documents as relevant."
            about[f"avgjg_Rnonrel{scope}"] = balanced
    for name, text in about.items():
        measure = Measure(f"prefs_{name}", itemgetter(name), about=text, formats=PREFERENCE_FORMATS)
        yield replace(measure, aggregate=total) if name.startswith("num") else measure


_count = partial(Measure, aggregate=total)
_of_run = partial(_count, function=None, per_topic=False, formats=tuple(DEFAULT_GROUPS))
_DECLARED = (
    _of_run("runid", about="The tag on the last row of the run."),
    _of_run("num_q", about="The number of topics scored."),
    _count("num_ret", attrgetter("lengths"), about="The number of documents retrieved."),
    _count("num_rel", binary.relevant),
    _count(
        "num_rel_ret", attrgetter("hits.counts"), about="The number of relevant ones retrieved."
    ),
    Measure("map", binary.average_precision),
    _geometric("map", binary.average_precision),
    Measure("Rprec", binary.r_precision),
    Measure("bpref", binary.bpref),
    Measure("recip_rank", binary.reciprocal_rank),
    Measure("recip_rank_cut", binary.reciprocal_rank, ranks, "10", _RECIPROCAL_CUT),
    Measure("iprec_at_recall", binary.interpolated_precision, levels, _TENTHS),
    Measure("P", binary.precision, ranks, _CUTOFFS),
    Measure("relstring", binary.grade_string, reals, "10", summary=False),
    Measure("recall", binary.recall, ranks, _CUTOFFS),
    Measure("infAP", binary.inferred_average_precision),
    _geometric("bpref", binary.bpref),
    Measure("Rprec_mult", binary.precision_at_multiple, levels, _FIFTHS),
    Measure("utility", binary.utility, reals, "1,-1,0,0"),
    Measure("11pt_avg", binary.mean_interpolated_precision, reals, _TENTHS),
    Measure("binG", binary.binary_g),
    Measure("G", graded.g, pairs),
    Measure("dcg", graded.dcg, pairs),
    Measure("ideal_dcg", graded.ideal_dcg, pairs),
    Measure("ndcg", graded.ndcg, pairs),
    Measure("ndcg_rel", graded.ndcg_at_relevant, pairs),
    Measure("Rndcg", graded.ndcg_at_levels, pairs),
    Measure("ndcg_cut", graded.ndcg_cut, ranks, _CUTOFFS),
    Measure("ndcg_p", graded.original_ndcg, pairs),
    Measure("map_cut", binary.average_precision, ranks, _CUTOFFS, _MAP_CUT),
    Measure("relative_P", binary.relative_precision, ranks, _CUTOFFS),
    Measure("success", binary.success, ranks, "1,5,10"),
    Measure("set_P", binary.set_precision),
    Measure("set_relative_P", binary.set_relative_precision),
    Measure("set_recall", binary.set_recall),
    Measure("set_map", binary.set_average_precision),
    Measure("set_F", binary.f_measure, reals, "1"),
    _count("num_nonrel_judged_ret", binary.judged_nonrelevant),
    *_preferences(),
    _over_groups("map", binary.average_precision),
    _over_groups("P", binary.precision, ranks, _CUTOFFS),
    _over_groups("Rprec_mult", binary.precision_at_multiple, levels, _FIFTHS),
    Measure("yaap", binary.log_odds_precision, status="experimental"),
    Measure("rbp", graded.rank_biased_precision, persistence, f"p={PERSISTENCE}"),
    Measure("rbp_resid", graded.rank_biased_residual, persistence, f"p={PERSISTENCE}"),
    Measure("unj", binary.unjudged, ranks, "5,10,20"),
)
MEASURES = {measure.name: measure for measure in _DECLARED}


def _from(first: str, last: str) -> tuple[str, ...]:
    names = [n for n in MEASURES if n not in ("recip_rank_cut", "dcg", "ideal_dcg", "ndcg_p")]
    return tuple(names[names.index(first) : names.index(last) + 1])


GROUPS = {
    "official": _from("runid", "P"),
    "all_trec": (*_from("runid", "num_nonrel_judged_ret"), *_from("rbp", "unj")),
    "set": (*_from("runid", "num_rel_ret"), "utility", *_from("set_P", "set_F")),
    "prefs": ("runid", "num_q", *_from("prefs_num_prefs_poss", "prefs_avgjg")),
    "all_prefs": ("runid", "num_q", *_from("prefs_num_prefs_poss", "prefs_avgjg_imp")),
    "qrels_jg": ("runid", "num_q", *_from("map_avgjg", "Rprec_mult_avgjg")),
}
ALIASES = {"ap": "map", "mrr": "recip_rank", "rr": "recip_rank", "precision": "P"}
