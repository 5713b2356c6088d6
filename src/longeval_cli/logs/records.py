"""What a parser makes of a log, and the limits on it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from longeval_cli.support.query_ids import query_id as query_id
from longeval_cli.support.times import Time

MAX_RANKING = 10_000
MAX_RANK = 20_000
MAX_QUERY_CHARACTERS = 10_000
MAX_ID_BYTES = 1_000
MAX_TYPE_BYTES = 200
IMPRESSION = "impression"

Id = str | int
Kind = Literal["searches", "interactions"]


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
