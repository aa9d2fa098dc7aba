"""Keep a session's policy as text in SQL, and find it again."""

import json
from collections.abc import Callable
from functools import lru_cache

from contextmode.errors import InvalidInputError
from contextmode.memory.sessions.records import SessionKey, SessionState
from contextmode.memory.summaries.plan import MIN_SUMMARY_TOKENS, SummaryRules
from contextmode.policy import Policy
from contextmode.retrieval.tokens import TokenCounter, counter_for
from contextmode.settings import Settings

_A_FUNCTION = "<function>"


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._default = settings.policies.get("default") or Policy()
        # A function cannot be stored, so it is held by session for as long as the engine is open.
        self._functions: dict[tuple[str, str], Callable[[str], int]] = {}

    def resolve(self, policy: Policy | str) -> Policy:
        return self._named(policy) if isinstance(policy, str) else policy

    def to_stored(self, policy: Policy | str) -> str:
        """Also proves that the policy can be used, so that a faulty one is never stored."""
        if isinstance(policy, str):
            self._named(policy)
            return json.dumps(policy)
        if policy.tokenizer == _A_FUNCTION:
            raise InvalidInputError("policy.tokenizer: pass the function itself")
        counter_for(policy.tokenizer or self._settings.tokenizer).count("")
        fields = policy.model_dump(exclude_unset=True)
        return json.dumps(fields, sort_keys=True, default=lambda _: _A_FUNCTION)

    def hold_function(self, key: SessionKey, policy: Policy | str) -> None:
        if isinstance(policy, Policy) and callable(policy.tokenizer):
            self._functions[key.tenant, key.name] = policy.tokenizer
        else:
            self._functions.pop((key.tenant, key.name), None)

    def of(self, state: SessionState) -> Policy:
        policy = self._default if state.policy is None else self.resolve(_parse(state.policy))
        if policy.tokenizer == _A_FUNCTION and (
            function := self._functions.get((state.scope.tenant, state.name))
        ):
            return policy.model_copy(update={"tokenizer": function})
        return policy

    def counter(self, policy: Policy) -> TokenCounter:
        if policy.tokenizer == _A_FUNCTION:
            raise InvalidInputError(
                "policy.tokenizer: this session counts with a function, which cannot be stored; "
                "pass its policy again"
            )
        return counter_for(policy.tokenizer or self._settings.tokenizer)

    def summary_rules(self, state: SessionState) -> SummaryRules:
        policy = self.of(state)
        shares = policy.shares(policy.budget)
        by_rounds = policy.mode == "summary"
        # A function is gone after a restart, and a summary's size need not be exact.
        countable = self._default if policy.tokenizer == _A_FUNCTION else policy
        return SummaryRules(
            counter=self.counter(countable),
            rolling=policy.mode in ("adaptive", "summary") and policy.overflow != "drop",
            max_rounds=policy.recent_rounds if by_rounds else None,
            min_rounds=policy.min_recent_rounds,
            trigger_tokens=policy.compress_at * shares["recent"],
            verbatim_tokens=0 if by_rounds else policy.compress_at * policy.budget,
            summary_tokens=max(int(shares["summary"]), MIN_SUMMARY_TOKENS),
            ratio=policy.summary_ratio,
            topic_threshold=policy.topic_threshold,
            idle_seconds=policy.idle_minutes * 60,
        )

    def _named(self, name: str) -> Policy:
        if name == "default":
            return self._default
        if name not in self._settings.policies:
            known = ", ".join(sorted({"default", *self._settings.policies}))
            raise InvalidInputError(f"policy: {name!r} is not configured; the names are {known}")
        return self._settings.policies[name]


@lru_cache(maxsize=256)
def _parse(stored: str) -> Policy | str:
    value = json.loads(stored)
    return value if isinstance(value, str) else Policy.parse(value)
