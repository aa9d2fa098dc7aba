"""Bring a database to this release's schema."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect

from contextmode.retrieval.errors import StoreError

# The newest migration. Naming it here spares every start the import of Alembic.
REVISION = "0001"
MIGRATIONS = Path(__file__).parent / "migrations"

_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps the running migration in module globals


def migrate(connection: Connection) -> None:
    stored = None
    if inspect(connection).has_table("alembic_version"):
        stored = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if stored == REVISION:
        return
    if stored is not None and stored > REVISION:
        raise StoreError(
            f"the store has format {stored}, from a newer release; this one reads up to "
            f"{REVISION}. Upgrade contextmode to open it"
        )
    _upgrade(connection)


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    # SQLite changes a column by rebuilding its table, which would cascade to the children.
    connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
    try:
        with _ALEMBIC_LOCK:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            command.upgrade(config, "head")
            connection.commit()
    finally:
        connection.rollback()
        connection.exec_driver_sql("PRAGMA foreign_keys=ON")
