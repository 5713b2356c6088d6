"""A query's identity: the same for every spelling that differs only in form, spacing or case."""

import hashlib
import unicodedata


def query_id(query: str) -> str:
    """The SHA-256 of the text after NFKC, collapsing whitespace, trimming and casefolding."""
    normal = " ".join(unicodedata.normalize("NFKC", query).split()).casefold()
    return hashlib.sha256(normal.encode()).hexdigest()
