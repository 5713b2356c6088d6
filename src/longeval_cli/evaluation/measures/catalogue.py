"""Every measure, in the order in which trec_eval prints them. Its function explains it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter

from longeval_cli.evaluation.measures import binary, graded, measure
from longeval_cli.evaluation.measures.measure import Measure, levels, pairs, ranks, reals, total
from longeval_cli.evaluation.trec.layouts import QRELS_FORMATS

_PREFERENCES = ("prefs", "qrels_prefs")
_CUTOFFS = "5,10,15,20,30,100,200,500,1000"
_TENTHS = ",".join(str(tenth / 10) for tenth in range(11))
_FIFTHS = ",".join(str(fifth / 5) for fifth in range(1, 11))
_RECIPROCAL_CUT = "Reciprocal rank at cutoffs. It is 0 if the top k hold nothing relevant."
_MAP_CUT = "Average precision at cutoffs. The divisor is all relevant documents, even beyond k."
_GEOMETRIC = "The geometric mean of map or bpref. It stresses the worst topics, down to 0.00001."

_count = partial(Measure, aggregate=total)
_of_run = partial(_count, function=None, per_topic=False, formats=tuple(QRELS_FORMATS))
_geometric = partial(Measure, about=_GEOMETRIC, aggregate=measure.geometric_mean, per_topic=False)


def _over_groups(plain: Measure) -> Measure:
    name, about = f"{plain.name}_avgjg", f"{plain.name}, averaged over judgment groups."
    averaged = partial(binary.over_groups, plain.function)
    return replace(plain, name=name, function=averaged, about=about, formats=("qrels_jg",))


def _preferences() -> Iterator[Measure]:
    """`Comparer` computes them all together."""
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
        declare = _count if name.startswith("num") else Measure
        yield declare(f"prefs_{name}", itemgetter(name), about=text, formats=_PREFERENCES)


_DECLARED = (
    _of_run("runid", about="The tag on the last row of the run."),
    _of_run("num_q", about="The number of topics scored."),
    _count("num_ret", attrgetter("lengths"), about="The number of documents retrieved."),
    _count("num_rel", attrgetter("relevant"), about="The number of relevant documents, R."),
    _count("num_rel_ret", attrgetter("hits.counts"), about="How many relevant ones are retrieved."),
    Measure("map", binary.average_precision),
    _geometric("gm_map", binary.average_precision),
    Measure("Rprec", binary.r_precision),
    Measure("bpref", binary.bpref),
    Measure("recip_rank", binary.reciprocal_rank),
    Measure("recip_rank_cut", binary.reciprocal_rank, ranks, "10", _RECIPROCAL_CUT),
    Measure("iprec_at_recall", binary.interpolated_precision, levels, _TENTHS),
    Measure("P", binary.precision, ranks, _CUTOFFS),
    Measure("relstring", binary.grade_string, reals, "10", summary=False),
    Measure("recall", binary.recall, ranks, _CUTOFFS),
    Measure("infAP", binary.inferred_average_precision),
    _geometric("gm_bpref", binary.bpref),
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
    _over_groups(Measure("map", binary.average_precision)),
    _over_groups(Measure("P", binary.precision, ranks, _CUTOFFS)),
    _over_groups(Measure("Rprec_mult", binary.precision_at_multiple, levels, _FIFTHS)),
    Measure("yaap", binary.log_odds_precision, status="experimental"),
    Measure("rbp", graded.rank_biased_precision, measure.persistence, f"p={measure.PERSISTENCE}"),
    Measure(
        "rbp_resid", graded.rank_biased_residual, measure.persistence, f"p={measure.PERSISTENCE}"
    ),
    Measure("unj", binary.unjudged, ranks, "5,10,20"),
)
MEASURES = {each.name: each for each in _DECLARED}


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
