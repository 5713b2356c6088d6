"""From text to terms, in the same way for documents and queries."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from longeval_cli.indexing.stopwords import ENGLISH
from longeval_cli.indexing.words import pieces, without_accents, words
from longeval_cli.support.columns import Ints, among, encode, hash_text, numbers
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json
from longeval_cli.support.hashing import Hashes

DEFAULT_FIELDS = ("title", "abstract|fullText|text|contents|body")
_UNSTEMMED = ("chinese", "japanese", "korean", "thai", "other")
# People type without accents, so words lose theirs. These endings get them back for the stemmer.
_ENDINGS = {
    "czech": "ého ému ých ým ými ové ová ách ích ího ím ími ům",
    "french": "ée ées és ité ière ières ièrement ément éments èrent âmes",
    "hungarian": "ból ról tól nál nél ért ként",
    "polish": "ów ość ości ać ić ący ąca ące",
    "portuguese": "ção ções ável ível ência ências ância ávamos íamos ássemos íeis ásseis áveis",
}
_LONGEST = 64  # characters in a word
# Lowers ASCII letters and blanks ASCII punctuation. Other bytes are left for `words`.
_ROUGH = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters + string.digits else ord(" ")
    for byte in range(128)
) + bytes(range(128, 256))


@dataclass(frozen=True)
class Analysis:
    """How text becomes terms. A stemmer or stop words left as `None` are the language's own.

    Of a field such as `abstract|text`, each document gives the first that has text.
    """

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


def field_texts(document: Json, fields: Sequence[str]) -> dict[str, str]:
    """What is indexed of a document, by the name of the field."""
    found = {}
    for choices in fields:
        for name in choices.split("|"):
            if (text := _text(document.get(name))).strip():
                found[name] = text
                break
    return found


def _text(value: object) -> str:
    """A field's text, also where it is a list such as the authors."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return "" if value is None else str(value)


def library_versions() -> Json:
    """What the terms depend on besides the settings."""
    return {"stemmer": Stemmer.version(), "unicode": unicodedata.unidata_version}


@dataclass(frozen=True)
class Occurrences:
    """Every occurrence of a term in a batch of texts.

    A term is known by its 64-bit hash, so that no vocabulary has to be held in memory.
    """

    hashes: Hashes  # of the distinct terms, ascending
    terms: Ints  # per occurrence, a place in `hashes`; text after text
    lengths: Ints  # per text, its number of occurrences


class Analyzer:
    def __init__(self, analysis: Analysis) -> None:
        settings = analysis.settings()
        name = settings["stemmer"]
        # Without its cache: a batch stems each distinct word only once.
        self._stem: Callable[[list[str]], list[str]]
        self._stem = list if name == "none" else Stemmer.Stemmer(name, 0).stemWords
        self._endings = {without_accents(end): end for end in _ENDINGS.get(name, "").split()}
        self._ending = re.compile(f"(?<=..)(?:{'|'.join(self._endings)})$")
        self._stopwords = {
            without_accents(word) for entry in settings["stopwords"] for word in words(entry)
        }

    def terms(self, text: str) -> list[str]:
        found = (without_accents(piece) for word in words(text) for piece in pieces(word))
        kept = [word for word in found if word not in self._stopwords and len(word) <= _LONGEST]
        return self._stems(kept)

    def _stems(self, found: list[str]) -> list[str]:
        if not self._endings:
            return self._stem(found)
        restored = [self._ending.sub(lambda end: self._endings[end[0]], word) for word in found]
        return list(map(without_accents, self._stem(restored)))

    def occurrences(self, texts: Sequence[str]) -> Occurrences:
        """`terms` for many texts. Arrow cuts them up, and each distinct chunk is analysed."""
        rough = (text.encode(errors="replace").translate(_ROUGH) for text in texts)
        chunked = pc.ascii_split_whitespace(pa.array(rough, pa.large_string()))
        codes, chunks = encode(chunked.flatten())
        found, starts, sizes = self._chunk_terms(chunks)
        hashes, terms = np.unique(hash_text(found), return_inverse=True)
        starts, sizes = starts[codes], sizes[codes]
        # The place of a chunk's first term, counted on from there for its others.
        places = np.repeat(starts + sizes - np.cumsum(sizes, dtype=np.int32), sizes)
        places += np.arange(len(places), dtype=np.int32)
        before = np.append(0, np.cumsum(sizes))[numbers(chunked.offsets)]
        return Occurrences(hashes, terms[places], np.diff(before))

    def _chunk_terms(self, chunks: pa.Array) -> tuple[pa.Array, Ints, Ints]:
        """The chunks' terms, and where those of each chunk start and how many they are."""
        starts, sizes = np.zeros((2, len(chunks)), np.int32)
        # An ASCII chunk is already one word, so these are filtered and stemmed in bulk.
        plain = numbers(pc.string_is_ascii(chunks))
        lengths = numbers(pc.binary_length(chunks))
        stopped = among(chunks, pa.array(list(self._stopwords), chunks.type))
        kept = plain & ~stopped & (lengths > 0) & (lengths <= _LONGEST)
        found = self._stems(chunks.filter(kept).to_pylist())
        starts[kept], sizes[kept] = np.arange(len(found)), 1
        bounds = [len(found)]
        for chunk in chunks.filter(~plain).to_pylist():
            found += self.terms(chunk)
            bounds.append(len(found))
        starts[~plain], sizes[~plain] = bounds[:-1], np.diff(bounds)
        return pa.array(found, pa.string()), starts, sizes
