"""The keys by which callers of the server are known. Only their hashes are stored."""

import hashlib
import secrets
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from pydantic import Field
from sqlalchemy import bindparam, insert, select, update

from contextmode.memory.errors import NotFoundError
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.lookup import Lookup
from contextmode.memory.storage.tables import api_keys
from contextmode.memory.validation import Checked, Count, Id, checked_id


@dataclass(frozen=True, slots=True)
class Key:
    id: str
    tenant: str
    name: str | None
    read_only: bool
    rate_per_minute: int | None
    created_at: datetime
    revoked_at: datetime | None


class NewKey(NamedTuple):
    secret: str  # cannot be shown again
    key: Key


class _Grant(Checked):
    tenant: Id
    name: Id | None
    read_only: bool
    rate_per_minute: Annotated[Count, Field(ge=1)] | None


_ALL = select(*(api_keys.c[field.name] for field in fields(Key)))
_VALID = Lookup(
    _ALL.where(api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None))
)
_ANY = Lookup(select(select(api_keys.c.id).exists()))


class Keys:
    """Of every tenant, and so not offered over HTTP."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self,
        tenant: str,
        *,
        name: str | None = None,
        read_only: bool = False,
        rate_per_minute: int | None = None,
    ) -> NewKey:
        grant = dict(
            _Grant(tenant=tenant, name=name, read_only=read_only, rate_per_minute=rate_per_minute)
        )
        id = secrets.token_hex(6)
        secret = f"cm_{id}_{secrets.token_hex(24)}"
        key = Key(id=id, created_at=datetime.now(UTC), revoked_at=None, **grant)
        with self._database.writing() as connection:
            connection.execute(insert(api_keys), asdict(key) | {"digest": _digest(secret)})
        return NewKey(secret, key)

    def revoke(self, id: str) -> Key:
        """`id` may also be the whole key."""
        id = checked_id("id", id)
        this = (api_keys.c.id == id) | (api_keys.c.digest == _digest(id))
        with self._database.writing() as connection:
            valid = update(api_keys).where(this, api_keys.c.revoked_at.is_(None))
            connection.execute(valid.values(revoked_at=datetime.now(UTC)))
            if row := connection.execute(_ALL.where(this)).first():
                return Key(*row)
        raise NotFoundError("id: there is no such key; `contextmode keys list` shows their ids")

    def find(self, secret: str) -> Key | None:
        with self._database.reading() as connection:
            rows = _VALID.rows(connection, {"digest": _digest(secret)})
        return Key(*rows[0]) if rows else None

    def exist(self) -> bool:
        """Revoked ones count."""
        with self._database.reading() as connection:
            return bool(_ANY.rows(connection, {})[0][0])

    def list(self) -> list[Key]:
        with self._database.reading() as connection:
            return [Key(*row) for row in connection.execute(_ALL.order_by(api_keys.c.created_at))]


def _digest(secret: str) -> str:
    """A fast hash will do: 192 random bits cannot be guessed."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
