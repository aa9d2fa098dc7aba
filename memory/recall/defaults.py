"""Shared with `Policy`, which a client imports without the engine."""

DEFAULT_HALF_LIFE_DAYS = 90.0
