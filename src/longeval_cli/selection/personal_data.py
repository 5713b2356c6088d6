"""Recognising personal data in a query.

DOIs, ISBNs, years and product numbers look alike and are not personal, so a bare run of digits
counts only with a checksum, a place in a numbering plan, or a word that says what it is.
"""

import ipaddress
import re
import unicodedata

import numpy as np
import pyarrow.compute as pc

from longeval_cli.support.arrays import Flags
from longeval_cli.support.columns import Column, numbers

VERSION = 2  # raise it with any change to what is found, so that stored summaries are made again

# Telling a phone number from an identifier, where neither a word nor a plus sign says which.

# Some country would accept nearly any run of digits. So only these are tried, by calling code:
_AFTER_A_ZERO = (81, 82, 66, 44, 33, 49, 86, 91, 61, 62, 63, 84, 90, 31, 886)
_AS_THEY_STAND = (1, 86, 91)


def is_phone_number(candidate: str) -> bool:
    """Whether its digits are in use in a numbering plan. A book's or product's check digit wins."""
    if candidate.isdigit() and _has_check_digit(candidate):
        return False
    digits = "".join(filter(str.isdigit, candidate))
    if digits.startswith("00"):
        return _is_international(digits[2:])
    if digits.startswith("0"):
        return len(digits) <= 12 and any(_in_use(code, digits[1:]) for code in _AFTER_A_ZERO)
    return any(_in_use(code, digits, mobile=True) for code in _AS_THEY_STAND) or (
        len(digits) > 10 and _is_international(digits)
    )


def _has_check_digit(number: str) -> bool:
    """ISBN-10, or UPC, EAN and GTIN-14."""
    digits = [int(digit) for digit in reversed(number)]
    if len(digits) == 10:
        return sum(weight * digit for weight, digit in enumerate(digits, 1)) % 11 == 0
    return 12 <= len(digits) <= 14 and (sum(digits[::2]) + 3 * sum(digits[1::2])) % 10 == 0


def _is_international(digits: str) -> bool:
    return any(_in_use(int(digits[:n]), digits[n:], mobile=True) for n in (1, 2, 3))


def _in_use(country_code: int, national: str, *, mobile: bool = False) -> bool:
    import phonenumbers  # slow to load, and most logs never get here

    kinds = phonenumbers.PhoneNumberType
    kind = phonenumbers.number_type(phonenumbers.PhoneNumber(country_code, int(national)))
    is_mobile = kind in (kinds.MOBILE, kinds.FIXED_LINE_OR_MOBILE)
    return not national.startswith("0") and (is_mobile or (kind == kinds.FIXED_LINE and not mobile))


# Thai, Lao, Burmese, Khmer, kana, Han and Hangul set no space between a word and a number.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_SCRIPT_CHANGE = re.compile(f"(?<=[{_UNSPACED}])(?=[a-z0-9+(])|(?<=[a-z0-9])(?=[{_UNSPACED}])")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_OTHER_DASH = re.compile(r"(?<=\d)[\u2010-\u2015\u2212\u30fc](?=\d)")
_OTHER_DOT = re.compile(r"(?<=[a-z0-9])\u3002(?=[a-z0-9])")
_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_PASSWORD = "密码|密碼|口令|パスワード|暗証番号|รหัสผ่าน|비밀번호"

# What every find has. Arrow tests it on whole columns, and leaves few queries to Python.
_WORTH_A_LOOK = (
    r"(?:\pN.*){7}|\pN[.。]\pN+[.。]\pN|[@:=]|%40|[(\[]at[)\]]|\bdot\b|-----|[!-~]{15}"
    rf"|passw|pwd|{_PASSWORD}"
    r"|[\p{Cf}\x{2460}-\x{24ff}\x{fe50}-\x{fe6f}\x{1d400}-\x{1d7ff}"  # other forms of the same
    r"\x{ff0d}-\x{ff1a}\x{ff1d}\x{ff20}-\x{ff5a}]"
)

_HARMLESS = re.compile(
    r"\b10\.\d{4,9}/[^\s@]+"  # DOI
    r"|\b97[89](?:[- ]?\d){10}\b"  # ISBN-13
    r"|\b(?:isbn|issn|ean|upc|gtin|pmid|arxiv|sku|orcid|asin|mpn|patent|scopus|oclc)"
    r"(?:-?1[03])?[:# ]*\d[\d.-]*x?\b"
    r"|\b(?:part|item|model|product|article)(?: (?:number|no|id)\.?)?[:# ]*\d{10,13}\b"
    r"|\b000[09]-\d{4}-\d{4}-\d{3}[\dx]\b"  # ORCID
    r"|\b(?:v|version |ec |release |build |firmware )\d+(?:\.\d+){3}\b"
    r"|\b(?:(?:1[5-9]|20)\d\d[-–/, ]+)+(?:1[5-9]|20)\d\d\b(?![- ]\d)"  # years
    r"|\b[0-3]\d([-./])[0-3]\d\1(?:19|20)\d\d\b"  # a date
)
_PERSONAL = re.compile(
    r"[\w.+-](?: ?@ ?|%40| ?[(\[]at[)\]] ?)[\w-]{1,63}(?:\.[\w-]{1,63}){0,5}\.[^\W\d]{2,}"
    r"|\w ?@ ?(?:gmail|googlemail|yahoo|hotmail|outlook|icloud|gmx|proton(?:mail)?|aol)\b"
    r"|\w at [\w-]{2,63} dot (?:com|org|net|edu|co|de|fr)\b"
    # telephones: international, North American, with a trunk zero, or announced
    r"|(?<![\w+])\+\d(?:[ ()./-]{0,2}\d){7,14}(?!\d)"
    r"|(?<![\w./-])00[1-9]\d{0,2}[ -](?:[ ()./-]{0,2}\d){7,12}(?!\d)"
    r"|(?<![\w./-])(?:1[ .-]?)?(?:\(\d{3}\) ?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}(?![\w-])"
    r"|(?<![\w./-])\(?0[1-9]\d{0,3}\)?[ /-]{1,3}\d{3,8}(?:[ -]\d{2,4}){1,2}(?![\w-])"
    r"|(?<![\w./-])\(?0[1-9]\d{1,3}\)?[ /-]{1,3}\d{6,8}(?![\w-])"
    r"|(?<![\w./-])0[1-9](?:[ .-]\d\d){4}(?![\w-])"
    r"|(?<![\w./-])0(?:7\d{9}|1[5-7]\d{8,9})(?![\w-])"
    r"|(?:电话|電話|手机号|手機號|携帯番号|โทร|เบอร์|전화)\D{0,6}\d(?:[ ()./-]{0,2}\d){7,}"
    r"|\b(?:tel|phone|telephone|telefon|mobile|call|fax|whatsapp|ssn|passport|account|acct|konto)"
    r"(?: (?:me|at|on|is|number|no|nr)\b\.?){0,3}[ .:#]{0,3}\(?\d(?:[ ()./-]{0,2}\d){6,}"
    r"|(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])"  # a US social security number
    # credentials
    r"|(?:password|passwd|passwort|pwd|passcode|api[ _-]?key|secret_key|client_secret"
    r"|access[ _-]?token) ?[:=] ?\S"
    r"|\b(?:token|secret|pass|pin)(?: ?= ?\S{4}|: ?(?=\S{0,40}\d)\S{4})"
    r"|\bmy password is \S|\bpassword (?:is )?(?=\S{0,40}\d)(?=\S{0,40}[a-z])\S{6}"
    rf"|(?:{_PASSWORD}) ?(?:(?:[:=是为為は]|คือ) ?[!-~]{{4}}|(?=[!-~]{{0,40}}\d)[!-~]{{6}})"
    r"|\b(?:password|passwd|pwd) (?:[是为為は]|คือ) ?[!-~]{4}"
    r"|://[^\s/:@]{1,100}:[^\s/@]{1,100}@|\bbearer (?=\S{0,40}\d)[\w.-]{20}"
    r"|\b(?:[spr]k[-_](?=[\w-]{0,60}\d)[\w-]{20}|gh[pousr]_\w{20}|github_pat_\w{20}|glpat-[\w-]{20}"
    r"|xox[abprs]-[\w-]{10}|a[ks]ia[a-z0-9]{16}\b|aiza[\w-]{35}|hf_\w{30}|eyj[\w-]{8,400}\.eyj)"
    r"|-----begin [a-z ]{0,20}private key"
)
_CARD = re.compile(
    r"(?<!\w)(?=([2-6]\d{3}(?:[ .-]?\d{4}){3}|3[47]\d\d[ .-]?\d{6}[ .-]?\d{5}|[46]\d{18})(?!\w))"
)
_MAYBE_PHONE = re.compile(
    r"(?<![\w/-])(?<!\d\.)"
    r"(?:\d{10,15}|\(?\d{3}(?:\) ?|[ -])\d{7}|1\d\d[ -]\d{4}[ -]\d{4}|\d{5} \d{5})(?![\w-]|\.\d)"
)
_IBAN = re.compile(r"\b(?=([a-z]{2}\d\d(?:[ -]?[a-z0-9]){11,30}))")
_IPV4 = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)")
_IPV6 = re.compile(r"(?<![\w:])(?=[a-f:]{0,39}\d)(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:])")


def holds_personal_data(query: str) -> bool:
    text = query.lower() if query.isascii() else _plain(query)
    if any(map(_is_iban, _IBAN.findall(text))):
        return True
    text = _HARMLESS.sub(" ; ", text)
    return bool(
        _PERSONAL.search(text)
        or any(map(_passes_luhn, _CARD.findall(text)))
        or any(map(_is_address, _IPV4.findall(text) + _IPV6.findall(text)))
        or any(map(is_phone_number, _MAYBE_PHONE.findall(text)))
    )


def personal(queries: Column) -> Flags:
    flags = numbers(pc.match_substring_regex(queries, _WORTH_A_LOOK, ignore_case=True)).copy()
    flags[np.flatnonzero(flags)] = [*map(holds_personal_data, queries.filter(flags).to_pylist())]
    return flags


def _plain(query: str) -> str:
    """With ASCII digits and punctuation, and a space between those and an unspaced script."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", query).casefold())
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return _SCRIPT_CHANGE.sub(" ", _OTHER_DOT.sub(".", _OTHER_DASH.sub("-", text)))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_iban(candidate: str) -> bool:
    """Whether the candidate is an IBAN up to one of its breaks: words may follow the number."""
    number = ""
    for group in re.split("[ -]", candidate):
        number += group
        if len(number) >= 15 and sum(map(str.isdigit, number)) >= 10:
            moved = number[4:] + number[:4]
            if int("".join(str(int(character, 36)) for character in moved)) % 97 == 1:
                return True
    return False


def _is_address(candidate: str) -> bool:
    try:
        ipaddress.ip_address(candidate)
    except ValueError:
        return False
    return True
