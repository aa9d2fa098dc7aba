"""The entry point: one thread-safe engine for a data folder."""

import atexit
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from contextmode.answering import Answer, AskRequest, answer
from contextmode.context import Conflict, Hit
from contextmode.documents import Documents
from contextmode.facts import Facts, Profile
from contextmode.group import Group
from contextmode.memory.chat_model import ChatModel
from contextmode.memory.facts.credibility import SourceInfo
from contextmode.memory.language.fields import Fields, FieldSpec
from contextmode.memory.recall.indexer import count_unindexed
from contextmode.memory.sessions import log, records
from contextmode.memory.sessions.records import SessionFilter, SessionInfo, SessionKey
from contextmode.memory.store import Store, StoreOptions
from contextmode.memory.summaries.audit import AuditedSummary, audit
from contextmode.memory.validation import (
    Checked,
    Id,
    PageSize,
    checked_path,
)
from contextmode.planning import Plan, PlanRequest, make_plan
from contextmode.policies import Policies
from contextmode.policy import Policy, PolicyOrName
from contextmode.relay.relay import Relay
from contextmode.retrieval.tokens import counter_for
from contextmode.searching import SearchRequest, search
from contextmode.session import Session
from contextmode.settings import Settings, load_settings


class _SessionRequest(Checked):
    id: Id
    user: Id | None
    policy: PolicyOrName | None
    group: Id | None


class _AuditRequest(Checked):
    session: Id | None
    limit: PageSize


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok", "degraded"]
    degraded: list[str]
    backlog: int  # jobs that wait their turn
    failed_jobs: int  # jobs that failed when last tried, and will be tried again
    unindexed: int  # entries that can be found by keyword only
    cached_bytes: int  # held by windows and indexes


class Engine:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings = settings
        self._policies = Policies(settings)
        options = StoreOptions(
            model=settings.model,
            device=settings.device,
            cache_dir=settings.cache_dir.expanduser().resolve(),
            cache_bytes=int(settings.cache_mb * 2**20),
            cache_idle_seconds=settings.cache_idle_minutes * 60,
            exact_limit=settings.exact_search_limit,
            chat_model=_chat_model(settings),
            fields=Fields(settings.fields),
            ranks=settings.sources,
        )
        counter_for(settings.tokenizer)  # a faulty one is refused before the folder is touched
        self._store = Store(path, options, self._policies.summary_rules)
        self.documents = Documents(self._store, settings.tenant)
        self.facts = Facts(self._store, settings.tenant)
        self.relay = Relay(self._store, self._policies, settings.tenant)
        # A script that forgets to close would otherwise cost the next start a rebuild.
        atexit.register(self.close)

    @classmethod
    def open(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Open or create a data folder. The encoder loads in the background."""
        folder = checked_path("path", path)
        return cls(folder, load_settings(folder, settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the folder. Unfinished background work resumes at the next start."""
        atexit.unregister(self.close)
        self._store.close()

    def settle(self) -> None:
        """Wait for the encoder and for all background work that can be done."""
        self._store.settle()

    def session(
        self,
        id: str,
        *,
        user: str | None = None,
        policy: Policy | str | None = None,
        group: str | None = None,
        defer: bool = False,
    ) -> Session:
        """Open or create a session. What is left out keeps its stored value.

        With `defer`, nothing is stored until a write or a prompt succeeds, and reading a session
        that does not exist is an error.
        """
        asked = _SessionRequest(id=id, user=user, policy=policy, group=group)
        stored = None if asked.policy is None else self._policies.to_stored(asked.policy)
        key = SessionKey(self.settings.tenant, asked.id, asked.user, stored, asked.group)
        return Session(self._store, self._policies, key, asked.policy, defer)

    def sessions(
        self,
        *,
        user: str | None = None,
        group: str | None = None,
        ended: bool | None = None,
        active_since: datetime | str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[SessionInfo]:
        """The most recently created first. `after` is the last id of the page before."""
        wanted = SessionFilter.of(
            user=user, group=group, ended=ended, active_since=active_since, after=after, limit=limit
        )
        with self._store.database.reading() as connection:
            return records.list_sessions(connection, self.settings.tenant, wanted)

    def group(self, name: str) -> Group:
        return Group(self._store.database, self.settings.tenant, name)

    def search(
        self,
        query: str,
        *,
        user: str | None = None,
        collection: str | None = None,
        memory: bool = True,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
        at: datetime | str | None = None,
    ) -> list[Hit]:
        """The best matches, however poor: only prompts judge relevance."""
        asked = SearchRequest.of(
            query=query,
            user=user,
            collection=collection,
            memory=memory,
            filter=filter,
            limit=limit,
            at=at,
        )
        return search(self._store, self.settings.tenant, asked)

    def ask(
        self,
        question: str,
        *,
        user: str | None = None,
        collection: str | None = None,
        filter: Mapping[str, Any] | None = None,
        focus: str | None = None,
        max_tokens: int | None = None,
    ) -> Answer:
        """The passages for a question and, with a language model, its cited answer."""
        asked = AskRequest.of(
            question=question,
            user=user,
            collection=collection,
            filter=filter,
            focus=focus,
            max_tokens=max_tokens,
        )
        return answer(self._store, self._policies, self.settings.tenant, asked)

    def profile(self, user: str, *, at: datetime | str | None = None) -> Profile:
        """All that holds of a user, as of `at`."""
        return self.facts.profile(user=user, at=at)

    def conflicts(
        self,
        *,
        user: str | None = None,
        subject: str | None = None,
        key: str | None = None,
        limit: int = 100,
    ) -> list[Conflict]:
        """Disagreements about facts that no resolution has settled."""
        return self.facts.conflicts(user=user, subject=subject, key=key, limit=limit)

    def fields(self) -> dict[str, FieldSpec]:
        """The built-in and declared fields of facts."""
        return dict(self._store.fields.items())

    def sources(self) -> list[SourceInfo]:
        """The most credible first, each with what resolutions have shown of it."""
        return self._store.judge(self.settings.tenant).credibility.sources()

    def audit(self, *, session: str | None = None, limit: int = 10) -> list[AuditedSummary]:
        """A random sample of summaries, each with its source and the entities that it lost."""
        asked = _AuditRequest(session=session, limit=limit)
        counter = counter_for(self.settings.tokenizer)
        with self._store.database.reading() as connection:
            return audit(connection, self.settings.tenant, asked.session, asked.limit, counter)

    def plan(
        self,
        *,
        turn_tokens: float | None = None,
        turns: float | None = None,
        safety: float = 1.5,
        concurrent: int = 1,
    ) -> Plan:
        """The window needed. Figures that are left out are measured on the stored sessions."""
        asked = PlanRequest(
            turn_tokens=turn_tokens, turns=turns, safety=safety, concurrent=concurrent
        )
        with self._store.database.reading() as connection:
            sizes = [] if asked.complete else log.session_sizes(connection, self.settings.tenant)
        return make_plan(asked, sizes)

    def health(self) -> Health:
        degraded = self._store.degraded()
        backlog, failed_jobs = self._store.workers.counts()
        with self._store.database.reading() as connection:
            unindexed = count_unindexed(connection)
        cached_bytes = self._store.windows.nbytes + self._store.scopes.nbytes
        return Health(
            "degraded" if degraded else "ok",
            degraded,
            backlog,
            failed_jobs,
            unindexed,
            cached_bytes,
        )


def _chat_model(settings: Settings) -> ChatModel | None:
    if settings.llm_url is None:
        return None
    key = settings.llm_key.get_secret_value() if settings.llm_key else None
    return ChatModel(settings.llm_url, settings.llm_model, key, settings.llm_timeout_seconds)
