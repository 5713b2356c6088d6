"""Telling a phone number from an identifier, where neither a word nor a plus sign says which."""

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
