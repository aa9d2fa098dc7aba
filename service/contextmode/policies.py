"""Keep a session's policy as text in SQL, and find it again."""

import json
from collections.abc import Callable
from functools import lru_cache

from contextmode.errors import InvalidInputError
from contextmode.policy import Policy
from contextmode.retrieval.tokens import TokenCounter, counter_for
from contextmode.settings import Settings

_A_FUNCTION = "<function>"


class Policies:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._default = settings.policies.get("default") or Policy()
        # A function cannot be stored, so it is held by session for as long as the engine is open.
        self._functions: dict[str, Callable[[str], int]] = {}

    def to_stored(self, policy: Policy | str) -> str:
        """Also proves that the policy can be used, so that a faulty one is never stored."""
        if isinstance(policy, str):
            self._named(policy)
            return json.dumps(policy)
        counter_for(policy.tokenizer or self._settings.tokenizer).count("")
        fields = policy.model_dump(exclude_unset=True)
        return json.dumps(fields, sort_keys=True, default=lambda _: _A_FUNCTION)

    def hold_function(self, session: str, policy: Policy | str) -> None:
        if isinstance(policy, Policy) and callable(policy.tokenizer):
            self._functions[session] = policy.tokenizer
        else:
            self._functions.pop(session, None)

    def from_stored(self, stored: str | None) -> Policy:
        if stored is None:
            return self._default
        policy = _parse(stored)
        return self._named(policy) if isinstance(policy, str) else policy

    def counter(self, session: str, policy: Policy) -> TokenCounter:
        tokenizer = policy.tokenizer or self._settings.tokenizer
        if tokenizer != _A_FUNCTION:
            return counter_for(tokenizer)
        if session not in self._functions:
            raise InvalidInputError(
                f"policy.tokenizer: session {session!r} counts with a function, which cannot be "
                "stored; pass its policy again"
            )
        return counter_for(self._functions[session])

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
