"""The proxy's rules: record a chat request's new messages, and give it memory."""

import uuid
from dataclasses import dataclass
from typing import NamedTuple

from contextmode.assembly.material import ContextRequest, InHand
from contextmode.assembly.prompt import build_context
from contextmode.assembly.render import with_text
from contextmode.errors import BudgetError, ConflictError, InvalidInputError
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.sessions import log, records, resent
from contextmode.memory.sessions.events import SENT_FIELDS, SYSTEM_ROLES, Batch, NewEvent
from contextmode.memory.sessions.messages import Message, content_text, fingerprint, message_tokens
from contextmode.memory.sessions.records import SessionKey, SessionState
from contextmode.memory.sessions.window import HeldEvent, View
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Count, Id, JsonObject
from contextmode.policies import Policies
from contextmode.policy import Policy

_BRIEF_BYTES = 12


class ChatRequest(Checked):
    """The parts of a chat completion request that concern us. The rest passes through."""

    messages: list[JsonObject]
    tools: list[JsonObject] | None = None
    output_tokens: Count | None = None
    user: Id | None = None
    session: Id | None = None
    policy: Id | None = None


@dataclass(frozen=True, slots=True)
class Exchange:
    messages: list[Message]  # to send upstream
    session: str | None
    length: int  # of the session, so that a reply is stored only in its own place


class _Recorded(NamedTuple):
    state: SessionState
    # Where the client's history starts in the session; None if it sent only what is new.
    starts_at: int | None


class Relay:
    def __init__(self, store: Store, policies: Policies, tenant: str) -> None:
        self._store = store
        self._policies = policies
        self._tenant = tenant

    def prepare(self, request: ChatRequest) -> Exchange:
        said = [message for message in request.messages if message.get("role") not in SYSTEM_ROLES]
        said = [each for each in map(_storable, said) if each is not None]
        if not said:
            return Exchange(request.messages, None, 0)
        stored_policy = None if request.policy is None else self._policies.to_stored(request.policy)
        if request.user is None and request.session is None:
            key = SessionKey(self._tenant, "")
            state = records.without_memory(None, key)._replace(policy=stored_policy)
            return Exchange(
                self._prompt(request, _Recorded(state, 1), self._unstored(said, state)), None, 0
            )
        prints = [fingerprint(message) for message in said]
        name = (
            request.session or self._recognise(request.user or "", said, prints) or uuid.uuid4().hex
        )
        recorded = self._record(
            SessionKey(self._tenant, name, request.user, stored_policy), said, prints
        )
        return Exchange(self._prompt(request, recorded, None), name, recorded.state.length)

    def record_reply(self, exchange: Exchange, reply: Message) -> None:
        """Unless the session has moved on: a retry was answered first, or the client resent it."""
        if (
            exchange.session is None
            or (message := _storable({"role": "assistant"} | reply)) is None
        ):
            return
        key = SessionKey(self._tenant, exchange.session)
        counter = self._policies.counter(self._policies.resolve("default"))
        prepared = log.prepare(NewEvent.parse(message), key.name, counter)
        with self._store.database.writing() as connection:
            state = records.get_session(connection, key)
            if state.length == exchange.length:
                log.append(connection, state, [prepared])
        self._store.workers.wake()

    def _recognise(self, user: str, said: list[Message], prints: list[str]) -> str | None:
        replies = [
            its for its, message in zip(prints, said, strict=True) if message["role"] == "assistant"
        ]
        with self._store.database.reading() as connection:
            scope = find_scope(connection, self._tenant, "user", user)
            return resent.recognise(connection, scope, prints, replies) if scope else None

    def _record(self, key: SessionKey, said: list[Message], prints: list[str]) -> _Recorded:
        with self._store.database.writing() as connection:
            state = records.open_session(connection, key)
            if state.user != key.user:
                raise ConflictError(
                    f"user: session {key.name!r} belongs to a user, who must be named"
                )
            stored = resent.marks_of(connection, state.id, len(said))
            overlap = _overlap(stored, said, prints)
            known = overlap.stored if overlap else len(said) * resent.is_retry(stored, prints)
            if overlap and overlap.abandon_from:
                resent.abandon(connection, state, overlap.abandon_from)
            counter = self._policies.counter(self._policies.of(state))
            new = Batch.of(events=said[known:]).events
            log.append(connection, state, [log.prepare(event, key.name, counter) for event in new])
            after = records.get_session(connection, key)
        if overlap and overlap.abandon_from:
            self._store.windows.drop(state.id)
        self._store.workers.wake()
        return _Recorded(after, overlap and (overlap.starts_at or state.length + 1))

    def _unstored(self, said: list[Message], state: SessionState) -> View:
        counter = self._policies.counter(self._policies.of(state))
        rows = (log.prepare(event, "", counter).event for event in Batch.of(events=said).events)
        held = [HeldEvent(row | {"position": n, "topic": 0}, "") for n, row in enumerate(rows, 1)]
        return View([], held, 1)

    def _prompt(
        self, request: ChatRequest, recorded: _Recorded, view: View | None
    ) -> list[Message]:
        policy = self._policies.of(recorded.state)
        counter = self._policies.counter(policy)
        if "window" not in policy.model_fields_set and recorded.starts_at is not None:
            shares = policy.shares(policy.budget)
            asked = ContextRequest.of(
                max_tokens=max(int(shares["long_term"] + shares["retrieval"]), 10)
            )
            hand = InHand(view, recorded.starts_at)
            return _with_memory(
                request.messages,
                build_context(self._store, policy, counter, asked, recorded.state, hand).messages,
                policy,
            )
        own = (
            content_text(m.get("content"))
            for m in request.messages
            if m.get("role") in SYSTEM_ROLES
        )
        system = "\n\n".join(dict.fromkeys(filter(None, [policy.system, *own])))
        if "window" in policy.model_fields_set:
            budget = policy.window - policy.margin - (request.output_tokens or policy.output_tokens)
            if budget <= 0:
                raise BudgetError(
                    f"max_tokens: leaves no room for a prompt in a window of {policy.window}"
                )
            asked = ContextRequest.of(max_tokens=budget, tools=request.tools)
        else:  # the history comes from the store, and what the client did send is not cut
            sent = sum(message_tokens({"content": None} | m, counter) for m in request.messages)
            asked = ContextRequest.of(max_tokens=policy.budget + sent)
        policy = policy.model_copy(update={"system": system})
        return build_context(
            self._store, policy, counter, asked, recorded.state, InHand(view, None)
        ).messages


def _storable(message: Message) -> Message | None:
    """Without the fields of a client's or a provider's own; None if nothing is left."""
    if not isinstance(message.get("role"), str):
        raise InvalidInputError("messages: each needs a role")
    kept = {key: message[key] for key in SENT_FIELDS if message.get(key)}
    if message.get("content") in (None, []) and not kept.keys() & {"tool_calls", "refusal"}:
        return {"role": "tool", "content": "", **kept} if message["role"] == "tool" else None
    return {"role": message["role"], "content": message.get("content"), **kept}


def _overlap(
    stored: list[resent.Mark], said: list[Message], prints: list[str]
) -> resent.Overlap | None:
    if any(message["role"] == "assistant" for message in said):
        return resent.overlap_of_history(stored, prints)
    return resent.overlap_of_news(
        stored, prints, len(str(said[-1]["content"]).encode()) <= _BRIEF_BYTES
    )


def _with_memory(messages: list[Message], memory: list[Message], policy: Policy) -> list[Message]:
    """The client's messages whole, with the policy's words and the fenced memory joined on."""
    sent = list(messages)
    if users := [place for place, message in enumerate(sent) if message.get("role") == "user"]:
        if memory:
            place = users[-1 if policy.layout == "cached" else 0]
            sent[place] = with_text(sent[place], memory[0]["content"], "")
        if policy.reminder:
            sent[users[-1]] = with_text(sent[users[-1]], "", f"\n\n{policy.reminder}")
    if policy.system and sent[0].get("role") in SYSTEM_ROLES:
        sent[0] = with_text(sent[0], f"{policy.system}\n\n", "")
    elif policy.system:
        sent.insert(0, {"role": "system", "content": policy.system})
    return sent
