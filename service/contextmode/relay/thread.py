"""Keep a session in step with an agent's thread, whose messages have ids and may be edited."""

from collections.abc import Callable

from pydantic import field_validator
from sqlalchemy import Connection

from contextmode.memory.sessions import threads
from contextmode.memory.sessions.alignment import Mark
from contextmode.memory.sessions.messages import Message
from contextmode.memory.sessions.records import SessionState
from contextmode.memory.validation import Checked, JsonObjects
from contextmode.relay.request import mark_of


class Thread(Checked):
    messages: JsonObjects
    partial: bool = False  # earlier messages were left out
    edits: bool = False  # the model is about to answer these, so what they lack was dropped

    @field_validator("messages")
    @classmethod
    def _check_messages(cls, messages: list[Message]) -> list[Message]:
        for message in messages:
            if message.get("role") not in ("user", "assistant", "tool", "function"):
                raise ValueError("each needs a role other than system")
            if not threads.is_message_id(message.get("id")):
                raise ValueError("each needs an id of 32 hexadecimal digits")
        return messages


def catch_up(
    connection: Connection,
    state: SessionState,
    thread: Thread,
    masked: Callable[[Message], Message],
) -> list[Message] | None:
    """Abandon what the thread has dropped, and give what to add. None if too little was sent."""
    messages, sent = _without_retries(thread.messages, masked)
    place = threads.place_by_id(connection, state.id, sent, thread.edits)
    if place is None and thread.partial:
        return None
    place = place or threads.place_by_content(connection, state.id, sent)
    place = threads.past_erased(connection, state, sent, place)
    if thread.edits:
        place = threads.branch_off(connection, state, sent, place)
    new = messages[place.known :]
    return [each | {"id": threads.event_key(each["id"], place, state.length)} for each in new]


def _without_retries(
    messages: list[Message], masked: Callable[[Message], Message]
) -> tuple[list[Message], list[Mark]]:
    """A user's turn again with no answer between is a failed run, tried once more."""
    kept: list[Message] = []
    marks: list[Mark] = []
    for message in messages:
        mark = mark_of(message, masked)._replace(key=message["id"])
        if not (marks and mark.is_question and mark.fingerprint == marks[-1].fingerprint):
            kept.append(message)
            marks.append(mark)
    return kept, marks
