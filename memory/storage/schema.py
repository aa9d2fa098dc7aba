"""Bring a database to this release's schema."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect

from contextmode.retrieval.errors import StoreError

# The newest migration. Naming it here spares every start the import of Alembic.
REVISION = "0004"
MIGRATIONS = Path(__file__).parent / "migrations"

_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps the running migration in module globals


def is_current(connection: Connection) -> bool:
    """A store from a newer release is refused, before anything is written to it."""
    stored = None
    if inspect(connection).has_table("alembic_version"):
        stored = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if stored is not None and stored > REVISION:
        raise StoreError(
            f"the store has format {stored}, from a newer release; this one reads up to "
            f"{REVISION}. Upgrade contextmode to open it"
        )
    return stored == REVISION


def upgrade(connection: Connection) -> None:
    """In the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC_LOCK:
        command.upgrade(config, "head")
