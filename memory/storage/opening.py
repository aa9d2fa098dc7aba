"""Open a store's database, at this release's schema."""

from contextlib import ExitStack
from pathlib import Path

from contextmode.memory.storage.database import Database
from contextmode.memory.storage.folder import DATABASE_NAME, DataFolder
from contextmode.memory.storage.postgres import PostgresDatabase
from contextmode.memory.storage.sqlite import SqliteDatabase


def open_database(folder: Path, url: str | None, locked: bool = True) -> Database:
    """A caller that has not `locked` the folder may be beside a running engine, as a backup is."""
    database = PostgresDatabase(url) if url else SqliteDatabase(folder / DATABASE_NAME)
    try:
        if not database.is_current():
            with ExitStack() as alone:  # an older release must not have its tables changed under it
                if not (locked or url):
                    alone.callback(DataFolder(folder).release)
                database.migrate()
    except BaseException:
        database.close()
        raise
    return database
