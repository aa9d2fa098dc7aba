"""More of the demo's shop, for the inspector. Its traces and traffic are those of real calls."""

import tomllib
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Any

from contextmode.engine import Engine
from contextmode.policy import Policy

_SYSTEM = "You are the support agent of a kitchenware shop."
# Small, so that a conversation of a dozen rounds is summarised.
_POLICY = Policy(system=_SYSTEM, mode="summary", recent_rounds=3, window=2000)
_TURN = timedelta(minutes=2)


def stock(engine: Engine) -> None:
    shop = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    for id, text in shop["documents"].items():
        engine.documents.add_text(text, id=id)
    for user, record in shop["records"].items():
        engine.facts.sync(user, record, source="crm", at=datetime.now(UTC) - timedelta(days=60))
    engine.facts.note("Prefers short, practical answers.", user="ben", source="assistant")
    engine.settle()
    _restock(engine, shop)
    for session in shop["sessions"]:
        _converse(engine, session)
    engine.facts.pin("allergy", user="ben")
    engine.facts.resolve("membership", "bronze", user="omar")
    engine.settle()


def _restock(engine: Engine, shop: dict[str, Any]) -> None:
    """A long session with tool calls, where a budget saves the most."""
    chat = engine.session("trade-order-3", user="harbour-cafe", policy=_POLICY)
    for number, (ware, size) in enumerate(product(shop["wares"], shop["sizes"])):
        code, left, price = f"K-{410 + number}", 6 + number * 7 % 40, 9 + number * 5 % 60
        question = f"Next on our list for the new kitchen: four of the {size} {ware}. Any in stock?"
        chat.add("user", question)
        chat.context(question)
        found = {"code": code, "name": f"{size} {ware}", "in_stock": left, "euros": price}
        chat.tools.record("look_up_stock", {"ware": ware, "size": size}, found)
        chat.add(
            "assistant", f"Yes, {left} are left. I added four of {code} at {price} euros each."
        )
        if size == shop["sizes"][-1]:
            engine.settle()


def _converse(engine: Engine, session: dict[str, Any]) -> None:
    chat = engine.session(session["id"], user=session.get("user"), policy=_POLICY)
    at, turns = datetime.now(UTC) - timedelta(hours=session["hours_ago"]), session["turns"]
    for question, answer in zip(turns[::2], turns[1::2], strict=True):
        chat.add("user", question, at=at)
        chat.context(question)
        chat.add("assistant", answer, at=at + _TURN)
        at += 2 * _TURN
        engine.settle()
    if session.get("ended"):
        chat.end()
