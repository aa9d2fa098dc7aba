"""Record an agent's conversation, and give its model the budgeted prompt."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import (
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.runtime import Runtime

from contextmode.errors import InvalidInputError
from contextmode.integrations.langchain.transcript import as_events, is_end_of, parted, restored
from contextmode.memory.sessions.threads import SOUGHT_BY_ID

if TYPE_CHECKING:
    from contextmode.engine import Engine
    from contextmode.policy import Policy
    from contextmode.session import Session

Request = ModelRequest[Any]
Response = ModelResponse[Any]

_USUAL_NEWS = 6


class ContextModeMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """For `create_agent`. The run's context or config gives `thread_id`, and `user_id` if any.

    A reply is recorded at the next model call or at the run's end, and so only in the form that
    retries, reviews and other middleware left it.
    """

    def __init__(self, engine: "Engine", *, policy: "Policy | str | None" = None) -> None:
        self._engine = engine
        self._policy = policy

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> Response:
        return handler(self._budgeted(request))

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        return await handler(await asyncio.to_thread(self._budgeted, request))

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        self._record(state["messages"], runtime, edits=False)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _record(self, messages: list[AnyMessage], runtime: Runtime[Any], edits: bool) -> "Session":
        id = _of_run(runtime, "session_id") or _of_run(runtime, "thread_id")
        user = _of_run(runtime, "user_id")
        if id is None:
            raise InvalidInputError("thread_id: give one in the run's `configurable` or context")
        follow = partial(self._engine.relay.follow, id, user=user, policy=self._policy, edits=edits)
        # Most calls add a message or two, so the end of the conversation is enough to place them.
        for size in (_USUAL_NEWS, SOUGHT_BY_ID, len(messages)):
            if follow(messages=as_events(messages[-size:]), partial=size < len(messages)):
                break
        return self._engine.session(id, user=user, defer=True)

    def _budgeted(self, request: Request) -> Request:
        state = request.state["messages"]
        before, recorded, after = parted(request.messages, state)
        session = self._record(recorded, request.runtime, edits=is_end_of(recorded, state))
        given = (request.system_message, *request.messages)
        system = [m for m in given if m is not None and m.type == "system"]

        # Named, since the session's last event may be another run's, or the application's own.
        last = recorded[-1] if recorded else None
        asked = convert_to_openai_messages(last) if isinstance(last, HumanMessage) else {}
        # What is sent with this call alone is charged as tools are: whole, and never stored.
        charged = [*_definitions(request), *convert_to_openai_messages([*system, *before, *after])]
        input = asked["content"] if asked.get("role") == "user" else None
        prompt = restored(session.context(input, tools=charged).messages, recorded)

        system += [m for m in prompt if isinstance(m, SystemMessage)]
        history: list[AnyMessage] = [m for m in prompt if not isinstance(m, SystemMessage)]
        messages = [*before, *_ending_at(last, history), *after]
        return request.override(system_message=_joined(system), messages=messages)


def _of_run(runtime: Runtime[Any], name: str) -> str | None:
    context = runtime.context
    value = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
    if value is None:
        value = get_config().get("configurable", {}).get(name)
    return None if value is None else str(value)


def _definitions(request: Request) -> list[dict[str, Any]]:
    tools = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in request.tools]
    if request.response_format is not None:
        specs = ToolStrategy(request.response_format.schema).schema_specs
        tools += [{"name": spec.name, "parameters": spec.json_schema} for spec in specs]
    return tools


def _ending_at(last: AnyMessage | None, history: list[AnyMessage]) -> list[AnyMessage]:
    """Without what followed a tool's result, where a run is replayed from there."""
    if isinstance(last, ToolMessage):
        for place, message in reversed(list(enumerate(history, 1))):
            if isinstance(message, ToolMessage) and message.tool_call_id == last.tool_call_id:
                others = takewhile(lambda m: isinstance(m, ToolMessage), history[place:])
                return [*history[:place], *others]
    return history


def _joined(system: list[SystemMessage]) -> SystemMessage | None:
    """As one message, since some providers take no second."""
    if len(system) < 2:
        return next(iter(system), None)
    if all(isinstance(message.content, str) for message in system):
        return SystemMessage("\n\n".join(message.text for message in system))
    return SystemMessage(content_blocks=[b for message in system for b in message.content_blocks])
