"""An open data folder: its parts, started in order and closed in reverse."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from contextmode.memory.cache import Cache
from contextmode.memory.chat_model import ChatModel
from contextmode.memory.documents.finder import Finder
from contextmode.memory.facts.clashes import Clashes
from contextmode.memory.facts.credibility import Rank, Reputations
from contextmode.memory.facts.extractor import READ_JOB, Extractor
from contextmode.memory.facts.model_reader import ModelReader
from contextmode.memory.facts.standing import Judge
from contextmode.memory.jobs import Handler, Workers
from contextmode.memory.language.fields import Fields
from contextmode.memory.recall.entries import INDEX_JOB
from contextmode.memory.recall.indexer import Indexer, schedule_rebuild
from contextmode.memory.recall.indexes import Indexes
from contextmode.memory.recall.recaller import Recaller
from contextmode.memory.sessions.records import DIGEST_JOB, SessionState, request_digests
from contextmode.memory.storage.database import Database, get_setting, put_setting
from contextmode.memory.storage.folder import DataFolder
from contextmode.memory.summaries.digester import REWRITE_JOB, Digester
from contextmode.memory.summaries.plan import RulesOf
from contextmode.memory.summaries.rewriter import Rewriter
from contextmode.retrieval.chroma import ChromaIndex
from contextmode.retrieval.encoder.loader import Encoder
from contextmode.retrieval.errors import UnavailableError
from contextmode.retrieval.files.reader import FileReader

_MODEL = "model"
# Present only while the store is closed: the state in which a clean shutdown left Chroma's files.
_CLEAN_SHUTDOWN = "chroma_fingerprint"
_WINDOW_SHARE = 0.25


@dataclass(frozen=True)
class StoreOptions:
    model: str
    device: str
    cache_dir: Path
    cache_bytes: int
    cache_idle_seconds: float
    exact_limit: int
    chat_model: ChatModel | None
    fields: Fields
    ranks: Mapping[str, Rank]


class Store:
    def __init__(self, path: Path, options: StoreOptions, rules_of: RulesOf) -> None:
        self._closed = threading.Event()
        with ExitStack() as parts:
            self.folder = DataFolder(path)
            parts.callback(self.folder.release)
            self.encoder = Encoder(options.model, options.cache_dir, options.device)
            parts.callback(self.encoder.close)
            self.database = Database(self.folder.database)
            parts.callback(self.database.close)
            self._check_vectors()
            self._chroma = ChromaIndex(self.folder.chroma)
            parts.callback(self._close_chroma)

            window_bytes = int(options.cache_bytes * _WINDOW_SHARE)
            idle = options.cache_idle_seconds
            self.windows = Cache(window_bytes, idle)
            self.scopes = Cache(options.cache_bytes - window_bytes, idle)
            indexes = Indexes(self.database, self._chroma, self.scopes, self._hurry)
            self.recaller = Recaller(indexes, self.judge)
            self.finder = Finder(indexes)
            self.reader = FileReader()
            parts.callback(self.reader.close)
            self.fields = options.fields
            self.reputations = Reputations(self.database, options.ranks)
            self.model = options.chat_model
            self.clashes = Clashes(self.model)
            parts.callback(self.clashes.close)
            has_model = self.model is not None
            extractor = Extractor(self.database, self.judge, has_model)
            self.digester = Digester(
                self.database, self.encoder, extractor, rules_of, has_model, self._evict
            )
            self.workers = Workers(self.database, self._handlers(options, rules_of))
            self.workers.start()
            parts.callback(self._stop_work)
            threading.Thread(target=self._sweep, args=[idle], name="sweeper", daemon=True).start()
            self._parts = parts.pop_all()

    def settle(self) -> None:
        with suppress(UnavailableError):  # prompts report it as degraded
            self.encoder.wait()
        self.workers.settle()
        self.clashes.settle()

    def judge(self, tenant: str) -> Judge:
        return Judge(self.fields, self.reputations.of(tenant))

    def degraded(self) -> list[str]:
        faults = {"encoder": not self.encoder.ready, "vector_index": self._chroma.failing}
        return [part for part, faulty in faults.items() if faulty]

    def close(self) -> None:
        self._parts.close()

    def _handlers(self, options: StoreOptions, rules_of: RulesOf) -> dict[str, Handler]:
        database = self.database
        indexer = Indexer(
            database, self.encoder, self._chroma, options.exact_limit, request_digests
        )
        handlers: dict[str, Handler] = {INDEX_JOB: indexer.step, DIGEST_JOB: self.digester.step}
        if self.model:
            handlers[REWRITE_JOB] = Rewriter(database, self.model, rules_of).step
            handlers[READ_JOB] = ModelReader(database, self.model, self.judge).step
        return handlers

    def _hurry(self, scope_id: int) -> None:
        self.workers.hurry(INDEX_JOB, scope_id)

    def _evict(self, state: SessionState, idle_seconds: float) -> None:
        self.windows.drop(state.id)
        # A user's index may be serving another of their sessions.
        self.scopes.drop(state.scope.id, idle_seconds if state.user else 0)

    def _check_vectors(self) -> None:
        """Chroma's files can crash whoever opens them, so any doubt means a rebuild from SQL."""
        with self.database.writing() as connection:
            same_model = get_setting(connection, _MODEL) == self.encoder.identity
            untouched = get_setting(connection, _CLEAN_SHUTDOWN) == self.folder.chroma_fingerprint()
            put_setting(connection, _CLEAN_SHUTDOWN, None)
            if not (same_model and untouched):
                put_setting(connection, _MODEL, self.encoder.identity)
                schedule_rebuild(connection)
                self.folder.discard_chroma()

    def _stop_work(self) -> None:
        self._closed.set()
        self.workers.stop()
        self.encoder.close()  # releases a job that is waiting for it
        # Not the jobs that wait for the language model: they find the database closed, and end.
        self.workers.join(INDEX_JOB, DIGEST_JOB)

    def _close_chroma(self) -> None:
        self._chroma.close()
        if not self._chroma.failed:
            self.folder.flush_chroma()
            with self.database.writing() as connection:
                put_setting(connection, _CLEAN_SHUTDOWN, self.folder.chroma_fingerprint())

    def _sweep(self, idle_seconds: float) -> None:
        while not self._closed.wait(min(idle_seconds / 2, 30)):
            self.windows.sweep()
            self.scopes.sweep()
