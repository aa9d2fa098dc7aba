"""Commands for groups' shared state and sessions' tool runs."""

import json
from typing import Annotated

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    Data,
    Limit,
    SessionId,
    User,
    open_engine,
    parse_json,
    report,
    text_or_stdin,
    value_or_stdin,
)
from contextmode.context import preview

group = typer.Typer(help="The keyed state that a group of sessions shares.", no_args_is_help=True)
tools = typer.Typer(help="A session's tool results, by task.", no_args_is_help=True)

Task = Annotated[str | None, typer.Option(help="The task that it serves.")]
Arguments = Annotated[str | None, typer.Option(help="The call's arguments, as JSON.")]


@group.command("set")
def set_entry(
    name: str,
    key: str,
    value: Annotated[
        str | None, typer.Argument(help="Text, or - to read it; leave it out to remove the key.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="Who writes.")] = None,
    based_on: Annotated[
        int | None, typer.Option(help="Mark a conflict if this version is old.")
    ] = None,
    if_version: Annotated[int | None, typer.Option(help="Refuse if this version is old.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Write a key, and print its new version."""
    value = value and value_or_stdin(value)
    with open_engine(data, create=True) as engine:
        entry = engine.group(name).set(key, value, by=by, based_on=based_on, if_version=if_version)
    report(as_json, entry, [str(entry.version)])


@group.command("show")
def show_entries(name: str, data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """Print a group's entries."""
    with open_engine(data) as engine:
        entries = engine.group(name).entries()
    lines = (
        f"{each.key}  v{each.version}  {each.value}"
        + (f"  (conflict: overwrote {each.conflict.value})" if each.conflict else "")
        for each in entries
    )
    report(as_json, {"entries": entries}, lines)


@tools.command()
def record(
    tool: str,
    result: Annotated[str, typer.Argument(help="The result, or - to read standard input.")],
    session: SessionId,
    user: User = None,
    arguments: Arguments = None,
    task: Task = None,
    failed: Annotated[bool, typer.Option("--failed", help="The result says why.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Store a tool's result, and print its id."""
    called_with, text = parse_json("arguments", arguments), text_or_stdin(result)
    with open_engine(data, create=True) as engine:
        chat = engine.session(session, user=user, defer=True)
        run = chat.tools.record(
            tool, called_with, text, task=task, outcome="failed" if failed else None
        )
    report(as_json, run, [run.id])


@tools.command()
def runs(
    session: SessionId,
    tool: Annotated[str | None, typer.Option(help="Only this tool's.")] = None,
    arguments: Arguments = None,
    task: Task = None,
    limit: Limit = 100,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with open_engine(data) as engine:
        board = engine.session(session, defer=True).tools
        found = board.runs(tool=tool, arguments=arguments, task=task, limit=limit)
    lines = (
        f"{run.id}  {run.tool}  {run.task or '-'}  {run.outcome}  "
        f"{'used' if run.used else 'unused'}  {preview(run.reason or run.result)}"
        for run in found
    )
    report(as_json, {"runs": found}, lines)


@tools.command()
def result(id: str, session: SessionId, data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """Print a whole result."""
    with open_engine(data) as engine:
        whole = engine.session(session, defer=True).tools.result(id)
    text = whole if isinstance(whole, str) else json.dumps(whole, ensure_ascii=False)
    report(as_json, {"result": whole}, [text])
