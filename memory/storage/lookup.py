"""A read that every prompt makes. On SQLite, SQLAlchemy's handling costs more than the read."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

_SQLITE = sqlite.dialect(paramstyle="named")


class Lookup:
    """For a statement whose parameters are all named, and plain text or numbers."""

    def __init__(self, statement: Select[*tuple[Any, ...]]) -> None:
        self._statement = statement
        self._sql = str(statement.compile(dialect=_SQLITE))
        self._decoders = [
            (place, decode)
            for place, column in enumerate(statement.selected_columns)
            if (decode := column.type.dialect_impl(_SQLITE).result_processor(_SQLITE, None))
        ]

    def rows(self, connection: Connection, values: dict[str, Any]) -> Sequence[Sequence[Any]]:
        driver = connection.connection.driver_connection
        if not isinstance(driver, sqlite3.Connection):
            return connection.execute(self._statement, values).all()
        try:
            rows = [list(row) for row in driver.execute(self._sql, values)]
        except sqlite3.Error as error:
            raise DBAPIError(self._sql, None, error) from None
        for row in rows:
            for place, decode in self._decoders:
                row[place] = decode(row[place])
        return rows
