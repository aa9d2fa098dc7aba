"""Replace card numbers and national ids, wherever they stand in a JSON value."""

import json
import re
from contextlib import suppress
from typing import Any, TypeVar

from contextmode.memory.language.patterns import narrow
from contextmode.memory.language.secrets import card_spans, national_id_spans

Value = TypeVar("Value")

_CARD, _NATIONAL_ID = "[card number]", "[national id]"
_ENOUGH_DIGITS = re.compile(r"\d(?:\D?\d){5}")


def masked(value: Value) -> Value:
    result: Value = _masked(value)
    return result


def as_given(value: Value) -> Value:
    return value


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_masked_text(key): _masked_under(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if isinstance(value, int) and (text := _masked_text(str(value))) != str(value):
        return text
    if not isinstance(value, str) or (value.startswith("data:") and ";base64," in value[:100]):
        return value
    if (text := _masked_text(value)) == value:
        return value
    if value.lstrip().startswith(("{", "[")):  # such as a call's arguments, which must stay JSON
        with suppress(ValueError, RecursionError):
            return json.dumps(_masked(json.loads(value)), ensure_ascii=False)
    return text


def _masked_under(key: str, value: Any) -> Any:
    """Nine bare digits are a national id only by their label."""
    labelled = f"{key}: {value}" if isinstance(value, str | int) and len(str(value)) == 9 else ""
    return _NATIONAL_ID if national_id_spans(labelled) else _masked(value)


def _masked_text(text: str) -> str:
    if not _ENOUGH_DIGITS.search(text):
        return text
    for find, label in (national_id_spans, _NATIONAL_ID), (card_spans, _CARD):
        parts, end = [], 0
        for start, after in find(narrow(text)):
            parts += [text[end:start], label]
            end = after
        text = "".join([*parts, text[end:]])
    return text
