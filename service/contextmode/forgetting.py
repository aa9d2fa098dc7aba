"""Erase a user, a session or one event: `engine.forget`."""

from typing import Self

from pydantic import model_validator

from contextmode.memory.erasure.rows import Erased
from contextmode.memory.sessions.records import SessionKey, find_session
from contextmode.memory.storage.tables import events
from contextmode.memory.store import Store
from contextmode.memory.validation import Checked, Id


class ForgetRequest(Checked):
    user: Id | None = None
    session: Id | None = None
    event: Id | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if self.event and not self.session:
            raise ValueError("session: is required with an event, whose id is unique only there")
        if not (self.user or self.session):
            raise ValueError("user or session: one is required")
        return self


def forget(store: Store, tenant: str, asked: ForgetRequest) -> Erased:
    with store.erasure.erasing(tenant) as eraser:
        if asked.session is None:
            eraser.user(str(asked.user))
        elif state := find_session(
            eraser.connection, SessionKey(tenant, asked.session, asked.user)
        ):
            if asked.event is None:
                eraser.session(state)
            else:
                eraser.events(state, events.c.key == asked.event)
    store.workers.wake()
    return eraser.erased
