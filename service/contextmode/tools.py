"""A session's task blackboard: `session.tools`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from contextmode.errors import NotFoundError
from contextmode.memory.agents import blackboard
from contextmode.memory.agents.blackboard import RunDetails, ToolRun
from contextmode.memory.sessions.events import Event
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Id, Json, PageSize, Time


class NewRun(RunDetails):
    tool: Id
    result: Json = None
    id: Id | None = None
    tool_call_id: Id | None = None
    at: Time | None = None


class RunFilter(Checked):
    id: Id | None = None
    tool: Id | None = None
    arguments: Json = None
    task: Id | None = None
    limit: PageSize = 100


class Tools:
    """Reads cover the session's own runs and those of its group."""

    def __init__(
        self,
        store: Store,
        state: Callable[[], SessionState],
        extend: Callable[[Iterable[Mapping[str, Any]]], list[Event]],
    ) -> None:
        self._database = store.database
        self._masker = store.masker
        self._state = state
        self._extend = extend

    def record(
        self,
        tool: str,
        arguments: Any = None,
        result: Any = None,
        *,
        task: str | None = None,
        outcome: Literal["ok", "failed"] | None = None,
        reason: str | None = None,
        id: str | None = None,
        tool_call_id: str | None = None,
        at: datetime | str | None = None,
    ) -> ToolRun:
        """Store a tool's result as an event. Giving a `reason` marks the run as failed."""
        run = NewRun.of(
            tool=tool, arguments=arguments, result=result, task=task, outcome=outcome,
            reason=reason, id=id, tool_call_id=tool_call_id, at=at,
        )  # fmt: skip
        details = run.model_dump(include=set(RunDetails.model_fields), exclude_none=True)
        content = run.reason or "" if run.result is None else run.result
        event = run.model_dump(include={"id", "tool_call_id", "at"})
        stored = self._extend([event | {"role": "tool", "content": content, "metadata": details}])
        return self.runs(id=stored[0].id)[0]

    def runs(
        self,
        *,
        id: str | None = None,
        tool: str | None = None,
        arguments: Any = None,
        task: str | None = None,
        limit: int = 100,
    ) -> list[ToolRun]:
        """Newest first. With `id`, the session's own run comes before a namesake in its group."""
        wanted = RunFilter.of(id=id, tool=tool, arguments=arguments, task=task, limit=limit)
        state = self._state()
        with self._database.reading() as connection:
            runs = blackboard.matching_runs(connection, state, self._masker, **dict(wanted))
            if wanted.id is not None:
                runs.sort(key=lambda run: run.session != state.name)
            return [
                replace(
                    run, used=run.used or blackboard.is_quoted(connection, state.scope.tenant, run)
                )
                for run in runs
            ]

    def find(self, tool: str, arguments: Any = None) -> ToolRun | None:
        """The latest run of this very call, so that it need not be made again."""
        return next(iter(self.runs(tool=tool, arguments=arguments or {}, limit=1)), None)

    def result(self, id: str, *, using: bool = True) -> Any:
        """The whole result, as it was recorded. Fetching it marks the run as used, if `using`."""
        runs = self.runs(id=id)
        if not runs:
            raise NotFoundError(f"id: there is no tool result {id!r}")
        state = self._state()
        with self._database.writing() if using else self._database.reading() as connection:
            return blackboard.take_result(connection, state, self._masker, runs[0], using)
