"""Every error as application/problem+json (RFC 9457)."""

import logging
import traceback
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.openapi.spec import OpenAPI, OpenAPIMediaType, OpenAPIResponse, OpenAPIType, Schema
from pydantic import ValidationError

from contextmode import errors
from contextmode.memory.validation import input_error

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

_STATUS: dict[type[Exception], int] = {
    errors.LimitError: 413,
    errors.InvalidInputError: 400,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.ModelError: 502,
    errors.UnavailableError: 503,
    errors.StoreError: 503,
}


@dataclass(frozen=True)
class Problem:
    title: str  # the name of the library's exception, where there is one
    status: int
    detail: str


def document(schema: OpenAPI) -> None:
    """Describe errors as they are sent, in place of litestar's own shape."""
    properties: dict[str, Any] = {
        name: Schema(type=OpenAPIType.STRING) for name in ("title", "detail")
    }
    properties["status"] = Schema(type=OpenAPIType.INTEGER)
    content = {MEDIA_TYPE: OpenAPIMediaType(Schema(type=OpenAPIType.OBJECT, properties=properties))}
    for path in (schema.paths or {}).values():
        for operation in filter(None, (path.get, path.post, path.delete)):
            successes = {
                code: each for code, each in (operation.responses or {}).items() if code < "400"
            }
            operation.responses = successes | {
                "default": OpenAPIResponse("An error", content=content)
            }


def respond(_: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    problem = problem_of(error)
    headers = headers_of(error)
    return Response(problem, status_code=problem.status, media_type=MEDIA_TYPE, headers=headers)


def headers_of(error: Exception) -> dict[str, str]:
    return (error.headers if isinstance(error, HTTPException) else None) or {}


def _own_cause(error: BaseException | None) -> Exception | None:
    """Litestar wraps what parsing a body raises; the library's message is the clearer one."""
    while error is not None:
        if isinstance(error, errors.ContextModeError):
            return error
        if isinstance(error, ValidationError):
            return input_error(error)
        error = error.__cause__
    return None


def problem_of(error: Exception) -> Problem:
    error = _own_cause(error) or error
    for kind, status in _STATUS.items():
        if isinstance(error, kind):
            return Problem(type(error).__name__, status, str(error))
    if not isinstance(error, HTTPException) or error.status_code >= 500:
        # Not its message, which may quote a user's text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        logger.error("request failed: %s\n%s", type(error).__name__, frames)
        return Problem("Internal Server Error", 500, "see the server's log")
    if error.status_code == 413:
        return Problem("LimitError", 413, "the request is over the limit of 32 MB")
    if error.status_code in (401, 403, 429):
        kind = errors.RateLimitError if error.status_code == 429 else errors.AccessError
        return Problem(kind.__name__, error.status_code, error.detail)
    faults = error.extra if isinstance(error.extra, list) else []
    detail = "; ".join(map(_describe, faults))
    return Problem(HTTPStatus(error.status_code).phrase, error.status_code, detail or error.detail)


def _describe(fault: dict[str, Any]) -> str:
    if fault.get("key") == "data":  # litestar's name for the body
        return "body: a JSON object is required"
    return f"{fault.get('key')}: {fault.get('message')}"
