"""Cut a text to a number of tokens, keeping the part that matters and marking what went."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

_BUCKET_CHARS = 200
_MAX_FOCUS_TERMS = 32
# No real text has more characters to a token, so more than this is never worth counting.
_MAX_CHARS_PER_TOKEN = 8


def excerpt(
    text: str, tokens: int, count: Callable[[str], int], marker: str, focus: Collection[str] = ()
) -> str | None:
    """The start, the end, and the densest stretch of `focus` terms; None if nothing fits."""
    centre = _densest(text, focus)
    chars = min(len(text) - 1, tokens * _MAX_CHARS_PER_TOKEN)
    while chars >= 8:
        cut = _keep(text, chars, centre, marker)
        needed = count(cut)
        if needed <= tokens:
            return cut
        chars = int(chars * tokens / needed * 0.98)
    return None


def _keep(text: str, chars: int, centre: int | None, marker: str) -> str:
    head, tail = chars * 2 // 3, chars // 3
    if centre is None or centre + _BUCKET_CHARS <= head or centre >= len(text) - tail:
        return f"{text[:head]} {marker} {text[-tail:]}"
    head, middle = chars // 5, chars * 4 // 5
    start = max(head, centre - middle // 3)
    pieces = [text[:head], marker] if start > head else []
    pieces.append(text[start if pieces else 0 : start + middle])
    if start + middle < len(text):
        pieces.append(marker)
    return " ".join(pieces)


def _densest(text: str, focus: Collection[str]) -> int | None:
    """Where the rarest of the terms first stand together. Stems match as prefixes."""
    terms = sorted(focus, key=len, reverse=True)[:_MAX_FOCUS_TERMS]
    weights: defaultdict[int, float] = defaultdict(float)
    first: dict[int, int] = {}
    for term in terms:
        found = re.finditer(re.escape(term), text, re.IGNORECASE)
        buckets = {match.start() // _BUCKET_CHARS: match.start() for match in found}
        for bucket, position in buckets.items():
            weights[bucket] += 1 / len(buckets)
            first[bucket] = min(position, first.get(bucket, position))
    return first[max(weights, key=weights.__getitem__)] if weights else None
