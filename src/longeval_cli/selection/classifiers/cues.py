"""Finding words and phrases in a query."""

import re

_APOSTROPHE = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")
_WORD = re.compile(r"\w+")


def plain(text: str) -> str:
    """Words in lower case, with one space between them and no punctuation."""
    return " ".join(_WORD.findall(_APOSTROPHE.sub("", text.casefold())))


def cue(phrases: str) -> re.Pattern[str]:
    """Finds any of these comma-separated expressions, as whole words of a `plain` text."""
    return re.compile(rf"(?<!\S)(?:{'|'.join(map(str.strip, phrases.split(',')))})(?!\S)")
