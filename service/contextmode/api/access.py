"""Who may make a request, and for which tenant. Every route passes through here."""

import ipaddress
import logging
import math
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from litestar import Request, get
from litestar.concurrency import sync_to_thread
from litestar.exceptions import (
    NotAuthorizedException,
    PermissionDeniedException,
    TooManyRequestsException,
)

from contextmode.api.threads import pool, pool_for
from contextmode.engine import Engine
from contextmode.errors import UnavailableError
from contextmode.memory.keys import Key

logger = logging.getLogger(__name__)

# Options of routes. Any other than a GET is taken to write, unless it says that it only reads.
PUBLIC, READS = "public", "reads"

AnyRequest = Request[Any, Any, Any]


@dataclass(frozen=True, slots=True)
class Access:
    tenant: str
    read_only: bool
    key: str | None  # its id; None on a server that has no keys


class Gate:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._has_keys = False  # once true, for good
        self._allowances: dict[str, tuple[float, float]] = {}  # requests left, and as of when

    async def admit(self, request: AnyRequest) -> None:
        options = request.route_handler.opt
        writing = request.method not in ("GET", "HEAD") and not options.get(READS)
        pool.set("read")  # for looking the key up
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if options.get(PUBLIC):
            if not self._has_keys and _foreign(request):
                await self._identify(request, None, needed=False)
            key = None
        else:
            given = secret.strip() if scheme.lower() == "bearer" else None
            key = await self._identify(request, given, needed=True)
        if key is None:
            engine, access = self._engine, Access(self._engine.settings.tenant, False, None)
        else:
            if key.read_only and writing:
                raise PermissionDeniedException("Authorization: this key is read-only")
            self._spend(key)
            engine = self._engine.for_tenant(key.tenant)
            access = Access(key.tenant, key.read_only, key.id)
        pool.set(pool_for(request, writing))
        request.state.update(engine=engine, access=access)

    async def _identify(self, request: AnyRequest, secret: str | None, needed: bool) -> Key | None:
        try:
            if self._engine.settings.database_url:
                key = await sync_to_thread(self._look_up, secret)
            else:  # SQLite answers sooner than a thread wakes
                key = self._look_up(secret)
        except UnavailableError as error:
            raise unavailable(error) from None
        if not self._has_keys:
            if reason := _foreign(request):
                raise PermissionDeniedException(reason)
        elif needed and key is None:
            raise NotAuthorizedException(
                "Authorization: the key is unknown or revoked"
                if secret
                else "Authorization: send `Bearer KEY`; `contextmode keys create` makes a key",
                headers={"www-authenticate": "Bearer"},
            )
        return key

    def _look_up(self, secret: str | None) -> Key | None:
        """For each request, so that a first key or a revocation counts at once, on every worker."""
        self._has_keys = self._has_keys or self._engine.keys.exist()
        return self._engine.keys.find(secret) if secret and self._has_keys else None

    def _spend(self, key: Key) -> None:
        """A token bucket that holds a minute's worth."""
        if (rate := key.rate_per_minute) is None:
            return
        now = time.monotonic()
        left, then = self._allowances.get(key.id, (rate, now))
        left = min(rate, left + (now - then) * rate / 60)
        if left < 1:
            raise TooManyRequestsException(
                f"this key is limited to {rate} requests a minute",
                headers={"retry-after": str(math.ceil((1 - left) * 60 / rate))},
            )
        self._allowances[key.id] = (left - 1, now)


def unavailable(error: UnavailableError) -> UnavailableError:
    """The cause may name the database's address, which is not for unknown callers."""
    logger.warning("%s", error)
    return UnavailableError("the database failed; see the server's log")


def engine_of(request: AnyRequest) -> Engine:
    engine: Engine = request.state["engine"]
    return engine


def access_of(request: AnyRequest) -> Access:
    access: Access = request.state["access"]
    return access


@get("/v1/access")
async def show_access(request: AnyRequest) -> Access:
    """The caller's tenant, and whether the key may write."""
    return access_of(request)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _foreign(request: AnyRequest) -> str | None:
    """Any web page can make a browser post to loopback, or point its own name there."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        local = False
    if not local:
        return "Host: with no keys, this server answers only to a loopback name"
    if origin is not None and origin.partition("://")[2] != host:
        return "Origin: requests from other web pages are refused"
    return None
