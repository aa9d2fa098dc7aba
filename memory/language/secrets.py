"""Find card numbers, passwords and the like."""

from functools import cache

from contextmode.memory.language.rules import Pattern, compiled, expand, load, narrow


def holds_secret(text: str) -> bool:
    return bool(secret_spans(narrow(text)))


def secret_spans(text: str) -> list[tuple[int, int]]:
    cards = (found for found in _pattern("card").finditer(text) if _passes_luhn(found[0]))
    return [found.span() for found in (*_pattern("secret").finditer(text), *cards)]


@cache
def _pattern(name: str) -> Pattern:
    rules = load("secrets")
    return compiled([expand(rules[name], rules["words"])])


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return len(digits) >= 13 and total % 10 == 0
