"""Routes under /v1/sessions."""

from dataclasses import dataclass
from typing import Annotated, Any

from litestar import Response, Router, get, post
from litestar.params import Parameter
from pydantic import field_validator

from contextmode.api.access import READS, AnyRequest, access_of
from contextmode.api.edge import path_id
from contextmode.api.threads import POOL
from contextmode.assembly.material import ContextRequest
from contextmode.context import Context
from contextmode.engine import Engine
from contextmode.handoff import Handoff
from contextmode.memory.sessions.events import Batch, Event
from contextmode.memory.sessions.records import SessionInfo
from contextmode.memory.summaries.records import Summary
from contextmode.memory.validation import Checked, Id
from contextmode.policy import Policy, PolicyOrName
from contextmode.relay.thread import Thread
from contextmode.retrieval.tokens import names_a_file
from contextmode.session import Session


class Opening(Checked):
    user: Id | None = None
    policy: PolicyOrName | None = None
    group: Id | None = None

    @field_validator("policy")
    @classmethod
    def _read_no_file(cls, policy: Policy | str | None) -> Policy | str | None:
        if isinstance(policy, Policy) and names_a_file(policy.tokenizer or ""):
            raise ValueError("tokenizer: a file can be named only in the server's own policies")
        return policy

    def open(self, engine: Engine, id: str) -> Session:
        return engine.session(
            path_id(id), user=self.user, policy=self.policy, group=self.group, defer=True
        )


class Identity(Checked):
    user: Id


class EventsBody(Opening, Batch):
    pass


class ThreadBody(Opening, Thread):
    pass


class ContextBody(Opening, ContextRequest):
    @property
    def asked(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ContextRequest.model_fields}


@dataclass(frozen=True)
class Events:
    events: list[Event]


@dataclass(frozen=True)
class Followed:
    placed: bool


@dataclass(frozen=True)
class EventPage:
    events: list[Event]
    next: int | None


@dataclass(frozen=True)
class SessionPage:
    sessions: list[SessionInfo]
    next: str | None


@dataclass(frozen=True)
class Summaries:
    summary: str | None
    summaries: list[Summary]


@get("/v1/sessions", sync_to_thread=True, tags=["sessions"])
def list_sessions(
    engine: Engine,
    user: str | None = None,
    group: str | None = None,
    ended: bool | None = None,
    active_since: str | None = None,
    after: Annotated[str | None, Parameter(query="next")] = None,
    limit: int = 100,
) -> SessionPage:
    """List sessions, the most recently created first."""
    found = engine.sessions(
        user=user, group=group, ended=ended, active_since=active_since, after=after, limit=limit
    )
    return SessionPage(found, found[-1].id if len(found) == limit else None)


@get("/", sync_to_thread=True)
def show_session(engine: Engine, id: str, user: str | None = None) -> SessionInfo:
    """A session's owner, group, size, state and summary. Another `user` than its own is refused."""
    return engine.session(path_id(id), user=user, defer=True).info()


@post("/", status_code=200, sync_to_thread=True)
def open_session(engine: Engine, id: str, data: Opening) -> SessionInfo:
    """Create a session, or give it a user, a policy or a group."""
    return engine.session(path_id(id), **dict(data)).info()


@get("/policy", sync_to_thread=True)
def show_policy(engine: Engine, id: str) -> dict[str, Any]:
    """The fields of the session's policy that were set."""
    return existing(engine, id).policy.model_dump(exclude_unset=True)


@post("/events", sync_to_thread=True)
def add_events(engine: Engine, id: str, data: EventsBody) -> Events:
    """Store events, all or none."""
    return Events(data.open(engine, id).extend(data.events))


@post("/thread", status_code=200, sync_to_thread=True)
def follow_thread(engine: Engine, id: str, data: ThreadBody) -> Followed:
    """For the LangChain middleware: store an agent's new messages, and abandon dropped ones."""
    return Followed(engine.relay.follow(path_id(id), **dict(data)))


@get("/events", sync_to_thread=True)
def list_events(
    engine: Engine,
    id: str,
    after: Annotated[int, Parameter(query="next", ge=0)] = 0,
    limit: int = 100,
    user: str | None = None,
    abandoned: bool = False,
) -> EventPage:
    """List events, oldest first. Pass an answer's `next` to get the following page."""
    session = engine.session(path_id(id), user=user, defer=True)
    events = session.events(after=after, limit=limit, abandoned=abandoned)
    more = events and session.events(after=events[-1].position, limit=1, abandoned=abandoned)
    return EventPage(events, events[-1].position if more else None)


@post("/context", status_code=200, sync_to_thread=True, opt={READS: True})
def build_context(
    request: AnyRequest, engine: Engine, id: str, data: ContextBody
) -> Response[Context]:
    """Build the prompt for an input. No event is stored, and with a read-only key, nothing."""
    session = data.open(engine, id)
    context = (session.preview if access_of(request).read_only else session.context)(**data.asked)
    return Response(context, headers={"x-trace-id": context.trace_id} if context.trace_id else {})


@post("/preview", status_code=200, sync_to_thread=True, opt={READS: True})
def preview_context(engine: Engine, id: str, data: ContextBody) -> Context:
    """Build the prompt for an input and store nothing: no session, policy or trace."""
    return data.open(engine, id).preview(**data.asked)


@post("/identify", status_code=200, sync_to_thread=True)
def identify(engine: Engine, id: str, data: Identity) -> SessionInfo:
    """Attach an anonymous session to a user."""
    session = existing(engine, id)
    session.identify(data.user)
    return session.info()


@post("/end", status_code=200, sync_to_thread=True, opt={POOL: "long"})
def end(engine: Engine, id: str) -> SessionInfo:
    """Summarise and close a session. It stays remembered."""
    session = existing(engine, id)
    session.end()
    return session.info()


@get("/summaries", sync_to_thread=True)
def list_summaries(engine: Engine, id: str) -> Summaries:
    """The rolling summary, and those of the session's segments."""
    session = existing(engine, id)
    return Summaries(session.summary, session.summaries())


@post("/summaries", status_code=200, sync_to_thread=True, opt={POOL: "long"})
def resummarise(engine: Engine, id: str) -> Summaries:
    """Make the summaries again from the raw events."""
    session = existing(engine, id)
    session.resummarise()
    return Summaries(session.summary, session.summaries())


@get("/handoff", sync_to_thread=True, opt={POOL: "long"})
def handoff(engine: Engine, id: str) -> Handoff:
    """The summary, facts, open conflicts and last turns, for a human agent."""
    return existing(engine, id).handoff()


def existing(engine: Engine, id: str) -> Session:
    return engine.session(path_id(id), defer=True)


router = Router(
    "/v1/sessions/{id:str}",
    route_handlers=[
        show_session,
        open_session,
        show_policy,
        add_events,
        follow_thread,
        list_events,
        build_context,
        preview_context,
        identify,
        end,
        list_summaries,
        resummarise,
        handoff,
    ],
    tags=["sessions"],
)
