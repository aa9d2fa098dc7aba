"""Open a store's database, at this release's schema."""

from pathlib import Path

from contextmode.memory.storage.database import Database
from contextmode.memory.storage.folder import DATABASE_NAME
from contextmode.memory.storage.postgres import PostgresDatabase
from contextmode.memory.storage.sqlite import SqliteDatabase


def open_database(folder: Path, url: str | None) -> Database:
    """It takes no lock on the folder, so keys and backups can be made beside a running engine."""
    database = PostgresDatabase(url) if url else SqliteDatabase(folder / DATABASE_NAME)
    try:
        database.migrate()
    except BaseException:
        database.close()
        raise
    return database
