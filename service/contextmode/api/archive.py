"""Routes of `engine.archive`."""

from litestar.types import ControllerRouterHandler

routes: list[ControllerRouterHandler] = []
