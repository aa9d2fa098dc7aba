"""What the doctor is asked, and what it answers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from contextmode.memory.validation import Checked, Count, Id, Text

Level = Literal["ok", "note", "problem"]

_EXPECT_CHARS = 1000


class DoctorRequest(Checked):
    session: Id | None = None
    user: Id | None = None
    expect: Text | None = None
    input: Text | None = None
    max_tokens: Annotated[Count, Field(strict=True, ge=1)] | None = None
    policy: Id | None = None
    wait_seconds: Annotated[float, Field(ge=0, le=30)] = 0

    @field_validator("expect")
    @classmethod
    def _is_a_phrase(cls, text: str | None) -> str | None:
        if text is not None and not 0 < len(text.strip()) <= _EXPECT_CHARS:
            raise ValueError(f"must have 1 to {_EXPECT_CHARS:,} characters besides spaces")
        return text


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Level
    cause: str  # a fixed name, for programs
    message: str
    fix: str | None  # what to change; None only where all is well


@dataclass(frozen=True, slots=True)
class Diagnosis:
    healthy: bool  # no finding is a problem
    findings: list[Finding]

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Self:
        found = list(findings)
        return cls(all(each.level != "problem" for each in found), found)


@dataclass(frozen=True, slots=True)
class Check:
    """Makes the findings of one check."""

    name: str

    def ok(self, message: str, cause: str = "ok") -> Finding:
        return Finding(self.name, "ok", cause, message, None)

    def note(self, cause: str, message: str, fix: str) -> Finding:
        """Worth knowing, and found in healthy stores too."""
        return Finding(self.name, "note", cause, message, fix)

    def problem(self, cause: str, message: str, fix: str) -> Finding:
        return Finding(self.name, "problem", cause, message, fix)


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"
