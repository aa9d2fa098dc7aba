"""Decide which embedding model a store uses: the one that it has, until its owner sets another."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from contextmode.memory.storage.database import Database, get_setting, put_setting
from contextmode.retrieval.encoder.cache import identity
from contextmode.retrieval.errors import UnavailableError

DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"
# The default of stores made in format 0003, which recorded a model's identity but not its name.
FIRST_DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

MODEL_SETTING = "model"  # the identity of the model whose vectors are in the index
_NAME_SETTING = "model_name"


def stored_model(database: Database) -> str | None:
    """Return the name of the store's model, or None for a new store or an unknown model."""
    with database.reading() as connection:
        name, known = (get_setting(connection, key) for key in (_NAME_SETTING, MODEL_SETTING))
    if name or known is None:
        return name
    return next((each for each in _likely_names() if identity(each) == known), None)


def record_model(database: Database, name: str | None) -> None:
    """Save the name. A folder's path is made absolute, as the next start may be elsewhere."""
    if name and Path(name).is_dir():
        name = str(Path(name).absolute())
    # On a full disk the store must still close.
    with suppress(UnavailableError), database.writing() as connection:
        put_setting(connection, _NAME_SETTING, name)


def _likely_names() -> Iterator[str]:
    """Yield the defaults, and then the models that this machine has downloaded."""
    yield from (FIRST_DEFAULT_MODEL, DEFAULT_MODEL)
    from huggingface_hub import CacheNotFound, scan_cache_dir

    with suppress(CacheNotFound):
        for repository in scan_cache_dir().repos:
            yield repository.repo_id
            yield repository.repo_id.removeprefix("sentence-transformers/")
