"""Chores that are done every few seconds while a store is open."""

import logging
import threading
from collections.abc import Callable, Sequence

from contextmode.retrieval.errors import ContextModeError

logger = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, chores: Sequence[Callable[[], object]], pause_seconds: float) -> None:
        self._chores = chores
        self._pause_seconds = pause_seconds
        self._stopped = threading.Event()
        threading.Thread(target=self._work, name="upkeep", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _work(self) -> None:
        while not self._stopped.wait(self._pause_seconds):
            for chore in self._chores:
                try:
                    chore()
                except ContextModeError as error:
                    if not self._stopped.is_set():
                        logger.warning("upkeep is waiting: %s", error)
