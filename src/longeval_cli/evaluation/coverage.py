"""The checks of a run's ids against the qrels, and against a snapshot, with likely causes."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress
from os.path import commonprefix
from string import digits

import numpy as np

from longeval_cli.evaluation.findings import Report
from longeval_cli.evaluation.rankings import Matcher
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.support.arrays import Ints
from longeval_cli.support.errors import shorten, some

Group = tuple[Sequence[str], Sequence[str]]  # the unmatched ids of the run, and of the other side
Likenesses = Iterator[tuple[str, str, str]]  # how two ids differ, and the two

SAMPLE = 2000  # ids of one side that are worth taking apart
_TOPICS_SAMPLED = 20
_CHUNK = 1 << 16  # ids held as Python strings at once
_LONGEST_AFFIX = 40
_MESSAGES = {
    "unknown_query": "The qrels lack this query; it is not scored.",
    "missing_query": "The run lacks this query. `eval` leaves it out, or with -c scores it 0.",
    "unjudged_document": "The qrels do not judge this document for this query.",
    "unknown_snapshot_query": "The snapshot has no such query.",
    "missing_snapshot_query": "The run has nothing for this query of the snapshot.",
    "unknown_snapshot_document": "The snapshot has no such document.",
    "no_relevant_document": "No grade is above 0, so most measures are 0, and count in the means.",
    "relevant_document_outside_snapshot": "The snapshot lacks it, so no run can find it.",
}
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "letter case": str.casefold,
    "their quotes": lambda name: name.strip("\"'"),
    "their Unicode form": lambda name: unicodedata.normalize("NFKC", name),
}


def _explain(
    kind: str, groups: Iterable[Group], other: str, report: Report, partly: Iterable[Group] = ()
) -> None:
    """Report the most common way in which the run's ids differ from those of `other`, if any.

    `partly` holds what is left where some ids do match. There, a shared stem is no evidence.
    """
    found = [each for group in groups for each in _likenesses(*group, other)]
    found += (each for group in partly for each in _respellings(*group))
    for cause, _ in Counter(cause for cause, _, _ in found).most_common(1):
        mine, its = next(map(shorten, example) for way, *example in found if way == cause)
        message = f"{kind} ids seem to {cause}: {mine} in the run, {its} in the {other}."
        report.add("id_mismatch", f"{message} Ids must match exactly.")


def _likenesses(ours: Sequence[str], theirs: Sequence[str], other: str) -> Likenesses:
    for affix, longer, shorter in _affixes(ours, theirs):
        yield f"have {affix} only in the run", longer, shorter
    for affix, longer, shorter in _affixes(theirs, ours):
        yield f"have {affix} only in the {other}", shorter, longer
    yield from _respellings(ours, theirs)
    samples = [*ours[:SAMPLE]], [*theirs[:SAMPLE]]
    mine, its = (commonprefix(names).rstrip(digits) for names in samples)  # noqa: RUF071
    if mine and its and mine.casefold() != its.casefold():
        for name in sorted({*samples[0]} & {mine + name[len(its) :] for name in samples[1]}):
            yield "have different prefixes", name, its + name[len(mine) :]


def _respellings(ours: Sequence[str], theirs: Sequence[str]) -> Likenesses:
    for way, plain in _SPELLINGS.items():
        known = {plain(name): name for name in theirs}
        for name in ours[:SAMPLE]:
            if its := known.get(plain(name)):
                yield f"differ in {way}", name, its


def _affixes(longer: Sequence[str], shorter: Sequence[str]) -> Likenesses:
    """Digits are no affix, except for leading zeros: 12 is not 2 with a prefix."""
    known = set(shorter)
    for name in longer[:SAMPLE]:
        for cut in range(1, min(len(name), _LONGEST_AFFIX + 1)):
            prefix, rest, stem, suffix = name[:cut], name[cut:], name[:-cut], name[-cut:]
            if rest in known and not prefix.rstrip("0")[-1:].isdigit():
                yield f"the prefix {shorten(prefix)}", name, rest
            if stem in known and not suffix[0].isdigit():
                yield f"the suffix {shorten(suffix)}", name, stem


def check_pair(qrels: Table, run: Table, report: Report) -> Ints:
    """Compare the topics and documents. Gives the relevant rows of the run."""
    unknown = _list_topics("unknown_query", run.topics.names, qrels.topics.names, report)
    missing = _list_topics("missing_query", qrels.topics.names, run.topics.names, report)
    matcher, codes = Matcher(qrels), run.topics.codes
    partners = matcher.codes(run.topics.names)
    rows, judged = matcher.match(run, partners)
    unjudged, unretrieved = (partners >= 0)[codes], np.ones(len(qrels), bool)
    unjudged[rows] = unretrieved[judged] = False
    listed = np.flatnonzero(unjudged)
    _list_rows("unjudged_document", run, listed[np.argsort(codes[listed], kind="stable")], report)
    if (partners < 0).all():
        message = f"No query is in both the qrels ({some(missing)}) and the run ({some(unknown)})."
        report.add("no_common_query", f"{message} {qrels.origin.advice}")
    _explain("Query", [(unknown, missing)], "qrels", report)

    hits = np.bincount(codes[rows], minlength=len(partners))
    groups, partly = (
        [
            (run.sample(code, SAMPLE, unjudged), qrels.sample(partners[code], SAMPLE, unretrieved))
            for code in np.flatnonzero(topics)[:_TOPICS_SAMPLED]
        ]
        for topics in ((partners >= 0) & (hits == 0), hits)
    )
    if groups and not len(rows):
        ours, theirs = map(some, groups[0])
        example = f"For one query, the run has {ours} and the qrels have {theirs}."
        report.add("no_judged_document", f"No retrieved document is judged. {example}")
    _explain("Document", groups, "qrels", report, partly)
    return rows[qrels.values[judged] > 0]


def check_snapshot(
    run: Table, queries: Collection[str] | None, documents: Collection[str] | None, report: Report
) -> None:
    if queries is not None:
        unknown = _list_topics("unknown_snapshot_query", run.topics.names, queries, report)
        missing = _list_topics("missing_snapshot_query", queries, run.topics.names, report)
        _explain("Query", [(unknown, missing)], "snapshot", report)
    if documents:
        rows = _absent(run, np.arange(len(run)), documents)
        _list_rows("unknown_snapshot_document", run, rows, report)
        if len(rows) == len(run):
            group = run.documents.texts(rows[:SAMPLE]), sorted(documents)
            _explain("Document", [group], "snapshot", report)
    elif documents is not None:
        message = "The snapshot holds no documents, so the run's document ids were not checked."
        report.add("snapshot_without_documents", message)


def check_qrels(qrels: Table, documents: Collection[str] | None, report: Report) -> None:
    relevant = np.flatnonzero(qrels.values > 0)
    fertile = compress(qrels.topics.names, qrels.topics.take(relevant).sizes)
    _list_topics("no_relevant_document", qrels.topics.names, fertile, report)
    if documents:
        rows = _absent(qrels, relevant, documents)
        _list_rows("relevant_document_outside_snapshot", qrels, rows, report)


def _absent(table: Table, rows: Ints, documents: Collection[str]) -> Ints:
    known = frozenset(documents)
    chunks = (table.documents.texts(rows[at : at + _CHUNK]) for at in range(0, len(rows), _CHUNK))
    return rows.compress(np.fromiter((name not in known for ids in chunks for name in ids), bool))


def _list_topics(code: str, ids: Iterable[str], known: Iterable[str], report: Report) -> list[str]:
    """Report the `ids` that are not `known`, and return them."""
    absent = sorted(set(ids).difference(known))
    for name in absent:
        report.add(code, _MESSAGES[code], None, None, name)
    return absent


def _list_rows(code: str, table: Table, rows: Ints, report: Report) -> None:
    for pair in table.pairs(report.admit(code, rows)):
        report.add(code, _MESSAGES[code], None, None, *pair)
