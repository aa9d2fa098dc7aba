"""Check and clean input once, at the edge."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from contextmode.retrieval.errors import InvalidInputError, LimitError

MAX_TEXT_BYTES = 1024 * 1024
MAX_REQUEST_BYTES = 32 * 1024 * 1024
MAX_ID_CHARS = 256
MAX_PATH_CHARS = 2048
MAX_NESTING = 32
MAX_PAGE = 1000

_MAX_FIELDS = 200
_LAST_SECOND = datetime.max.replace(microsecond=0, tzinfo=UTC)  # later ones round up, and overflow
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def clean_text(text: str) -> str:
    """Replace what no database stores: NUL, and half of a surrogate pair."""
    if not _UNSTORABLE.search(text):
        return text
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return paired.replace("\0", "\ufffd")


def clean_json(value: object, depth: int = 0) -> Any:
    """A cleaned copy as plain JSON values. SDK objects count as what they serialise to."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a JSON number")
    if value is None or isinstance(value, int | float):
        return value
    if depth >= MAX_NESTING:
        raise LimitError(f"is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Mapping):
        return {clean_text(str(key)): clean_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_json(item, depth + 1) for item in value]
    raise ValueError(f"a {type(value).__name__} is not a JSON value")


def check_size(text: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if len(text) > max_bytes // 4 and len(text[: max_bytes + 1].encode()) > max_bytes:
        raise LimitError(f"is over the limit of {max_bytes >> 20} MB ({max_bytes:,} bytes) of text")
    return text


def _text(value: object, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {type(value).__name__}")
    return check_size(clean_text(value), max_bytes)


def _id(value: object, max_chars: int = MAX_ID_CHARS) -> str:
    if value is None:
        raise ValueError("is required")
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {type(value).__name__}")
    if not 0 < len(value) <= max_chars:
        raise ValueError(f"must have 1 to {max_chars} characters")
    if _UNSTORABLE.search(value):  # replacing these would make two ids one
        raise ValueError("must not hold a NUL or half a surrogate pair")
    return value


def checked_id(field: str, value: object) -> str:
    try:
        return _id(value)
    except ValueError as error:
        raise InvalidInputError(f"{field}: {error}") from None


def checked_path(field: str, value: object) -> Path:
    """Absolute, but with its links as they were given."""
    if (
        not isinstance(value, str | PathLike)
        or "\0" in str(value)
        or len(str(value)) > MAX_PATH_CHARS
    ):
        raise InvalidInputError(f"{field}: {value!r:.80} is not a path")
    return Path(os.path.abspath(os.path.expanduser(value)))  # noqa: PTH100, PTH111


def _within_size(metadata: dict[str, Any]) -> dict[str, Any]:
    check_size(json.dumps(metadata, ensure_ascii=False))
    return metadata


def _plain_values(filter: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(value, dict) or key.startswith("$") for key, value in filter.items()):
        raise ValueError("takes values and lists of values, not operators")
    return filter


def _time(value: object, keep_offset: bool = False) -> datetime:
    try:
        at = datetime.fromisoformat(str(value)) if isinstance(value, str | date) else None
        if at is not None:
            in_utc = at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
            return min(at if keep_offset and at.tzinfo else in_utc, _LAST_SECOND)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{value!r:.60} is not a datetime or ISO 8601 text such as 2025-03-01T09:30Z")


Text = Annotated[str, BeforeValidator(lambda value: _text(value))]
LongText = Annotated[str, BeforeValidator(lambda value: _text(value, MAX_REQUEST_BYTES))]
Id = Annotated[str, BeforeValidator(lambda value: _id(value))]
LongId = Annotated[str, BeforeValidator(lambda value: _id(value, MAX_PATH_CHARS))]
Time = Annotated[datetime, BeforeValidator(lambda value: _time(value))]
# The "now" of a query: its offset says when the user's days begin.
LocalTime = Annotated[datetime, BeforeValidator(lambda value: _time(value, keep_offset=True))]
Json = Annotated[Any, BeforeValidator(lambda value: clean_json(value))]
JsonObject = Annotated[dict[str, Any], BeforeValidator(lambda value: clean_json(value))]
JsonObjects = Annotated[list[JsonObject], Field(fail_fast=True)]
Metadata = Annotated[JsonObject, AfterValidator(_within_size)]
Filter = Annotated[Metadata, AfterValidator(_plain_values)]
Count = Annotated[int, Field(ge=0, le=100_000_000)]
PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE)]


class Checked(BaseModel):
    """Frozen input that refuses unknown fields, and reports faults as our own errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise input_error(error) from None

    # Tells pydantic that nested models need not come through __init__, so paths stay whole.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_flood(cls, given: Any) -> Any:
        """Or pydantic would describe each of a million unknown fields."""
        if isinstance(given, dict) and len(given) > _MAX_FIELDS:
            raise LimitError(f"has more than {_MAX_FIELDS} fields")
        return given

    def through(self, change: Callable[[Any], Any], *fields: str) -> Self:
        """With these fields as `change` returns them."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        changed = given | {name: change(given[name]) for name in given.keys() & fields}
        return self if changed == given else self.model_construct(**changed)

    @classmethod
    def of(cls, **unchecked: object) -> Self:
        return cls.parse(unchecked)

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise input_error(error) from None


def input_error(error: ValidationError) -> InvalidInputError:
    faults = error.errors(include_url=False)
    over_limit = any(
        isinstance(fault.get("ctx", {}).get("error"), LimitError) or fault["type"] == "too_long"
        for fault in faults
    )
    message = "; ".join(_describe(fault) for fault in faults[:3])
    return (LimitError if over_limit else InvalidInputError)(clean_text(message))


def _describe(fault: ErrorDetails) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if fault["type"] == "extra_forbidden":
        message = "unknown field"
    elif fault["type"] == "model_type":
        message = "should be an object with named fields"
    elif fault["type"] == "too_long":
        message = f"is over the limit of {fault['ctx']['max_length']:,} items"
    elif fault["type"] == "literal_error":
        message += f", not {fault['input']!r:.40}"
    return f"{path.lstrip('.'):.200}: {message}" if path else message
