"""PostgreSQL: shared by workers, which keep out of each other's way with its locks."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from contextmode.memory.storage.database import Database
from contextmode.memory.storage.schema import is_current, upgrade
from contextmode.retrieval.errors import (
    ContextModeError,
    InvalidInputError,
    LimitError,
    StoreError,
)

# Advisory locks, in the form with two numbers. The form with one is for leases.
_WRITERS, _ENGINES, _STARTING = (f"1668572517, {number}" for number in range(3))
_LEASE_MINUTES = 20  # for a worker that hangs; one that dies loses its lease at once
_STALLED_WRITER_SECONDS = 120
# A machine that vanishes must be noticed, at either end, in well under a minute.
_CONNECTION = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "client_encoding": "utf8",
    "application_name": "contextmode",
}
_KEEPALIVES = (
    "SET tcp_keepalives_idle=15; SET tcp_keepalives_interval=5; SET tcp_keepalives_count=3"
)
_TOO_LARGE_TO_INDEX = "54000"


class PostgresDatabase(Database):
    shared = True

    def __init__(self, address: str) -> None:
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):  # whose message would quote the password
            url = make_url("invalid://")
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise InvalidInputError("database_url: must be postgresql://user:password@host/name")
        url = url.set(drivername="postgresql+psycopg", query={**_CONNECTION, **url.query})
        # Transactions begin where we say, which spares each read two round trips.
        super().__init__(url, isolation_level="AUTOCOMMIT", pool_size=20, pool_pre_ping=True)
        self._membership = ExitStack()
        self._joined: tuple[Connection, bool] | None = None

    def migrate(self) -> None:
        with self.reading() as connection:
            if connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
                raise StoreError("database_url: the database must be created with ENCODING 'UTF8'")
        with self.writing() as connection:
            if not is_current(connection):  # or another worker got there first
                if not _ask(connection, f"pg_try_advisory_xact_lock({_ENGINES})"):
                    raise StoreError(
                        "the store needs a new format, and workers of an older release are "
                        "serving it: stop them first"
                    )
                upgrade(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        with self.reading() as connection:
            connection.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield connection

    @contextmanager
    def writing(self, scope_id: int | None = None) -> Iterator[Connection]:
        with self.reading() as connection:
            if scope_id is None or not _lock_scope(connection, scope_id):
                _begin(connection, "pg_advisory_xact_lock")
            yield connection
            connection.commit()

    @contextmanager
    def bookkeeping(self) -> Iterator[Connection]:
        with self.reading() as connection:
            _begin(connection, "pg_advisory_xact_lock_shared", "SET LOCAL synchronous_commit=off")
            yield connection
            connection.commit()

    @contextmanager
    def lease(self, kind: str, subject: int) -> Iterator[bool]:
        key = (zlib.crc32(kind.encode()) << 31) ^ subject
        timeout = f"SET LOCAL idle_in_transaction_session_timeout='{_LEASE_MINUTES}min'"
        with ExitStack() as held:
            connection = self._hold(held, f"BEGIN; {timeout}")
            with self._in_use():
                ours = _ask(connection, f"pg_try_advisory_xact_lock({key})")
            yield ours

    def join(self, alone: bool) -> bool:
        connection = self._hold(self._membership, f"SELECT pg_advisory_lock({_STARTING})")
        connection.detach()  # its locks must end with it
        with self._in_use():
            first = _ask(connection, f"pg_try_advisory_lock({_ENGINES})")
            admitted = first
            if not alone:
                admitted = _ask(connection, f"pg_try_advisory_lock_shared({_ENGINES})")
                if first:
                    _ask(connection, f"pg_advisory_unlock({_ENGINES})")
            _ask(connection, f"pg_advisory_unlock({_STARTING})")
        if not admitted:
            raise StoreError(
                "the database is in use by another engine, and embedded Chroma cannot be shared: "
                "give every engine on it the same chroma_url"
            )
        self._joined = connection, alone
        return first

    def rejoin(self) -> None:
        if self._joined:
            connection, alone = self._joined
            try:
                connection.exec_driver_sql("SELECT 1")
            except SQLAlchemyError:
                self._membership.close()
                self.join(alone)

    def scrub(self) -> None:
        """That is autovacuum's job; docs/erasure.md says what remains until then."""

    def close(self) -> None:
        super().close()
        self._membership.close()

    def _hold(self, stack: ExitStack, statements: str) -> Connection:
        """A connection for keeping locks, which `close` does not wait for."""
        with self._in_use():
            connection = self._engine.connect()
            stack.callback(_let_go, connection)
            connection.exec_driver_sql(statements)
            connection.exec_driver_sql(_KEEPALIVES)
        return connection

    def _translated(self, error: DBAPIError) -> ContextModeError:
        if getattr(error.orig, "sqlstate", None) == _TOO_LARGE_TO_INDEX:
            return LimitError("id: with the other names, is over PostgreSQL's limit of 2,700 bytes")
        return super()._translated(error)


def _begin(connection: Connection, lock: str, *more: str) -> None:
    # A writer that freezes must not hold up all the others for good.
    timeout = f"SET LOCAL idle_in_transaction_session_timeout='{_STALLED_WRITER_SECONDS}s'"
    connection.exec_driver_sql("; ".join(["BEGIN", timeout, f"SELECT {lock}({_WRITERS})", *more]))


def _lock_scope(connection: Connection, scope_id: int) -> bool:
    """False if the scope was merged or erased meanwhile, so that the write may touch another."""
    _begin(connection, "pg_advisory_xact_lock_shared")
    this = f"SELECT 1 FROM scope WHERE id = {scope_id:d} FOR NO KEY UPDATE"
    if connection.exec_driver_sql(this).first():
        return True
    connection.rollback()
    return False


def _let_go(connection: Connection) -> None:
    with suppress(DBAPIError):  # the server has gone, and the locks with it
        connection.close()


def _ask(connection: Connection, call: str) -> bool:
    return bool(connection.exec_driver_sql(f"SELECT {call}").scalar())
