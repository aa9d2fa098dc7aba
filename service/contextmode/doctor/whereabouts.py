"""Findings for a text that is out of a session's reach, or is not stored at all."""

import json
from datetime import UTC, datetime

from contextmode.context import preview
from contextmode.doctor.case import Case
from contextmode.doctor.copies import Copies
from contextmode.doctor.findings import Check, Finding
from contextmode.memory.language.secrets import reveals_secret
from contextmode.memory.recall.query import Query
from contextmode.memory.storage.database import AnyRow

EXPECT = Check("expect")

_CLOSE = 0.6  # the relevance from which other words may well mean the same
_QUOTE_COLUMNS = 80
_LIKELIEST_FIRST = ("collection", "session", "private", "user")


def origin_of(entry: AnyRow) -> str:
    if entry.document:
        return f"the document {entry.document!r}"
    kind = entry.kind.replace("_", " ")
    return f"a {kind} of session {entry.session!r}" if entry.session else f"a {kind}"


def elsewhere(case: Case, copies: Copies, reach: list[int]) -> Finding | None:
    events = copies.unsearchable_events()
    if own := [row for row in events if row.scope_id == case.state.scope.id]:
        return _in_event(own[0])
    if entries := copies.entries_outside(reach):
        entries.sort(key=lambda row: (_LIKELIEST_FIRST.index(row.scope_kind), row.kind != "turn"))
        return _in_scope(case, entries[0])
    for row in copies.group_entries():
        return EXPECT.problem(
            "other_group",
            f"It is in the state of group {row.group!r}, which this prompt does not show.",
            f"Open the session with group={row.group!r}, in any mode but stateless.",
        )
    return _in_event(events[0]) if events else None


def never_stored(case: Case, text: str, complete: bool) -> Finding:
    if not complete:
        return EXPECT.problem(
            "not_found",
            "It is not in the newest part of the store, and there was no time to read the rest.",
            "Look for it with `contextmode search`, in the user's memory and each collection.",
        )
    message = f"Tenant {case.key.tenant!r} holds no such text: it was never stored, or was erased."
    if case.state.secrets:
        message += " If it is a secret, it is masked everywhere but in its own session's turns."
    fix = (
        "Report every turn with add(), since context() stores nothing; see that documents were "
        "ingested, and whether retention_days has removed it."
    )
    query = Query(text, case.store.encoder)
    for found in case.store.recaller.search(case.state.scope, query, datetime.now(UTC), 1):
        if found.relevance >= _CLOSE and not reveals_secret(found.entry.text):
            message += f" The closest is {preview(found.entry.text, _QUOTE_COLUMNS)!r}."
            fix = f"If that is what you mean, expect its words. Otherwise: r{fix[1:]}"
    return EXPECT.problem("never_stored", message, fix)


def _in_event(event: AnyRow) -> Finding:
    if event.abandoned:
        return EXPECT.problem(
            "abandoned",
            f"It was said in session {event.name!r}, in a turn that the client then edited or "
            "regenerated away.",
            "Send the proxy each conversation's history unchanged, under its own X-Session-Id.",
        )
    return EXPECT.problem(
        "system_message",
        f"It is in a system message of session {event.name!r}. Those are never recalled, and a "
        "session shows only its own latest.",
        "Put it in the policy's `system`, or store it as a fact.",
    )


def _in_scope(case: Case, entry: AnyRow) -> Finding:
    where, user = origin_of(entry), case.state.user
    owner, collection = entry.owner, None
    if entry.scope_kind == "private":
        owner, collection = json.loads(entry.owner)
    elif entry.scope_kind == "collection":
        owner, collection = user, entry.owner
    if collection and owner == user:
        return EXPECT.problem(
            "unused_collection",
            f"It is in {where} of collection {collection!r}; the policy draws on "
            f"{list(case.policy.collections)}.",
            f"Add {collection!r} to the policy's `collections`.",
        )
    if entry.scope_kind == "session":
        return EXPECT.problem(
            "anonymous_session",
            f"It is in {where}, which has no user, so no other session recalls it.",
            "Pass `user` when opening a session, or call identify(user) on that one now.",
        )
    if not (user or case.state.id):
        return EXPECT.problem(
            "other_user",
            f"It is stored for user {owner!r}, in {where}, and no stored session or user was "
            "named here.",
            "Run this again with the --session or --user that should have recalled it.",
        )
    ours = f"this prompt is for {user!r}" if user and owner != user else "this session has no user"
    return EXPECT.problem(
        "other_user",
        f"It is stored for user {owner!r}, in {where}, and {ours}.",
        "If that is the same person, send the same user id in every session.",
    )
