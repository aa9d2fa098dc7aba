"""A backup is an SQLite file with every row of the store, whichever database the store is on."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, inspect, select

from contextmode.memory.archive.files import new_file
from contextmode.memory.errors import ConflictError
from contextmode.memory.storage import tables
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.folder import DATABASE_NAME, RESTORING, DataFolder
from contextmode.memory.storage.opening import open_database
from contextmode.memory.storage.schema import is_current
from contextmode.memory.storage.sqlite import SqliteDatabase
from contextmode.memory.traces.tables import traces
from contextmode.retrieval.errors import InvalidInputError, StoreError, UnavailableError

_TABLES = traces.metadata.sorted_tables  # all of them, parents first
_ROWS_AT_ONCE = 200


def back_up_sqlite(folder: Path, file: Path, overwrite: bool) -> None:
    """An older store is copied as it is, so that a backup can come before an upgrade."""
    with (
        closing(SqliteDatabase(folder / DATABASE_NAME)) as database,
        new_file(file, overwrite) as draft,
        database.reading() as connection,
    ):
        is_current(connection)
        connection.exec_driver_sql("VACUUM INTO ?", (str(draft),))


def back_up_server(database: Database, file: Path, overwrite: bool) -> None:
    with new_file(file, overwrite) as draft, closing(SqliteDatabase(draft)) as copy:
        copy.migrate()
        with copy.reading() as connection:  # one file, with no log beside it
            connection.exec_driver_sql("PRAGMA journal_mode=DELETE")
        with database.snapshot() as source, copy.writing() as target:
            _copy(source, target)


def restore(file: Path, path: Path, url: str | None) -> None:
    """All of it or nothing. Chroma is rebuilt by the next engine to open the store."""
    if not file.is_file():
        raise InvalidInputError(f"{file}: there is no such file")
    folder = _taken(path)
    try:
        with tempfile.TemporaryDirectory(prefix=RESTORING, dir=folder.path) as scratch:
            # A copy, since an older backup must be migrated.
            try:
                copy = shutil.copyfile(file, Path(scratch) / DATABASE_NAME)
            except OSError as error:
                raise InvalidInputError(f"{file}: cannot be copied: {error.strerror}") from error
            with closing(SqliteDatabase(copy)) as backup:
                _check(backup, file)
                with closing(open_database(folder.path, url)) as database:
                    _fill(database, backup)
    finally:
        folder.release()


def _taken(path: Path) -> DataFolder:
    try:
        return DataFolder(path)
    except StoreError as error:
        if error.__cause__:
            raise
        raise StoreError(f"the data folder {path} is in use; stop its server first") from None


def _check(backup: SqliteDatabase, file: Path) -> None:
    try:
        with backup.reading() as connection:
            if not all(map(inspect(connection).has_table, ("alembic_version", "scope", "event"))):
                raise InvalidInputError(f"{file}: is no backup of a contextmode store")
            is_current(connection)
            sound = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok"
            if not sound or connection.exec_driver_sql("PRAGMA foreign_key_check").first():
                raise InvalidInputError(f"{file}: is damaged")
    except UnavailableError as error:
        raise InvalidInputError(
            f"{file}: is damaged, or is no backup ({error}). An export is read by `import`"
        ) from None
    backup.migrate()


def _fill(database: Database, backup: Database) -> None:
    try:
        database.join(alone=True)
    except StoreError:
        raise StoreError("the database is in use; stop its workers first") from None
    with backup.snapshot() as source, database.writing() as target:
        for table in tables.scopes, tables.group_entries, tables.api_keys:
            if target.execute(select(table.c.id).limit(1)).first():
                raise ConflictError("the store already has data or keys; restore into a new one")
        for table in reversed(_TABLES):
            target.execute(delete(table))
        _copy(source, target)
        _detach(target)
        if database.shared:
            _continue_ids(target)


def _copy(source: Connection, target: Connection) -> None:
    for table in _TABLES:
        options = {"yield_per": _ROWS_AT_ONCE}
        with source.execute(select(table), execution_options=options) as rows:
            for some in rows.mappings().partitions(_ROWS_AT_ONCE):
                target.execute(insert(table), [dict(row) for row in some])


def _detach(connection: Connection) -> None:
    """Forget the original's Chroma, which may still be serving it."""
    connection.execute(delete(tables.settings).where(tables.settings.c.key.startswith("chroma")))
    connection.execute(delete(tables.stale_vectors))


def _continue_ids(connection: Connection) -> None:
    """PostgreSQL's counters do not follow ids that were given."""
    for table in _TABLES:
        if (id := table.autoincrement_column) is not None:
            counter = func.pg_get_serial_sequence(f'"{table.name}"', id.name)
            connection.execute(select(func.setval(counter, func.max(id))))
