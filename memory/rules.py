"""Language rules are kept as data: TOML files of regular expressions beside their logic."""

import re
import tomllib
from functools import cached_property
from importlib.resources import files
from typing import Any


class Rules:
    """Each key holds alternatives, which ignore case and are compiled when first used."""

    def __init__(self, package: str, file: str) -> None:
        self._file = files(package).joinpath(file)
        self._compiled: dict[str, re.Pattern[str]] = {}

    @cached_property
    def data(self) -> dict[str, Any]:
        return tomllib.loads(self._file.read_text("utf-8"))

    def __getitem__(self, name: str) -> re.Pattern[str]:
        if name not in self._compiled:
            pattern = "|".join(f"(?:{alternative})" for alternative in self.data[name])
            self._compiled[name] = re.compile(pattern, re.IGNORECASE)
        return self._compiled[name]

    def match(self, name: str, text: str) -> bool:
        return self[name].search(text) is not None
