"""Connections and transactions. Driver errors are translated here."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Row, create_engine, delete, event, insert, select
from sqlalchemy.exc import DatabaseError, IntegrityError

from contextmode.memory.storage.schema import migrate
from contextmode.memory.storage.tables import settings
from contextmode.retrieval.door import Door
from contextmode.retrieval.errors import UnavailableError

AnyRow = Row[*tuple[Any, ...]]

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")


class Database:
    def __init__(self, file: Path) -> None:
        self._engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": 30},
            pool_size=8,
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,  # errors would otherwise quote users' text
            json_serializer=partial(json.dumps, ensure_ascii=False),
        )
        event.listen(self._engine, "connect", _configure)
        # Writers queue here, since SQLite's own wait sleeps in steps of many milliseconds.
        self._write_lock = threading.Lock()
        self._door = Door()
        try:
            with self.reading() as connection:
                migrate(connection)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Each statement sees what is committed when it starts, and blocks nobody."""
        try:
            with self._door, self._engine.connect() as connection:
                yield connection
        except IntegrityError:
            raise  # a fault of ours, which must not pass for an outage
        except DatabaseError as error:
            raise UnavailableError(f"the database failed: {error.orig}") from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, durable when the block ends."""
        with self._write_lock, self.reading() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def close(self) -> None:
        self._door.close()
        self._engine.dispose()


def get_setting(connection: Connection, key: str) -> str | None:
    value: str | None = connection.scalar(select(settings.c.value).where(settings.c.key == key))
    return value


def put_setting(connection: Connection, key: str, value: str | None) -> None:
    connection.execute(delete(settings).where(settings.c.key == key))
    if value is not None:
        connection.execute(insert(settings).values(key=key, value=value))


def _configure(driver_connection: Any, _record: object) -> None:
    driver_connection.isolation_level = None  # transactions begin where we say, not the driver
    for pragma in _PRAGMAS:
        driver_connection.execute(f"PRAGMA {pragma}")
