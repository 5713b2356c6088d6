"""Splitting text in any script into words."""

import re
import unicodedata
from functools import cache
from itertools import groupby, pairwise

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
    if len(letters) == 1:
        return letters
    return [first + second for first, second in pairwise(letters)] + _HAN_LETTER.findall(word)


def without_accents(word: str) -> str:
    if word.isascii() or _UNSPACED_LETTER.match(word):
        return word
    apart = unicodedata.normalize("NFD", word).translate(_PLAIN)
    return unicodedata.normalize("NFC", _ACCENTS.sub("", apart))


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A word, and one letter. `re` has no class for combining marks, so they are listed."""
    marks = ""
    for is_mark, run in groupby(
        map(chr, range(0x20000)), lambda letter: unicodedata.category(letter)[0] == "M"
    ):
        if is_mark:
            letters = list(run)
            marks += f"{letters[0]}-{letters[-1]}"
    word = rf"(?:[^\W_{_UNSPACED}]+[{marks}]*)+|(?:(?=\w)[{_UNSPACED}][{marks}]*)+"
    return re.compile(word), re.compile(f".[{marks}]*")
