"""Read the assistant's message out of an upstream answer, streamed or whole."""

import json
from contextlib import suppress
from typing import Any

from contextmode.memory.sessions.messages import REASONING_FIELDS, Message

# An upstream may send anything; what is not a completion is passed on, and not stored.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def whole_reply(body: bytes) -> Message | None:
    with suppress(*_MALFORMED):
        return dict(json.loads(body)["choices"][0]["message"])
    return None


class StreamedReply:
    """Fed the bytes as they pass. `message` is None until the first choice has finished."""

    def __init__(self) -> None:
        self._rest = b""
        self._texts: dict[str, list[str]] = {}
        self._calls: dict[int, dict[str, Any]] = {}
        self._finished = False

    @property
    def message(self) -> Message | None:
        if not self._finished:
            return None
        texts = {field: "".join(parts) for field, parts in self._texts.items()}
        return {"content": None, **texts, "tool_calls": list(self._calls.values())}

    def feed(self, chunk: bytes) -> None:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                with suppress(*_MALFORMED):
                    for choice in json.loads(line[5:])["choices"]:
                        if not choice.get("index"):
                            self._add(choice.get("delta") or {})
                            self._finished |= choice.get("finish_reason") not in (None, "", "error")

    def _add(self, delta: dict[str, Any]) -> None:
        for field in ("content", "refusal", *REASONING_FIELDS):
            if isinstance(delta.get(field), str) and delta[field]:
                self._texts.setdefault(field, []).append(delta[field])
        for fragment in delta.get("tool_calls") or ():
            blank = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            call = self._calls.setdefault(fragment.get("index", len(self._calls)), blank)
            call["id"] = fragment.get("id") or call["id"]
            function = fragment.get("function") or {}
            call["function"]["name"] = function.get("name") or call["function"]["name"]
            call["function"]["arguments"] += function.get("arguments") or ""
