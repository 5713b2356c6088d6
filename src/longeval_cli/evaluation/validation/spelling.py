"""Guessing why two lists of ids that should match do not."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from longeval_cli.support.errors import shorten

Group = tuple[Sequence[str], Sequence[str]]  # the unmatched ids of the run, and of the other side

SAMPLE = 2000  # ids of one side that are worth taking apart
_LONGEST_AFFIX = 40
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "letter case": str.casefold,
    "their quotes": lambda name: name.strip("\"'"),
    "their Unicode form": lambda name: unicodedata.normalize("NFKC", name),
}


def explain(groups: Iterable[Group], other: str, partly: Iterable[Group] = ()) -> str | None:
    """The most common way in which the run's ids differ from those of `other`, if there is one.

    `partly` holds what is left where some ids do match. There, a shared stem is no evidence.
    """
    votes: Counter[str] = Counter()
    examples: dict[str, tuple[str, str]] = {}
    likenesses = chain(
        *(_likenesses(ours, theirs, other) for ours, theirs in groups if ours and theirs),
        *(_respellings(ours, theirs) for ours, theirs in partly),
    )
    for cause, mine, its in likenesses:
        votes[cause] += 1
        examples.setdefault(cause, (mine, its))
    if not votes:
        return None
    cause = votes.most_common(1)[0][0]
    mine, its = map(shorten, examples[cause])
    return f"{cause}: {mine} in the run, {its} in the {other}. Ids must match exactly."


def _likenesses(
    ours: Sequence[str], theirs: Sequence[str], other: str
) -> Iterator[tuple[str, str, str]]:
    for affix, longer, shorter in _affixes(ours, theirs):
        yield f"seem to have {affix} only in the run", longer, shorter
    for affix, longer, shorter in _affixes(theirs, ours):
        yield f"seem to have {affix} only in the {other}", shorter, longer
    yield from _respellings(ours, theirs)
    (mine, rests), (its, their_rests) = _stems(ours[:SAMPLE]), _stems(theirs[:SAMPLE])
    if mine and its and mine.casefold() != its.casefold():
        for rest in sorted(rests & their_rests):
            yield "seem to have different prefixes", mine + rest, its + rest


def _respellings(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    for way, plain in _SPELLINGS.items():
        known = {plain(name): name for name in theirs}
        for name in ours[:SAMPLE]:
            if its := known.get(plain(name)):
                yield f"seem to differ in {way}", name, its


def _affixes(longer: Sequence[str], shorter: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Digits are no affix, except for leading zeros: 12 is not 2 with a prefix."""
    known = set(shorter)
    for name in longer[:SAMPLE]:
        for cut in range(1, min(len(name), _LONGEST_AFFIX + 1)):
            prefix, rest, stem, suffix = name[:cut], name[cut:], name[:-cut], name[-cut:]
            if rest in known and not prefix.rstrip("0")[-1:].isdigit():
                yield f"the prefix {shorten(prefix)}", name, rest
            if stem in known and not suffix[0].isdigit():
                yield f"the suffix {shorten(suffix)}", name, stem


def _stems(names: Sequence[str]) -> tuple[str, set[str]]:
    """What all the names start with, short of any final digits, and what follows it."""
    low, high = min(names, default=""), max(names, default="")
    length = next((n for n, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), len(low))
    prefix = low[:length].rstrip("0123456789")
    return prefix, {name[len(prefix) :] for name in names}
