"""Routes that erase."""

from litestar import delete

from contextmode.api.edge import path_id
from contextmode.api.threads import POOL
from contextmode.engine import Engine
from contextmode.memory.erasure.rows import Erased


@delete(
    "/v1/users/{user:str}",
    status_code=200,
    sync_to_thread=True,
    tags=["erasure"],
    opt={POOL: "long"},
)
def forget_user(engine: Engine, user: str) -> Erased:
    """Erase all that is stored of a user, and count it."""
    return engine.forget(user=path_id(user))


@delete(
    "/v1/sessions/{id:str}",
    status_code=200,
    sync_to_thread=True,
    tags=["erasure"],
    opt={POOL: "long"},
)
def forget_session(engine: Engine, id: str, user: str | None = None) -> Erased:
    """Erase a session with what was derived from it. Another `user` than its own is refused."""
    return engine.forget(session=path_id(id), user=user)


@delete(
    "/v1/sessions/{id:str}/events/{event:str}",
    status_code=200,
    sync_to_thread=True,
    tags=["erasure"],
    opt={POOL: "long"},
)
def forget_event(engine: Engine, id: str, event: str, user: str | None = None) -> Erased:
    """Erase one event with what was derived from it."""
    return engine.forget(session=path_id(id), event=path_id(event), user=user)


routes = [forget_user, forget_session, forget_event]
