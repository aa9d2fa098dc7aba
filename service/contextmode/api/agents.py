"""Routes for groups' shared state and sessions' tool runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from litestar import Router, get, post
from litestar.params import Parameter

from contextmode.api.access import AnyRequest, access_of
from contextmode.api.edge import path_id
from contextmode.api.sessions import Opening, existing
from contextmode.api.threads import POOL
from contextmode.engine import Engine
from contextmode.memory.agents.blackboard import ToolRun
from contextmode.memory.agents.groups import GroupEntry, GroupWrite
from contextmode.tools import NewRun


class RunBody(Opening, NewRun):
    pass


@dataclass(frozen=True)
class Entries:
    entries: list[GroupEntry]
    next: str | None = None


@dataclass(frozen=True)
class Runs:
    runs: list[ToolRun]


@dataclass(frozen=True)
class Result:
    result: Any


@get("/", sync_to_thread=True)
def list_entries(
    engine: Engine,
    name: str,
    key: str | None = None,
    after: Annotated[str | None, Parameter(query="next")] = None,
    limit: int | None = None,
) -> Entries:
    """The group's entries, newest first and paged if a `limit` is given, or the one with a key."""
    group = engine.group(path_id(name))
    if key is not None:
        return Entries(list(filter(None, [group.get(key)])))
    found = group.entries(after=after, limit=limit)
    return Entries(found, found[-1].key if len(found) == limit else None)


@post("/", status_code=200, sync_to_thread=True)
def set_entry(engine: Engine, name: str, data: GroupWrite) -> GroupEntry:
    """Write a key; null removes it."""
    return engine.group(path_id(name)).set(**dict(data))


@post("/", sync_to_thread=True)
def record_run(engine: Engine, id: str, data: RunBody) -> ToolRun:
    """Store a tool's result."""
    fields = {name: getattr(data, name) for name in NewRun.model_fields}
    return data.open(engine, id).tools.record(**fields)


@get("/", sync_to_thread=True)
def list_runs(
    engine: Engine,
    id: str,
    run: Annotated[str | None, Parameter(query="id")] = None,
    tool: str | None = None,
    arguments: str | None = None,
    task: str | None = None,
    limit: int = 100,
) -> Runs:
    """Runs, newest first. `tool` with `arguments`, as JSON, looks one call up."""
    return Runs(
        existing(engine, id).tools.runs(
            id=run, tool=tool, arguments=arguments, task=task, limit=limit
        )
    )


@get("/{run:str}", sync_to_thread=True, opt={POOL: "write"})
def fetch_result(
    request: AnyRequest, engine: Engine, id: str, run: str, using: bool = True
) -> Result:
    """A whole result, which is thereby marked as used, unless the key is read-only."""
    using = using and not access_of(request).read_only
    return Result(existing(engine, id).tools.result(path_id(run), using=using))


routers = [
    Router("/v1/groups/{name:str}", route_handlers=[list_entries, set_entry], tags=["groups"]),
    Router(
        "/v1/sessions/{id:str}/tools",
        route_handlers=[record_run, list_runs, fetch_result],
        tags=["tools"],
    ),
]
