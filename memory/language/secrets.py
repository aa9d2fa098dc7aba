"""Find card numbers, passwords and the like."""

import re
from functools import cache

from contextmode.memory.language.rules import Pattern, compiled, expand, load, narrow


def holds_secret(text: str) -> bool:
    return bool(secret_spans(narrow(text)))


def secret_spans(text: str) -> list[tuple[int, int]]:
    named = [found.span() for found in _pattern("secret").finditer(text)]
    return named + national_id_spans(text) + card_spans(text)


def card_spans(text: str) -> list[tuple[int, int]]:
    """Digits may follow, as an expiry date does, so the longest start that checks is taken."""
    spans = []
    for found in _pattern("card").finditer(text):
        ends = [group.end() for group in re.finditer(r"\d+", found[0])]
        if end := next((end for end in reversed(ends) if _passes_luhn(found[0][:end])), None):
            spans.append((found.start(), found.start() + end))
    return spans


def national_id_spans(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _pattern("national_id").finditer(text)]


@cache
def _pattern(name: str) -> Pattern:
    rules = load("secrets")
    return compiled([expand(rules[name], rules["words"])])


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return len(digits) >= 13 and total % 10 == 0
