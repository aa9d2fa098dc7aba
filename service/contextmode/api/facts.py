"""Routes for facts, profiles, conflicts and sources."""

from dataclasses import dataclass

from litestar import Router, get, post

from contextmode.api.edge import path_id
from contextmode.context import Conflict
from contextmode.engine import Engine
from contextmode.facts import Profile
from contextmode.memory.facts.claims import Fact
from contextmode.memory.facts.credibility import SourceInfo
from contextmode.memory.facts.reextraction import Reextracted
from contextmode.memory.facts.requests import (
    NewClaim,
    Pinning,
    Reextraction,
    Resolution,
    Retraction,
    Sync,
)
from contextmode.memory.language.fields import FieldSpec


@dataclass(frozen=True)
class FactList:
    facts: list[Fact]


@dataclass(frozen=True)
class Conflicts:
    conflicts: list[Conflict]


@dataclass(frozen=True)
class Sources:
    sources: list[SourceInfo]


@post("/facts", sync_to_thread=True)
def add_fact(engine: Engine, data: NewClaim) -> Fact:
    """Record a claim; with the key `note`, free text."""
    return engine.facts.add(**dict(data))


@get("/facts", sync_to_thread=True)
def get_fact(
    engine: Engine,
    key: str,
    user: str | None = None,
    subject: str | None = None,
    at: str | None = None,
) -> FactList:
    """The winning claim on a key, or none."""
    return FactList(list(filter(None, [engine.facts.get(key, user=user, subject=subject, at=at)])))


@get("/facts/profile", sync_to_thread=True)
def any_profile(
    engine: Engine, user: str | None = None, subject: str | None = None, at: str | None = None
) -> Profile:
    """All that holds of a user or a subject."""
    return engine.facts.profile(user=user, subject=subject, at=at)


@get("/facts/history", sync_to_thread=True)
def history(
    engine: Engine, key: str | None = None, user: str | None = None, subject: str | None = None
) -> FactList:
    """Every claim, retraction and resolution, in the order said."""
    return FactList(engine.facts.history(key, user=user, subject=subject))


@post("/facts/resolve", status_code=200, sync_to_thread=True)
def resolve(engine: Engine, data: Resolution) -> Fact:
    """Settle a fact on any value."""
    return engine.facts.resolve(**dict(data))


@post("/facts/pin", status_code=204, sync_to_thread=True)
def pin(engine: Engine, data: Pinning) -> None:
    """Keep a fact in every prompt, or stop doing so."""
    engine.facts.pin(**data.model_dump(exclude={"at"}))


@post("/facts/retract", status_code=204, sync_to_thread=True)
def retract(engine: Engine, data: Retraction) -> None:
    """Take back one value or all, for one source or all."""
    engine.facts.retract(**dict(data))


@post("/facts/sync", status_code=200, sync_to_thread=True)
def sync(engine: Engine, data: Sync) -> FactList:
    """Mirror a source's whole record of a user, and answer with the changes."""
    return FactList(engine.facts.sync(**data.model_dump(exclude={"subject"})))


@post("/facts/extract-again", status_code=200, sync_to_thread=True, pool="long")
def extract_again(engine: Engine, data: Reextraction) -> Reextracted:
    """Replace what was extracted from one user's turns, or everyone's, by a new reading."""
    return engine.facts.extract_again(user=data.user)


@get("/users/{user:str}/profile", sync_to_thread=True)
def profile(engine: Engine, user: str, at: str | None = None) -> Profile:
    """All that holds of a user."""
    return engine.profile(path_id(user), at=at)


@get("/conflicts", sync_to_thread=True)
def conflicts(
    engine: Engine,
    user: str | None = None,
    subject: str | None = None,
    key: str | None = None,
    limit: int = 100,
) -> Conflicts:
    """Disagreements that no resolution has settled."""
    return Conflicts(engine.conflicts(user=user, subject=subject, key=key, limit=limit))


@get("/fields", sync_to_thread=False)
def fields(engine: Engine) -> dict[str, FieldSpec]:
    """The built-in and declared fields, by key."""
    return engine.fields()


@get("/sources", sync_to_thread=True)
def sources(engine: Engine) -> Sources:
    """Each source's rank, and its reliability as learned from resolutions."""
    return Sources(engine.sources())


_HANDLERS = [
    add_fact,
    get_fact,
    any_profile,
    history,
    resolve,
    pin,
    retract,
    sync,
    extract_again,
    profile,
    conflicts,
    fields,
    sources,
]
routes = [Router("/v1", route_handlers=_HANDLERS, tags=["facts"])]
