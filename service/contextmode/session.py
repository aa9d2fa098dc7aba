"""One conversation: report its events, and ask for its prompts."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection

from contextmode.assembly.material import ContextRequest
from contextmode.assembly.prompt import build_context
from contextmode.context import Context
from contextmode.errors import NotFoundError
from contextmode.handoff import Handoff, hand_off
from contextmode.memory.recall.entry_index import ScopeMovedError
from contextmode.memory.sessions import log, records
from contextmode.memory.sessions.events import Batch, Event, NewEvent
from contextmode.memory.sessions.records import SessionFilter, SessionInfo, SessionKey, SessionState
from contextmode.memory.store import Store
from contextmode.memory.summaries.records import Summary, summaries_of
from contextmode.memory.validation import Checked, Count, PageSize, checked_id
from contextmode.policies import Policies
from contextmode.policy import Policy
from contextmode.previewing import preview_context
from contextmode.tools import Tools
from contextmode.tracing import traced_context


class _Page(Checked):
    after: Count
    limit: PageSize | None


class Session:
    """A light handle from `Engine.session`, which threads may share."""

    def __init__(
        self,
        store: Store,
        policies: Policies,
        key: SessionKey,
        policy: Policy | str | None,
        defer: bool,
    ) -> None:
        self.id = key.name
        self._store = store
        self._policies = policies
        # What the caller asked for, until a call that succeeds has stored it.
        self._key = key
        self._new_policy = policy
        if not defer:
            self._open()

    @property
    def user(self) -> str | None:
        return self._state().user

    @property
    def group(self) -> str | None:
        return self._state().group

    @property
    def policy(self) -> Policy:
        return self._policies.of(self._state())

    @property
    def tools(self) -> Tools:
        return Tools(self._store, self._state, self.extend)

    @property
    def summary(self) -> str | None:
        """The rolling summary of the turns summarised so far; after `end`, of all of them."""
        return self._state().summary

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
        found = self._find()
        counter = self._policies.counter(self._policy_for(found))
        prepared = [
            log.prepare(event, self.id, counter, self._store.masker) for event in batch.events
        ]
        with self._opening(records.lockable_scope(found, self._key)) as (connection, state):
            return log.append(connection, state, prepared, self._store.masker)

    def context(
        self,
        input: str | list[dict[str, Any]] | None = None,
        *,
        max_tokens: int | None = None,
        tools: Iterable[Any] | None = None,
        at: datetime | str | None = None,
        task: str | None = None,
        filter: Mapping[str, Any] | None = None,
        focus: str | None = None,
    ) -> Context:
        """The prompt to send for `input`, or for the latest events. It stores no event."""
        request = ContextRequest.of(
            input=input,
            max_tokens=max_tokens,
            tools=tools,
            at=at,
            task=task,
            filter=filter,
            focus=focus,
        )
        state = self._find()
        policy = self._policy_for(state)
        counter = self._policies.counter(policy)
        build = partial(traced_context, self._store, policy, counter, request)
        if state is None or not records.is_as_asked(state, self._key):
            # Tried first without memory, since a refusal must leave nothing stored.
            bare = policy if request.focus else policy.model_copy(update={"collections": ()})
            build_context(
                self._store, bare, counter, request, records.without_memory(state, self._key)
            )
            state = self._open()
        try:
            return build(state)
        except ScopeMovedError:  # the session was given to a user meanwhile, or erased
            return build(self._open())

    def preview(
        self, /, input: str | list[dict[str, Any]] | None = None, **options: Any
    ) -> Context:
        """As `context`, but it leaves no trace, and a deferred session stays unopened."""
        request = ContextRequest.of(input=input, **options)
        return preview_context(self._store, self._policies, self._key, self._new_policy, request)

    def events(
        self, *, after: int = 0, limit: int | None = None, abandoned: bool = False
    ) -> list[Event]:
        """The events as they were added, from the one after position `after`.

        `abandoned` adds those that an agent or a proxy's client has edited or regenerated away.
        """
        page = _Page(after=after, limit=limit)
        state = self._state()
        with self._store.database.reading() as connection:
            return log.list_events(connection, state, page.after, page.limit, abandoned)

    def info(self) -> SessionInfo:
        tenant, name = self._key.tenant, self._state().name
        with self._store.database.reading() as connection:
            found = records.list_sessions(connection, tenant, SessionFilter(), name)
        if not found:
            raise NotFoundError(f"session: {name!r} was just erased")
        return found[0]

    def handoff(self) -> Handoff:
        """What a human agent needs in order to take over."""
        return hand_off(self._store, self._state())

    def summaries(self) -> list[Summary]:
        """The summaries of the session's segments, in order. Later sessions recall these."""
        state = self._state()
        with self._store.database.reading() as connection:
            return summaries_of(connection, state)

    def resummarise(self) -> None:
        """Make the summaries again from the raw events, under the present policy and model."""
        self._store.digester.regenerate(self._state())
        self._store.workers.wake()

    def identify(self, user: str) -> None:
        """Attach an anonymous session, and all that it holds, to a user for good."""
        user = checked_id("user", user)
        with self._opening() as (connection, _):
            records.open_session(connection, self._key._replace(user=user))

    def end(self) -> None:
        """Summarise the session and free its memory. It stays remembered, and `add` resumes it."""
        self._store.digester.end(self._state())
        self._store.workers.wake()

    def _open(self) -> SessionState:
        """Store what the caller asked for, where that is not stored already."""
        state = self._find()
        if state is None or not records.is_as_asked(state, self._key):
            with self._opening(records.lockable_scope(state, self._key)) as (_, state):
                return state
        self._settle_key()
        return state

    @contextmanager
    def _opening(self, scope_id: int | None = None) -> Iterator[tuple[Connection, SessionState]]:
        with self._store.database.writing(scope_id) as connection:
            yield connection, records.open_session(connection, self._key)
        self._settle_key()
        self._store.workers.wake()

    def _settle_key(self) -> None:
        """From now on the stored policy and group hold, even if another handle changes them."""
        policy, self._new_policy = self._new_policy, None
        if policy is not None:
            self._policies.hold_function(self._key, policy)
        self._key = self._key._replace(policy=None, group=None)

    def _policy_for(self, state: SessionState | None) -> Policy:
        if (policy := self._new_policy) is not None or state is None:
            return self._policies.resolve(policy or "default")
        return self._policies.of(state)

    def _find(self) -> SessionState | None:
        with self._store.database.reading() as connection:
            return records.find_session(connection, self._key)

    def _state(self) -> SessionState:
        if state := self._find():
            return state
        raise NotFoundError(f"session: there is no session {self.id!r}")
