"""From text to terms, in the same way for documents and queries."""

import string
import unicodedata
from collections.abc import Sequence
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

DEFAULT_FIELDS = ("title", "abstract")
_UNSTEMMED = ("chinese", "japanese", "korean", "thai", "other")
_LONGEST = 64  # characters in a word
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
    terms: Ints  # per occurrence, a place in `hashes`; text after text
    lengths: Ints  # per text, its number of occurrences


class Analyzer:
    def __init__(self, analysis: Analysis) -> None:
        settings = analysis.settings()
        name = settings["stemmer"]
        # Without its cache: a batch stems each distinct word only once.
        self._stem = list if name == "none" else Stemmer.Stemmer(name, 0).stemWords
        # The stemmers of other languages need the accents to recognise their endings.
        self._accents_first = name in ("english", "porter", "none")
        self._stopwords = {
            self._prepare(word) for entry in settings["stopwords"] for word in words(entry)
        }

    def terms(self, text: str) -> list[str]:
        found = (self._prepare(piece) for word in words(text) for piece in pieces(word))
        kept = [word for word in found if word not in self._stopwords and len(word) <= _LONGEST]
        return self._stems(kept)

    def _prepare(self, word: str) -> str:
        return without_accents(word) if self._accents_first else word

    def _stems(self, found: list[str]) -> list[str]:
        stems: list[str] = self._stem(found)
        return stems if self._accents_first else list(map(without_accents, stems))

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
