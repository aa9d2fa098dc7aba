"""Record what is new in a request, and then its reply."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from contextmode.errors import ConflictError
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.recall.entry_index import ScopeMovedError
from contextmode.memory.sessions import alignment, branches, log, records
from contextmode.memory.sessions.alignment import Alignment, Mark
from contextmode.memory.sessions.events import Batch, Event, NewEvent
from contextmode.memory.sessions.messages import Message
from contextmode.memory.sessions.records import SessionKey, SessionState
from contextmode.memory.store import Store
from contextmode.memory.validation import Id
from contextmode.policies import Policies
from contextmode.policy import PolicyOrName
from contextmode.relay.prompts import Conversation, Prompt, upstream_prompt
from contextmode.relay.request import ChatRequest, storable
from contextmode.relay.thread import Thread, catch_up
from contextmode.retrieval.terms import words_of

_BRIEF_WORDS = 2  # "yes" or "好的" may well be said twice; a longer opening is being asked again


@dataclass(frozen=True, slots=True)
class Exchange:
    messages: list[Message]  # to send upstream
    trace_id: str | None = None
    session: str | None = None
    question: int = 0  # the position of the last message sent
    reply_id: str = ""
    session_id: int = 0
    scope_id: int = 0


class _Following(Thread):
    id: Id
    user: Id | None = None
    policy: PolicyOrName | None = None
    group: Id | None = None


class Relay:
    def __init__(self, store: Store, policies: Policies, tenant: str) -> None:
        self._store = store
        self._policies = policies
        self._tenant = tenant

    def prepare(self, request: ChatRequest) -> Exchange:
        _ = request.instructions  # a fault in them is refused before anything is stored
        if not request.said:
            return Exchange(request.messages)
        policy = None if request.policy is None else self._policies.to_stored(request.policy)
        key = SessionKey(self._tenant, request.session or "", request.user, policy)
        if request.user is None and request.session is None:
            positions = list(range(1, len(request.said) + 1))
            return Exchange(*self._prompt(request, records.without_memory(None, key), positions))
        marks = request.marks(self._store.masker.compared)
        key = key._replace(name=key.name or self._recognise(request, marks) or uuid.uuid4().hex)
        state, positions, whole = self._record(key, request, marks)
        try:
            prompt = self._prompt(request, state, positions if whole else None)
        except ScopeMovedError:
            raise ConflictError(f"user: session {key.name!r} was just given to a user") from None
        reply_id = f"{branches.REPLY_ID}{state.length}"
        return Exchange(*prompt, key.name, positions[-1], reply_id, state.id, state.scope.id)

    def record_reply(self, exchange: Exchange, reply: Message) -> None:
        if exchange.session is None or not (message := storable(reply | {"role": "assistant"})):
            return
        counter = self._policies.counter(self._policies.resolve("default"))
        prepared = log.prepare(
            NewEvent.of(**message, id=exchange.reply_id),
            exchange.session,
            counter,
            self._store.masker,
        )
        with self._store.database.writing(exchange.scope_id) as connection:
            state = records.session_by_id(connection, exchange.session_id)  # None if erased
            if state and branches.awaits_reply(
                connection, state, exchange.question, exchange.reply_id
            ):
                log.append(connection, state, [prepared], self._store.masker)
        self._store.workers.wake()

    def follow(self, id: str, **fields: Any) -> bool:
        """Record an agent's `Thread`. False if more of it is needed to find its place."""
        asked = _Following.of(id=id, **fields)
        stored = None if asked.policy is None else self._policies.to_stored(asked.policy)
        key = SessionKey(self._tenant, asked.id, asked.user, stored, asked.group)
        with self._writing(key) as (connection, state):
            if asked.policy is not None:
                self._policies.hold_function(key, asked.policy)
            if new := catch_up(connection, state, asked, self._store.masker.compared):
                self._append(connection, state, new)
        return new is not None

    def _prompt(
        self, request: ChatRequest, state: SessionState, positions: list[int] | None
    ) -> Prompt:
        policy = self._policies.of(state)
        conversation = Conversation(
            request, state, positions, policy, self._policies.counter(policy)
        )
        return upstream_prompt(self._store, conversation)

    def _recognise(self, request: ChatRequest, marks: list[Mark]) -> str | None:
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self._tenant, "user", request.user or "")
            return branches.recognise(connection, scope, marks, request.is_retry) if scope else None

    def _record(
        self, key: SessionKey, request: ChatRequest, marks: list[Mark]
    ) -> tuple[SessionState, list[int], bool]:
        """The session afterwards, the sent messages' positions, and if they are its history."""
        with self._writing(key) as (connection, state):
            stored = branches.marks_of(connection, state.id, len(marks))
            (known, kept, _), whole = _align(state, stored, marks, request)
            if kept < len(stored):
                branches.abandon(connection, state, stored[kept].position)
            if whole and not state.resends and any(mark.is_reply for mark in marks):
                branches.note_resending(connection, state)
            new = map(storable, request.said[known:])
            added = self._append(connection, state, new)
            state = records.get_session(connection, key)
        path = [mark.position for mark in stored[:kept]] + [event.position for event in added]
        count = len(marks)
        return state, path[-count:] if len(path) >= count else list(range(1, count + 1)), whole

    @contextmanager
    def _writing(self, key: SessionKey) -> Iterator[tuple[Connection, SessionState]]:
        with self._store.database.reading() as connection:
            scope_id = records.lockable_scope(records.find_session(connection, key), key)
        with self._store.database.writing(scope_id) as connection:
            state = records.open_session(connection, key)
            # Elsewhere a missing user means the stored one, which here would show their memory.
            if state.user != key.user:
                raise ConflictError(
                    f"user: session {key.name!r} belongs to a user, who must be named"
                )
            yield connection, state
        self._store.workers.wake()

    def _append(
        self, connection: Connection, state: SessionState, new: Iterable[Message]
    ) -> list[Event]:
        counter = self._policies.counter(self._policies.of(state))
        events = Batch.of(events=new).events
        prepared = [log.prepare(each, state.name, counter, self._store.masker) for each in events]
        return log.append(connection, state, prepared, self._store.masker)


def _align(
    state: SessionState, stored: list[Mark], sent: list[Mark], request: ChatRequest
) -> tuple[Alignment, bool]:
    """And whether the request is the client's history, rather than only what is new."""
    has_question = any(message["role"] == "user" for message in request.said)
    if any(mark.is_reply for mark in sent) or request.session is None:
        # A call and its result alone are news, and need the question that led to them.
        return alignment.align_history(stored, sent), has_question or not stored
    only_round = alignment.repeats_request(stored, sent)
    brief = len(words_of(str(request.said[-1].get("content"))[:100])) <= _BRIEF_WORDS
    if not stored or (state.resends and has_question) or (only_round and not brief):
        return alignment.align_opening(stored, sent), True
    return alignment.align_news(stored, sent, request.is_retry), False
