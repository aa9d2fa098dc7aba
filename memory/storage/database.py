"""Connections and transactions, whatever the database. Driver errors are translated here."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, ClassVar

from sqlalchemy import URL, Connection, Row, create_engine, delete, insert, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from contextmode.memory.storage.schema import is_current
from contextmode.memory.storage.tables import settings
from contextmode.retrieval.door import Door
from contextmode.retrieval.errors import ContextModeError, UnavailableError

AnyRow = Row[*tuple[Any, ...]]


class Database(ABC):
    shared: ClassVar[bool]  # other processes may be serving from it

    def __init__(self, url: URL, **options: Any) -> None:
        self._engine = create_engine(
            url,
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,  # errors would otherwise quote users' text
            json_serializer=partial(json.dumps, ensure_ascii=False),
            **options,
        )
        self._door = Door()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Each statement sees what is committed when it starts, and blocks nobody."""
        with self._in_use(), self._engine.connect() as connection:
            yield connection

    def is_current(self) -> bool:
        with self.reading() as connection:
            return is_current(connection)

    @abstractmethod
    def migrate(self) -> None:
        """Bring the schema to this release's."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[Connection]:
        """All statements see the same moment, and block nobody."""

    @abstractmethod
    def writing(self, scope_id: int | None = None) -> AbstractContextManager[Connection]:
        """One transaction, durable when the block ends, with no other writer beside it.

        With `scope_id` it promises to change only that scope and its sessions, so that writers to
        other scopes may go on.
        """

    @abstractmethod
    def bookkeeping(self) -> AbstractContextManager[Connection]:
        """A transaction that changes no scope, and whose loss in a power cut would do no harm."""

    @abstractmethod
    def lease(self, kind: str, subject: int) -> AbstractContextManager[bool]:
        """Whether this process alone has the job, until the block ends or the process does."""

    @abstractmethod
    def join(self, alone: bool) -> bool:
        """Count as one of the store's engines until closed, and tell whether it is the only one."""

    @abstractmethod
    def rejoin(self) -> None:
        """Count as one again, if a restart of the database has ended that."""

    @abstractmethod
    def scrub(self) -> None:
        """Clear what deleted rows left in the files."""

    def close(self) -> None:
        self._door.close()
        self._engine.dispose()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            with self._door:
                yield
        except IntegrityError:
            raise  # a fault of ours, which must not pass for an outage
        except DBAPIError as error:
            raise self._translated(error) from None  # the driver's error may quote a row

    def _translated(self, error: DBAPIError) -> ContextModeError:
        cause = str(error.orig).partition("\n")[0]
        return UnavailableError(f"the database failed: {cause}")


def get_setting(connection: Connection, key: str) -> str | None:
    value: str | None = connection.scalar(select(settings.c.value).where(settings.c.key == key))
    return value


def put_setting(connection: Connection, key: str, value: str | None) -> None:
    connection.execute(delete(settings).where(settings.c.key == key))
    if value is not None:
        connection.execute(insert(settings).values(key=key, value=value))
