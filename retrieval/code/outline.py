"""What one source file defines and imports, and how that differs between two versions."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from hashlib import blake2b
from typing import Any, Self, TypeVar

T = TypeVar("T")

_MAX_NAMED = 5
_MAX_SIGNATURES = 2
# A signature may be cut off inside a string.
STRING = r"""(?P<quote>"{3}|'{3}|["'`])(?:\\[\s\S]|[\s\S])*?(?:(?P=quote)|\Z)"""


@dataclass(frozen=True, slots=True)
class Definition:
    name: str  # qualified within its file: "Client.send"
    kind: str  # function, class, type, variable or test (a JavaScript `it` or `describe`)
    signature: str
    lines: tuple[int, int]
    # Dotted names in order of first use. "self.x" is a member of the enclosing class, "super.x"
    # of its bases, and ".x" of an object whose class is not known.
    uses: tuple[str, ...]
    bases: tuple[str, ...]
    digest: str  # of its own text, without that of its members
    passages: tuple[int, ...] = ()

    def join(self, later: Self) -> Self:
        """One name defined again: an overload, a setter, or another branch of an `if`."""
        main = max(later, self, key=lambda part: len(part.uses))
        return replace(
            main,
            lines=(self.lines[0], later.lines[1]),
            uses=unique(self.uses + later.uses),
            digest=digest_of((self.digest + later.digest).encode()),
            passages=unique(self.passages + later.passages),
        )


@dataclass(frozen=True, slots=True)
class Import:
    name: str  # as this file knows or exports it; "*" takes every name
    module: str  # as written; "" for another name of something in this file
    original: str  # its name in that module; "" for the module itself


@dataclass(frozen=True, slots=True)
class Outline:
    definitions: tuple[Definition, ...]
    imports: tuple[Import, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "definitions": [_with(list, asdict(definition)) for definition in self.definitions],
            "imports": [asdict(entry) for entry in self.imports],
        }

    @classmethod
    def from_json(cls, value: Any) -> Self:
        return cls(
            tuple(Definition(**_with(tuple, fields)) for fields in value["definitions"]),
            tuple(Import(**fields) for fields in value["imports"]),
        )


def _with(sequence: type, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if isinstance(value, str) else sequence(value) for key, value in fields.items()
    }


def unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def digest_of(text: bytes) -> str:
    return blake2b(text, digest_size=8).hexdigest()


def describe_change(before: Outline, after: Outline) -> str | None:
    """None if no definition changed; moving one is no change.

    It outlives both versions, so it quotes no value from either: one may be a secret.
    """
    old, new = ({item.name: item for item in side.definitions} for side in (before, after))
    changed = [name for name in new if name in old and old[name].digest != new[name].digest]
    groups = {"added": _only(new, old), "removed": _only(old, new), "changed": changed}
    summary = "; ".join(f"{verb} {_listed(names)}" for verb, names in groups.items() if names)
    if not summary:
        return None
    shapes = (
        (_without_values(old[name].signature), _without_values(new[name].signature))
        for name in changed
        if "variable" not in (old[name].kind, new[name].kind)
    )
    signatures = [f"`{was}` is now `{now}`" for was, now in shapes if was != now]
    sentences = [summary[0].upper() + summary[1:], "; ".join(signatures[:_MAX_SIGNATURES])]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _without_values(signature: str) -> str:
    """Strings and the defaults of parameters become an ellipsis."""
    shown, depth, default_depth = "", 0, 0
    for token in re.findall(r"=>|.", re.sub(STRING, "…", signature)):
        if depth == default_depth and token in ",)]}":
            default_depth = 0
        shown += "" if default_depth else token
        depth += (token in "([{") - (token in ")]}")
        if token == "=" and depth and not default_depth:
            default_depth = depth
            shown += " …" if shown.endswith(" =") else "…"
    return shown


def _only(these: dict[str, Definition], others: dict[str, Definition]) -> list[str]:
    """A class stands for its members."""
    names = these.keys() - others.keys()
    return [name for name in these if name in names and name.rpartition(".")[0] not in names]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(f"`{name}`" for name in names[:_MAX_NAMED]) + more
