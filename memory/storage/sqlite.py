"""SQLite: one file, served by the process that holds its folder's lock."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError

from contextmode.memory.errors import PurgeError
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.schema import is_current, upgrade

# Any commit empties every other connection's cache, so large ones would only take up memory.
_PRAGMAS = ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "cache_size=-512")
_BUSY_SECONDS = 30
_CHECKPOINT_WAIT_MS = 100  # writers wait as long, so a reader that stays is waited for in turns
_READER_WAIT_SECONDS = 30


class SqliteDatabase(Database):
    shared = False

    def __init__(self, file: Path) -> None:
        _refuse_newer_after_crash(file)
        self._file = file
        url = URL.create("sqlite", database=str(file))
        super().__init__(url, connect_args={"timeout": _BUSY_SECONDS}, pool_size=24)
        event.listen(self._engine, "connect", _configure)
        # Writers queue here, since SQLite's own wait sleeps in steps of many milliseconds.
        self._write_lock = threading.Lock()

    def migrate(self) -> None:
        # SQLite changes a column by rebuilding its table, which would cascade to the children.
        with (
            self.reading() as connection,
            _pragma(connection, "foreign_keys", "OFF", "ON"),
            _transaction(connection),
        ):
            upgrade(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.reading() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self, scope_id: int | None = None) -> Iterator[Connection]:
        with self._write_lock, self.reading() as connection, _transaction(connection):
            yield connection

    @contextmanager
    def bookkeeping(self) -> Iterator[Connection]:
        with (
            self._write_lock,
            self.reading() as connection,
            _pragma(connection, "synchronous", "NORMAL", "FULL"),
            _transaction(connection),
        ):
            yield connection

    def lease(self, kind: str, subject: int) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def join(self, alone: bool) -> bool:
        with self.reading() as connection:  # not sooner: a newer store is to be left untouched
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        return True

    def rejoin(self) -> None:
        """The folder's lock lasts as long as the process."""

    def scrub(self) -> None:
        """`secure_delete` is not enough: a page that was split keeps copies of rows that moved."""
        with self.reading() as connection:
            self._empty_log(connection)
            needed = 2 * self._file.stat().st_size
            if shutil.disk_usage(self._file).free < needed:
                raise PurgeError(f"rewriting the database needs {needed >> 20} MB of free disk")
            with self._write_lock:
                connection.exec_driver_sql("VACUUM")
            self._empty_log(connection)

    def _empty_log(self, connection: Connection) -> None:
        deadline = time.monotonic() + _READER_WAIT_SECONDS
        while time.monotonic() < deadline:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")  # the bulk, beside writers
            waiting = _pragma(connection, "busy_timeout", _CHECKPOINT_WAIT_MS, 1000 * _BUSY_SECONDS)
            with self._write_lock, waiting:
                if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    return
            time.sleep(1)
        raise PurgeError("a long read, such as an export or a backup, holds the database's log")


def _refuse_newer_after_crash(file: Path) -> None:
    """Closing a connection that may write would fold the log that was left into the file."""
    if Path(f"{file}-wal").exists():
        query = {"uri": "true", "mode": "ro"}
        url = URL.create("sqlite", database=file.absolute().as_uri(), query=query)
        # Any other fault is met again, and reported, when the store is opened.
        with suppress(DBAPIError), create_engine(url, poolclass=NullPool).connect() as connection:
            is_current(connection)


@contextmanager
def _transaction(connection: Connection) -> Iterator[None]:
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    try:
        yield
        connection.commit()
    except BaseException:
        connection.rollback()
        raise


@contextmanager
def _pragma(connection: Connection, name: str, value: object, usual: object) -> Iterator[None]:
    connection.exec_driver_sql(f"PRAGMA {name}={value}")
    try:
        yield
    finally:
        connection.exec_driver_sql(f"PRAGMA {name}={usual}")


def _configure(driver_connection: Any, _record: object) -> None:
    driver_connection.isolation_level = None  # transactions begin where we say, not the driver
    for pragma in _PRAGMAS:
        driver_connection.execute(f"PRAGMA {pragma}")
