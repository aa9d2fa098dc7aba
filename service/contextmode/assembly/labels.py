"""The prompt's own words, and how stored text is kept from imitating them."""

import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files

Labels = Mapping[str, str]

LABELS: Mapping[str, Labels] = tomllib.loads(
    files(__package__).joinpath("labels.toml").read_text("utf-8")
)
# Words that real text is unlikely to use as tags, so that escaping them seldom changes anything.
FENCE_TAGS = ("remembered", "retrieved", "summarised", "group_state", "known")

_ROLES = "|".join(
    {"system", "developer"}
    | {
        words[role]
        for words in LABELS.values()
        for role in ("user", "assistant", "system", "tool", "staff")
    }
)
_LINE_START = r"(?<=[\n\r\v\f\x85\u2028\u2029])"
_FENCE = re.compile(rf"[<＜](?=[^\w<＜]{{0,16}}(?:{'|'.join(FENCE_TAGS)})\b)", re.IGNORECASE)
_DATE_HEADING = r"\[\d{4}-\d\d-\d\d\]"
_BLANKS = r"[ \t\u200b-\u200f\u2060\ufeff]{0,16}"
_FORGED_TURN = re.compile(
    rf"{_LINE_START}(?={_BLANKS}(?:{_DATE_HEADING}|(?:{_ROLES}) ?[:：]))", re.IGNORECASE
)
_FORGED_SOURCE = re.compile(rf"{_LINE_START}(?=\[\d+\] )")
_ROLE = re.compile(_ROLES, re.IGNORECASE)


def fenced(text: str) -> str:
    """The text, unable to open or close a fence."""
    return _FENCE.sub("&lt;", text)


def as_turn(text: str) -> str:
    """Fenced, and unable to pass for another speaker's or another day's."""
    return _FORGED_TURN.sub("> ", fenced(text))


def as_source(text: str) -> str:
    """Fenced, and unable to pass for another numbered source."""
    return _FORGED_SOURCE.sub("> ", fenced(text))


def as_label(name: str) -> str:
    return fenced(" ".join(name.split()))


def speaker_label(name: str | None, role: str) -> str:
    """A name stands alone, unless it could pass for a role or for more than a name."""
    if name is None:
        return role
    label = as_label(name)
    plain = not _ROLE.search(label) and not re.search(r"[\[\]:：]", label)
    return label if plain else f'{role} "{label}"'
