"""From what a user asks for, such as `official`, `P.5,10` or `ndcg@10`, to the rows to compute."""

import re
from collections.abc import Iterable

from longeval_cli.evaluation.errors import ParameterError
from longeval_cli.evaluation.measures.catalogue import ALIASES, GROUPS, MEASURES
from longeval_cli.evaluation.measures.measure import Measure, Row, levels, ranks
from longeval_cli.support.errors import InputError, one_of, shorten
from longeval_cli.support.terminal import notice

_NAMES = {name.lower(): name for name in (*MEASURES, *GROUPS)} | ALIASES
_KINDS = {name: measure.kind for name, measure in MEASURES.items() if measure.kind}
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
    return tuple(
        row for name in MEASURES if name in given for row in _rows(MEASURES[name], given[name])
    )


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
    raise InputError(
        f"There is no measure {shorten(request)}. {one_of(head, [*MEASURES, *GROUPS])}"
    )


def _rows(measure: Measure, lists: list[str]) -> list[Row]:
    if measure.kind is None:
        return [Row(measure.name, measure)]
    try:
        rows = measure.kind(lists or [measure.defaults])
    except ValueError as error:
        raise ParameterError(
            f"Cannot use the parameters {shorten(' and '.join(lists))} of {measure.name}: {error}."
        ) from error
    bare = not lists and measure.kind not in _ROW_EACH
    return [
        Row(measure.name if bare else f"{measure.name}_{suffix}", measure, arguments)
        for suffix, arguments in rows.items()
    ]
