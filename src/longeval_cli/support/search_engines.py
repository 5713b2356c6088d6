"""What OpenSearch, Elasticsearch and Solr mean by a query's characters, and by a reply's flags."""

import re
from typing import Any

from longeval_cli.support.http import BadReplyError

_SYNTAX = re.compile(r"""(?i)[-+=&|!(){}\[\]^"'~*?:\\/]|(?<!\S)(?=(?:and|or|not)(?!\S))""")


def lucene_text(query: str) -> str:
    """The query as words for a Lucene parser. It holds no `${` either, which Solr would expand.

    OpenSearch reads `<` and `>` as a range even when they are escaped, so they become spaces.
    """
    return _SYNTAX.sub(r"\\\g<0>", re.sub("[<>]", " ", query))


def require_whole(reply: Any) -> None:
    """These engines answer HTTP 200 even when they have searched only a part of the index."""
    shards, clusters = reply.get("_shards", {}), reply.get("_clusters", {})
    if (
        reply.get("timed_out")
        or shards.get("failed")
        or shards.get("successful", 0) < shards.get("total", 0)  # not always counted as failed
        or clusters.get("successful", 0) < clusters.get("total", 0)
        or reply.get("responseHeader", {}).get("partialResults")
    ):
        raise BadReplyError("a partial reply, as some shards did not answer in time")
