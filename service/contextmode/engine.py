"""The entry point: one thread-safe engine for a data folder."""

import atexit
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from contextmode.context import Hit
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.recall.query import Query
from contextmode.memory.sessions import records
from contextmode.memory.sessions.records import SessionKey
from contextmode.memory.store import Store, StoreOptions
from contextmode.memory.validation import Checked, Id, PageSize, Text, Time
from contextmode.policies import Policies
from contextmode.policy import Policy, PolicyOrName
from contextmode.retrieval.tokens import counter_for
from contextmode.session import Session
from contextmode.settings import Settings, load_settings


class _SessionRequest(Checked):
    id: Id
    user: Id | None
    policy: PolicyOrName | None


class SearchRequest(Checked):
    query: Text
    user: Id
    limit: PageSize = 10
    at: Time | None = None


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok", "degraded"]
    degraded: list[str]
    backlog: int  # scopes with entries that are not yet in the vector index


class Engine:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings = settings
        self._policies = Policies(settings)
        options = StoreOptions(
            model=settings.model,
            device=settings.device,
            cache_dir=settings.cache_dir.expanduser().resolve(),
            cache_bytes=int(settings.cache_mb * 2**20),
            cache_idle_seconds=settings.cache_idle_minutes * 60,
            exact_limit=settings.exact_search_limit,
        )
        counter_for(settings.tokenizer)  # a faulty one is refused before the folder is touched
        self._store = Store(path, options)
        # A script that forgets to close would otherwise cost the next start a rebuild.
        atexit.register(self.close)

    @classmethod
    def open(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Open or create a data folder. The encoder loads in the background."""
        folder = Path(path).expanduser()
        return cls(folder, load_settings(folder, settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the folder. Unfinished background work resumes at the next start."""
        atexit.unregister(self.close)
        self._store.close()

    def settle(self) -> None:
        """Wait for the encoder and for all background work that can be done."""
        self._store.settle()

    def session(
        self,
        id: str,
        *,
        user: str | None = None,
        policy: Policy | str | None = None,
        create: bool = True,
    ) -> Session:
        """Open a session. What is left out keeps its stored value."""
        asked = _SessionRequest(id=id, user=user, policy=policy)
        stored_policy = None if asked.policy is None else self._policies.to_stored(asked.policy)
        key = SessionKey(self.settings.tenant, asked.id, asked.user, stored_policy)
        with self._store.database.reading() as connection:
            state = (records.find_session if create else records.get_session)(connection, key)
        if state is None or not records.is_as_asked(state, key):
            with self._store.database.writing() as connection:
                records.open_session(connection, key)
        if asked.policy is not None:
            self._policies.hold_function(asked.id, asked.policy)
        return Session(self._store, self._policies, key._replace(policy=None))

    def search(
        self,
        query: str,
        *,
        user: str | None = None,
        limit: int = 10,
        at: datetime | str | None = None,
    ) -> list[Hit]:
        """A user's best matches, however poor: only prompts judge relevance."""
        asked = SearchRequest.of(query=query, user=user, limit=limit, at=at)
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self.settings.tenant, "user", asked.user)
        if scope is None:
            return []
        now = asked.at or datetime.now(UTC)
        found = self._store.recaller.search(
            scope, Query(asked.query, self._store.encoder), now, asked.limit
        )
        return [
            Hit(e.key, e.kind, e.text, score, e.session, None, e.source, e.time)
            for e, score, *_ in found
        ]

    def health(self) -> Health:
        degraded = self._store.degraded()
        return Health("degraded" if degraded else "ok", degraded, self._store.indexing.backlog())
