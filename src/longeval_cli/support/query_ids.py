"""A query's identity: the same for every spelling that differs only in form, spacing or case."""

import hashlib
import re
import unicodedata
from collections.abc import Collection
from typing import Literal

Merge = Literal["punctuation", "accents", "word-order"]


def normal_form(query: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", query).split()).casefold()


def query_id(query: str) -> str:
    """The SHA-256 of the text after NFKC, collapsing whitespace, trimming and casefolding."""
    return hashlib.sha256(normal_form(query).encode()).hexdigest()


# What parts words. The signs in c#, c++, 100% and $5 tell things apart, and so do those in 1.5,
# 1/2 and -5.
_BREAKS = r"""[-‐-―_.,:;/\\|!?¡¿"“”„«»()\[\]{}、。・]"""
_PUNCTUATION = re.compile(rf"(?<!\d)(?!(?<!\w)[-.]\d){_BREAKS}|{_BREAKS}(?!\d)")
_APOSTROPHES = re.compile("['‘’`]")
# On Latin and Greek letters only: elsewhere a mark makes another letter, as in й and が.
_ACCENTS = re.compile("(?<=[a-zα-ω])[\\u0300-\\u036f]+")


def merged_form(text: str, ways: Collection[str]) -> str:
    """The normal form without the differences in `ways`."""
    form = normal_form(text)
    if "punctuation" in ways:  # a query of nothing else stays as it is
        form = normal_form(_PUNCTUATION.sub(" ", _APOSTROPHES.sub("", form))) or form
    if "accents" in ways:
        form = unicodedata.normalize("NFKC", _ACCENTS.sub("", unicodedata.normalize("NFD", form)))
    return " ".join(sorted(form.split())) if "word-order" in ways else form


def merged_id(text: str, ways: Collection[str]) -> str:
    """The same for all that merge, whichever of them a log holds."""
    return query_id(merged_form(text, ways) if ways else text)
