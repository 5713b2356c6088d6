"""The measures, and the rows that a request like `official` or `ndcg@10` stands for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter

from longeval_cli.evaluation.failures import ParameterError
from longeval_cli.evaluation.measures import formulas, measure
from longeval_cli.evaluation.measures.measure import Measure, Row, levels, pairs, ranks, total
from longeval_cli.evaluation.trec.layouts import QRELS_FORMATS
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.terminal import notice

_PREFERENCES = ("prefs", "qrels_prefs")
_CUTOFFS = "5,10,15,20,30,100,200,500,1000"
_TENTHS = ",".join(str(tenth / 10) for tenth in range(11))
_FIFTHS = ",".join(str(fifth / 5) for fifth in range(1, 11))
_RECIPROCAL_CUT = "Reciprocal rank at cutoffs. It is 0 if the top k hold nothing relevant."
_MAP_CUT = "Average precision at cutoffs. The divisor is all relevant documents, even beyond k."
_GEOMETRIC = "The geometric mean of {}. It stresses the worst topics, down to 0.00001."

_count = partial(Measure, aggregate=total)
_of_run = partial(_count, function=None, per_topic=False, formats=tuple(QRELS_FORMATS))
_geometric = partial(Measure, aggregate=measure.geometric_mean, per_topic=False)


def _over_groups(plain: Measure) -> Measure:
    assert plain.function
    name, about = f"{plain.name}_avgjg", f"{plain.name}, averaged over judgment groups."
    averaged = partial(formulas.over_groups, plain.function)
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


_DECLARED = (  # in the order in which trec_eval prints them
    _of_run("runid", about="The tag on the last row of the run."),
    _of_run("num_q", about="The number of topics scored."),
    _count("num_ret", attrgetter("lengths"), about="The number of documents retrieved."),
    _count("num_rel", attrgetter("relevant"), about="The number of relevant documents, R."),
    _count("num_rel_ret", attrgetter("hits.counts"), about="How many relevant ones are retrieved."),
    Measure("map", formulas.average_precision),
    _geometric("gm_map", formulas.average_precision, about=_GEOMETRIC.format("map")),
    Measure("Rprec", formulas.precision_at_multiple, about="Precision at the rank num_rel."),
    Measure("bpref", formulas.bpref),
    Measure("recip_rank", formulas.reciprocal_rank),
    Measure("recip_rank_cut", formulas.reciprocal_rank, ranks, "10", _RECIPROCAL_CUT),
    Measure("iprec_at_recall", formulas.interpolated_precision, levels, _TENTHS),
    Measure("P", formulas.precision, ranks, _CUTOFFS),
    Measure("relstring", formulas.grade_string, measure.reals, "10", summary=False),
    Measure("recall", formulas.recall, ranks, _CUTOFFS),
    Measure("infAP", formulas.inferred_average_precision),
    _geometric("gm_bpref", formulas.bpref, about=_GEOMETRIC.format("bpref")),
    Measure("Rprec_mult", formulas.precision_at_multiple, levels, _FIFTHS),
    Measure("utility", formulas.utility, measure.reals, "1,-1,0,0"),
    Measure("11pt_avg", formulas.mean_interpolated_precision, measure.reals, _TENTHS),
    Measure("binG", formulas.binary_g),
    Measure("G", formulas.g, pairs),
    Measure("dcg", formulas.dcg, pairs),
    Measure("ideal_dcg", formulas.ideal_dcg, pairs),
    Measure("ndcg", formulas.ndcg, pairs),
    Measure("ndcg_rel", formulas.ndcg_at_relevant, pairs),
    Measure("Rndcg", formulas.ndcg_at_levels, pairs),
    Measure("ndcg_cut", formulas.ndcg_cut, ranks, _CUTOFFS),
    Measure("ndcg_p", formulas.original_ndcg, pairs),
    Measure("map_cut", formulas.average_precision, ranks, _CUTOFFS, _MAP_CUT),
    Measure("relative_P", formulas.relative_precision, ranks, _CUTOFFS),
    Measure("success", formulas.success, ranks, "1,5,10"),
    Measure("set_P", formulas.set_precision),
    Measure("set_relative_P", formulas.set_relative_precision),
    Measure("set_recall", formulas.recall, about="The recall of all that was retrieved."),
    Measure("set_map", formulas.set_average_precision),
    Measure("set_F", formulas.f_measure, measure.reals, "1"),
    _count("num_nonrel_judged_ret", formulas.judged_nonrelevant),
    *_preferences(),
    _over_groups(Measure("map", formulas.average_precision)),
    _over_groups(Measure("P", formulas.precision, ranks, _CUTOFFS)),
    _over_groups(Measure("Rprec_mult", formulas.precision_at_multiple, levels, _FIFTHS)),
    Measure("yaap", formulas.log_odds_precision, status="experimental"),
    Measure("rbp", formulas.rank_biased_precision, measure.persistence, "p=0.9"),
    Measure("rbp_resid", formulas.rank_biased_residual, measure.persistence, "p=0.9"),
    Measure("unj", formulas.unjudged, ranks, "5,10,20"),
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
_ALIASES = {"ap": "map", "mrr": "recip_rank", "rr": "recip_rank", "precision": "P"}
_NAMES = {name.lower(): name for name in (*MEASURES, *GROUPS)} | _ALIASES
_KINDS = {each.name: each.kind for each in _DECLARED if each.kind}
_ROW_EACH = (ranks, levels)  # the kinds that make a row of each parameter


def choose(requests: Iterable[str]) -> tuple[Row, ...]:
    """The rows in trec_eval's order. Parameters add up, and replace a measure's defaults."""
    given: dict[str, list[str]] = {}
    for request in requests:
        name, text = _parse(request)
        for member in GROUPS.get(name, (name,)):
            given.setdefault(member, [])
        if text and name in _KINDS:
            given[name].append(text)
        elif text:
            notice(f"{name} takes no parameters, so {shorten(request)} is read as {name}.")
    if not given:
        raise InputError("Name at least one measure.")
    chosen = (each for each in _DECLARED if each.name in given)
    return tuple(row for each in chosen for row in _rows(each, given[each.name]))


def measure_named(name: str) -> Measure:
    """The measure that a name, in any case, an alias or a row's name stands for."""
    found, _ = _parse(name)
    if found in GROUPS:
        raise InputError(f"{found} is a group. Name one of: {', '.join(GROUPS[found])}.")
    return MEASURES[found]


def _parse(request: str) -> tuple[str, str]:
    """The name of a measure or group, and the parameters as typed."""
    head, dot, text = request.partition(".")
    if head.lower() in _NAMES and (text or not dot):
        return _NAMES[head.lower()], text
    # As papers write it (`ndcg@10`), or as a row is named (`P_5`).
    if match := re.fullmatch(r"(\w+?)([@_])((?:[-.0-9]|p=).*)", request):
        head, mark, text = match.groups()
        name = _NAMES.get(head.lower(), "")
        cutoff = mark == "@" or text.isdigit()
        if cutoff and f"{name}_cut" in MEASURES:
            return f"{name}_cut", text
        if name in _KINDS and (mark == "_" or _KINDS[name] in _ROW_EACH):
            return name, text
    raise InputError(f"There is no measure {shorten(request)}. {one_of(head, MEASURES | GROUPS)}")


def _rows(chosen: Measure, lists: list[str]) -> list[Row]:
    if chosen.kind is None:
        return [Row(chosen.name, chosen)]
    try:
        rows = chosen.kind(lists or [chosen.defaults])
    except ValueError as error:
        given = f"the parameters {shorten(' and '.join(lists))} of {chosen.name}"
        raise ParameterError(f"Cannot use {given}: {error}.") from error
    bare = not lists and chosen.kind not in _ROW_EACH
    return [
        Row(chosen.name if bare else f"{chosen.name}_{suffix}", chosen, arguments)
        for suffix, arguments in rows.items()
    ]
