"""Tell whether two texts are versions of one another."""

import re
from collections import Counter
from functools import lru_cache

from contextmode.retrieval.terms import words_of

_units = lru_cache(maxsize=512)(words_of)
_STATEMENT_CHARS = 400
_FRAME_SHARE = 0.5
_COPY_SHARE = 0.9
# A copy that differs in one of these says something else.
_DECISIVE = re.compile(
    r"\d|^(?:no|not|never|t|cannot|only|except|unless|[不没无未非勿一二两三四五六七八九十百千万])$"
)


def same_but_for_a_value(one: str, other: str) -> bool:
    """Short statements with one frame, such as "X was born in A" and "X was born in B"."""
    if max(len(one), len(other)) > _STATEMENT_CHARS:
        return False
    ours, theirs = _units(one), _units(other)
    shorter = min(len(ours), len(theirs))
    start = next((at for at in range(shorter) if ours[at] != theirs[at]), shorter)
    end = next((at for at in range(shorter - start) if ours[~at] != theirs[~at]), shorter - start)
    return start + end >= _FRAME_SHARE * shorter > 0


def is_near_copy(one: str, other: str) -> bool:
    """The same words in the same order, but for a few added ones that decide nothing."""
    if not _COPY_SHARE**2 <= len(one) / max(len(other), 1) <= _COPY_SHARE**-2:
        return False
    shorter, longer = sorted((_units(one), _units(other)), key=len)
    if len(shorter) < _COPY_SHARE * len(longer):
        return False
    rest = iter(longer)
    in_order = all(word in rest for word in shorter)  # each search goes on where the last ended
    return in_order and not any(map(_DECISIVE.search, Counter(longer) - Counter(shorter)))
