"""What a parser makes of a log, and the checks that every record passes on its way in."""

import hashlib
import unicodedata
from collections.abc import Sequence
from typing import Literal

import msgspec

from longeval_cli.errors import shorten
from longeval_cli.times import Time, to_micros

MAX_RANKING = 10_000
MAX_RANK = 20_000
MAX_QUERY_CHARACTERS = 10_000
MAX_ID_BYTES = 1_000
MAX_TYPE_BYTES = 200
IMPRESSION = "impression"

Id = str | int
Kind = Literal["searches", "interactions"]
SearchRow = tuple[str, int, str, str, str, int, str]
InteractionRow = tuple[str, str, str, int, int, int, str]


class Search(msgspec.Struct, gc=False):
    """One result page. Without a session id, the user id serves as one."""

    id: Id
    time: Time
    query: str
    doc_ids: Sequence[Id] = ()
    user_id: Id | None = None
    session_id: Id | None = None
    first_rank: int = 1


class Interaction(msgspec.Struct, gc=False):
    """Something done to one result. Those of type `impression` give a ranking by their `rank`.

    Where a record can be read in several ways, all but one are marked as `alternative`. Such a
    reading counts only if its search showed its document.
    """

    search_id: Id
    doc_id: Id
    time: Time
    type: str | None = None
    rank: int | None = None
    user_id: Id | None = None
    alternative: bool = False


class Rejection(Exception):
    """A record that cannot be used. A parser may return it or raise it.

    Rejections are counted by `reason`. `kind` says what the record was meant to be, if known.
    """

    def __init__(self, reason: str, detail: str = "", kind: Kind | None = None) -> None:
        super().__init__(reason, detail, kind)
        self.reason, self.detail, self.kind = reason, detail, kind


def normalize(query: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", query).split()).casefold()


def query_id(query: str) -> str:
    """The SHA-256 of the text after NFKC, collapsing whitespace, trimming and casefolding."""
    return hashlib.sha256(normalize(query).encode()).hexdigest()


def search_row(search: Search) -> SearchRow:
    first_rank = search.first_rank
    if type(first_rank) is not int or not 1 <= first_rank <= MAX_RANK:
        raise Rejection("invalid-rank", f"the first rank is {shorten(first_rank)}")
    user = _person(search.user_id)
    same = search.session_id is search.user_id
    return (
        _identifier(search.id, "invalid-search-record", "the search id"),
        _time(search.time),
        _query(search.query),
        user,
        user if same else _person(search.session_id) or user,
        first_rank,
        _ranking(search.doc_ids),
    )


def interaction_row(interaction: Interaction) -> InteractionRow:
    kind, rank = interaction.type, interaction.rank
    if kind is None or kind == "":
        kind = ""
    else:
        kind = _identifier(kind, "interaction-type-not-accepted", "the type", MAX_TYPE_BYTES)
    if rank is None:
        rank = -1
    elif type(rank) is not int or not 0 <= rank <= MAX_RANK:
        raise Rejection("invalid-rank", f"the rank is {shorten(rank)}")
    return (
        _identifier(interaction.search_id, "undefined-search-id", "the search id"),
        document_id(interaction.doc_id),
        kind.casefold(),
        _time(interaction.time),
        int(interaction.alternative),
        rank,
        _person(interaction.user_id),
    )


def document_id(value: object) -> str:
    text = _identifier(value, "invalid-document-id", "the document id")
    if " " in text:
        detail = f"{shorten(text)} holds a space, which TREC files cannot carry"
        raise Rejection("invalid-document-id", detail)
    return text


def _identifier(value: object, reason: str, what: str, limit: int = MAX_ID_BYTES) -> str:
    if isinstance(value, str):
        text = value.strip()
        if text and text.isprintable():
            if len(text if text.isascii() else text.encode()) <= limit:
                return text
            raise Rejection(reason, f"{what} is over {limit:,} bytes long")
    # A data frame writes whole numbers as floats, which are exact only up to 2**53.
    elif type(value) is int or (isinstance(value, float) and value % 1 == 0 and value < 2**53):
        return _identifier(str(int(value)), reason, what, limit)
    raise Rejection(reason, f"{what} is {'missing' if value is None else shorten(value)}")


def _person(value: object) -> str:
    if isinstance(value, str):
        value = value.replace("\0", "").strip()
    if value is None or value == "":
        return ""
    return _identifier(value, "invalid-user-id", "the user or session id")


def _time(value: object) -> int:
    try:
        return to_micros(value)
    except ValueError as error:
        raise Rejection("invalid-timestamp", str(error)) from None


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


def _ranking(doc_ids: object) -> str:
    if not isinstance(doc_ids, list | tuple):
        raise Rejection("invalid-ranking", f"{shorten(doc_ids)} is not a list of document ids")
    if len(doc_ids) > MAX_RANKING:
        raise Rejection("ranking-too-long", f"{len(doc_ids):,} results, over {MAX_RANKING:,}")
    # The two usual cases are checked as a whole: this is the import's hottest code.
    kinds = {*map(type, doc_ids)}
    if kinds == _NUMBERS:
        packed = msgspec.json.encode(doc_ids).decode()[1:-1].replace(",", " ")
        if len(packed) <= MAX_ID_BYTES:
            return packed
    elif kinds == _TEXTS and all(doc_ids):
        packed = " ".join(doc_ids)
        plain = packed.isascii() and packed.isprintable() and packed.count(" ") == len(doc_ids) - 1
        if plain and max(map(len, doc_ids)) <= MAX_ID_BYTES:
            return packed
    return " ".join(map(document_id, doc_ids))


_NUMBERS, _TEXTS = {int}, {str}
