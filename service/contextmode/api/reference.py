"""The API's description at /schema."""

from importlib.metadata import version
from typing import Any

from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme


def openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="contextmode",
        version=version("contextmode"),
        use_handler_docstrings=True,
        operation_id_creator=_operation_id,
        components=Components(security_schemes={"key": SecurityScheme("http", scheme="bearer")}),
        security=[{"key": []}, {}],
        # JSON only: litestar's reference pages load scripts from other sites.
        render_plugins=[JsonRenderPlugin(path=["/", "/openapi.json"])],
    )


def _operation_id(_: object, method: str, path: list[Any]) -> str:
    """Litestar's own would give every handler that runs in a thread the same name."""
    parts = (part if isinstance(part, str) else f"by_{part.name}" for part in path)
    return "_".join([method.lower(), *parts])
