"""Try an input under another policy, mode or budget, with nothing stored."""

import uuid
from dataclasses import dataclass

from contextmode.assembly.material import ContextRequest
from contextmode.context import Context
from contextmode.memory.sessions.records import SessionKey
from contextmode.memory.store import Store
from contextmode.memory.validation import Id
from contextmode.policies import Policies
from contextmode.policy import Policy
from contextmode.previewing import as_if_opened, preview_context


class TrialRequest(ContextRequest):
    user: Id | None = None
    session: Id | None = None  # by default, a new one
    policy: Id | None = None  # a configured name; by default, the session's own
    mode: Id | None = None  # in place of the policy's


@dataclass(frozen=True, slots=True)
class Trial:
    context: Context
    user: str | None
    new_session: bool
    mode: str
    shares: dict[str, int]  # each slot's tokens before any are lent


def try_input(store: Store, policies: Policies, tenant: str, asked: TrialRequest) -> Trial:
    key = SessionKey(tenant, asked.session or uuid.uuid4().hex, asked.user)
    state = as_if_opened(store, key)
    policy = policies.of(state) if asked.policy is None else policies.resolve(asked.policy)
    if asked.mode is not None:
        policy = policy.model_copy(update={"mode": Policy.of(mode=asked.mode).mode})
    context = preview_context(store, policies, key, policy, asked)
    shares = {slot: round(share) for slot, share in policy.shares(context.budget).items()}
    return Trial(context, state.user, not state.id, policy.mode, shares)
