"""From text to terms, in the same way for documents and queries."""

import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from longeval_cli.columns import Ints, encode, hash_text, numbers, places_within
from longeval_cli.errors import InputError, one_of
from longeval_cli.files import Json
from longeval_cli.hashing import Hashes
from longeval_cli.retrieval.stopwords import ENGLISH
from longeval_cli.retrieval.words import pieces, without_accents, words

DEFAULT_FIELDS = ("title", "abstract")
_UNSTEMMED = ("chinese", "japanese", "korean", "thai", "other")
_LONGEST_WORD = 64
# Lowers ASCII letters and blanks ASCII punctuation. Other bytes are left for `words`.
_ROUGH = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters + string.digits else ord(" ")
    for byte in range(128)
) + bytes(range(128, 256))


@dataclass(frozen=True)
class Analysis:
    """How text becomes terms. A stemmer or stop words left as `None` are the language's own."""

    language: str = "english"
    stemmer: str | None = None
    stopwords: frozenset[str] | None = None
    fields: tuple[str, ...] = DEFAULT_FIELDS

    def __post_init__(self) -> None:
        stemmers = Stemmer.algorithms()
        languages = [*(name for name in stemmers if "porter" not in name), *_UNSTEMMED]
        if self.language not in languages:
            raise InputError(f"No language {self.language!r}. {one_of(self.language, languages)}")
        if self.stemmer is not None and self.stemmer not in (choices := [*stemmers, "none"]):
            raise InputError(f"No stemmer {self.stemmer!r}. {one_of(self.stemmer, choices)}")
        if not self.fields:
            raise InputError("Name at least one field to index, such as title.")

    def settings(self) -> Json:
        """The settings in effect, which `from_settings` reads back."""
        stemmer = "none" if self.language in _UNSTEMMED else self.language
        stopwords = ENGLISH if self.language == "english" else frozenset()
        return {
            "language": self.language,
            "stemmer": self.stemmer or stemmer,
            "stopwords": sorted(stopwords if self.stopwords is None else self.stopwords),
            "fields": list(self.fields),
        }

    @classmethod
    def from_settings(cls, settings: Json) -> "Analysis":
        stopwords, fields = frozenset(settings["stopwords"]), tuple(settings["fields"])
        return cls(settings["language"], settings["stemmer"], stopwords, fields)


def library_versions() -> Json:
    """What the terms depend on besides the settings."""
    return {"stemmer": Stemmer.version(), "unicode": unicodedata.unidata_version}


@dataclass(frozen=True)
class Occurrences:
    """Every occurrence of a term in a batch of texts.

    A term is known by its 64-bit hash, so that no vocabulary has to be held in memory.
    """

    hashes: Hashes  # of the distinct terms, ascending
    terms: Ints  # per occurrence, a place in `hashes`
    texts: Ints  # per occurrence, a place in the batch, ascending


class Analyzer:
    def __init__(self, analysis: Analysis) -> None:
        settings = analysis.settings()
        name = settings["stemmer"]
        # Without its cache: a batch stems each distinct word only once.
        self._stem = str if name == "none" else Stemmer.Stemmer(name, 0).stemWord
        # The stemmers of other languages need the accents to recognise their endings.
        self._prepare = without_accents if name in ("english", "porter", "none") else str
        self._stopwords = {
            self._prepare(word) for entry in settings["stopwords"] for word in words(entry)
        }

    def terms(self, text: str) -> list[str]:
        if text.isascii() and text.isalnum():
            return [self._stem(text.lower())] if self._keeps(text.lower()) else []
        found = (self._prepare(piece) for word in words(text) for piece in pieces(word))
        return [without_accents(self._stem(word)) for word in found if self._keeps(word)]

    def _keeps(self, word: str) -> bool:
        return word not in self._stopwords and len(word) <= _LONGEST_WORD

    def occurrences(self, texts: Sequence[str]) -> Occurrences:
        """`terms` for many texts. Arrow cuts them up, and each distinct chunk is analysed."""
        rough = [text.encode(errors="replace").translate(_ROUGH) for text in texts]
        chunked = pc.ascii_split_whitespace(pa.array(rough, pa.large_string()))
        codes, chunks = encode(chunked.flatten())
        found: list[str] = []
        ends = [0]
        for chunk in chunks.to_pylist():
            found += self.terms(chunk)
            ends.append(len(found))
        hashes, terms = np.unique(hash_text(pa.array(found, pa.string())), return_inverse=True)
        starts, sizes = np.array(ends)[codes], np.diff(ends)[codes]
        places = np.repeat(starts, sizes) + places_within(sizes)
        owners = np.repeat(numbers(pc.list_parent_indices(chunked)), sizes)
        return Occurrences(hashes, terms[places], owners)
