"""Tool runs: what was called, for which task, how it went, and whether it was used."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, insert, select, update

from contextmode.memory.agents.distil import LONG_TOKENS, distil, looks_failed
from contextmode.memory.errors import NotFoundError
from contextmode.memory.language.masking import Masker
from contextmode.memory.sessions.events import NewEvent
from contextmode.memory.sessions.records import SECRETS, SessionState
from contextmode.memory.storage.tables import entries, events, sessions, tool_runs
from contextmode.memory.summaries.clauses import entities, missing
from contextmode.memory.validation import Checked, Id, Json, Text, clean_json
from contextmode.retrieval.errors import InvalidInputError
from contextmode.retrieval.tokens import TokenCounter

_CALL_LOOK_BACK = 500
_USE_LOOK_AHEAD = 20
_REASON_CHARS = 300


class RunDetails(Checked):
    """What a tool result's metadata may say of its run."""

    tool: Id | None = None
    arguments: Json = None
    task: Id | None = None
    outcome: Literal["ok", "failed"] | None = None
    reason: Text | None = None


@dataclass(frozen=True, slots=True)
class ToolRun:
    id: str  # of the result's event
    session: str
    position: int
    tool: str
    arguments: Any
    at: datetime
    task: str | None
    outcome: Literal["ok", "failed"]
    reason: str | None
    result: str  # distilled, where `distilled` says so
    distilled: bool
    used: bool


def run_row(new: NewEvent, tokens: int, counter: TokenCounter) -> dict[str, Any]:
    """Made before the transaction, since distilling takes time."""
    details = details_of(new)
    long = tokens > LONG_TOKENS
    result = distil(new.text, counter.count) if long else new.text
    failed = (
        details.outcome == "failed" if details.outcome else details.reason or looks_failed(new.text)
    )
    return {
        "tool": details.tool or new.name,
        "arguments": details.arguments,
        "task": details.task,
        "outcome": "failed" if failed else "ok",
        "reason": (details.reason or result)[:_REASON_CHARS] if failed else None,
        "result": result,
        "distilled": long,
    }


def details_of(new: NewEvent) -> RunDetails:
    """Metadata is the application's own, so a key of ours with another meaning is passed over."""
    known: dict[str, Any] = {}
    for key in RunDetails.model_fields.keys() & (new.metadata or {}).keys():
        with suppress(InvalidInputError):
            known[key] = getattr(RunDetails.parse({key: (new.metadata or {})[key]}), key)
    return RunDetails.model_construct(**known)


def add_runs(
    connection: Connection,
    state: SessionState,
    added: Sequence[tuple[Mapping[str, Any], dict[str, Any]]],
) -> None:
    """Record runs, each given with its event's row, after the events are stored."""
    calls = _calls(connection, state, added[0][0]["position"])
    task, rows = state.task, []
    for event, run in added:
        made = [
            body
            for at, body in calls.get(event["message"].get("tool_call_id"), ())
            if at < event["position"]
        ]
        call = made[-1] if made else {}
        tool = run["tool"] or call.get("name") or "tool"
        arguments = run["arguments"]
        if arguments is None:
            arguments = call.get("arguments", call.get("input"))
        arguments = _parsed(arguments)
        task = run["task"] or task
        place = {"tenant": state.scope.tenant, "session_id": state.id, "event_id": event["id"]}
        # Results of no known tool cannot be told to be repeats.
        key = call_key(tool, arguments) if run["tool"] or call else f"event-{event['id']}"
        rows.append(run | place | {"tool": tool, "arguments": arguments, "call": key})
    last_of_call = {row["call"]: row["event_id"] for row in rows}
    repeated = (
        tool_runs.c.session_id == state.id,
        tool_runs.c.call.in_(last_of_call),
        ~tool_runs.c.superseded,
    )
    connection.execute(update(tool_runs).where(*repeated).values(superseded=True))
    rows = [row | {"superseded": last_of_call[row["call"]] != row["event_id"]} for row in rows]
    connection.execute(insert(tool_runs), rows)
    connection.execute(
        update(sessions).where(sessions.c.id == state.id).values(task=task, has_runs=True)
    )


def call_key(tool: str, arguments: object) -> str:
    """Equal for equal calls, whatever the order or spacing of their arguments."""
    call = json.dumps([tool, _parsed(arguments) or {}], sort_keys=True)
    return hashlib.sha256(call.encode()).hexdigest()[:32]


def matching_runs(
    connection: Connection,
    state: SessionState,
    masker: Masker,
    id: str | None,
    tool: str | None,
    arguments: object,
    task: str | None,
    limit: int,
) -> list[ToolRun]:
    if arguments is not None and tool is None:
        raise InvalidInputError("arguments: need the tool that they are for")
    call = None if tool is None or arguments is None else call_key(tool, arguments)
    wanted = {
        events.c.key: id,
        tool_runs.c.tool: tool,
        tool_runs.c.call: call,
        tool_runs.c.task: task,
    }
    which = [column == value for column, value in wanted.items() if value is not None]
    return _find_runs(connection, state, masker, *which, limit=limit)


def runs_for_prompt(
    connection: Connection,
    state: SessionState,
    masker: Masker,
    task: str | None,
    reported: list[int],
    limit: int,
) -> list[ToolRun]:
    """The task's runs. Of those with no task: failures, and long results just handed in."""
    wanted = tool_runs.c.task.is_(None) & (tool_runs.c.session_id == state.id)
    if task is not None:
        wanted |= tool_runs.c.task == task
    runs = _find_runs(connection, state, masker, wanted, ~tool_runs.c.superseded, limit=limit)
    return [
        run
        for run in runs
        if run.task or run.outcome == "failed" or (run.distilled and run.position in reported)
    ]


def _find_runs(
    connection: Connection,
    state: SessionState,
    masker: Masker,
    *which: ColumnElement[bool],
    limit: int | None,
) -> list[ToolRun]:
    """The session's runs and those of its group, newest first. Only its own show their secrets."""
    visible = tool_runs.c.session_id == state.id
    if state.group is not None:
        visible = (sessions.c.tenant == state.scope.tenant) & (sessions.c.group == state.group)
    own = ("tool", "arguments", "task", "outcome", "reason", "result", "distilled", "used")
    rows = connection.execute(
        select(
            events.c.key.label("id"),
            sessions.c.name.label("session"),
            events.c.position,
            events.c.at,
            SECRETS.label("secrets"),
            *(tool_runs.c[name] for name in own),
        )
        .select_from(tool_runs.join(events).join(sessions, sessions.c.id == tool_runs.c.session_id))
        .where(visible, *which)
        .order_by(tool_runs.c.event_id.desc())
        .limit(limit)
    )
    runs = []
    for row in map(dict, rows.mappings()):
        hashes = row.pop("secrets")
        if row["session"] != state.name:
            theirs = masker.for_session(row["session"], hashes)
            row |= {name: theirs.hide(row[name]) for name in ("arguments", "reason", "result")}
        runs.append(ToolRun(**row))
    return runs


def is_quoted(connection: Connection, tenant: str, run: ToolRun) -> bool:
    """Whether the assistant soon repeated a name or figure that only the result gave it."""
    given = entities(f"x {run.result}")
    telling = {
        e for e in missing(given, json.dumps(run.arguments, ensure_ascii=False)) if len(e) > 1
    }
    replies = connection.scalars(
        select(entries.c.text)
        .select_from(events.join(sessions).join(entries, entries.c.event_id == events.c.id))
        .where(sessions.c.tenant == tenant, sessions.c.name == run.session)
        .where(events.c.position.between(run.position, run.position + _USE_LOOK_AHEAD))
        .where(events.c.type == "assistant_output")
    )
    return len(missing(telling, "\n".join(replies))) < len(telling)


def take_result(
    connection: Connection, state: SessionState, masker: Masker, run: ToolRun, using: bool
) -> Any:
    tenant = state.scope.tenant
    event = connection.execute(
        select(events.c.id, events.c.message, SECRETS.label("secrets"))
        .join_from(events, sessions)
        .where(sessions.c.tenant == tenant, sessions.c.name == run.session, events.c.key == run.id)
    ).first()
    if event is None:
        raise NotFoundError(f"id: the tool result {run.id!r} was just erased")
    if using:
        connection.execute(
            update(tool_runs).where(tool_runs.c.event_id == event.id).values(used=True)
        )
    content = event.message["content"]
    if run.session == state.name:
        return content
    return masker.for_session(run.session, event.secrets).hide(content)


def _calls(
    connection: Connection, state: SessionState, near: int
) -> dict[str | None, list[tuple[int, Any]]]:
    """The calls that results from position `near` on can answer, by id, with their positions."""
    spoken = select(events.c.position, events.c.message).where(
        events.c.session_id == state.id,
        events.c.position > near - _CALL_LOOK_BACK,
        events.c.type == "assistant_output",
    )
    calls: dict[str | None, list[tuple[int, Any]]] = {}
    earlier = 0
    with connection.execute(spoken.order_by(events.c.position.desc())) as rows:
        for position, message in rows:
            for call in message.get("tool_calls", ()):
                calls.setdefault(call["id"], []).insert(
                    0, (position, call.get("function") or call["custom"])
                )
            if (earlier := earlier + (position < near)) >= 4:
                break
    return calls


def _parsed(arguments: object) -> object:
    """OpenAI sends arguments as JSON text."""
    try:
        return clean_json(json.loads(arguments)) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments
