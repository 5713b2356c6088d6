"""The checks of a run's ids against the qrels, and against a snapshot, with likely causes."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from longeval_cli.evaluation.arrays import Ints, Mask
from longeval_cli.evaluation.rankings import Matcher
from longeval_cli.evaluation.trec.table import Table
from longeval_cli.evaluation.validation.findings import Tally
from longeval_cli.support.errors import shorten, some

Group = tuple[Sequence[str], Sequence[str]]  # the unmatched ids of the run, and of the other side

SAMPLE = 2000  # ids of one side that are worth taking apart
_TOPICS_SAMPLED = 20
_CHUNK = 1 << 16  # ids held as Python strings at once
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


def check_relevant(qrels: Table, tally: Tally) -> None:
    names = qrels.topics.names
    relevant = np.bincount(qrels.topics.codes[qrels.values > 0], minlength=len(names))
    barren = [names[code] for code in np.flatnonzero(relevant == 0)]
    message = "No grade is above 0, so most measures are 0 for any run. It counts in the means."
    _list_topics("no_relevant_document", barren, message, tally)
    tally.end_section()


def check_pair(qrels: Table, run: Table, tally: Tally) -> Mask:
    """Compare the topics and documents. Marks the relevant rows of the run."""
    unknown, missing = _differences(run.topics.names, qrels.topics.names)
    _list_topics("unknown_query", unknown, "The qrels lack this query; it is not scored.", tally)
    message = "The run lacks this judged query. `eval` leaves it out, or with -c scores it 0."
    _list_topics("missing_query", missing, message, tally)

    matcher = Matcher(qrels)
    partners = matcher.topics(run)
    rows, judged = matcher.match(run, partners)
    unjudged = (partners >= 0)[run.topics.codes]
    unjudged[rows] = False
    listed = np.flatnonzero(unjudged)
    listed = listed[np.argsort(run.topics.codes[listed], kind="stable")]
    message = "The qrels do not judge this document for this query."
    _list_rows("unjudged_document", run, listed, message, tally)

    if (partners < 0).all():
        tally.one(
            "no_common_query",
            f"No query is in both the qrels ({some(missing)}) and the run ({some(unknown)}), "
            "so there is nothing to score."
            + (f" {qrels.origin.advice}" if qrels.origin.tool else ""),
        )
    _explain("Query", [(unknown, missing)], "qrels", tally)
    hits = np.bincount(run.topics.codes[rows], minlength=len(partners))
    groups = [
        (_documents(run, code), _documents(qrels, partners[code]))
        for code in np.flatnonzero((partners >= 0) & (hits == 0))[:_TOPICS_SAMPLED]
    ]
    if groups and not len(rows):
        tally.one(
            "no_judged_document",
            f"No retrieved document is judged. For one query, the run has {some(groups[0][0])} "
            f"and the qrels have {some(groups[0][1])}.",
        )
    unretrieved = np.ones(len(qrels), bool)
    unretrieved[judged] = False
    partly = [
        (_documents(run, code, unjudged), _documents(qrels, partners[code], unretrieved))
        for code in np.flatnonzero(hits)[:_TOPICS_SAMPLED]
    ]
    _explain("Document", groups, "qrels", tally, partly)
    tally.end_section()
    relevant = np.zeros(len(run), bool)
    relevant[rows] = qrels.values[judged] > 0
    return relevant


def check_snapshot_queries(run: Table, queries: Collection[str], tally: Tally) -> None:
    unknown, missing = _differences(run.topics.names, queries)
    _list_topics("unknown_snapshot_query", unknown, "The snapshot has no such query.", tally)
    message = "The run has nothing for this query of the snapshot."
    _list_topics("missing_snapshot_query", missing, message, tally)
    _explain("Query", [(unknown, missing)], "snapshot", tally)
    tally.end_section()


def check_snapshot_documents(run: Table, documents: Collection[str], tally: Tally) -> None:
    if not documents:
        message = "The snapshot holds no documents, so the run's document ids were not checked."
        tally.one("snapshot_without_documents", message)
    else:
        rows = _absent(run, np.arange(len(run)), documents)
        message = "The snapshot has no such document."
        _list_rows("unknown_snapshot_document", run, rows, message, tally)
        if len(rows) == len(run):
            group = run.documents.texts(rows[:SAMPLE]), sorted(documents)
            _explain("Document", [group], "snapshot", tally)
    tally.end_section()


def check_snapshot_qrels(qrels: Table, documents: Collection[str], tally: Tally) -> None:
    rows = _absent(qrels, np.flatnonzero(qrels.values > 0), documents)
    message = "The snapshot lacks this relevant document, so no run can find it."
    _list_rows("relevant_document_outside_snapshot", qrels, rows, message, tally)
    tally.end_section()


def _absent(table: Table, rows: Ints, documents: Collection[str]) -> Ints:
    known = frozenset(documents)
    chunks = (table.documents.texts(rows[at : at + _CHUNK]) for at in range(0, len(rows), _CHUNK))
    unknown = np.fromiter((name not in known for chunk in chunks for name in chunk), bool)
    return rows[np.flatnonzero(unknown)]


def _differences(ours: Collection[str], theirs: Collection[str]) -> tuple[list[str], list[str]]:
    return sorted(set(ours).difference(theirs)), sorted(set(theirs).difference(ours))


def _documents(table: Table, topic: int, among: Mask | bool = True) -> list[str]:
    return table.documents.texts(np.flatnonzero((table.topics.codes == topic) & among)[:SAMPLE])


def _explain(
    kind: str, groups: Sequence[Group], other: str, tally: Tally, partly: Sequence[Group] = ()
) -> None:
    if cause := explain(groups, other, partly):
        tally.one("id_mismatch", f"{kind} ids {cause}")


def _list_topics(code: str, names: Sequence[str], message: str, tally: Tally) -> None:
    for place in tally.admit(code, np.arange(len(names))).tolist():
        tally.add(code, message, query=names[place])


def _list_rows(code: str, run: Table, rows: Ints, message: str, tally: Tally) -> None:
    rows = tally.admit(code, rows)
    topics = run.topics.codes[rows].tolist()
    for topic, document in zip(topics, run.documents.texts(rows), strict=True):
        tally.add(code, message, query=run.topics.names[topic], document=document)
