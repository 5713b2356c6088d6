"""A query's identity: the same for every spelling that differs only in form, spacing or case."""

import hashlib
import unicodedata


def normal_form(query: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", query).split()).casefold()


def query_id(query: str) -> str:
    """The SHA-256 of the text after NFKC, collapsing whitespace, trimming and casefolding."""
    return hashlib.sha256(normal_form(query).encode()).hexdigest()
