"""Let a resource close only when nobody is using it, and let nobody in afterwards."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from contextmode.retrieval.errors import StoreError


class Door:
    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._inside = 0
        self._closed = self._clearing = False

    def __enter__(self) -> None:
        with self._changed:
            while self._clearing:
                self._changed.wait()
            self._check_open()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside -= 1
            if self._closed or self._clearing:
                self._changed.notify_all()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Have the resource alone for a moment; those who come meanwhile wait."""
        with self._changed:
            self._changed.wait_for(lambda: not self._clearing)
            self._check_open()
            self._clearing = True
            try:
                self._changed.wait_for(lambda: not self._inside)
                yield
            finally:
                self._clearing = False
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._inside)

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("the engine is closed")
