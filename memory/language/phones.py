"""Give the spellings of one phone number the same form."""

import re
from functools import lru_cache

_PHONE = re.compile(r"\(?\+?[\d ().-]{7,24}", re.ASCII)
_NORTH_AMERICAN = re.compile(r"1[ .(-]+\d{3}[ .)-]+\d{3}[ .-]\d{4}")
# A country code is dropped only where no other listed country writes its numbers that way.
_NATIONAL = {1: ("", r"[2-9]\d{9}"), 44: ("0", r"\d{10}"), 86: ("", r"1\d{10}")}


def normal_phone(text: str) -> str:
    return _normal(text) if _PHONE.fullmatch(text) else text


@lru_cache(maxsize=4096)
def _normal(text: str) -> str:
    digits = re.sub(r"\D", "", text)
    if "+" not in text and not digits.startswith("00"):
        return digits[1:] if _NORTH_AMERICAN.fullmatch(text) else digits
    import phonenumbers

    try:
        number = phonenumbers.parse(f"+{digits.removeprefix('00')}")
    except phonenumbers.NumberParseException:
        return digits
    national = phonenumbers.national_significant_number(number)
    trunk, form = _NATIONAL.get(number.country_code or 0, ("", ""))
    return trunk + national if re.fullmatch(form, national) else f"+{number.country_code}{national}"
