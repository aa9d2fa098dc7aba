"""An engine's settings: keywords, then CONTEXTMODE_* variables, then contextmode.toml."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from pydantic import BeforeValidator, Field, SecretStr

from contextmode.errors import InvalidInputError, NotFoundError
from contextmode.memory.facts.credibility import Rank
from contextmode.memory.language.fields import FieldSpec
from contextmode.memory.language.masking import SecretPattern
from contextmode.memory.recall.model_choice import DEFAULT_MODEL
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.folder import DATABASE_NAME, DataFolder
from contextmode.memory.storage.opening import open_database
from contextmode.memory.validation import Checked, Id
from contextmode.policy import Policy
from contextmode.retrieval.tokens import DEFAULT_ENCODING

FILE_NAME = "contextmode.toml"
_PREFIX = "CONTEXTMODE_"

_Url = Annotated[str, Field(pattern=r"^https?://\S+$")]
_NameOrPath = Annotated[str, BeforeValidator(str), Field(min_length=1)]


class Settings(Checked):
    """docs/settings.md explains them."""

    tenant: Id = "default"
    database_url: SecretStr | None = None
    chroma_url: _Url | None = None
    model: _NameOrPath = DEFAULT_MODEL  # unless it is set, a store keeps the one that it has
    device: str = "auto"
    tokenizer: _NameOrPath = DEFAULT_ENCODING
    cache_dir: Path = Field(default_factory=lambda: user_cache_path("contextmode"))
    cache_mb: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 512
    cache_idle_minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 30
    exact_search_limit: Annotated[int, Field(ge=1)] = 20_000
    kept_traces: Annotated[int, Field(ge=0, le=1_000_000)] = 10_000
    masking: bool = False
    secret_patterns: list[SecretPattern] = Field(default_factory=list)
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    llm_url: _Url | None = None
    llm_model: Id = "default"
    llm_key: SecretStr | None = None
    llm_timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 60
    upstream_url: _Url | None = None
    upstream_key: SecretStr | None = None
    fields: dict[Id, FieldSpec] = Field(default_factory=dict)
    sources: dict[Id, Rank] = Field(default_factory=dict)
    policies: dict[Id, Policy] = Field(default_factory=dict)

    @property
    def key_for_upstream(self) -> str | None:
        """The language model's key is never sent to another host."""
        upstream, llm = (
            urlsplit(url or "")[:2] for url in (self.upstream_url or self.llm_url, self.llm_url)
        )
        return revealed(self.upstream_key or (self.llm_key if upstream == llm else None))


def revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


def opened_database(folder: Path, settings: Settings, create: bool = False) -> closing[Database]:
    """A store's database without its engine, even while another process serves from it."""
    folder, url = folder.expanduser(), revealed(settings.database_url)
    if url is None and not (folder / DATABASE_NAME).is_file():
        if not create:
            raise NotFoundError(f"data: there is no store in {folder}")
        DataFolder(folder, exclusive=False)
    return closing(open_database(folder, url, locked=False))


def load_settings(data_folder: Path, keywords: Mapping[str, Any]) -> Settings:
    values: dict[str, Any] = {}
    for folder in (Path(), data_folder):
        values |= _from_file(folder / FILE_NAME)
    values |= _from_environment()
    values |= {key: value for key, value in _known(keywords, "").items() if value is not None}
    return Settings.parse(values)


def _from_file(file: Path) -> Mapping[str, Any]:
    if not file.is_file():
        return {}
    try:
        return _known(tomllib.loads(file.read_text("utf-8-sig")), f" in {file}")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{file}: is not UTF-8, which TOML requires") from error
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise InvalidInputError(f"{file}: {error}") from error


def _from_environment() -> Mapping[str, Any]:
    named = {
        variable.removeprefix(_PREFIX).lower(): value
        for variable, value in os.environ.items()
        if variable.startswith(_PREFIX) and value
    }
    # Others use the prefix too (Kubernetes sets CONTEXTMODE_PORT), so only near misses are faults.
    ours = {name: value for name, value in named.items() if _closest(name)}
    return _known(ours, f" among the {_PREFIX}* variables")


def _known(values: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    for name in values:
        if name not in Settings.model_fields:
            hint = f"; did you mean {closest}?" if (closest := _closest(name)) else ""
            raise InvalidInputError(f"{name}: unknown setting{where}{hint}")
    return values


def _closest(name: str) -> str | None:
    return next(iter(difflib.get_close_matches(name, Settings.model_fields, 1, 0.8)), None)
