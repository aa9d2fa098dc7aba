"""Routes under /v1/sessions."""

from dataclasses import dataclass
from typing import Annotated

from litestar import Router, get, post
from litestar.params import Parameter
from pydantic import field_validator

from contextmode.api.edge import path_id
from contextmode.assembly.prompt import ContextRequest
from contextmode.context import Context
from contextmode.engine import Engine
from contextmode.memory.sessions.events import Batch, Event
from contextmode.memory.validation import Checked, Id
from contextmode.policy import Policy, PolicyOrName
from contextmode.retrieval.tokens import names_a_file
from contextmode.session import Identity, Session


class _Opening(Checked):
    user: Id | None = None
    policy: PolicyOrName | None = None

    @field_validator("policy")
    @classmethod
    def _read_no_file(cls, policy: Policy | str | None) -> Policy | str | None:
        if isinstance(policy, Policy) and names_a_file(policy.tokenizer or ""):
            raise ValueError("tokenizer: a file can be named only in the server's own policies")
        return policy

    def open(self, engine: Engine, id: str) -> Session:
        return engine.session(path_id(id), user=self.user, policy=self.policy)


class EventsBody(_Opening, Batch):
    pass


class ContextBody(_Opening, ContextRequest):
    pass


@dataclass(frozen=True)
class Events:
    events: list[Event]


@dataclass(frozen=True)
class EventPage:
    events: list[Event]
    next: int | None


@dataclass(frozen=True)
class SessionOwner:
    id: str
    user: str | None


@post("/events", sync_to_thread=True)
def add_events(engine: Engine, id: str, data: EventsBody) -> Events:
    """Store events, all or none."""
    return Events(data.open(engine, id).extend(data.events))


@get("/events", sync_to_thread=True)
def list_events(
    engine: Engine,
    id: str,
    after: Annotated[int, Parameter(query="next")] = 0,
    limit: int = 100,
    user: str | None = None,
) -> EventPage:
    """List events, oldest first. Pass an answer's `next` to get the following page."""
    session = engine.session(path_id(id), user=user, create=False)
    events = session.events(after=after, limit=limit)
    more = events and session.events(after=events[-1].position, limit=1)
    return EventPage(events, events[-1].position if more else None)


@post("/context", status_code=200, sync_to_thread=True)
def build_context(engine: Engine, id: str, data: ContextBody) -> Context:
    """Build the prompt for an input. No event is stored."""
    session = data.open(engine, id)
    return session.context(data.input, max_tokens=data.max_tokens, tools=data.tools, at=data.at)


@post("/identify", status_code=200, sync_to_thread=True)
def identify(engine: Engine, id: str, data: Identity) -> SessionOwner:
    """Attach an anonymous session to a user."""
    session = engine.session(path_id(id), user=data.user, create=False)
    return SessionOwner(session.id, session.user)


@post("/end", status_code=200, sync_to_thread=True)
def end(engine: Engine, id: str) -> SessionOwner:
    """Close a session. It stays remembered."""
    session = engine.session(path_id(id), create=False)
    session.end()
    return SessionOwner(session.id, session.user)


router = Router(
    "/v1/sessions/{id:str}",
    route_handlers=[add_events, list_events, build_context, identify, end],
    tags=["sessions"],
)
