"""The fields that facts are kept under: what each allows, and when two values are the same."""

import re
from collections.abc import ItemsView, Mapping
from functools import cached_property
from typing import Literal

from pydantic import field_validator

from contextmode.memory.language.patterns import load, narrow, whole
from contextmode.memory.language.phones import normal_phone
from contextmode.memory.validation import Checked
from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.terms import fold

_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?", re.ASCII)


class FieldSpec(Checked):
    description: str = ""
    pattern: str | None = None
    choices: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (pydantic copies defaults)
    cues: tuple[str, ...] = ()  # words by which a turn names the field, besides its key
    strict: bool = True  # whether values outside the pattern or choices are refused
    many: bool = False
    authority: Literal["user", "system"] = "user"
    internal: bool = False
    core: bool = False
    identifier: bool = False

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            try:
                re.compile(pattern)
                re.compile(shape_of(pattern), re.ASCII)
            except (re.error, OverflowError) as error:
                raise ValueError(f"{pattern!r:.80} is not a usable pattern: {error}") from None
        return pattern

    @field_validator("cues", mode="before")
    @classmethod
    def _in_any_language(cls, cues: object) -> object:
        return _phrases(cues)

    @field_validator("choices", mode="before")
    @classmethod
    def _with_aliases(cls, choices: object) -> object:
        if isinstance(choices, Mapping):
            return {choice: _phrases(aliases) for choice, aliases in choices.items()}
        if isinstance(choices, list | tuple) and all(isinstance(item, str) for item in choices):
            return dict.fromkeys(choices, ())
        raise ValueError("must be a list of texts, or a table of choices and their aliases")

    @field_validator("choices")
    @classmethod
    def _distinct(cls, choices: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        _by_alias(choices)
        return choices


class Fields:
    """The built-in fields, overlaid with those that the application declares."""

    def __init__(self, declared: Mapping[str, FieldSpec]) -> None:
        self._declared = dict(declared)

    def spec(self, key: str) -> FieldSpec:
        return self._specs.get(key) or self._unknown

    def items(self) -> ItemsView[str, FieldSpec]:
        return self._specs.items()

    def is_described(self, key: str) -> bool:
        """Whether the application added the field, or said how a built-in one is written."""
        spec = self._declared.get(key)
        return spec is not None and bool(
            key not in load("fields") or spec.pattern or spec.choices or spec.cues
        )

    def choice(self, key: str, value: str) -> str | None:
        """The choice that the value names, as it was declared."""
        return self._choices[key].get(_plain(value)) if key in self._choices else None

    def normal(self, key: str, value: str) -> str:
        """The form in which values are compared."""
        plain = _plain(self.choice(key, value) or value)
        if key == "phone":
            return normal_phone(plain)
        if key == "order_id":
            return plain.removeprefix("#")
        # Identifiers such as versions 3.1 and 3.10 differ although the numbers are equal.
        return plain if self.spec(key).identifier else _number(plain)

    def check(self, key: str, value: str) -> None:
        spec = self.spec(key)
        if not spec.strict or not (spec.pattern or spec.choices) or self.choice(key, value):
            return
        if spec.pattern and re.fullmatch(spec.pattern, narrow(value).strip(), re.IGNORECASE):
            return
        allowed = [f"be one of {', '.join(spec.choices)}"] if spec.choices else []
        allowed += [f"match {spec.pattern}"] if spec.pattern else []
        raise InvalidInputError(f"{key}: must {' or '.join(allowed)}, not {value!r:.60}")

    @cached_property
    def _specs(self) -> dict[str, FieldSpec]:
        specs = {key: FieldSpec.parse(table) for key, table in load("fields").items()}
        for key, spec in self._declared.items():
            given = spec.model_dump(exclude_unset=True)
            if spec.pattern or spec.choices:
                given.setdefault("strict", True)
            if key in specs:  # a built-in choice that is declared again keeps its aliases
                taken = _by_alias(spec.choices)
                for choice in spec.choices:
                    aliases = specs[key].choices.get(_plain(choice), ())
                    given["choices"][choice] += tuple(set(aliases) - taken.keys())
            specs[key] = specs.get(key, spec).model_copy(update=given)
        return specs

    @cached_property
    def _choices(self) -> dict[str, dict[str, str]]:
        return {key: _by_alias(spec.choices) for key, spec in self.items() if spec.choices}

    @cached_property
    def _unknown(self) -> FieldSpec:
        return FieldSpec(authority="system")


def shape_of(pattern: str) -> str:
    """A field's pattern, made to find its values inside a sentence."""
    return whole(re.sub(r"^(?:\(\?i\))?\^?|(?<!\\)\$$", "", pattern))


def _phrases(phrases: object) -> object:
    """One phrase, a list, or lists by language, as a list."""
    if isinstance(phrases, Mapping):
        groups = (item if isinstance(item, list | tuple) else [item] for item in phrases.values())
        return [phrase for group in groups for phrase in group]
    return [phrases] if isinstance(phrases, str) else phrases


def _by_alias(choices: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for choice, aliases in choices.items():
        for alias in (choice, *aliases):
            if found.setdefault(_plain(alias), choice) != choice:
                raise ValueError(f"{alias!r} names both {found[_plain(alias)]!r} and {choice!r}")
    return found


def _plain(value: str) -> str:
    return " ".join(fold(value).split())


def _number(plain: str) -> str:
    if not _NUMBER.fullmatch(plain):
        return plain
    digits = plain.replace(",", "").removeprefix("+")
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "0" if digits == "-0" else digits
