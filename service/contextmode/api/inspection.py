"""Routes of `engine.inspection`."""

from litestar.types import ControllerRouterHandler

routes: list[ControllerRouterHandler] = []
