"""Build a prompt that an application asked for, and record it."""

from contextmode.assembly.prompt import build_context

traced_context = build_context
