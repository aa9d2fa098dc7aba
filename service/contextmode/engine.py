"""The entry point: one thread-safe engine for a data folder."""

import atexit
import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from contextmode.answering import Answer, AskRequest, answer
from contextmode.archive.archive import Archive
from contextmode.context import Conflict, Hit
from contextmode.doctor.doctor import Doctor
from contextmode.documents import Documents
from contextmode.facts import Facts, Profile
from contextmode.forgetting import ForgetRequest, forget
from contextmode.group import Group
from contextmode.inspection.inspection import Inspection
from contextmode.jobs import Jobs
from contextmode.memory.chat_model import ChatModel
from contextmode.memory.erasure.rows import Erased
from contextmode.memory.facts.credibility import SourceInfo
from contextmode.memory.keys import Keys
from contextmode.memory.language.fields import Fields, FieldSpec
from contextmode.memory.language.masking import Masker
from contextmode.memory.recall.indexer import count_unindexed
from contextmode.memory.sessions import log, records
from contextmode.memory.sessions.records import SessionFilter, SessionInfo, SessionKey
from contextmode.memory.store import Store, StoreOptions
from contextmode.memory.summaries.audit import AuditedSummary, audit
from contextmode.memory.validation import (
    Checked,
    Id,
    PageSize,
    checked_id,
    checked_path,
)
from contextmode.planning import Plan, PlanRequest, make_plan
from contextmode.policies import Policies
from contextmode.policy import Policy, PolicyOrName
from contextmode.relay.relay import Relay
from contextmode.retrieval.tokens import ENCODINGS, counter_for
from contextmode.searching import SearchRequest, search
from contextmode.session import Session
from contextmode.settings import Settings, load_settings, revealed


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
    parked_jobs: int  # those of them that have failed so often that they are tried once a day
    unindexed: int  # entries that can be found by keyword only
    cached_bytes: int  # held by windows and indexes


class Engine:
    def __init__(self, path: Path, settings: Settings) -> None:
        self._policies = Policies(settings)
        options = StoreOptions(
            database_url=revealed(settings.database_url),
            chroma_url=settings.chroma_url,
            model=settings.model if "model" in settings.model_fields_set else None,
            device=settings.device,
            cache_dir=settings.cache_dir.expanduser().resolve(),
            cache_bytes=int(settings.cache_mb * 2**20),
            cache_idle_seconds=settings.cache_idle_minutes * 60,
            exact_limit=settings.exact_search_limit,
            chat_model=_chat_model(settings),
            fields=Fields(settings.fields),
            ranks=settings.sources,
            kept_traces=settings.kept_traces,
            masker=Masker(settings.masking, tuple(map(re.compile, settings.secret_patterns))),
            retention_days=settings.retention_days,
        )
        if settings.tokenizer not in ENCODINGS:  # those load on first use, beside the encoder
            counter_for(settings.tokenizer)  # a faulty one is refused before the folder is touched
        self._store = Store(path, options, self._policies.summary_rules)
        self.keys = Keys(self._store.database)
        self._bind(settings.model_copy(update={"model": self._store.encoder.name}))
        # A script that forgets to close would otherwise cost the next start a rebuild.
        atexit.register(self.close)

    @classmethod
    def open(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Open or create a data folder. The encoder loads in the background."""
        folder = checked_path("path", path)
        return cls(folder, load_settings(folder, settings))

    def for_tenant(self, tenant: str) -> Self:
        """The same open store as another tenant sees it. Closing either closes both."""
        other = copy(self)
        other._bind(self.settings.model_copy(update={"tenant": checked_id("tenant", tenant)}))
        return other

    def _bind(self, settings: Settings) -> None:
        """The one place where a tenant is applied."""
        self.settings = settings
        store, policies, tenant = self._store, self._policies, settings.tenant
        self.documents = Documents(store, tenant)
        self.facts = Facts(store, tenant)
        self.relay = Relay(store, policies, tenant)
        self.jobs = Jobs(store, tenant)
        self.inspection = Inspection(store, policies, settings)
        self.doctor = Doctor(store, policies, settings)
        self.archive = Archive(store, policies, settings)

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
        counter_for(self.settings.tokenizer)  # so that the first prompt waits for nothing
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
        return Group(self._store, self.settings.tenant, name)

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

    def forget(
        self, *, user: str | None = None, session: str | None = None, event: str | None = None
    ) -> Erased:
        """Erase a user, a session or one of its events, with all that was derived from it.

        Beside a `session`, `user` only checks that it is theirs. `settle` purges the files.
        """
        asked = ForgetRequest.of(user=user, session=session, event=event)
        return forget(self._store, self.settings.tenant, asked)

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
        """Of the whole store."""
        degraded = self._store.degraded()
        backlog, failed_jobs, parked_jobs = self._store.workers.counts()
        with self._store.database.reading() as connection:
            unindexed = count_unindexed(connection)
        cached_bytes = self._store.windows.nbytes + self._store.scopes.nbytes
        return Health(
            "degraded" if degraded else "ok",
            degraded,
            backlog,
            failed_jobs,
            parked_jobs,
            unindexed,
            cached_bytes,
        )


def _chat_model(settings: Settings) -> ChatModel | None:
    if settings.llm_url is None:
        return None
    key = revealed(settings.llm_key)
    return ChatModel(settings.llm_url, settings.llm_model, key, settings.llm_timeout_seconds)
