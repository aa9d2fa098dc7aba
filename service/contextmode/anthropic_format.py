"""Rewrite a prompt's OpenAI-shaped messages for Anthropic's Messages API."""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from contextmode.errors import InvalidInputError

Block = dict[str, Any]

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,", re.IGNORECASE)
_UNFIT_FOR_AN_ID = re.compile(r"[^A-Za-z0-9_-]")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_PDF_START = "JVBERi"  # "%PDF-" in base64
_OPENING = "(The conversation begins.)"


def to_anthropic(messages: list[dict[str, Any]]) -> dict[str, Any]:
    system = [m["content"] for m in messages if m["role"] == "system" and m["content"].strip()]
    spoken = [message for message in messages if message["role"] != "system"]
    ids = _CallIds()
    turns: list[dict[str, Any]] = []
    for message in spoken:
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = list(_blocks(message, ids))
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    # Without its empty input, the prompt would ask the model to go on with its last answer.
    if not turns or (spoken[-1]["role"] == "user" and turns[-1]["role"] != "user"):
        raise _refused("a prompt without an input")
    if turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": [{"type": "text", "text": _OPENING}]})
    if turns[-1]["role"] == "assistant" and "text" in (last := turns[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # the API refuses white space there
    return ({"system": "\n\n".join(system)} if system else {}) | {"messages": turns}


class _CallIds:
    """The API wants each id once in a request; some models number their calls anew each turn."""

    def __init__(self) -> None:
        self.latest: dict[str, str] = {}
        self._taken: set[str] = set()

    def new(self, given: str) -> str:
        fit = _UNFIT_FOR_AN_ID.sub("_", given)
        while not fit or fit in self._taken:
            fit += f"_{len(self._taken)}"
        self._taken.add(fit)
        self.latest[given] = fit
        return fit


def _blocks(message: dict[str, Any], ids: _CallIds) -> Iterator[Block]:
    content = message.get("content") or message.get("refusal") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [block for part in parts if (block := _block(part))]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": ids.latest[message["tool_call_id"]]}
        yield result | ({"content": blocks} if blocks else {})
        return
    if message["role"] == "assistant" and any("source" in block for block in blocks):
        raise _refused("an image or a file in the assistant's turn")
    yield from blocks
    for call in message.get("tool_calls", ()):
        body = call.get("function") or call["custom"]
        given = _input(body) if call.get("function") else {"input": body.get("input", "")}
        yield {"type": "tool_use", "id": ids.new(call["id"]), "name": body["name"], "input": given}


def _input(function: dict[str, Any]) -> dict[str, Any]:
    """Models do write broken JSON, and one such call must not end the conversation."""
    written = function["arguments"].strip() or "{}"
    try:
        parsed = json.loads(written, parse_constant=str)
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": written}


def _block(part: Block) -> Block | None:
    block: Block
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            if not text.strip():
                return None
            block = {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            block = {"type": "image", "source": _image(url)}
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            block = {"type": "document", "source": _pdf(data)}
            block |= {"title": file["filename"]} if file.get("filename") else {}
        case {"type": "file"}:
            raise _refused("a file without its file_data")
        case {"type": "image" | "document", "source": _} | {
            "type": "thinking" | "redacted_thinking"
        }:
            return deepcopy(part)  # already in the API's own form
        case _:
            raise _refused(f"a part of type {part['type']!r:.40}")
    return block | ({"cache_control": part["cache_control"]} if "cache_control" in part else {})


def _image(url: str) -> Block:
    if url.lower().startswith(("http://", "https://")):
        return {"type": "url", "url": url}
    head = _DATA_URL.match(url)
    kind = head[1].lower().replace("/jpg", "/jpeg") if head else None
    if not head or kind not in _IMAGE_TYPES:
        raise _refused(
            f"the image {url!r:.40}, only a web address or base64 JPEG, PNG, GIF or WebP"
        )
    return {"type": "base64", "media_type": kind, "data": url[head.end() :]}


def _pdf(data: str) -> Block:
    head = _DATA_URL.match(data)
    body = data[head.end() :] if head else data
    if not (body.startswith(_PDF_START) or (head and head[1].lower() == "application/pdf")):
        raise _refused("a file that is not a PDF in base64")
    return {"type": "base64", "media_type": "application/pdf", "data": body}


def _refused(what: str) -> InvalidInputError:
    return InvalidInputError(f"messages: Anthropic's API cannot take {what}")
