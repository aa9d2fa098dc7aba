"""Rewrite numbers in words, English or Chinese, as digits."""

import re

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_VALUES = (
    {word: value for value, word in enumerate(_SMALL)}
    | {word: 10 * value for value, word in enumerate(_TENS, 2)}
    | {digit: value for value, digit in enumerate("零一二三四五六七八九")}
    | {"两": 2}
)
_SCALES = {"十": 10, "百": 100, "hundred": 100, "千": 1000, "thousand": 1000, "万": 10_000}
_ENGLISH = "|".join([*_SMALL, *_TENS, "hundred", "thousand"])
_NUMBER = re.compile(
    rf"\b(?:{_ENGLISH})(?:[ -](?:{_ENGLISH})){{0,5}}\b|"
    r"(?:\d{1,4}(?=[千万])|[一二两三四五六七八九十])[零一二两三四五六七八九十百千万]{0,8}",
    re.ASCII,
)


def with_digits(lowercase: str) -> str:
    return _NUMBER.sub(_digits, lowercase)


def _digits(number: re.Match[str]) -> str:
    total = pending = 0
    for word in re.findall(r"[a-z]+|\d+|[^ -]", number[0]):
        if scale := _SCALES.get(word):
            total = (
                (total + pending) * scale if 0 < total < scale else total + (pending or 1) * scale
            )
            pending = 0
        else:
            pending += int(word) if word.isdigit() else _VALUES[word]
    return str(total + pending)
