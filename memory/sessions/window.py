"""The end of a session in process, caught up with SQL on each use."""

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Select, bindparam, select, text

from contextmode.memory.recall.entries import Entry
from contextmode.memory.sessions.events import DATA_TYPES, SYSTEM_ROLES
from contextmode.memory.sessions.log import as_event, kind_of
from contextmode.memory.sessions.messages import (
    body_tokens,
    framing_tokens,
    searchable_text,
    sendable,
)
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.storage.database import Database
from contextmode.memory.storage.tables import events
from contextmode.retrieval.tokens import TokenCounter

_PAGE = 64
_MAX_INSTRUCTIONS = 200
_EVENT_BYTES = 1200
# A long message may be cut, so it counts for no more than this towards filling the window.
_MAX_WEIGHT = 256

_OF_SESSION = select(events).where(events.c.session_id == bindparam("session"), ~events.c.abandoned)
_UP_TO = _OF_SESSION.where(events.c.position <= bindparam("last"))
_NEWEST_FIRST = _UP_TO.order_by(events.c.position.desc())
_PAGE_AFTER = _NEWEST_FIRST.where(events.c.position > bindparam("after")).limit(_PAGE)
_LAST_USER_TURN = _NEWEST_FIRST.where(events.c.type == "user_input").limit(1)
_IS_SYSTEM = text("type = 'system_event'")  # a literal, so that the partial index serves it
_LAST_SYSTEM = _NEWEST_FIRST.where(_IS_SYSTEM).limit(_MAX_INSTRUCTIONS)
_FIRST_SYSTEM = _UP_TO.where(_IS_SYSTEM).order_by(events.c.position).limit(1)


class HeldEvent:
    """A stored event, with what each prompt would otherwise work out again."""

    def __init__(self, row: Mapping[Any, Any], session: str) -> None:
        self.event = as_event(row)
        self.message = sendable(row["message"])
        if self.event.source == "staff":  # or the model takes a colleague's words for its own
            name = f"staff_{self.message.get('name', '')}".rstrip("_")
            self.message = sendable(self.message | {"name": name})
        self.weight = min(self.event.tokens, _MAX_WEIGHT) + 4
        self.nbytes = _EVENT_BYTES + 2 * len(str(row["message"]))
        self._session = session
        self._tokenizer: str | None = row["tokenizer"]
        self._counted: tuple[TokenCounter, int] | None = None

    @cached_property
    def text(self) -> str:
        return searchable_text(self.message, self.event.type in DATA_TYPES)

    @cached_property
    def identity(self) -> Hashable:
        event = self.event
        return Entry(
            kind_of(event.type), event.id, self.text, event.tokens, event.at.timestamp(),
            event.source, self._session, event.position, event.role, event.name,
        ).identity  # fmt: skip

    def without_calls(self) -> "HeldEvent":
        spoken = copy(self)
        spoken.message = {key: value for key, value in self.message.items() if key != "tool_calls"}
        spoken._tokenizer = spoken._counted = None
        return spoken

    @property
    def instructs(self) -> bool:
        return self.event.type == "system_event" and self.event.role in SYSTEM_ROLES

    def tokens(self, counter: TokenCounter) -> int:
        """As a message of a prompt, framing included."""
        counted = self._counted
        if counted is None or counted[0] is not counter:
            cached = counter.name is not None and counter.name == self._tokenizer
            body = self.event.tokens if cached else body_tokens(self.message, counter)
            counted = self._counted = (counter, body + framing_tokens(self.message, counter))
        return counted[1]


@dataclass(frozen=True, slots=True)
class View:
    """Oldest first. `events` opens with a user's turn, even one from far before the rest."""

    instructions: list[HeldEvent]
    events: list[HeldEvent]
    start: int  # the position from which there is no gap

    @property
    def tokens(self) -> int:
        return sum(held.event.tokens + 4 for held in self.events)


class Window:
    def __init__(self) -> None:
        self._reset(revision=0)

    def _reset(self, revision: int) -> None:
        self._revision = revision
        self._events: list[HeldEvent] = []  # with none left out between
        self._instructions: dict[int, HeldEvent] = {}
        self._opener: tuple[int, list[HeldEvent]] = (0, [])  # and the position it was sought for
        self._start = 1  # later, once its first events are known to be gone
        self._weight = 0
        self._event_bytes = 0

    @property
    def nbytes(self) -> int:
        aside = [*self._instructions.values(), *self._opener[1]]
        return _EVENT_BYTES + self._event_bytes + sum(held.nbytes for held in aside)

    def view(self, database: Database, state: SessionState, tokens: int, length: int = 0) -> View:
        """At least the last `tokens` and the last `length` events, where it has as many."""
        if not state.length:
            return View([], [], 1)
        if state.revision > self._revision:
            self._reset(state.revision)

        def load(statement: Select[Any], last: int, after: int = 0) -> list[HeldEvent]:
            with database.reading() as connection:
                bounds = {"session": state.id, "last": last, "after": after}
                rows = connection.execute(statement, bounds).mappings().all()
            return [HeldEvent(row, state.name) for row in reversed(rows)]

        newest = self._events[-1].event.position if self._events else 0
        if state.length > newest:
            added = load(_PAGE_AFTER, state.length, newest)
            if (
                added and added[0].event.position > newest + 1
            ):  # too far behind to be worth joining up
                self._events, self._weight, self._event_bytes = [], 0, 0
                self._note(load(_FIRST_SYSTEM, state.length) + load(_LAST_SYSTEM, state.length))
            self._note(added)
            self._insert(len(self._events), added)
        if not self._events:  # all were erased
            return View([], [], state.length + 1)
        while (self._weight < tokens or len(self._events) < length) and self._first > self._start:
            if not (older := load(_PAGE_AFTER, self._first - 1)):
                self._start = self._first
            self._insert(0, older)
        self._trim(tokens, length)
        if self._opener[0] != self._first:
            midway = self._first > 1 and self._events[0].event.type != "user_input"
            self._opener = (self._first, load(_LAST_USER_TURN, self._first) if midway else [])
        instructions = [held for _, held in sorted(self._instructions.items())]
        return View(instructions, self._opener[1] + self._events, self._first)

    @property
    def _first(self) -> int:
        return self._events[0].event.position

    def _insert(self, place: int, added: list[HeldEvent]) -> None:
        self._events[place:place] = added
        self._weight += sum(held.weight for held in added)
        self._event_bytes += sum(held.nbytes for held in added)

    def _note(self, added: list[HeldEvent]) -> None:
        self._instructions |= {held.event.position: held for held in added if held.instructs}
        for position in sorted(self._instructions)[1:-_MAX_INSTRUCTIONS]:
            del self._instructions[position]

    def _trim(self, tokens: int, length: int) -> None:
        while len(self._events) > max(length, _PAGE) + _PAGE:
            oldest = self._events[:_PAGE]
            weight = sum(held.weight for held in oldest)
            if self._weight - weight < tokens:
                return
            del self._events[:_PAGE]
            self._weight -= weight
            self._event_bytes -= sum(held.nbytes for held in oldest)
