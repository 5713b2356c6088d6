"""From text to terms, in the same way for documents and queries."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from longeval_cli.support.arrays import Ints
from longeval_cli.support.columns import among, encode, hash_text, numbers
from longeval_cli.support.errors import InputError, one_of
from longeval_cli.support.files import Json, fingerprint, lines_within, read_text
from longeval_cli.support.hashes import Hashes

# Function words only. "us", "who" and "it" stay searchable, because they are also acronyms.
_ENGLISH = """
    a an the this that these those each every either neither some any all both such no other another
    i me my myself we our ours ourselves you your yours yourself yourselves he him his himself
    she her hers herself its itself they them their theirs themselves s
    what which whom whose when where why how whether
    am is are was were be been being have has had having do does did doing
    can cannot could may might must shall should will would
    about above across after against along among around as at before below between beyond by during
    for from in into of off on onto out over per since through throughout to toward towards under
    until up upon via with within without
    and or nor but if because although though while whereas unless so than then
    not also only very too just more most much many here there thus hence therefore however
"""
ENGLISH = frozenset(_ENGLISH.split())


def read_stopwords(path: Path) -> frozenset[str]:
    """The entries of a file, one a line. `#` starts a comment."""
    with read_text(path) as stream:
        lines = lines_within(stream, str(path))
        return frozenset(entry for line in lines if (entry := line.partition("#")[0].strip()))


# Splitting text in any script into words.

_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Han, kana, Thai, Lao, Myanmar and Khmer, and Hangul, whose words carry their particles.
_UNSPACED = f"{_HAN}\u3041-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7a3"
_HAN_LETTER = re.compile(f"[{_HAN}]")
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
# Soft hyphens, joiners, variation selectors, and the optional vowel signs of Hebrew and Arabic.
_IGNORED = re.compile(
    "[\xad\u200c\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef"
    "\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u0652]"
)
# Only on Latin and Greek letters: elsewhere a mark makes another letter, as in Cyrillic and kana.
_ACCENTS = re.compile("(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+")
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


def words(text: str) -> list[str]:
    """Casefolded runs of letters and digits, with their combining marks."""
    text = unicodedata.normalize("NFKC", _IGNORED.sub("", text)).casefold()
    return _patterns()[0].findall(text)


def pieces(word: str) -> list[str]:
    """The word itself or, in a script without spaces, its overlapping pairs of letters.

    A Han character is often a word, so each also counts alone.
    """
    if not _UNSPACED_LETTER.match(word):
        return [word]
    letters = _patterns()[1].findall(word)
    pairs = [first + second for first, second in pairwise(letters)]
    return pairs + _HAN_LETTER.findall(word) if pairs else letters


def without_accents(word: str) -> str:
    if word.isascii() or _UNSPACED_LETTER.match(word):
        return word
    apart = unicodedata.normalize("NFD", word).translate(_PLAIN)
    return unicodedata.normalize("NFC", _ACCENTS.sub("", apart))


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A word, and one letter. `re` has no class for combining marks, so they are listed."""
    codes = [code for code in range(0x20000) if unicodedata.category(chr(code))[0] == "M"]
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    marks = "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in runs)
    word = rf"(?:[^\W_{_UNSPACED}]+[{marks}]*)+|(?:(?=\w)[{_UNSPACED}][{marks}]*)+"
    return re.compile(word), re.compile(f".[{marks}]*")


DEFAULT_FIELDS = ("title", "abstract|fullText|text|contents|body")
# What the terms depend on besides the settings.
LIBRARIES = {"stemmer": Stemmer.version(), "unicode": unicodedata.unidata_version}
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

    language: str = ""  # left empty, the snapshot's, or else English
    stemmer: str | None = None
    stopwords: frozenset[str] | None = None
    fields: tuple[str, ...] = DEFAULT_FIELDS

    def __post_init__(self) -> None:
        stemmers = Stemmer.algorithms()
        languages = [*(name for name in stemmers if "porter" not in name), *_UNSTEMMED]
        if self.language and self.language not in languages:
            raise InputError(f"No language {self.language!r}. {one_of(self.language, languages)}")
        if self.stemmer is not None and self.stemmer not in (choices := [*stemmers, "none"]):
            raise InputError(f"No stemmer {self.stemmer!r}. {one_of(self.stemmer, choices)}")
        if not self.fields:
            raise InputError("Name at least one field to index, such as title.")

    def settings(self) -> Json:
        """The settings in effect."""
        language = self.language or "english"
        stemmer = "none" if language in _UNSTEMMED else language
        stopwords = ENGLISH if language == "english" else frozenset()
        return {
            "language": language,
            "stemmer": self.stemmer or stemmer,
            "stopwords": sorted(stopwords if self.stopwords is None else self.stopwords),
            "fields": list(self.fields),
        }

    def described(self) -> Json:
        """For ir_metadata."""
        _, stemmer, stopwords, fields = self.settings().values()
        return {
            "tokenizer": f"longeval-cli, Unicode {LIBRARIES['unicode']}",
            "stemmer": stemmer + f", PyStemmer {LIBRARIES['stemmer']}" * (stemmer != "none"),
            "stopwords": f"{len(stopwords)} words, digest {fingerprint(stopwords)[:12]}",
            "fields": fields,
        }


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
