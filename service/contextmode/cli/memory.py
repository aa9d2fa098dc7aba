"""Commands that report events and read memory."""

import json
import sys
from typing import Annotated, Any

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    At,
    Data,
    PolicyName,
    SessionId,
    User,
    open_engine,
    show,
    show_json,
)
from contextmode.context import preview
from contextmode.errors import InvalidInputError


def add(
    content: Annotated[str, typer.Argument(help="The text, or - to read standard input.")],
    session: SessionId,
    user: User = None,
    role: Annotated[str, typer.Option(help="user, assistant, system or tool.")] = "user",
    id: Annotated[str | None, typer.Option(help="Makes a repeat of this command harmless.")] = None,
    name: Annotated[str | None, typer.Option(help="The speaker's or the tool's name.")] = None,
    type: Annotated[str | None, typer.Option(help="Such as retrieved_doc.")] = None,
    source: Annotated[str | None, typer.Option(help="Where it came from.")] = None,
    priority: Annotated[int | None, typer.Option(help="0 to 10.")] = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="Keep it in every prompt.")] = False,
    metadata: Annotated[str | None, typer.Option(help="A JSON object.")] = None,
    at: At = None,
    policy: PolicyName = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Store an event, and print its id."""
    from contextmode.memory.sessions.events import NewEvent

    event = NewEvent.of(
        role=role,
        content=_text(content),
        id=id,
        name=name,
        type=type,
        source=source,
        priority=priority,
        pinned=pinned,
        metadata=_json("metadata", metadata),
        at=at,
    )
    with open_engine(data) as engine:
        stored = engine.session(session, user=user, policy=policy).extend([event])
    if as_json:
        show_json({"events": stored})
    else:
        show(stored[0].id)


def context(
    session: SessionId,
    input: Annotated[str | None, typer.Argument(help="What the user says now, or -.")] = None,
    user: User = None,
    max_tokens: Annotated[int | None, typer.Option(help="Bounds the whole prompt.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each part is in.")] = False,
    at: At = None,
    policy: PolicyName = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Print the prompt for an input."""
    text = None if input is None else _text(input)
    with open_engine(data) as engine:
        chat = engine.session(session, user=user, policy=policy)
        engine.settle()
        built = chat.context(text, max_tokens=max_tokens, at=at)
    if as_json:
        show_json(built)
    else:
        show(f"{built.text}\n\n{built.explain()}" if explain else built.text)


def search(
    query: Annotated[str, typer.Argument(help="What to look for.")],
    user: User = None,
    limit: Annotated[int, typer.Option(help="How many hits at most.")] = 10,
    at: At = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Search a user's memory."""
    with open_engine(data) as engine:
        engine.settle()
        hits = engine.search(query, user=user, limit=limit, at=at)
    if as_json:
        return show_json({"hits": hits})
    for hit in hits:
        show(f"{hit.score:5.1f}  {hit.at.date()}  {hit.session}  {preview(hit.text, 100)}")
    if not hits:
        print("No hits.", file=sys.stderr)


def end(session: SessionId, data: Data = DEFAULT_DATA) -> None:
    """Close a session. It stays remembered."""
    with open_engine(data) as engine:
        engine.session(session, create=False).end()


def _text(argument: str) -> str:
    if argument != "-":
        return argument
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"standard input: is not UTF-8 (byte {error.start})") from None


def _json(option: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InvalidInputError(f"{option}: is not JSON: {error}") from None
