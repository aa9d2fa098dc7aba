"""Find the words of a question that may name code, and how plainly they do."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from contextmode.retrieval.code.languages import GRAMMARS

# ASCII only, since Chinese puts no space around a name.
_PATH = re.compile(rf"(?<![\w./-])[\w./-]+(?:{'|'.join(map(re.escape, GRAMMARS))})\b", re.ASCII)
_NAME = re.compile(r"[A-Za-z_$][\w$]*(?:\.[A-Za-z_$][\w$]*)*", re.ASCII)
_KINDS = (
    "function|method|class|def|constant|variable|property|decorator|component|hook|interface|enum"
    "|helper|exception|函数|方法|类|常量|变量|属性|装饰器|组件|接口|异常"
)
_CUE_BEFORE = re.compile(rf"(?<![a-z])({_KINDS})\s*[\"'“]?$", re.IGNORECASE)
_CUE_AFTER = re.compile(rf"[\"'”]?\s*(这个|的)?({_KINDS})(?![a-z])", re.IGNORECASE)
_ABOUT_CODE = re.compile(r"\s+(is |get )?(do|work|return|raise|throw|defined|implemented|called)\b")
_CUE_CHARS = 20
_GRAMMAR_WORDS = frozenset("a an the this that it is in of to and or which what does".split())

# How plainly a word names code.
WORD, CAPITALISED, CUED, MARKED = range(4)


@dataclass(frozen=True, slots=True)
class Mention:
    name: str
    strength: int


def paths_in(question: str) -> list[str]:
    return [path.removeprefix("./") for path in _PATH.findall(question)]


def mentions(question: str) -> Iterator[Mention]:
    text = _PATH.sub(" ", question).replace("::", ".")
    for match in _NAME.finditer(text):
        name, (start, end) = match[0], match.span()
        before, after = text[max(0, start - _CUE_CHARS) : start], text[end : end + _CUE_CHARS]
        if before.endswith("`") or after.startswith(("`", "(")) or is_distinctive(name):
            yield Mention(name, MARKED if not after.startswith("(s)") else WORD)
        elif name.lower() in _GRAMMAR_WORDS:
            continue
        elif "." in name or _CUE_BEFORE.search(before) or _CUE_AFTER.match(after):
            yield Mention(name, CUED)
        elif name[0].isupper() and (_ABOUT_CODE.match(after) or not after.isascii()):
            yield Mention(name, CAPITALISED)
        else:
            yield Mention(name, WORD)


def is_distinctive(name: str) -> bool:
    """No ordinary word looks like this: snake_case, camelCase, HTTPError, sha256sum."""
    return re.search(r"[_$]|[a-z][A-Z\d]|[A-Z]{2}[a-z]{2}", name) is not None
