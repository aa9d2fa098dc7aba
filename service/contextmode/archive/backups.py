"""Back up and restore a store. Neither needs an engine."""

from os import PathLike
from typing import Any

from contextmode.memory.archive import backups
from contextmode.memory.storage.folder import DATABASE_NAME
from contextmode.memory.validation import checked_path
from contextmode.settings import load_settings, opened_database, revealed

_Path = str | PathLike[str]


def backup(path: _Path, file: _Path, *, overwrite: bool = False, **settings: Any) -> None:
    """Copy the whole store of a data folder as of one moment, even while it is being served."""
    folder, file = checked_path("path", path), checked_path("file", file)
    loaded = load_settings(folder, settings)
    if loaded.database_url is None and (folder / DATABASE_NAME).is_file():
        backups.back_up_sqlite(folder, file, overwrite)
    else:
        with opened_database(folder, loaded) as database:
            backups.back_up_server(database, file, overwrite)


def restore(path: _Path, file: _Path, **settings: Any) -> None:
    """Fill a new or empty store from a backup."""
    folder = checked_path("path", path)
    url = revealed(load_settings(folder, settings).database_url)
    backups.restore(checked_path("file", file), folder, url)
