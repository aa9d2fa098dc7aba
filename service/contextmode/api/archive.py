"""Routes of `engine.archive`. None reaches beyond the caller's tenant, or carries keys."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

from litestar import get, post
from litestar.concurrency import sync_to_thread
from litestar.exceptions import PermissionDeniedException
from litestar.response import Stream
from litestar.types import ControllerRouterHandler

from contextmode.api.access import AnyRequest, access_of
from contextmode.api.edge import path_id
from contextmode.api.threads import POOL
from contextmode.archive.archive import Imported
from contextmode.engine import Engine
from contextmode.errors import LimitError, UnavailableError

MAX_IMPORT_BYTES = 2**30

_MEDIA_TYPE = "application/x-ndjson"
_CHUNK_BYTES = 256 * 1024


@get(
    "/v1/users/{user:str}/export",
    sync_to_thread=True,
    media_type=_MEDIA_TYPE,
    tags=["archive"],
    opt={POOL: "archive"},
)
def export_user(engine: Engine, user: str) -> Stream:
    """All that is stored of a user, as JSON lines."""
    return _exported(engine, path_id(user))


@get(
    "/v1/export",
    sync_to_thread=True,
    media_type=_MEDIA_TYPE,
    tags=["archive"],
    opt={POOL: "archive"},
)
def export_tenant(engine: Engine) -> Stream:
    """All of the tenant's data, as JSON lines."""
    return _exported(engine, None)


@post(
    "/v1/import",
    status_code=200,
    request_max_body_size=None,
    tags=["archive"],
    opt={POOL: "archive"},
)
async def import_export(engine: Engine, request: AnyRequest) -> Imported:
    """Import the export that is the body, into the caller's tenant."""
    _check_size(request.content_length or 0)
    try:
        with engine.archive.scratch_file() as file:
            async for chunk in request.stream():
                _check_size(file.tell() + len(chunk))
                await sync_to_thread(file.write, chunk)
            return await sync_to_thread(engine.archive.load, file, remote=True)
    except OSError as error:
        raise UnavailableError(f"the upload cannot be kept: {error.strerror}") from error


@post("/v1/reindex", status_code=204, sync_to_thread=True, tags=["archive"], opt={POOL: "settle"})
def reindex(engine: Engine, request: AnyRequest) -> None:
    """Rebuild the vector index. It serves every tenant, so a server with keys refuses."""
    if access_of(request).key is not None:
        raise PermissionDeniedException(
            "the index serves every tenant, so no key may rebuild it: stop the server, and run "
            "`contextmode reindex` on its data folder"
        )
    engine.archive.reindex()


def _exported(engine: Engine, user: str | None) -> Stream:
    """Through a file: a slow reader that held the snapshot open would hold up erasure's purge."""
    with ExitStack() as unless_sent:
        try:
            file = unless_sent.enter_context(engine.archive.scratch_file())
            engine.archive.export(file, user=user)
            file.flush()
        except OSError as error:
            raise UnavailableError(f"the export cannot be written: {error.strerror}") from error
        unless_sent.pop_all()
    headers = {
        "content-length": str(file.tell()),
        "content-disposition": 'attachment; filename="export.jsonl"',
        "cache-control": "no-store",
    }
    return Stream(_chunks(file), media_type=_MEDIA_TYPE, headers=headers)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _check_size(size: int) -> None:
    if size > MAX_IMPORT_BYTES:
        raise LimitError(
            "body: is over the limit of 1 GB; stop the server, and use `contextmode import`"
        )


routes: list[ControllerRouterHandler] = [export_user, export_tenant, import_export, reindex]
