"""The checks that every record passes on its way in.

A field is checked for many records at once if all its values are plain, which is the usual case.
Otherwise each value is checked by itself, and that check is what defines the field.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from longeval_cli.logs.records import (
    MAX_ID_BYTES,
    MAX_QUERY_CHARACTERS,
    MAX_RANK,
    MAX_RANKING,
    MAX_TYPE_BYTES,
    Rejection,
)
from longeval_cli.support.errors import shorten
from longeval_cli.support.times import FIRST_MILLISECOND, SECOND, to_micros

Values = Sequence[Any]
Fields = tuple[Any, ...]
Checked = tuple[list[Any], dict[int, Rejection]]  # the good rows; the bad records by their place

_VISIBLE_ASCII = bytes(range(0x21, 0x7F))


def search_rows(searches: Sequence[Fields]) -> Checked:
    """From the fields of each `Search`."""
    ids, times, queries, rankings, users, sessions, first_ranks, _ = zip(*searches, strict=True)
    check = _Check()
    ids = check(ids, _plain_ids, partial(_identifier, "invalid-search-record", "the search id"))
    times = check(times, _plain_times, _time)
    queries = check(queries, _plain_queries, _query)
    named_alike = sessions == users
    users = check(users, _plain_people, _person)
    if named_alike:
        sessions = users
    else:
        named = check(sessions, _plain_people, _person)
        sessions = tuple(session or user for session, user in zip(named, users, strict=True))
    first_ranks = check(first_ranks, partial(_plain_ranks, 1), partial(_rank, 1, "the first rank"))
    rankings = check(rankings, _plain_rankings, _ranking)
    return check.rows(ids, times, queries, users, sessions, first_ranks, rankings)


def interaction_rows(interactions: Sequence[Fields]) -> Checked:
    """From the fields of each `Interaction`."""
    ids, docs, times, types, ranks, users, alternative, _ = zip(*interactions, strict=True)
    check = _Check()
    return check.rows(
        check(ids, _plain_ids, partial(_identifier, "undefined-search-id", "the search id")),
        check(docs, _plain_ids, document_id),
        check(types, _plain_types, _type),
        check(times, _plain_times, _time),
        [*map(int, alternative)],
        check(ranks, _plain_places, _place),
        check(users, _plain_people, _person),
    )


class _Check:
    def __init__(self) -> None:
        self._bad: dict[int, Rejection] = {}

    def __call__(
        self, values: Values, plain: Callable[[Values], Values | None], each: Callable[[Any], Any]
    ) -> Any:
        return plain(values) or [self._one(each, *entry) for entry in enumerate(values)]

    def _one(self, each: Callable[[Any], Any], place: int, value: object) -> Any:
        try:
            return each(value)
        except Rejection as rejection:
            self._bad.setdefault(place, rejection.with_traceback(None))
            return None

    def rows(self, *columns: Values) -> Checked:
        rows = [*zip(*columns, strict=True)]
        for place in sorted(self._bad, reverse=True):
            del rows[place]
        return rows, self._bad


def _all_of(kind: type, values: Values) -> bool:
    return {*map(type, values)} == {kind}


def _plain_ids(values: Values, limit: int = MAX_ID_BYTES) -> Values | None:
    try:
        odd = "".join(values).encode("ascii").translate(None, _VISIBLE_ASCII)
    except (TypeError, UnicodeEncodeError):
        return None
    return values if not odd and all(values) and max(map(len, values), default=0) <= limit else None


def _identifier(reason: str, what: str, value: object, limit: int = MAX_ID_BYTES) -> str:
    if isinstance(value, str):
        text = value.strip()
        if text and text.isprintable():
            if len(text if text.isascii() else text.encode()) <= limit:
                return text
            raise Rejection(reason, f"{what} is over {limit:,} bytes long")
    # A data frame writes whole numbers as floats, which are exact only up to 2**53.
    elif type(value) is int or (isinstance(value, float) and value % 1 == 0 and value < 2**53):
        return _identifier(reason, what, str(int(value)), limit)
    raise Rejection(reason, f"{what} is {'missing' if value is None else shorten(value)}")


def document_id(value: object) -> str:
    text = _identifier("invalid-document-id", "the document id", value)
    if " " in text:
        detail = f"{shorten(text)} holds a space, which TREC files cannot carry"
        raise Rejection("invalid-document-id", detail)
    return text


def _plain_people(values: Values) -> Values | None:
    return [""] * len(values) if _all_of(type(None), values) else _plain_ids(values)


def _person(value: object) -> str:
    if isinstance(value, str):
        value = value.replace("\0", "").strip()
    if value is None or value == "":
        return ""
    return _identifier("invalid-user-id", "the user or session id", value)


def _plain_types(values: Values) -> Values | None:
    return _plain_ids(values, MAX_TYPE_BYTES) and [*map(str.casefold, values)]


def _type(value: object) -> str:
    if value is None or value == "":
        return ""
    reason = "interaction-type-not-accepted"
    return _identifier(reason, "the type", value, MAX_TYPE_BYTES).casefold()


def _plain_ranks(least: int, values: Values) -> Values | None:
    fit = _all_of(int, values) and min(values) >= least and max(values) <= MAX_RANK
    return values if fit else None


def _rank(least: int, what: str, value: object) -> int:
    if type(value) is not int or not least <= value <= MAX_RANK:
        raise Rejection("invalid-rank", f"{what} is {shorten(value)}")
    return value


def _plain_places(values: Values) -> Values | None:
    return [-1] * len(values) if _all_of(type(None), values) else _plain_ranks(0, values)


def _place(value: object) -> int:
    return -1 if value is None else _rank(0, "the rank", value)


def _plain_times(values: Values) -> Values | None:
    if _all_of(int, values) and min(values) >= 0 and max(values) < FIRST_MILLISECOND:
        return [value * SECOND for value in values]
    return None


def _time(value: object) -> int:
    try:
        return to_micros(value)
    except ValueError as error:
        raise Rejection("invalid-timestamp", str(error)) from None


def _plain_queries(values: Values) -> Values | None:
    try:
        joined = " ".join(values)
    except TypeError:
        return None
    # Of all whitespace only the space is printable; NUL and half characters are not.
    single_spaced = "  " not in f" {joined} " and joined.isprintable()
    return values if single_spaced and max(map(len, values)) <= MAX_QUERY_CHARACTERS else None


def _query(value: object) -> str:
    if type(value) is int:
        return str(value)
    text = " ".join(value.replace("\0", "").split()) if isinstance(value, str) else ""
    if not text:
        raise Rejection("invalid-search-record", f"the query is {shorten(value)}")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise Rejection("query-too-long", f"over {MAX_QUERY_CHARACTERS:,} characters")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Rejection("invalid-utf-8", "the query holds half a character") from None
    return text


def _plain_rankings(values: Values) -> Values | None:
    if not _all_of(tuple, values) or max(map(len, values)) > MAX_RANKING:
        return None
    doc_ids = [*chain.from_iterable(values)]
    if _all_of(int, doc_ids) and max(map(abs, doc_ids)) < 2**64:
        return [tuple(map(str, ranking)) for ranking in values]
    return values if _plain_ids(doc_ids) is not None else None


def _ranking(doc_ids: object) -> Values:
    if not isinstance(doc_ids, list | tuple):
        raise Rejection("invalid-ranking", f"{shorten(doc_ids)} is not a list of document ids")
    if len(doc_ids) > MAX_RANKING:
        raise Rejection("ranking-too-long", f"{len(doc_ids):,} results, over {MAX_RANKING:,}")
    return _plain_ids(doc_ids) or [*map(document_id, doc_ids)]
