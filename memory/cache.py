"""A cache bounded by bytes and by idle time."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=Sized)


@dataclass(slots=True)
class _Held:
    value: Any
    lock: threading.Lock = field(default_factory=threading.Lock)
    nbytes: int = 0
    used: float = 0.0


class Cache:
    """Values start empty and fill themselves from SQL, so any of them may go at any time."""

    def __init__(self, max_bytes: int, idle_seconds: float) -> None:
        self.nbytes = 0
        self._max_bytes = max_bytes
        self._idle_seconds = idle_seconds
        self._held: OrderedDict[int, _Held] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._held)

    @contextmanager
    def using(self, key: int, make: Callable[[], Value]) -> Iterator[Value]:
        """The key's value, for one thread at a time."""
        with self._lock:
            if key not in self._held:
                self._held[key] = _Held(make())
            self._held.move_to_end(key)
            held = self._held[key]
            held.used = time.monotonic()
        with held.lock:
            try:
                yield held.value
            except BaseException:
                self.drop(key)  # it may be half filled
                raise
            nbytes = held.value.nbytes
        with self._lock:
            if self._held.get(key) is held:
                self.nbytes += nbytes - held.nbytes
                held.nbytes = nbytes
        self.sweep()

    def drop(self, key: int, unused_for_seconds: float = 0) -> None:
        with self._lock:
            held = self._held.get(key)
            if held and time.monotonic() - held.used >= unused_for_seconds:
                self.nbytes -= self._held.pop(key).nbytes

    def sweep(self) -> None:
        idle_since = time.monotonic() - self._idle_seconds
        with self._lock:
            while self._held:
                oldest = next(iter(self._held.values()))
                # One value over the bound stays: loading it anew for each call would cost more.
                crowded = self.nbytes > self._max_bytes and len(self._held) > 1
                if not crowded and oldest.used > idle_since:
                    return
                self.nbytes -= self._held.popitem(last=False)[1].nbytes
