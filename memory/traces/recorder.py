"""Write traces and update the meters, off the request path."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from contextmode.memory.storage.database import Database
from contextmode.memory.traces.built import Built
from contextmode.memory.traces.histories import Histories
from contextmode.memory.traces.records import count_traffic, store_traces
from contextmode.retrieval.errors import ContextModeError

if TYPE_CHECKING:
    from contextmode.memory.traces.meters import Meters

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 1.0
_BATCH = 256
_MAX_WAITING = 8 * _BATCH


class Recorder:
    def __init__(self, database: Database, keep: int) -> None:
        self._database = database
        self._keep = keep
        self._waiting: deque[Built] = deque()
        self._summaries: deque[tuple[str, int]] = deque()
        self._lost: Counter[str] = Counter()
        self._histories = Histories()
        self._writing = threading.Lock()
        self._urged = threading.Event()
        self._closed = self._failing = False
        threading.Thread(target=self._work, name="traces", daemon=True).start()

    def record(self, built: Built) -> None:
        """Never waits."""
        if (waiting := len(self._waiting)) >= _MAX_WAITING:
            self._lost[built.state.scope.tenant] += 1
            return
        self._waiting.append(built)
        if waiting == _BATCH:
            self._urged.set()

    def count_summary(self, tenant: str, tokens: int) -> None:
        self._summaries.append((tenant, tokens))

    def flush(self) -> None:
        """Write what is waiting, now."""
        with self._writing:
            while self._summaries and not self._closed:
                self._meters.count_summary(*self._summaries.popleft())
            if batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                if not self._closed:  # or nobody is left to read them
                    self._meters.observe(batch)
                self._write(batch)

    def exposition(self, tenant: str, gauges: Mapping[str, tuple[str, float]]) -> str:
        self.flush()
        with self._writing:
            return self._meters.exposition(tenant, gauges)

    def close(self) -> None:
        self._closed = True
        self._urged.set()
        self.flush()

    @cached_property
    def _meters(self) -> "Meters":
        from contextmode.memory.traces.meters import new_meters

        return new_meters()

    def _work(self) -> None:
        while not self._closed:
            self._urged.wait(_GATHER_SECONDS)
            self._urged.clear()
            self.flush()

    def _write(self, batch: list[Built]) -> None:
        try:
            with self._database.reading() as connection:
                histories = self._histories.tokens(connection, (built.state for built in batch))
            with self._database.bookkeeping() as connection:
                count_traffic(connection, batch, histories)
                store_traces(connection, batch, histories, self._keep)
            self._failing = False
        except Exception as error:  # noqa: BLE001 - it must fail neither an erasure nor the thread
            if not self._failing:
                # Only our own messages are known to hold none of the user's text.
                cause = error if isinstance(error, ContextModeError) else type(error).__name__
                logger.warning("traces are being lost: %s", cause)
            self._failing = True
            self._lost.update(built.state.scope.tenant for built in batch)
        while self._lost:
            self._meters.count_lost(*self._lost.popitem())
