"""A short support story, played on the real engine in a temporary folder."""

import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from contextmode.cli.common import show
from contextmode.errors import InvalidInputError

if TYPE_CHECKING:
    from contextmode.engine import Engine

_HANDBOOK = "Delivery updates are sent by SMS by default."
_EARLIER_SESSIONS = {
    ("ticket-7", 41): [
        ("user", "My order A-1042 arrived broken. The glass lid of the kettle is cracked."),
        ("assistant", "I'm sorry about that. Would you like a replacement or a refund?"),
        ("user", "A replacement, please."),
        ("assistant", "Done. A new kettle ships on Friday under the number R-2210."),
    ],
    ("ticket-8", 23): [
        ("user", "How do I change the password of my account?"),
        ("assistant", "Open Settings, then Security, and choose Change password."),
        ("user", "我下个月搬到杭州，新地址是文三路 88 号。"),
        ("assistant", "好的，之后的包裹都会寄到杭州文三路 88 号。"),
    ],
    ("ticket-9", 9): [
        ("user", "Do you sell gift cards?"),
        ("assistant", "Yes, from 10 to 200 euros, valid for three years."),
        ("user", "No texts, please. And I'm a diamond member, by the way."),
        ("assistant", "Understood."),
    ],
}
_QUESTIONS = (
    ("Weeks later, in a new session", "The new kettle leaks too. Which order was the first one?"),
    ("Memory crosses languages", "Which city am I moving to?"),
    ("The customer's word overrides the handbook", "How will I get delivery updates?"),
    ("A claim loses to the system of record", "Which perks does my membership give me?"),
    ("An unrelated question gets only the core facts", "How far away is the Moon?"),
)


def demo(
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep its data in this new folder.")
    ] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then add more customers, and serve the inspector.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Play a short support story. Each prompt is shown with its reasons."""
    from contextmode.engine import Engine

    with ExitStack() as opened:
        folder = data or Path(opened.enter_context(tempfile.TemporaryDirectory()))
        if serve:
            from contextmode.api import server
            from contextmode.cli.demo_shop import stock

            listener = opened.enter_context(server.listen(folder, "127.0.0.1", port))
        engine = opened.enter_context(Engine.open(folder))
        if engine.sessions(limit=1):
            raise InvalidInputError(f"data: {data} already holds sessions; name a new folder")
        _heading("The handbook and the CRM")
        show(f"handbook: {_HANDBOOK}\ncrm: membership = silver")
        engine.documents.add_text(_HANDBOOK, id="handbook")
        engine.facts.sync("ana", {"membership": "silver"}, source="crm")
        _play_earlier_sessions(engine)
        engine.settle()
        _ask(engine)
        if serve:
            stock(engine)
            _heading(f"Open the inspector at {server.url_of(listener)}; Ctrl-C ends it")
            server.serve(engine, folder, listener)


def _play_earlier_sessions(engine: "Engine") -> None:
    for (name, days_ago), turns in _EARLIER_SESSIONS.items():
        _heading(f"Session {name}, {days_ago} days ago")
        chat = engine.session(name, user="ana")
        for role, text in turns:
            chat.add(role, text, at=datetime.now(UTC) - timedelta(days=days_ago))
            show(f"{role}: {text}")
        chat.end()


def _ask(engine: "Engine") -> None:
    from contextmode.policy import Policy

    policy = Policy(system="You are the support agent of a kitchenware shop.")
    chat = engine.session("ticket-10", user="ana", policy=policy)
    for title, question in _QUESTIONS:
        context = chat.context(question, max_tokens=500)
        _heading(title)
        show(f"{context.text}\n\n{context.explain()}")


def _heading(title: str) -> None:
    show(f"\n=== {title} ===\n")
