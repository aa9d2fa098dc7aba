"""A Chroma server, which other stores may be using too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from contextmode.retrieval.chroma import ChromaIndex, client_settings
from contextmode.retrieval.errors import UnavailableError

_TIMEOUT_SECONDS = 20
# After a call that hung, others are refused for this long rather than left to hang too.
_SLOW_FAILURE_SECONDS, _REST_SECONDS = 2, 10


class RemoteChroma(ChromaIndex):
    def __init__(self, url: str, prefix: str) -> None:
        """The names of our collections begin with `prefix`."""
        super().__init__(prefix)
        self._url = url.rstrip("/")
        self._resting_until = 0.0

    def _new_client(self) -> Any:
        import chromadb
        import httpx

        # Its client has no timeout, nor a setting for one, and calls the server as it is made.
        httpx.get(f"{self._url}/api/v2/heartbeat", timeout=_TIMEOUT_SECONDS)
        url = httpx.URL(self._url)
        port = url.port or (443 if url.scheme == "https" else 80)
        client: Any = chromadb.HttpClient(self._url, port, settings=client_settings())
        client._server._session.timeout = httpx.Timeout(_TIMEOUT_SECONDS, connect=3)
        return client

    def _empty(self) -> None:
        store = self._prefix.partition("-")[0] + "-"  # those of earlier models too
        client = self._connect()
        for collection in client.list_collections():
            if collection.name.startswith(store):
                client.delete_collection(collection.name)
        self._disconnect()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        if (start := time.monotonic()) < self._resting_until:
            raise UnavailableError("the vector index is not answering")
        try:
            with super()._translating():
                yield
        except UnavailableError:
            if time.monotonic() - start > _SLOW_FAILURE_SECONDS:
                self._resting_until = time.monotonic() + _REST_SECONDS
            raise
