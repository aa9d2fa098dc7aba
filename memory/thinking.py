"""Separate a language model's final answer from the thinking that some servers send inline."""

import re
from typing import Any

_NAME = r"(?:\w+:)?(?:think(?:ing)?|thoughts?|reasoning|reflection|scratchpad)"
# A mark that stands alone between backticks is being talked about, and so is part of the answer.
_QUOTED = r"`[<\[][^`\s]{1,30}[>\]]`(?!`)"
_OPENING = (
    rf"[<◁]\|?(?:begin_of_|start_)?{_NAME}(?:\s[^<>]{{0,200}}|\|)?(?:[>▷]|\Z)"
    rf"|\[{_NAME}\](?!\()|```{_NAME}\b"
    r"|<\|channel\|?>|\A\s*analysis(?-i:(?=[A-Z]))"
)
_CLOSING = (
    rf"[<◁]\|?(?:/|end_of_|end_){_NAME}\s*\|?[>▷]|\[/{_NAME}\]|<channel\|>"
    # The final channel of the harmony format, with its special tokens or stripped of them.
    r"|<\|channel\|>\s*final\b.{0,40}?<\|message\|>|assistantfinal"
)
_MARK = re.compile(rf"{_QUOTED}|(?P<closing>{_CLOSING})|(?P<opening>{_OPENING})", re.IGNORECASE)
_WRAPPING = re.compile(
    r"\A\s*<(?:final_)?answer>|</(?:final_)?answer>\s*\Z"
    r"|<\|(?:end|return|(?:begin|end)_of_solution|(?:start|end)_response)\|>",
    re.IGNORECASE,
)


def final_answer(content: str | list[Any] | None) -> str:
    """Return the text after the last of the thinking, or "" if the thinking does not end.

    All that precedes a closing mark goes, since some chat templates supply the opening one.
    """
    text = "".join(map(_text_of, content)) if isinstance(content, list) else content or ""
    start, depth = 0, 0
    for mark in _MARK.finditer(text):
        if mark["closing"]:
            start, depth = mark.end(), max(depth - 1, 0) if _is_tag(mark) else 0
        elif mark["opening"]:
            depth += 1
    return "" if depth else _WRAPPING.sub("", text[start:]).strip()


def _is_tag(mark: re.Match[str]) -> bool:
    """Tags nest, whereas the final channel ends all the channels before it."""
    return "final" not in mark[0].lower()


def _text_of(part: Any) -> str:
    if isinstance(part, str):
        return part
    is_answer = part.get("type", "text") in ("text", "output_text") and not part.get("thought")
    return part.get("text", "") if is_answer else ""
