"""Replace secrets with placeholders, wherever they stand in a text or a JSON value."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator

from contextmode.memory.language import secrets
from contextmode.memory.language.patterns import narrow
from contextmode.memory.language.secrets import NATIONAL_ID, PLACEHOLDER, SECRET
from contextmode.memory.language.shapes import Place
from contextmode.retrieval.terms import CJK

Value = TypeVar("Value")
_Change = Callable[[str, str], str]  # is given a JSON key, or "", and the text under it

_MIN_VALUE_BYTES = 3  # a shorter value recurs by chance
_HASHED_CHARS = 64
_LETTERS = rf"[^\W_{CJK}]++"
# A PIN of 1042 is not repeated in A-1042 or 1042.50. JSON's escapes are no part of a word.
_WORD = re.compile(rf"\\[nrt]|{_LETTERS}(?:(?:-|(?<=\d)\.(?=\d)){_LETTERS})*+|\S")
_CALL_FIELDS = {"function", "custom", "arguments"}


def _checked_pattern(source: str) -> str:
    try:
        matches_nothing = re.compile(source).fullmatch("")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{source!r} is not a regular expression: {error}") from None
    if matches_nothing:
        raise ValueError(f"{source!r} matches an empty text")
    return source


SecretPattern = Annotated[str, AfterValidator(_checked_pattern)]


@dataclass(frozen=True)
class Masker:
    """A store's rules and, for one session, the secrets that it is known to hold."""

    removes: bool = False  # the `masking` setting: secrets are not stored at all
    patterns: tuple[re.Pattern[str], ...] = ()
    session: str = ""  # salts the hashes
    hashes: tuple[str, ...] = ()  # of known secrets, each after its length, the oldest first

    def for_session(self, name: str, hashes: str | None) -> Self:
        return type(self)(self.removes, self.patterns, name, tuple((hashes or "").split()))

    def knowing(self, values: Iterable[str]) -> Self:
        """A masker that also hides these values, wherever they stand as whole words."""
        hashes = [self._hash(form) for value in values for form in forms_of(value)]
        return (
            replace(self, hashes=tuple(dict.fromkeys([*self.hashes, *hashes]))) if hashes else self
        )

    def stored(self, value: Value) -> Value:
        return self.hide(value) if self.removes else value

    def compared(self, value: Value) -> Value:
        """What a message's fingerprint is made from. It must not change with what is known."""
        return _changed(value, _without_numbers) if self.removes else value

    def hide(self, value: Value, key: str = "") -> Value:
        """`key` is what the value is called, such as a fact's."""
        hidden: Value = _changed(value, self._hide_under, key)
        return hidden

    def hide_text(self, text: str) -> str:
        spans = [(span, SECRET) for span in (*self._own_spans(text), *self._known_spans(text))]
        if secrets.has_cue(text):
            plain = narrow(text)
            labelled = [(span, SECRET) for span in secrets.labelled_spans(plain)]
            spans = secrets.shape_spans(plain) + labelled + spans
        return _replaced(text, spans)

    def values_in(self, value: object) -> list[str]:
        """The secrets that a label gives away, and that may be repeated elsewhere without it."""
        values: list[str] = []

        def note(key: str, text: str) -> str:
            if key and secrets.is_secret_under(key, text):
                values.append(text)
            spans = self._own_spans(text)
            if secrets.has_cue(text):
                spans += secrets.labelled_spans(narrow(text))
            values.extend(text[start:end] for start, end in spans)
            return text

        _changed(value, note)
        return values

    def _hide_under(self, key: str, text: str) -> str:
        if key and secrets.is_secret_under(key, text):
            return SECRET
        if key and text.isdigit() and secrets.is_ordinary_key(key):
            return _replaced(text, [(span, SECRET) for span in self._own_spans(text)])
        return NATIONAL_ID if _is_national_id(key, text) else self.hide_text(text)

    def _own_spans(self, text: str) -> list[Place]:
        """Of the user's patterns: a match's first group, or else all of it."""
        return [
            span
            for pattern in self.patterns
            for form in {text, narrow(text)}
            for found in pattern.finditer(form)
            if (span := found.span(1 if pattern.groups and found[1] else 0))[0] < span[1]
        ]

    def _known_spans(self, text: str) -> Iterator[Place]:
        if not self.hashes:
            return
        plain = _folded(text)
        words = [found.span() for found in _WORD.finditer(plain)]
        ends = {end for _, end in words}
        for length, hashes in self._by_length.items():
            for start, _ in words:
                if start + length in ends and self._hash(plain[start : start + length]) in hashes:
                    yield start, start + length

    @cached_property
    def _by_length(self) -> dict[int, set[str]]:
        grouped: dict[int, set[str]] = {}
        for each in self.hashes:
            grouped.setdefault(int(each.partition(":")[0]), set()).add(each)
        return grouped

    def _hash(self, form: str) -> str:
        salted = f"{self.session}\n{form[:_HASHED_CHARS]}".encode(errors="replace")
        return f"{len(form)}:{hashlib.blake2b(salted, digest_size=5).hexdigest()}"


def forms_of(value: str) -> list[str]:
    """The ways in which a secret is looked for: folded, and a code also without its spaces."""
    form = _folded(value).strip().rstrip(".!?,。")
    joined = re.sub("[ -]", "", form)
    forms = [form, joined] if joined.isdigit() and joined != form else [form]
    is_usable = len(form) > 1 and len(form.encode(errors="replace")) >= _MIN_VALUE_BYTES
    return forms if is_usable and not PLACEHOLDER.search(form) else []


def is_masked(text: str) -> bool:
    return "[" in text and PLACEHOLDER.search(text) is not None


def stands_for(stored: Any, given: Any) -> bool:
    """Whether `stored` is `given`, but for placeholders."""
    if stored == given:
        return True
    if isinstance(stored, dict) and isinstance(given, dict):
        if stored.keys() == given.keys():
            return all(stands_for(stored[key], given[key]) for key in stored)
        return stands_for([*map(list, stored.items())], [*map(list, given.items())])
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(map(stands_for, stored, given))
    if not (isinstance(stored, str) and is_masked(stored) and isinstance(given, str | int)):
        return False
    if (one := _parsed(stored)) and (other := _parsed(str(given))):
        return stands_for(one, other)
    first, *middle, last = PLACEHOLDER.split(stored)
    text, at = str(given), len(first)
    for part in middle:
        if (at := text.find(part, at + 1)) < 0:
            return False
        at += len(part)
    return text.startswith(first) and text[at + 1 :].endswith(last)


def _changed(value: Any, change: _Change, key: str = "") -> Any:
    """A JSON value with each of its texts and whole numbers changed."""
    if isinstance(value, dict):
        # What tells a provider the kind of a part, or which call this is, must stay.
        fixed = ("type", "id", "name") if value.keys() & _CALL_FIELDS else ("type",)
        return {
            _without_numbers("", name): (
                _changed(
                    item, _without_numbers if name in fixed and type(item) is str else change, name
                )
            )
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_changed(item, change, key) for item in value]
    if type(value) is int:
        return value if (text := change(key, str(value))) == str(value) else text
    if not isinstance(value, str) or (value.startswith("data:") and ";base64," in value[:100]):
        return value
    if parsed := _parsed(value):  # such as a call's arguments, which must stay JSON
        try:
            changed = _changed(parsed, change, key)
            return value if changed == parsed else json.dumps(changed, ensure_ascii=False)
        except RecursionError:
            pass
    return change(key, value)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _without_numbers(key: str, text: str) -> str:
    if _is_national_id(key, text):
        return NATIONAL_ID
    return _replaced(text, secrets.number_spans(narrow(text))) if secrets.has_cue(text) else text


def _is_national_id(key: str, text: str) -> bool:
    """Nine bare digits are a national id only by their label."""
    return len(text) == 9 and bool(key and secrets.number_spans(f"{key}: {text}"))


def _replaced(text: str, spans: list[tuple[Place, str]]) -> str:
    """Spans that overlap become one placeholder: that of the first, and of those the longest."""
    if not spans:
        return text
    masked = [(found.span(), found[0]) for found in PLACEHOLDER.finditer(text)]
    parts, reached = [], 0
    for (start, end), placeholder in sorted(masked + spans, key=lambda s: (s[0][0], -s[0][1])):
        if start >= reached:
            parts += [text[reached:start], placeholder]
        reached = max(reached, end)
    return "".join([*parts, text[reached:]])


def _folded(text: str) -> str:
    """Narrow and in lower case, one character for one."""
    return narrow(text).replace("İ", "i").lower()
