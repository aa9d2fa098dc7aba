"""An open data folder: its parts, started in order and closed in reverse."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contextmode.memory import jobs
from contextmode.memory.cache import Cache
from contextmode.memory.chat_model import ChatModel
from contextmode.memory.documents.finder import Finder
from contextmode.memory.erasure.erasure import Erasure
from contextmode.memory.erasure.retention import EXPIRE_JOB, Retention
from contextmode.memory.erasure.rows import Eraser
from contextmode.memory.facts.clashes import Clashes
from contextmode.memory.facts.credibility import Rank, Reputations
from contextmode.memory.facts.extractor import READ_JOB, Extractor
from contextmode.memory.facts.model_reader import ModelReader
from contextmode.memory.facts.reextraction import REVIEW_JOB, Reextractor
from contextmode.memory.facts.standing import Judge
from contextmode.memory.language.fields import Fields
from contextmode.memory.language.heads import Heads
from contextmode.memory.language.masking import Masker
from contextmode.memory.recall.entries import INDEX_JOB
from contextmode.memory.recall.indexer import Indexer
from contextmode.memory.recall.indexes import Indexes
from contextmode.memory.recall.model_choice import DEFAULT_MODEL, record_model, stored_model
from contextmode.memory.recall.recaller import Recaller
from contextmode.memory.recall.vector_store import VectorStore
from contextmode.memory.sessions.records import DIGEST_JOB, SessionState, request_digests
from contextmode.memory.sessions.remasking import remask
from contextmode.memory.storage.folder import DataFolder
from contextmode.memory.storage.opening import open_database
from contextmode.memory.summaries.digester import REWRITE_JOB, Digester
from contextmode.memory.summaries.plan import RulesOf
from contextmode.memory.summaries.rewriter import Rewriter
from contextmode.memory.traces.recorder import Recorder
from contextmode.memory.upkeep import Upkeep
from contextmode.memory.workers import Handler, Workers
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.errors import UnavailableError
from contextmode.retrieval.files.reader import FileReader

_WINDOW_SHARE = 0.25
_UPKEEP_SECONDS = 5
_QUIET_SECONDS = 0.05
_IDLE_SECONDS = 1


@dataclass(frozen=True)
class StoreOptions:
    database_url: str | None
    chroma_url: str | None
    model: str | None  # None keeps the model that the store has
    device: str
    cache_dir: Path
    cache_bytes: int
    cache_idle_seconds: float
    exact_limit: int
    chat_model: ChatModel | None
    fields: Fields
    ranks: Mapping[str, Rank]
    kept_traces: int
    masker: Masker
    retention_days: float | None


class Store:
    def __init__(self, path: Path, options: StoreOptions, rules_of: RulesOf) -> None:
        with ExitStack() as parts:
            self.folder = DataFolder(
                path, exclusive=not (options.database_url and options.chroma_url)
            )
            parts.callback(self.folder.release)
            self.database = open_database(self.folder.path, options.database_url)
            parts.callback(self.database.close)
            earlier_model = stored_model(self.database)
            name = options.model or earlier_model or DEFAULT_MODEL
            self.encoder = Encoder(name, options.cache_dir, options.device)
            parts.callback(self.encoder.close)
            identity = self.encoder.identity
            self.vectors = VectorStore(self.database, self.folder, options.chroma_url, identity)
            parts.callback(self.vectors.close)
            record_model(self.database, name)
            parts.callback(self._drop_failed_model, earlier_model)

            window_bytes = int(options.cache_bytes * _WINDOW_SHARE)
            idle = options.cache_idle_seconds
            self.windows = Cache(window_bytes, idle)
            self.scopes = Cache(options.cache_bytes - window_bytes, idle)
            indexes = Indexes(
                self.database, self.vectors.chroma, self.scopes, identity, self._hurry
            )
            self.recaller = Recaller(indexes, self.judge)
            self.finder = Finder(indexes)
            self.reader = FileReader()
            parts.callback(self.reader.close)
            self.fields = options.fields
            self.masker = options.masker
            self.masked = self.masker.stored  # for all that is to be stored
            remask(self.database, self.masker)
            self.reputations = Reputations(self.database, options.ranks)
            self.model = options.chat_model
            self.clashes = Clashes(self.model)
            parts.callback(self.clashes.close)
            has_model = self.model is not None
            self.heads = Heads(self.encoder)
            extractor = Extractor(
                self.database, self.judge, self.heads, self.masker, has_model, self._is_idle
            )
            self.reextractor = Reextractor(self.database, self.judge, self.heads, self.masker)
            self.recorder = Recorder(self.database, options.kept_traces)
            parts.callback(self.recorder.close)
            self.digester = Digester(
                self.database, self.encoder, extractor, rules_of, has_model, self._evict,
                self.recorder.count_summary,
            )  # fmt: skip
            self.erasure = Erasure(self.database, self.vectors, self.recorder.flush, self._uncache)
            self._expires = options.retention_days is not None
            self._request_expiry()
            self.workers = Workers(self.database, self._handlers(options, rules_of), self._is_busy)
            self.workers.start()
            parts.callback(self._stop_work)
            parts.callback(self._upkeep(options).stop)
            self._parts = parts.pop_all()

    def settle(self, tenant: str | None = None) -> None:
        self.vectors.chroma.preload()
        with suppress(UnavailableError):  # prompts report it as degraded
            self.encoder.wait()
        self.recorder.flush()
        if tenant is None:
            self.vectors.repair(now=True)
            self._request_expiry()
        self.workers.settle(tenant)
        self.clashes.settle()

    def judge(self, tenant: str) -> Judge:
        return Judge(self.fields, self.reputations.of(tenant))

    def degraded(self) -> list[str]:
        faults = {"encoder": not self.encoder.ready, "vector_index": self.vectors.chroma.failing}
        return [part for part, faulty in faults.items() if faulty]

    def close(self) -> None:
        self._parts.close()

    def _handlers(self, options: StoreOptions, rules_of: RulesOf) -> dict[str, Handler]:
        database = self.database
        indexer = Indexer(
            database, self.encoder, self.vectors.chroma, options.exact_limit, request_digests
        )
        handlers: dict[str, Handler] = {
            INDEX_JOB: self.vectors.filling(indexer.step),
            DIGEST_JOB: self.digester.step,
            jobs.PURGE_JOB: self.erasure.purge,
            REVIEW_JOB: self.reextractor.review,
        }
        if options.retention_days is not None:
            handlers[EXPIRE_JOB] = Retention(database, self.erasure, options.retention_days).step
        if self.model:
            handlers[REWRITE_JOB] = Rewriter(database, self.model, rules_of).step
            handlers[READ_JOB] = ModelReader(database, self.model, self.judge).step
        return handlers

    def _drop_failed_model(self, earlier_model: str | None) -> None:
        """A model that never loaded, such as a mistyped one, does not become the store's own."""
        if self.encoder.failed:
            record_model(self.database, earlier_model)

    def _request_expiry(self) -> None:
        if self._expires:
            with self.database.writing() as connection:
                jobs.request(connection, jobs.STORE_WIDE, EXPIRE_JOB, 0)

    def _uncache(self, tenant: str, eraser: Eraser) -> None:
        self.reputations.changed(tenant)
        for cache, ids in (self.windows, eraser.session_ids), (self.scopes, eraser.scope_ids):
            for id in ids:
                cache.drop(id)

    def _is_busy(self) -> bool:
        return self.encoder.seconds_since_query < _QUIET_SECONDS

    def _is_idle(self) -> bool:
        return self.encoder.seconds_since_query > _IDLE_SECONDS

    def _hurry(self, scope_id: int) -> None:
        self.workers.hurry(INDEX_JOB, scope_id)

    def _evict(self, state: SessionState, idle_seconds: float) -> None:
        self.windows.drop(state.id)
        # A user's index may be serving another of their sessions.
        self.scopes.drop(state.scope.id, idle_seconds if state.user else 0)

    def _stop_work(self) -> None:
        self.workers.stop()
        self.encoder.close()  # releases a job that is waiting for it
        # Not the jobs that wait for the language model: they find the database closed, and end.
        self.workers.join(INDEX_JOB, DIGEST_JOB, REVIEW_JOB, jobs.PURGE_JOB)

    def _upkeep(self, options: StoreOptions) -> Upkeep:
        chores = (
            self.windows.sweep,
            self.scopes.sweep,
            self.vectors.repair,
            self.database.rejoin,
            partial(self.vectors.unload_beyond, options.cache_bytes),
        )
        return Upkeep(chores, min(options.cache_idle_seconds / 2, _UPKEEP_SECONDS))
