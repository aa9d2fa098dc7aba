"""The inspector's own files. They hold no data, so they need no key."""

import zlib
from functools import cache
from pathlib import Path

from litestar import Response, Router, get
from litestar.exceptions import NotFoundException

from contextmode import inspection
from contextmode.api.access import PUBLIC, AnyRequest
from contextmode.api.edge import ANY_QUERY

SHELL = "index.html"

_FOLDER = Path(inspection.__file__).with_name("static")
# Not `mimetypes`, which reads the machine's settings and may call a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",  # or an upgrade would mix old modules with new
}


def static_file(request: AnyRequest, name: str) -> Response[bytes]:
    if (content := _files().get(name)) is None:
        raise NotFoundException
    headers = _HEADERS | {"etag": f'"{zlib.crc32(content):08x}"'}
    unchanged = request.headers.get("if-none-match") == headers["etag"]
    return Response(
        b"" if unchanged else content,
        status_code=304 if unchanged else 200,
        media_type=_MEDIA_TYPES[Path(name).suffix],
        headers=headers,
    )


@cache
def _files() -> dict[str, bytes]:
    """Read once, so that no request names a path on the disk."""
    found = (file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES)
    return {file.relative_to(_FOLDER).as_posix(): file.read_bytes() for file in found}


@get("/", opt={ANY_QUERY: True})
async def shell(request: AnyRequest) -> Response[bytes]:
    return static_file(request, SHELL)


@get("/inspector/{name:path}")
async def asset(request: AnyRequest, name: str) -> Response[bytes]:
    return static_file(request, name.lstrip("/"))


router = Router("/", route_handlers=[shell, asset], opt={PUBLIC: True}, include_in_schema=False)
