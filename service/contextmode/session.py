"""One conversation: report its events, and ask for its prompts."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from contextmode.assembly.prompt import ContextRequest, build_context
from contextmode.context import Context
from contextmode.memory.sessions import log, records
from contextmode.memory.sessions.events import Batch, Event, NewEvent
from contextmode.memory.sessions.records import SessionKey, SessionState
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Count, Id, PageSize
from contextmode.policies import Policies
from contextmode.policy import Policy


class Identity(Checked):
    user: Id


class _Page(Checked):
    after: Count
    limit: PageSize | None


class Session:
    """A light handle from `Engine.session`. It holds no state, and threads may share it."""

    def __init__(self, store: Store, policies: Policies, key: SessionKey) -> None:
        self.id = key.name
        self._store = store
        self._policies = policies
        self._key = key

    @property
    def user(self) -> str | None:
        return self._state().user

    @property
    def policy(self) -> Policy:
        return self._policies.from_stored(self._state().policy)

    def add(
        self,
        role: str,
        content: Any = None,
        *,
        id: str | None = None,
        name: str | None = None,
        at: datetime | str | None = None,
        tool_calls: Iterable[Any] | None = None,
        tool_call_id: str | None = None,
        type: str | None = None,
        source: str | None = None,
        priority: int | None = None,
        pinned: bool = False,
        metadata: Mapping[str, Any] | None = None,
        **provider_fields: Any,
    ) -> Event:
        """Store one event durably. Repeating an `id` with the same content changes nothing."""
        event = NewEvent.of(
            role=role,
            content=content,
            id=id,
            name=name,
            at=at,
            tool_calls=tool_calls,
            tool_call_id=tool_call_id,
            type=type,
            source=source,
            priority=priority,
            pinned=pinned,
            metadata=metadata,
            **provider_fields,
        )
        return self.extend([event])[0]

    def extend(self, messages: Iterable[Mapping[str, Any] | BaseModel]) -> list[Event]:
        """Store OpenAI-shaped messages, all or none. Each may have the other fields of `add`."""
        batch = Batch.of(events=messages)
        counter = self._policies.counter(self.id, self.policy)
        prepared = [log.prepare(event, self.id, counter) for event in batch.events]
        with self._store.database.writing() as connection:
            stored = log.append(connection, records.get_session(connection, self._key), prepared)
        self._store.indexing.wake()
        return stored

    def context(
        self,
        input: str | list[dict[str, Any]] | None = None,
        *,
        max_tokens: int | None = None,
        tools: Iterable[Any] | None = None,
        at: datetime | str | None = None,
    ) -> Context:
        """The prompt to send for `input`, or for the latest events. It stores nothing."""
        request = ContextRequest.of(input=input, max_tokens=max_tokens, tools=tools, at=at)
        state = self._state()
        policy = self._policies.from_stored(state.policy)
        counter = self._policies.counter(self.id, policy)
        return build_context(self._store, state, policy, counter, request)

    def events(self, *, after: int = 0, limit: int | None = None) -> list[Event]:
        """The events as they were added, from the one after position `after`."""
        page = _Page(after=after, limit=limit)
        with self._store.database.reading() as connection:
            state = records.get_session(connection, self._key)
            return log.list_events(connection, state, page.after, page.limit)

    def identify(self, user: str) -> None:
        """Attach an anonymous session, and all that it holds, to a user for good."""
        key = self._key._replace(user=Identity(user=user).user)
        with self._store.database.writing() as connection:
            records.open_session(connection, key)
        self._store.indexing.wake()

    def end(self) -> None:
        """Close the session and free its window. It stays remembered, and `add` reopens it."""
        with self._store.database.writing() as connection:
            state = records.get_session(connection, self._key)
            records.end_session(connection, state)
        self._store.windows.drop(state.id)

    def _state(self) -> SessionState:
        with self._store.database.reading() as connection:
            return records.get_session(connection, self._key)
