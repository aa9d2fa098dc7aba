"""Labels on turns, and the example files that hold them. examples/README.md explains both."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal, NamedTuple, get_args

Stance = Literal["stated", "guessed", "denied", "mentioned"]
STANCES: tuple[Stance, ...] = get_args(Stance)

DETAILS = ("name", "phone", "email", "address", "city", "order", "membership", "allergy")
CHANNELS = ("sms", "mail", "call")
LASTING = ("health", "diet", "taste", "own", "work", "life", "rule")
KINDS = (*DETAILS, *CHANNELS, *LASTING, "request", "secret", "code")
# What a turn can say to be over, without naming its value.
ENDINGS = (*DETAILS, "request", "work")

_STANCE_OF_MARK: dict[str, Stance] = {"": "stated", "?": "guessed", "-": "denied", "~": "mentioned"}
_LABEL = re.compile(rf"\{{([-~]?)({'|'.join(KINDS)})(\??)(?::([^{{}}]+))?\}}|<<|>>")
_BROKEN_LABEL = re.compile(r"\{[-~]?[a-z]+\??[:}]")
_HELD_OUT_ONE_IN = 12


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    stance: Stance
    confidence: float = 1.0


class Said(NamedTuple):
    by_user: bool
    text: str


class Labels(NamedTuple):
    """What one turn says: as an example has it, or as the tagger finds it."""

    spans: list[Span]
    endings: dict[str, float]  # by kind, how surely its held value is said to be over
    pasted: list[tuple[int, int]]
    foreign: bool  # in neither English nor Chinese


@dataclass(frozen=True, slots=True)
class Example:
    topic: str
    language: str
    line: str  # as its file has it

    @property
    def held_out(self) -> bool:
        """Whether it is kept for scoring. The hash does not change as the files grow."""
        return zlib.crc32(self.line.encode()) % _HELD_OUT_ONE_IN == 0

    def turns(self) -> list[tuple[Said, Labels]]:
        return [_turn(turn, self.language == "mixed") for turn in self.line.split(" | ")]


def examples() -> Iterator[Example]:
    for file in sorted(files(__package__).joinpath("examples").iterdir(), key=str):
        if file.name.endswith(".txt"):
            topic, language, _ = file.name.split(".")
            lines = filter(None, file.read_text("utf-8").splitlines())
            yield from (Example(topic, language, line) for line in lines)


def _turn(written: str, foreign: bool) -> tuple[Said, Labels]:
    speaker, body = written[:3], written[3:].replace("\\n", "\n")
    labels, text, at, opened = Labels([], {}, [], foreign), "", 0, 0
    for label in _LABEL.finditer(body):
        text, at = text + body[at : label.start()], label.end()
        before, kind, after, value = label.groups()
        if label[0] == "<<":
            opened = len(text)
        elif label[0] == ">>":
            labels.pasted.append((opened, len(text)))
        elif value:
            stance = _STANCE_OF_MARK[before or after]
            labels.spans.append(Span(len(text), len(text) + len(value), kind, stance))
            text += value
        elif kind in ENDINGS:
            labels.endings[kind] = 1.0
        else:
            text += label[0]  # which is refused below
    text = (text + body[at:]).rstrip()
    if speaker not in ("u: ", "a: ") or not text or _BROKEN_LABEL.search(text):
        raise ValueError(f"not a labelled turn: {written!r}")
    return Said(speaker == "u: ", text), labels
