"""Commands about sessions and their summaries."""

from typing import Annotated

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    Data,
    GroupName,
    Limit,
    SessionId,
    User,
    catch_up,
    open_engine,
    report,
)
from contextmode.context import preview


def sessions(
    user: User = None,
    group: GroupName = None,
    ended: Annotated[bool | None, typer.Option("--ended/--open", help="Only those.")] = None,
    active_since: Annotated[str | None, typer.Option(help="An ISO 8601 time.")] = None,
    after: Annotated[str | None, typer.Option(help="The last id of the page before.")] = None,
    limit: Limit = 100,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """List sessions, the most recently created first."""
    with open_engine(data) as engine:
        found = engine.sessions(
            user=user, group=group, ended=ended, active_since=active_since, after=after, limit=limit
        )
    lines = (
        f"{each.id}  {each.user or '-'}  {each.events} events  "
        f"{'ended' if each.ended_at else 'open'}  {preview(each.summary or '')}"
        for each in found
    )
    report(as_json, {"sessions": found}, lines)


def summary(
    session: SessionId,
    again: Annotated[bool, typer.Option("--again", help="Make it anew from the events.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Print a session's summary."""
    with open_engine(data) as engine:
        chat = engine.session(session, defer=True)
        if again:
            chat.resummarise()
        catch_up(engine)
        text, segments = chat.summary, chat.summaries()
    report(as_json, {"summary": text, "summaries": segments}, filter(None, [text]))


def end(session: SessionId, data: Data = DEFAULT_DATA) -> None:
    """Summarise and close a session. It stays remembered."""
    with open_engine(data) as engine:
        engine.session(session, defer=True).end()


def audit(
    session: Annotated[str | None, typer.Option("--session", "-s", help="Only this one.")] = None,
    limit: Limit = 10,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Sample summaries beside their sources. The entities that they lost are listed."""
    with open_engine(data) as engine:
        audited = engine.audit(session=session, limit=limit)
    lines = (
        f"=== {each.summary.session}, events {each.summary.first} to {each.summary.last} ===\n"
        f"{each.source}\n--- {each.summary.method} summary, {each.ratio:.0%} of the tokens ---\n"
        f"{each.summary.text}\n--- lost: {', '.join(each.lost) or 'nothing'}\n"
        for each in audited
    )
    report(as_json, {"summaries": audited}, lines)


def plan(
    turn_tokens: Annotated[float | None, typer.Option(help="Tokens a message.")] = None,
    turns: Annotated[float | None, typer.Option(help="Messages a session.")] = None,
    safety: Annotated[float, typer.Option(help="A factor from 1.5 to 2.")] = 1.5,
    concurrent: Annotated[int, typer.Option(help="Sessions at once.")] = 1,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Work out the window needed. Figures left out are measured on the stored sessions."""
    from contextmode.planning import PlanRequest, make_plan

    asked = PlanRequest(turn_tokens=turn_tokens, turns=turns, safety=safety, concurrent=concurrent)
    if asked.complete:
        made = make_plan(asked, [])
    else:
        with open_engine(data) as engine:
            made = engine.plan(**dict(asked))
    measured = f" (measured on {made.measured_sessions} sessions)" if made.measured_sessions else ""
    lines = [
        f"{made.turn_tokens:g} tokens a turn x {made.turns:g} turns x {made.safety:g} = "
        f"{made.history_tokens:,} tokens a session{measured}",
        f"x {made.concurrent:,} at once = {made.total_tokens:,} tokens",
        f"\nFor contextmode.toml, with room for the reply:\n\n{made.policy}",
    ]
    report(as_json, made, lines)
