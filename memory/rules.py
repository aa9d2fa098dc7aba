"""Language rules are kept as data: TOML files of regular expressions beside their logic."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

NOTHING = re.compile(r"\A(?!)")  # anchored, so that a search fails at once


@cache
def read_rules(package: str, file: str) -> dict[str, Any]:
    return tomllib.loads(files(package).joinpath(file).read_text("utf-8"))


def any_of(patterns: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    """One pattern that matches where any of them does, in any case."""
    source = "|".join(patterns)
    return re.compile(source, re.IGNORECASE | flags) if source else NOTHING


class Rules:
    """A file whose keys hold plain alternatives, which are compiled when first used."""

    def __init__(self, package: str, file: str) -> None:
        self._place = package, file
        self._compiled: dict[str, re.Pattern[str]] = {}

    @property
    def data(self) -> dict[str, Any]:
        return read_rules(*self._place)

    def __getitem__(self, name: str) -> re.Pattern[str]:
        if name not in self._compiled:
            self._compiled[name] = any_of(f"(?:{each})" for each in self.data[name])
        return self._compiled[name]

    def match(self, name: str, text: str) -> bool:
        return self[name].search(text) is not None
