"""Commands that report events and read memory."""

from typing import Annotated

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    At,
    Collection,
    Data,
    Filter,
    Focus,
    GroupName,
    Limit,
    PolicyName,
    SessionId,
    User,
    catch_up,
    open_engine,
    parse_json,
    report,
    text_or_stdin,
)
from contextmode.context import preview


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
    group: GroupName = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Store an event, and print its id."""
    from contextmode.memory.sessions.events import NewEvent

    event = NewEvent.of(
        role=role,
        content=text_or_stdin(content),
        id=id,
        name=name,
        type=type,
        source=source,
        priority=priority,
        pinned=pinned,
        metadata=parse_json("metadata", metadata),
        at=at,
    )
    with open_engine(data, create=True) as engine:
        stored = engine.session(session, user=user, policy=policy, group=group, defer=True).extend(
            [event]
        )
    report(as_json, {"events": stored}, [stored[0].id])


def context(
    session: SessionId,
    input: Annotated[str | None, typer.Argument(help="What the user says now, or -.")] = None,
    user: User = None,
    max_tokens: Annotated[int | None, typer.Option(help="Bounds the whole prompt.")] = None,
    task: Annotated[str | None, typer.Option(help="Whose tool results to show.")] = None,
    filter: Filter = None,
    focus: Focus = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each part is in.")] = False,
    at: At = None,
    policy: PolicyName = None,
    group: GroupName = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Print the prompt for an input."""
    text = None if input is None else text_or_stdin(input)
    with open_engine(data, create=True) as engine:
        chat = engine.session(session, user=user, policy=policy, group=group, defer=True)
        catch_up(engine)
        built = chat.context(
            text,
            max_tokens=max_tokens,
            at=at,
            task=task,
            filter=parse_json("filter", filter),
            focus=focus,
        )
    report(as_json, built, [built.text, f"\n{built.explain()}"] if explain else [built.text])


def search(
    query: Annotated[str, typer.Argument(help="What to look for, or - to read standard input.")],
    user: User = None,
    collection: Collection = None,
    filter: Filter = None,
    limit: Limit = 10,
    at: At = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Search a user's memory, a collection of documents, or both."""
    query = text_or_stdin(query)
    with open_engine(data) as engine:
        catch_up(engine)
        hits = engine.search(
            query,
            user=user,
            collection=collection,
            filter=parse_json("filter", filter),
            limit=limit,
            at=at,
        )
    lines = (
        f"{hit.score:5.1f}  {hit.at.date()}  {hit.document or hit.session or hit.kind}  "
        + preview(hit.text, 100)
        for hit in hits
    )
    report(as_json, {"hits": hits}, lines)
