"""What calls about facts may ask, checked once for the library and for HTTP."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from contextmode.memory.facts.claims import NOTE
from contextmode.memory.language.fields import Fields
from contextmode.memory.recall.entries import ScopeKind
from contextmode.memory.validation import Checked, Id, Json, PageSize, Time
from contextmode.retrieval.errors import InvalidInputError, LimitError

MAX_VALUE_CHARS = 10_000


def _scalar(value: Any) -> Any:
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("must be text that is not empty, a number or a boolean")
    if len(str(value)) > MAX_VALUE_CHARS:
        raise LimitError(f"is over the limit of {MAX_VALUE_CHARS:,} characters")
    return value


def _scalars(value: Any) -> list[Any]:
    """A record's blank field holds nothing."""
    values = value if isinstance(value, list) else [value]
    return [_scalar(each) for each in values if each is not None and str(each).strip()]


Value = Annotated[Json, AfterValidator(_scalar)]


class About(Checked):
    user: Id | None = None
    subject: Id | None = None
    at: Time | None = None

    @model_validator(mode="after")
    def _one_owner(self) -> Self:
        if (self.user is None) == (self.subject is None):
            raise ValueError("user, subject: give one of the two")
        return self

    @property
    def scope_name(self) -> tuple[ScopeKind, str]:
        return ("subjects", "") if self.user is None else ("user", self.user)


class FactKey(About):
    key: Id


class NewClaim(FactKey):
    value: Value
    source: Id | None = None
    inferred: bool = False
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    pinned: bool = False
    negated: bool = False
    expires_at: Time | None = None
    half_life_days: Annotated[float, Field(ge=0.001, allow_inf_nan=False)] | None = None
    session: Id | None = None
    event: Id | None = None

    @model_validator(mode="after")
    def _notes_say_it_themselves(self) -> Self:
        if self.negated and self.key == NOTE:
            raise ValueError("negated: a note must say so in its own words")
        return self


class Resolution(FactKey):
    value: Value


class Pinning(FactKey):
    value: Value | None = None
    pinned: bool = True


class Retraction(FactKey):
    value: Value | None = None
    source: Id | None = None


class Sync(About):
    user: Id
    values: Annotated[dict[Id, Annotated[Json, AfterValidator(_scalars)]], Field(max_length=1000)]
    source: Id = "crm"
    by_user: bool | set[Id] = False

    def pairs(self, fields: Fields) -> Iterator[tuple[str, Any]]:
        for key, values in self.values.items():
            if key == NOTE or (len(values) > 1 and not fields.spec(key).many):
                raise InvalidInputError(
                    f"values.{key}: is free text, or has many values but is not declared to"
                )
            for value in values:
                fields.check(key, str(value))
                yield key, value

    def is_by_user(self, key: str) -> bool:
        return self.by_user if isinstance(self.by_user, bool) else key in self.by_user


class Reextraction(Checked):
    user: Id | None = None


class ConflictFilter(Checked):
    user: Id | None = None
    subject: Id | None = None
    key: Id | None = None
    limit: PageSize = 100
