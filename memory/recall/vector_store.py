"""Chroma as a store has it: started only if it can be trusted, and emptied to be filled again."""

import threading
import time
import uuid
from contextlib import suppress

from contextmode.memory.recall.indexer import schedule_rebuild
from contextmode.memory.recall.model_choice import MODEL_SETTING
from contextmode.memory.storage.database import Database, get_setting, put_setting
from contextmode.memory.storage.folder import DataFolder
from contextmode.memory.workers import Handler
from contextmode.retrieval.chroma_embedded import EmbeddedChroma
from contextmode.retrieval.chroma_remote import RemoteChroma
from contextmode.retrieval.errors import StoreError, UnavailableError

# Present only while the store is closed: the state in which a clean shutdown left Chroma's files.
_CLEAN_SHUTDOWN = "chroma_fingerprint"
# Present while a server has the vectors: how the names of this store's collections begin there.
_PREFIX = "chroma_prefix"
_REPAIR_PAUSE_SECONDS = 60
_UNLOAD_PAUSE_SECONDS = 15


class VectorStore:
    def __init__(self, database: Database, folder: DataFolder, url: str | None, model: str) -> None:
        self.embedded = url is None
        self._filling = threading.Lock()
        self._next_repair = 0.0
        self._next_unload = time.monotonic() + _UNLOAD_PAUSE_SECONDS
        self._database = database
        self._folder = folder
        alone = database.join(alone=self.embedded)
        prefix = self._prepare(model, alone)
        self.chroma = EmbeddedChroma(folder.chroma) if url is None else RemoteChroma(url, prefix)

    def filling(self, step: Handler) -> Handler:
        """The step, kept apart from `rebuild`, or it could put back what was erased meanwhile."""

        def guarded(scope_id: int) -> float | None:
            try:
                with self._filling:
                    return step(scope_id)
            except UnavailableError:
                if self.repair():
                    return time.time()
                raise

        return guarded

    def rebuild(self) -> None:
        """Start from nothing, which also rids Chroma's files of all that was deleted."""
        with self._filling, self.chroma.emptied(), self._database.writing() as connection:
            schedule_rebuild(connection)

    def repair(self, now: bool = False) -> bool:
        """Embedded Chroma does not recover by itself from lost files or a full disk."""
        if not (self.embedded and self.chroma.failing) or (
            time.monotonic() < self._next_repair and not now
        ):
            return False
        self._next_repair = time.monotonic() + _REPAIR_PAUSE_SECONDS
        try:
            self.rebuild()
        except (UnavailableError, StoreError):
            return False
        return True

    def unload_beyond(self, max_bytes: int) -> None:
        rested = time.monotonic() > self._next_unload
        if (
            rested
            and isinstance(self.chroma, EmbeddedChroma)
            and self.chroma.unload_beyond(max_bytes)
        ):
            self._next_unload = time.monotonic() + _UNLOAD_PAUSE_SECONDS

    def close(self) -> None:
        self.chroma.close()
        if self.embedded and not self.chroma.failed:
            self._folder.flush_chroma()
            # On a full disk it stays unrecorded, which costs the next start only a rebuild.
            with suppress(UnavailableError), self._database.writing() as connection:
                put_setting(connection, _CLEAN_SHUTDOWN, self._folder.chroma_fingerprint())

    def _prepare(self, model: str, alone: bool) -> str:
        """Chroma's files can crash whoever opens them, so any doubt means a rebuild from SQL."""
        with self._database.writing() as connection:
            prefix, stored_model = (
                get_setting(connection, _PREFIX),
                get_setting(connection, MODEL_SETTING),
            )
            trusted = prefix is not None
            if self.embedded:
                trusted = (
                    get_setting(connection, _CLEAN_SHUTDOWN) == self._folder.chroma_fingerprint()
                )
            put_setting(connection, _CLEAN_SHUTDOWN, None)
            if stored_model not in (None, model) and not alone:
                raise StoreError(
                    "model: other workers are serving this store with another model, and "
                    "vectors must not be mixed; stop them all before you change it"
                )
            if stored_model != model or not trusted:
                # A new name for each model, so that vectors of another size are never met.
                store = (prefix or uuid.uuid4().hex[:12]).partition("-")[0]
                prefix = None if self.embedded else f"{store}-{uuid.uuid4().hex[:6]}-"
                put_setting(connection, MODEL_SETTING, model)
                put_setting(connection, _PREFIX, prefix)
                schedule_rebuild(connection)
                self._folder.discard_chroma()
        return prefix or ""
