"""Commands about facts, profiles, conflicts and sources."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextmode.cli.common import (
    DEFAULT_DATA,
    AsJson,
    At,
    Data,
    Limit,
    SessionId,
    User,
    catch_up,
    open_engine,
    parse_json,
    report,
    text_or_stdin,
    value_or_stdin,
)
from contextmode.context import Conflict, preview

if TYPE_CHECKING:
    from contextmode.engine import Engine
    from contextmode.memory.facts.claims import Fact

facts = typer.Typer(help="Claims about a user or a subject.", no_args_is_help=True)

Subject = Annotated[str | None, typer.Option(help="What it is about, if not a user.")]
Source = Annotated[str | None, typer.Option(help="Who says so, such as crm.")]
Value = Annotated[str, typer.Argument(help="The value, or - to read standard input.")]
OneValue = Annotated[str | None, typer.Argument(help="One of the key's values; all by default.")]


@facts.command()
def add(
    key: Annotated[str, typer.Argument(help="`note` for free text.")],
    value: Value,
    user: User = None,
    subject: Subject = None,
    source: Source = None,
    confidence: Annotated[float | None, typer.Option(help="0 to 1.")] = None,
    inferred: Annotated[bool, typer.Option("--inferred", help="A guess.")] = False,
    negated: Annotated[bool, typer.Option("--not", help="The value does not hold.")] = False,
    pinned: Annotated[bool, typer.Option("--pinned", help="Keep it in every prompt.")] = False,
    at: At = None,
    expires_at: At = None,
    half_life_days: Annotated[float | None, typer.Option(help="How fast it fades.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Record a claim."""
    value = value_or_stdin(value)
    with open_engine(data, create=True) as engine:
        fact = engine.facts.add(
            key, value, user=user, subject=subject, source=source, confidence=confidence,
            inferred=inferred, negated=negated, pinned=pinned, at=at, expires_at=expires_at,
            half_life_days=half_life_days,
        )  # fmt: skip
    report(as_json, fact, _lines([fact]))


@facts.command()
def get(
    key: str,
    user: User = None,
    subject: Subject = None,
    at: At = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Print the value that holds."""
    with _settled(data) as engine:
        found = list(filter(None, [engine.facts.get(key, user=user, subject=subject, at=at)]))
    report(as_json, {"facts": found}, (str(fact.value) for fact in found))


@facts.command()
def history(
    key: Annotated[str | None, typer.Argument(help="All by default.")] = None,
    user: User = None,
    subject: Subject = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Print every claim, retraction and resolution."""
    with _settled(data) as engine:
        found = engine.facts.history(key, user=user, subject=subject)
    report(as_json, {"facts": found}, _lines(found))


@facts.command()
def resolve(
    key: str,
    value: Value,
    user: User = None,
    subject: Subject = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Settle a fact on a value."""
    value = value_or_stdin(value)
    with _settled(data) as engine:
        fact = engine.facts.resolve(key, value, user=user, subject=subject)
    report(as_json, fact, _lines([fact]))


@facts.command()
def pin(
    key: str,
    value: OneValue = None,
    user: User = None,
    subject: Subject = None,
    pinned: Annotated[bool, typer.Option("--on/--off", help="Pin it, or unpin it.")] = True,
    data: Data = DEFAULT_DATA,
) -> None:
    """Keep a fact in every prompt."""
    with _settled(data) as engine:
        engine.facts.pin(key, value, pinned=pinned, user=user, subject=subject)


@facts.command()
def retract(
    key: str,
    value: OneValue = None,
    user: User = None,
    subject: Subject = None,
    source: Source = None,
    data: Data = DEFAULT_DATA,
) -> None:
    """Take a fact back. Its history stays."""
    with _settled(data) as engine:
        engine.facts.retract(key, value, source=source, user=user, subject=subject)


@facts.command()
def sync(
    user: str,
    values: Annotated[str, typer.Argument(help="A JSON object, or - to read standard input.")],
    source: Source = None,
    by_user: Annotated[
        bool, typer.Option("--by-user", help="The customer made the changes.")
    ] = False,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Mirror a source's whole record of a user, and print the changes."""
    record = parse_json("values", text_or_stdin(values))
    with open_engine(data, create=True) as engine:
        changes = engine.facts.sync(user, record, source=source or "crm", by_user=by_user)
    report(as_json, {"facts": changes}, _lines(changes))


@facts.command()
def extract_again(
    user: Annotated[str | None, typer.Option(help="Whose turns; everyone's by default.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Read the stored turns anew. What a call or a person decided is kept."""
    with _settled(data) as engine:
        done = engine.facts.extract_again(user=user)
    line = f"Profiles changed: {done.users}. Claims removed: {done.removed}, added: {done.added}."
    report(as_json, done, [line])


def profile(user: str, at: At = None, data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """Print all that holds of a user."""
    with _settled(data) as engine:
        found = engine.profile(user, at=at)
    report(as_json, found, _lines(found.facts + found.denied))


def conflicts(
    user: User = None,
    subject: Subject = None,
    key: Annotated[str | None, typer.Option(help="Only those about this key.")] = None,
    limit: Limit = 100,
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """List disagreements, each with its winner and why."""
    with _settled(data) as engine:
        found = engine.conflicts(user=user, subject=subject, key=key, limit=limit)
    report(as_json, {"conflicts": found}, map(_conflict_line, found))


def sources(data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """List sources, the most credible first."""
    with open_engine(data) as engine:
        found = engine.sources()
    lines = (
        f"{s.name}  {s.rank}  {s.reliability:.2f}  right in {s.right} of {s.judged}" for s in found
    )
    report(as_json, {"sources": found}, lines)


def handoff(session: SessionId, data: Data = DEFAULT_DATA, as_json: AsJson = False) -> None:
    """Print what a human agent needs in order to take over."""
    with open_engine(data) as engine:
        given = engine.session(session, defer=True).handoff()
    lines = [
        f"Summary:\n{given.summary or '-'}\n\nFacts:",
        *_lines(given.facts),
        "\nConflicts:",
        *map(_conflict_line, given.conflicts),
        "\nLast turns:",
        *(f"{event.source}: {preview(str(event.content or ''), 300)}" for event in given.events),
    ]
    report(as_json, given, lines)


@contextmanager
def _settled(data: Path) -> Iterator["Engine"]:
    """With the facts of the turns that earlier commands added, which are extracted in a job."""
    with open_engine(data) as engine:
        catch_up(engine)
        yield engine


def _lines(found: "Iterable[Fact]") -> Iterator[str]:
    for fact in found:
        marks = [
            fact.source,
            fact.kind != "claim" and fact.kind,
            fact.inferred and "inferred",
            fact.pinned and "pinned",
            fact.produced_by not in ("call", None) and f"by {fact.produced_by}",
        ]
        text = fact.key if fact.value is None else fact.text
        yield f"{fact.at.date()}  {text}  ({', '.join(str(mark) for mark in marks if mark)})"


def _conflict_line(conflict: Conflict) -> str:
    winner, *others = (
        f"{side.value} ({side.source})" for side in (conflict.winner, *conflict.others)
    )
    owner = conflict.user or conflict.subject or "-"
    return f"{owner}  {conflict.key}: {winner} over {', '.join(others)}: {conflict.reason}"
