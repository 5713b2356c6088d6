"""The judgment exports of Quepid and the Search Relevance Workbench, as qrels.

Both tools know a query by its text, and allow fractional ratings. `docs/evaluation.md` has the
rules by which those become topics and grades.
"""

import io
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from statistics import median_low
from typing import Any, NamedTuple

from longeval_cli.evaluation.failures import FormatError, NoCommonTopicError
from longeval_cli.evaluation.trec.layouts import MAX_GRADE, QRELS
from longeval_cli.evaluation.trec.table import GradedBy, Provenance, Table, in_memory, real
from longeval_cli.support.errors import InputError, shorten, some
from longeval_cli.support.files import decoded
from longeval_cli.support.query_ids import query_id
from longeval_cli.support.sheets import Sheet
from longeval_cli.support.terminal import notice

MAX_EXPORT_BYTES = 1 << 28
_THOUSANDTHS = 1000  # the Workbench writes three decimals
_LIST_TYPES: dict[str, GradedBy] = {"LLM_JUDGMENT": "model", "UBI_JUDGMENT": "clicks"}
_ADVICE = (
    "An export names queries by their text. If the run's topics are not a snapshot's query ids, "
    "give their texts to `eval` with --queries FILE (id, tab, text)."
)
_FETCH_ONE = "Fetch one: GET _plugins/_search_relevance/judgments/ID."
_FORMS = "Give a Quepid case, its ratings or a book, or one Workbench judgment list, as exported."


class _Rating(NamedTuple):
    query: str
    document: str
    value: float | None  # None if unrated
    graded_by: GradedBy = None


def read_export(chunks: Iterable[bytes], source: str, queries: Mapping[str, str] | None) -> Table:
    """The qrels in an export. `queries` are texts by topic; without them, a text gives its id."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_EXPORT_BYTES:
            raise FormatError(
                f"{source} is above the limit of {MAX_EXPORT_BYTES >> 20} MiB for an export of "
                "judgments. Export them as CSV, which holds no documents, or as TREC qrels."
            )
    try:
        text = decoded(io.BytesIO(data), source).read()
        body = json.loads(text) if (is_json := text.lstrip().startswith("{")) else {}
        if "hits" in body:  # the Workbench answers with a search's
            if len(hits := body["hits"]["hits"]) != 1:
                raise ValueError(f"the reply holds {len(hits):,} judgment lists. {_FETCH_ONE}")
            body = hits[0]["_source"]
        ratings = list(_from_json(body) if is_json else _from_sheet(text, source))
    except json.JSONDecodeError as error:
        raise FormatError(f"{source} is not whole JSON: {error}. {_FORMS}") from error
    except ValueError as error:
        raise FormatError(f"{source}: {error}") from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        what = f"lacks the key {error}" if isinstance(error, KeyError) else "has another shape"
        raise FormatError(f"{source} is JSON, but no judgments: it {what}. {_FORMS}") from error
    except InputError as error:
        raise FormatError(str(error)) from error

    ratings = _that_count(ratings, source)
    topics = _topics(dict.fromkeys(rating.query for rating in ratings), queries, source)
    values = [rating.value or 0.0 for rating in ratings]
    scores = "judgmentRatings" in body or bool(body.get("support_implicit_judgements"))
    scale = _scale(values, scores, source)
    votes: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rating, value in zip(ratings, values, strict=True):
        for topic in topics[rating.query]:
            votes[topic][rating.document].append(math.ceil(value * scale - 0.5))
    if disputed := sum(len(set(given)) > 1 for pairs in votes.values() for given in pairs.values()):
        notice(f"{source}: pairs whose ratings differ, and get the (lower) median: {disputed:,}.")
    grades = {topic: {key: median_low(n) for key, n in votes[topic].items()} for topic in votes}
    origin = Provenance(ratings[0].graded_by, scale, _ADVICE)
    return replace(in_memory(grades, QRELS), source=source, origin=origin)


def _from_sheet(text: str, source: str) -> Iterator[_Rating]:
    """A case's basic or detailed CSV, or a book's, which has a column for each judge."""
    names = ("query", "query_text"), ("docid", "doc_id")
    sheet = Sheet(io.StringIO(text, newline=""), source, [*names[0], *names[1]], enough=2)
    keys = sheet.columns
    query, document = (next(n for n, key in enumerate(keys) if key in name) for name in names)
    if "rating" in keys:
        judges = [keys.index("rating")]
    else:
        judges = [place for place in range(document + 1, len(keys)) if keys[place]]
        notice(
            f"{source}: read as a Quepid book, with the judges "
            f"{some((sheet.header[place] for place in judges), 10)}. "
            "The CSV does not mark AI judges: remove their columns, or export the book as JSON."
        )
    for line, cells in sheet.cells():
        try:
            if isinstance(cells, str):
                raise ValueError(f"{cells}.")
            for value in [cells[place] for place in judges if cells[place]] or [""]:
                yield _rating(cells[query], cells[document], value)
        except ValueError as error:
            raise FormatError(f"{source}, line {line}: {error}") from error


def _from_json(body: Any) -> Iterator[_Rating]:
    if "judgmentRatings" in body:  # the Workbench's
        if (status := body.get("status", "COMPLETED")) != "COMPLETED":
            raise ValueError(f"the list's status is {shorten(status)}. Fetch it once COMPLETED.")
        graded_by = _LIST_TYPES.get(body.get("type"))
        for entry in body["judgmentRatings"]:
            # It asks its model about the text before "#". A reference answer follows that.
            query = entry["query"].partition("#")[0] if graded_by == "model" else entry["query"]
            last = {rating["docId"]: rating["rating"] for rating in entry["ratings"]}
            yield from (_rating(query, *rating, graded_by) for rating in last.items())
    elif "query_doc_pairs" in body:  # Quepid's book
        for pair in body["query_doc_pairs"]:
            for judgment in pair.get("judgements") or [{"rating": None}]:
                yield _quepid(pair["query_text"], pair["doc_id"], judgment)
    elif "queries" in body:  # its case
        for entry in body["queries"]:
            query = entry["query"] if "query" in entry else entry["query_text"]
            if isinstance(ratings := entry.get("ratings") or [], dict):
                yield from (_rating(query, *rating) for rating in ratings.items())
            else:
                yield from (_quepid(query, rating["doc_id"], rating) for rating in ratings)
    elif "ratings" in body:  # as it imports them
        yield from (_quepid(each["query_text"], each["doc_id"], each) for each in body["ratings"])
    else:
        raise ValueError(f"this JSON holds no judgments. {_FORMS}")


def _quepid(query: Any, document: Any, judgment: Any) -> _Rating:
    set_aside = judgment.get("unrateable") or judgment.get("judge_later")
    # Only an AI judge is a user without an email. A judgment without a user lacks the key.
    graded_by: GradedBy = None if judgment.get("user_email", True) else "model"
    return _rating(query, document, None if set_aside else judgment.get("rating"), graded_by)


def _rating(query: Any, document: Any, value: Any, graded_by: GradedBy = None) -> _Rating:
    if value is None or value == "":
        return _Rating(query, document, None)
    if not isinstance(query, str) or type(document) not in (str, int) or "" in (query, document):
        raise ValueError(f"a rating needs a query and a document's id: {some((query, document))}.")
    if not abs(number := real(str(value))) <= MAX_GRADE / _THOUSANDTHS:
        raise ValueError(
            f"the rating {shorten(value)} of {some((query, document))} is not a number within "
            f"±{MAX_GRADE // _THOUSANDTHS:,}. Write it in digits, with a decimal point if any."
        )
    f"{query}{document}".encode()  # JSON can spell half a character
    return _Rating(query, str(document), number, graded_by)


def _that_count(ratings: list[_Rating], source: str) -> list[_Rating]:
    """The rated ones. A model's count only where nobody else has rated anything."""
    rated = [rating for rating in ratings if rating.value is not None]
    if not rated:
        raise FormatError(f"{source} holds no ratings. Rate some results, and export it again.")
    if unrated := len(ratings) - len(rated):
        notice(f"{source}: entries without a rating, left out: {unrated:,}.")
    others = [rating for rating in rated if rating.graded_by != "model"]
    if not others:
        notice(f"{source} holds a model's grades, not a person's judgments.")
    elif by_model := len(rated) - len(others):
        notice(f"{source}: ratings by AI judges, left out beside people's: {by_model:,}.")
    return others or rated


def _topics(
    texts: Iterable[str], queries: Mapping[str, str] | None, source: str
) -> dict[str, list[str]]:
    """The topics of each text: those spelled exactly so, or else those of the same query."""
    if queries is None:
        return {text: [query_id(text)] for text in texts}
    exact, alike = defaultdict(list), defaultdict(list)
    for topic, text in queries.items():
        exact[text].append(topic)
        alike[query_id(text)].append(topic)
    topics = {text: exact[text] or alike[query_id(text)] for text in texts}
    unmatched = [text for text, found in topics.items() if not found]
    if len(unmatched) == len(topics):
        raise NoCommonTopicError(
            f"No query text of {source} ({some(unmatched)}) is among the queries "
            f"({some(queries.values())}). Are the judgments for another collection?"
        )
    if unmatched:
        share = f"{len(unmatched):,} of {len(topics):,}"
        notice(f"{source}: texts that match no query, left out: {share} ({some(unmatched)}).")
    return topics


def _scale(values: list[float], scores: bool, source: str) -> int:
    """What to multiply the ratings by. Rounding a score would make 0.4 as bad as 0."""
    if not (fractions := sum(not value.is_integer() for value in values)):
        return 1
    if scores or max(values) <= 1:
        notice(
            f"{source} has fractional ratings, so its grades are thousandths: 0.5 is 500. That "
            "leaves nDCG as it is. Any grade above 0 is relevant, unless you set a level."
        )
        return _THOUSANDTHS
    notice(f"{source}: averages rounded to the nearest grade, halves down: {fractions:,}.")
    return 1
