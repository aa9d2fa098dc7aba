"""The session under examination, and the prompt that it would get now."""

from dataclasses import dataclass

from sqlalchemy import select

from contextmode.assembly.material import ContextRequest
from contextmode.context import Context, preview
from contextmode.doctor.findings import Check, DoctorRequest, Finding
from contextmode.doctor.outages import sentence
from contextmode.errors import BudgetError, ConflictError, InvalidInputError
from contextmode.inspection.traces import Trace, TraceSearch, list_traces
from contextmode.memory.sessions.records import SessionKey, SessionState
from contextmode.memory.storage.tables import entries, events
from contextmode.memory.store import Store
from contextmode.policies import Policies
from contextmode.policy import Policy
from contextmode.previewing import as_if_opened, preview_context

PROMPT = Check("prompt")

_TRACES = 50


class UnbuildableError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True, slots=True)
class Case:
    store: Store
    policies: Policies
    key: SessionKey
    state: SessionState
    policy: Policy
    request: ContextRequest
    question: str  # the input, or the user's last turn
    context: Context
    traces: list[Trace]  # of its last real prompts, oldest first
    is_trial: bool  # of a budget or a policy that the caller gave

    def retry(
        self, policy: Policy | None = None, input: str | None = None, max_tokens: int | None = None
    ) -> Context:
        """The prompt with something changed."""
        request = ContextRequest.of(
            input=input or self.request.input, max_tokens=max_tokens or self.request.max_tokens
        )
        return preview_context(self.store, self.policies, self.key, policy or self.policy, request)

    def describe(self) -> Finding:
        context = self.context
        about = f" for {preview(self.question)!r}" if self.question else ""
        as_last = not self.is_trial and context.budget != self.policy.budget
        return PROMPT.ok(
            f"The prompt{about} takes {context.tokens:,} of {context.budget:,} tokens, in "
            f"{self.policy.mode} mode." + " That is the budget of its last real prompt." * as_last
        )


def open_case(store: Store, policies: Policies, tenant: str, asked: DoctorRequest) -> Case:
    key = SessionKey(tenant, asked.session or "", asked.user)  # no stored session has an empty id
    try:
        state = as_if_opened(store, key)
    except ConflictError:  # which the check of identity reports
        key = key._replace(user=None)
        state = as_if_opened(store, key)
    last_turn = _last_turn(store, state)
    input = asked.input or (None if last_turn else asked.expect)
    traces, is_trial = _traces(store, state), bool(asked.max_tokens or asked.policy)
    # The application may pass a budget of its own, which only a trace can tell.
    as_last = traces and not is_trial and not traces[-1].memory_only
    budget = traces[-1].budget if as_last else asked.max_tokens
    request = ContextRequest.of(input=input, max_tokens=budget)
    try:
        policy = _countable(policies, policies.resolve(asked.policy) if asked.policy else state)
        context = preview_context(store, policies, key, policy, request)
    except BudgetError as error:
        fix = "Raise max_tokens or the policy's window, or shorten the instructions."
        finding = PROMPT.problem("budget_too_small", sentence(str(error)), fix)
        raise UnbuildableError(finding) from error
    except InvalidInputError as error:
        fix = "Restore what the session's policy names, or open the session with another policy."
        raise UnbuildableError(PROMPT.problem("bad_policy", sentence(str(error)), fix)) from error
    state = state._replace(user=state.user or key.user)
    question = input or last_turn or ""
    return Case(store, policies, key, state, policy, request, question, context, traces, is_trial)


def _traces(store: Store, state: SessionState) -> list[Trace]:
    if not state.id:
        return []
    store.recorder.flush()
    page = TraceSearch.of(session=state.name, after=None, limit=_TRACES)
    with store.database.reading() as connection:
        return list_traces(connection, state.scope.tenant, page).traces[::-1]


def _countable(policies: Policies, source: Policy | SessionState) -> Policy:
    """A tokenizer that is a function lives in the application alone; the default stands in."""
    policy = source if isinstance(source, Policy) else policies.of(source)
    if policy.tokenizer == "<function>":
        return policy.model_copy(update={"tokenizer": None})
    return policy


def _last_turn(store: Store, state: SessionState) -> str | None:
    latest = (
        select(entries.c.text)
        .join_from(events, entries, entries.c.event_id == events.c.id)
        .where(events.c.session_id == state.id, events.c.type == "user_input")
        .order_by(events.c.position.desc())
        .limit(1)
    )
    with store.database.reading() as connection:
        text: str | None = connection.scalar(latest)
    return text
