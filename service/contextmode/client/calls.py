"""Turn a method of the library into a request, and the answer back into its result or error."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import cache, wraps
from os import PathLike
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_type_hints
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter

from contextmode import errors
from contextmode.memory.validation import Checked, checked_id, clean_text

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Connection:
    def __init__(self, url: str, key: str | None, timeout_seconds: float) -> None:
        try:
            address = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            address = httpx.URL()
        if address.scheme not in ("http", "https"):
            raise errors.InvalidInputError(f"url: {url!r:.80} is not an http or https address")
        self.http = httpx.Client(
            base_url=address,
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout_seconds, connect=10),
            # A proxy from the environment is not the way to this machine.
            trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def call(self, verb: str, path: str, fields: Mapping[str, Any]) -> Any:
        if verb == "POST":
            response = self.send(
                verb, path, content=as_json(fields), headers={"content-type": "application/json"}
            )
        else:
            given = {"next" if name == "after" else name: value for name, value in fields.items()}
            response = self.send(
                verb, path, params={k: as_text(v) for k, v in given.items() if v is not None}
            )
        return response.json() if response.content else None

    def send(self, verb: str, path: str, **options: Any) -> httpx.Response:
        if self.http.is_closed:
            raise errors.StoreError("the client is closed")
        try:
            response = self.http.request(verb, path, **options)
        except httpx.HTTPError as error:
            raise errors.UnavailableError(
                f"no answer from {self.http.base_url}: {error!r}"
            ) from error
        if response.is_success:
            return response
        if "problem+json" not in response.headers.get("content-type", ""):
            raise errors.UnavailableError(f"{self.http.base_url} answered {response.status_code}")
        problem = response.json()
        fallback = "InvalidInputError" if response.status_code < 500 else "UnavailableError"
        raise getattr(errors, problem["title"] if problem["title"] in errors.__all__ else fallback)(
            problem["detail"]
        )


class Remote:
    """Something whose routes share the start of their path."""

    def __init__(self, connection: Connection, path: str) -> None:
        self._connection = connection
        self._path = path

    def _call(self, verb: str, path: str, fields: Mapping[str, Any]) -> Any:
        return self._connection.call(verb, self._path + path, fields)


def like(
    method: Callable[Concatenate[Any, Arguments], Result],
    verb: str,
    path: str,
    field: str | None = None,
) -> Callable[Concatenate[Any, Arguments], Result]:
    """`method` by its route. Its arguments become the fields, and `field` holds its result."""
    signature = inspect.signature(method)

    @wraps(method)
    def call(self: Remote, /, *arguments: Any, **named: Any) -> Any:
        fields: dict[str, Any] = {}
        for name, value in list(signature.bind(self, *arguments, **named).arguments.items())[1:]:
            gathers = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            fields |= value if gathers else {name: value}
        answer = self._call(verb, path, fields)
        return decoded(_result_type(method), answer[field] if field else answer)

    return cast(Any, call)  # type: ignore[no-any-return]


def decoded(kind: type[Result], value: Any) -> Result:
    if kind is type(None):
        return None
    result: Result = _adapter(cast(Any, kind)).validate_python(value)
    return result


def segment(field: str, id: str) -> str:
    """Dots too, or "." and ".." would be read as steps of the path."""
    return "/" + quote(checked_id(field, id), safe="").replace(".", "%2E")


def as_json(fields: Mapping[str, Any]) -> str:
    parts = []
    for name, value in fields.items():
        try:
            parts.append(
                f"{json.dumps(name)}: {json.dumps(value, default=_plain, ensure_ascii=False)}"
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise errors.InvalidInputError(f"{name}: cannot be sent as JSON: {error}") from None
    # Half a surrogate pair goes as its escape, for the server to replace or refuse.
    return f"{{{', '.join(parts)}}}".encode(errors="backslashreplace").decode()


def as_text(value: Any) -> str:
    if isinstance(value, date | PathLike):
        return str(_plain(value))
    return clean_text(value) if isinstance(value, str) else json.dumps(value, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, Checked):
        return {name: getattr(value, name) for name in value.model_fields_set}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


@cache
def _result_type(method: Callable[..., Any]) -> Any:
    return get_type_hints(method)["return"]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
