"""The notation of the rule files beside this module: regular expressions, except that

- `{name}` stands for an entry of the file's `[words]`, and a list for any one of its items;
- `(...)` only groups, and `«...»` marks the value; write a literal bracket as `\\(`;
- case is ignored outside `(?-i:...)`, and `\\w`, `\\d` and `\\b` know ASCII alone.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from contextmode.memory.rules import any_of, read_rules

Pattern = re.Pattern[str]
Source = str | list[str]

_WORD = re.compile(r"\{([a-z_]+)\}")
_GROUP = re.compile(r"(?<!\\)\((?!\?)")
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    ord(wide): ord(plain)
    for wide, plain in zip("’‘“”‑–\u3000\xa0\t\r", "''\"\"--    ", strict=True)
}


def load(name: str) -> dict[str, Any]:
    return read_rules(__package__, f"{name}.toml")


def expand(source: Source, words: Mapping[str, Source]) -> str:
    joined = source if isinstance(source, str) else "|".join(source) or "(?!)"
    plain = _GROUP.sub("(?:", joined.replace("\n", "")).replace("«", "(").replace("»", ")")
    return f"(?:{_WORD.sub(lambda word: expand(words[word[1]], words), plain)})"


def compiled(patterns: Iterable[str]) -> Pattern:
    """One pattern that matches any of the expanded ones."""
    return any_of(patterns, re.ASCII)


def literals(phrases: Iterable[str]) -> str:
    """A pattern for any of the phrases as whole words, the longest first."""
    ordered = sorted(filter(None, phrases), key=len, reverse=True)
    escaped = "|".join(re.escape(narrow(phrase)) for phrase in ordered)
    return whole(escaped or "(?!)")


def whole(pattern: str) -> str:
    """Never start or end inside a run of letters or digits; Chinese needs no spaces."""
    return rf"(?:\b|(?!\w))(?:{pattern})(?:\b|(?<!\w))"


def narrow(text: str) -> str:
    """Full-width forms and curly quotes as ASCII, one for one, so that offsets still hold."""
    return text.translate(_PLAIN)
