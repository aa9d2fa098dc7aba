"""Try the model endpoints that are configured. Findings name the setting, never its value."""

import re
from collections.abc import Iterator

import httpx

from contextmode.doctor.findings import Check, Finding
from contextmode.errors import ModelError
from contextmode.memory.chat_model import ChatModel
from contextmode.memory.store import Store
from contextmode.settings import Settings

ENDPOINT = Check("endpoint")

_UPSTREAM_SECONDS = 10


def check_endpoints(store: Store, settings: Settings) -> Iterator[Finding]:
    if store.model:
        yield _of_language_model(store.model, settings)
    if settings.upstream_url:
        yield _of_upstream(settings.upstream_url, settings)
    if not (store.model or settings.upstream_url):
        yield ENDPOINT.ok("No language model is configured, and none is needed.")


def _of_language_model(model: ChatModel, settings: Settings) -> Finding:
    """A real completion, since a list of models proves neither the name nor the quota."""
    try:
        model.complete([{"role": "user", "content": "Reply with the word OK."}])
    except ModelError as error:
        status = re.search(r"answered (\d+)", str(error))
        fix = _fix("llm", int(status[1]) if status else None)
        if "Timeout" in str(error):
            fix = "See that llm_url can be reached; for a slow model, raise llm_timeout_seconds."
        elif not status and "Connection" not in str(error):
            fix = "Give llm_url the base of an OpenAI-compatible API, and llm_model a chat model."
        message = f"At llm_url, {error}. Summaries and facts are made by rule meanwhile."
        return ENDPOINT.problem("llm_failed", message, fix)
    return ENDPOINT.ok(f"The model {settings.llm_model!r} answers at llm_url.")


def _of_upstream(url: str, settings: Settings) -> Finding:
    """Its list of models, since the proxy's clients choose the model."""
    key = settings.key_for_upstream
    try:
        status = httpx.get(
            f"{url.rstrip('/')}/models",
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=_UPSTREAM_SECONDS,
        ).status_code
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        message = f"The proxy cannot reach upstream_url: {type(error).__name__}."
        return ENDPOINT.problem("upstream_failed", message, _fix("upstream", None))
    if status == 200:
        return ENDPOINT.ok("The proxy's upstream answers at upstream_url.")
    message = f"Asked for its models, upstream_url answered {status}."
    if status in (403, 404, 405):  # some serve completions only, or limit a key to them
        fix = "If calls through the proxy fail too, check upstream_url and upstream_key."
        return ENDPOINT.note("upstream_unconfirmed", message, fix)
    return ENDPOINT.problem("upstream_failed", message, _fix("upstream", status))


def _fix(prefix: str, status: int | None) -> str:
    if status is None:
        return f"Start the endpoint, or correct the host and port in {prefix}_url."
    if status in (401, 403):
        return f"Set {prefix}_key to a key that the endpoint accepts."
    if status in (402, 429):
        return "Raise the key's quota or rate limit with the provider."
    if status >= 500:
        return "The fault is the endpoint's own: see its log or its status page."
    model = ", and llm_model a model that it serves" * (prefix == "llm")
    return f"Give {prefix}_url the API's base, which usually ends in /v1{model}."
