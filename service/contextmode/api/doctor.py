"""Routes of `engine.doctor`."""

from litestar.types import ControllerRouterHandler

routes: list[ControllerRouterHandler] = []
