"""Find card numbers, passwords and the like."""

import re
from functools import cache

from contextmode.memory.language.patterns import Pattern, compiled, expand, load, narrow


def holds_secret(text: str) -> bool:
    return bool(secret_spans(narrow(text)))


def secret_spans(text: str) -> list[tuple[int, int]]:
    named = [found.span() for found in _pattern("secret").finditer(text)]
    return named + national_id_spans(text) + card_spans(text)


def card_spans(text: str) -> list[tuple[int, int]]:
    """Other digits may come before or after, so every start and end of a group is tried."""
    spans, at = [], 0
    while found := _pattern("card").search(text, at):
        ends = [group.end() for group in re.finditer(r"\d+", found[0])]
        end = next((end for end in reversed(ends) if _passes_luhn(found[0][:end])), None)
        at = found.start() + (end or ends[0])
        spans += [(found.start(), at)] if end else []
    return spans


def national_id_spans(text: str) -> list[tuple[int, int]]:
    return [found.span(found.lastindex or 0) for found in _pattern("national_id").finditer(text)]


@cache
def _pattern(name: str) -> Pattern:
    rules = load("secrets")
    return compiled([expand(rules[name], rules["words"])])


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return len(digits) >= 13 and total % 10 == 0
