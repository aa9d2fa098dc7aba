"""Split English and Chinese text into the terms that keyword search matches.

Stored entries hold their terms, so a change to these rules needs a migration that splits them anew.
"""

import re
import threading
import unicodedata
import zlib
from collections.abc import Iterable
from datetime import datetime

import numpy as np
import Stemmer
from numpy.typing import NDArray

TermIds = NDArray[np.uint32]

CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U0002fa1f"
_LETTER = rf"[^\W_{CJK}]"
_CJK_RUN = re.compile(f"[{CJK}]+")
_WORD = re.compile(f"{_LETTER}+")
_UNIT = re.compile(f"[{CJK}]|{_LETTER}+")
_JOINED = re.compile(rf"(?<!{_LETTER}){_LETTER}++(?:[-_./@:+]{_LETTER}++)+")
_CONTRACTION = re.compile(r"(?<=\w)['’](?:s|t|m|d|re|ve|ll)\b")
_MONTH_IN_CHINESE = re.compile(r"(?<!\d)(1[0-2]|0?[1-9])\s?月")
_MONTHS = """
    january february march april may june july august september october november december
    """.split()

_STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are aren as at be because been before being both but
    by can could couldn did didn do does doesn doing don for from had has have having he her here
    hers him his how i if in into is isn it its just me more most much my of on or our ours she
    should so some such than that the their theirs them then there these they this those to too us
    very was wasn we were weren what when where which while who whom whose why will with would
    wouldn you your yours
    """.split()
)
# Dropped as single characters only; they still take part in pairs.
_STOP_CHARACTERS = frozenset("的了是我你您他她它们这那哪什么吗呢吧啊呀在有和与也都就还很过个一些")

_local = threading.local()  # a stemmer must not be shared between threads


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> list[str]:
    """Folded words as they stand, with each CJK character as one."""
    return _UNIT.findall(fold(text))


def language_of(text: str) -> str:
    """`zh` where Chinese characters outnumber other words, and otherwise `en`."""
    sample = text[:400]
    characters = sum(map(len, _CJK_RUN.findall(sample)))
    return "zh" if characters and characters > len(_WORD.findall(sample)) else "en"


def split_terms(text: str) -> list[str]:
    """Word stems, identifiers kept whole as well, and CJK characters alone and in pairs."""
    text = _CONTRACTION.sub("", fold(text))
    terms = _stems(word for word in _WORD.findall(text) if word not in _STOP_WORDS)
    # Without its separators, so that "A-1042", "A1042" and "a_1042" are one term.
    terms += ["".join(_WORD.findall(joined)) for joined in _JOINED.findall(text)]
    for run in _CJK_RUN.findall(text):
        terms += [character for character in run if character not in _STOP_CHARACTERS]
        pairs = (run[at : at + 2] for at in range(len(run) - 1))
        terms += [pair for pair in pairs if not _STOP_CHARACTERS.issuperset(pair)]
    terms += _stems(_MONTHS[int(month) - 1] for month in _MONTH_IN_CHINESE.findall(text))
    return terms


def date_terms(at: datetime) -> list[str]:
    """The terms by which a question names this month and year, in either language."""
    return [*_stems([_MONTHS[at.month - 1]]), str(at.year)]


def term_ids(terms: Iterable[str]) -> TermIds:
    """Hashes stand in for terms, so that an index needs no vocabulary and loads without parsing."""
    return np.array([zlib.crc32(term.encode()) for term in terms], dtype="<u4")


def _stems(words: Iterable[str]) -> list[str]:
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english", 0)  # its cache would grow in every thread
    stems: list[str] = _local.stemmer.stemWords(list(words))
    return stems
