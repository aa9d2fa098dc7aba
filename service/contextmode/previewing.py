"""The prompt that a session would get, with nothing stored: not even the session, or a trace."""

from contextmode.assembly.material import ContextRequest
from contextmode.assembly.prompt import build_context
from contextmode.context import Context
from contextmode.memory.recall.entries import find_scope
from contextmode.memory.recall.entry_index import ScopeMovedError
from contextmode.memory.sessions.records import (
    SessionKey,
    SessionState,
    find_session,
    without_memory,
)
from contextmode.memory.store import Store
from contextmode.policies import Policies
from contextmode.policy import Policy


def as_if_opened(store: Store, key: SessionKey) -> SessionState:
    """The stored session or, where there is none, an empty one with its user's memory."""
    with store.database.reading() as connection:
        if state := find_session(connection, key):
            return state._replace(group=key.group or state.group)
        scope = find_scope(connection, key.tenant, "user", key.user) if key.user else None
    blank = without_memory(None, key)._replace(group=key.group)
    return blank._replace(scope=scope or blank.scope)


def preview_context(
    store: Store,
    policies: Policies,
    key: SessionKey,
    policy: Policy | str | None,
    request: ContextRequest,
) -> Context:
    """With no `policy`, the session's own."""
    while True:
        state = as_if_opened(store, key)
        chosen = policies.of(state) if policy is None else policies.resolve(policy)
        try:
            return build_context(store, chosen, policies.counter(chosen), request, state)
        except ScopeMovedError:  # identified or erased meanwhile
            continue
