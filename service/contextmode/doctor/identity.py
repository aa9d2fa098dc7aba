"""Crossed sessions: one id for several people, or several ids for one."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from sqlalchemy import Connection, Table, func, select

from contextmode.context import preview
from contextmode.doctor.findings import Check, DoctorRequest, Finding, counted
from contextmode.memory.facts.claims import Fact, claims_of
from contextmode.memory.facts.standing import Judge
from contextmode.memory.recall.entries import Scope, find_scope
from contextmode.memory.sessions.records import SessionKey, SessionState, find_session
from contextmode.memory.storage.tables import scopes, sessions
from contextmode.memory.store import Store
from contextmode.retrieval.terms import fold

IDENTITY = Check("identity")

# What a missing value or an unfilled template becomes when it is made into text.
_ACCIDENT = re.compile(r"none|null|nil|nan|undefined|\[object object\]|\$?\{+[\w. ]*\}+")
_CATCH_ALL = re.compile(r"anonymous|anon|guest|unknown|visitor|游客|匿名|访客")
_ALIKE = 0.65  # of two spellings of one name, in Latin letters: 王小明 and 王小红 are two people
_CLAIMS = 200
_NAMED = 4
_OWN_IDS = (
    "Give each person their own user id and each conversation its own session id; for a visitor, "
    "leave the user out. `contextmode forget` erases the mixed memory."
)


def check_identity(store: Store, tenant: str, asked: DoctorRequest) -> Iterator[Finding]:
    with store.database.reading() as connection:
        state = find_session(connection, SessionKey(tenant, asked.session or ""))
        user = (state.user if state else None) or asked.user
        memory = find_scope(connection, tenant, "user", user) if user else None
        found = list(_of_session(connection, tenant, asked, state)) if asked.session else []
        if user:
            found += _of_user(connection, tenant, user, memory)
        if scope := state.scope if state else memory:
            found += _of_speakers(connection, scope, store.judge(tenant))
    owner = f"Session {asked.session!r} belongs to {user!r}" if state else f"{user!r} is known"
    yield from found or [IDENTITY.ok(f"{owner}, with no sign of anyone else in their memory.")]


def _of_session(
    connection: Connection, tenant: str, asked: DoctorRequest, state: SessionState | None
) -> Iterator[Finding]:
    name = str(asked.session)
    if state is None:
        twins = _twins(connection, sessions, tenant, name)
        yield IDENTITY.problem(
            "no_session",
            f"Tenant {tenant!r} has no session {name!r}{f', but it has {twins}' * bool(twins)}.",
            "Ids must match exactly; `contextmode sessions` lists them. If the id is right, the "
            "application writes to another store or tenant, or the session was erased.",
        )
        return
    if _ACCIDENT.fullmatch(fold(name)):
        message = f"The session id {name!r} is what a missing value looks like."
        yield IDENTITY.problem("placeholder_id", message, _OWN_IDS)
    if state.user is None:
        yield (IDENTITY.problem if asked.user else IDENTITY.note)(
            "anonymous",
            f"Session {name!r} has no user, so it remembers only itself.",
            "To remember across sessions, pass `user` when opening it, or call identify(user).",
        )
    elif asked.user not in (None, state.user):
        yield IDENTITY.problem(
            "other_owner",
            f"Session {name!r} belongs to {state.user!r}, so calls for {asked.user!r} are refused.",
            "Make session ids unique across users: a session never changes hands.",
        )


def _of_user(
    connection: Connection, tenant: str, user: str, memory: Scope | None
) -> Iterator[Finding]:
    twins = _twins(connection, scopes, tenant, user)
    one_spelling = "Send one spelling of a user's id everywhere: ids must match exactly."
    if memory is None:
        yield (IDENTITY.problem if twins else IDENTITY.note)(
            "no_user",
            f"Nothing is remembered of {user!r}{f', but there is {twins}' * bool(twins)}.",
            one_spelling if twins else "If there should be, compare the id with what is sent.",
        )
        return
    if twins:
        message = f"{user!r} shares no memory with {twins}, which may be the same person."
        yield IDENTITY.note("split_user", message, one_spelling)
    count = connection.scalar(select(func.count()).where(sessions.c.scope_id == memory.id)) or 0
    accident = _ACCIDENT.fullmatch(fold(user))
    if accident or (count > 1 and _CATCH_ALL.fullmatch(fold(user))):
        yield IDENTITY.problem(
            "placeholder_id",
            f"The user id {user!r} names nobody, yet all who get it share one memory "
            f"({counted(count, 'session')} so far).",
            _OWN_IDS,
        )


def _of_speakers(connection: Connection, scope: Scope, judge: Judge) -> Iterator[Finding]:
    """A second name may be a nickname. With a third, or other contact details, it is not."""
    said = [
        claim
        for claim in claims_of(connection, scope, "", ["name", "phone", "email"])[-_CLAIMS:]
        if (claim.kind, claim.source, claim.negated) == ("claim", "user", False) and claim.event
    ]
    people: list[Fact] = []
    for claim in said:
        if claim.key == "name" and not any(_same_name(e.value, claim.value) for e in people):
            people.append(claim)
    if len(people) < 2:
        return
    details = {(claim.key, judge.normal(claim)) for claim in said if claim.key != "name"}
    several = len(people) > 2 or len(details) > len({key for key, _ in details})
    names = ", ".join(f"{preview(str(e.value))!r} in {e.session!r}" for e in people[:_NAMED])
    yield (IDENTITY.problem if several else IDENTITY.note)(
        "several_people",
        f"{'Several people seem to' if several else 'Two people may'} share this memory, and see "
        f"each other's details. They gave the names {names}.",
        _OWN_IDS,
    )


def _same_name(one: object, other: object) -> bool:
    """Also a short form, a first name alone, or a slip in spelling."""
    first, second = fold(str(one)), fold(str(other))
    if first in second or second in first:
        return True
    return first.isascii() and SequenceMatcher(None, first, second).ratio() >= _ALIKE


def _twins(connection: Connection, table: Table, tenant: str, name: str) -> str:
    """Other ids that differ only in case, width or the spaces around them."""
    alike = func.lower(func.trim(table.c.name)) == fold(name).strip()
    found = select(table.c.name).where(table.c.tenant == tenant, table.c.name != name, alike)
    if table is scopes:
        found = found.where(scopes.c.kind == "user")
    return ", ".join(map(repr, connection.scalars(found.limit(_NAMED))))
