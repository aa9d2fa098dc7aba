"""Read and count OpenAI-shaped messages."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from contextmode.memory.validation import clean_json
from contextmode.retrieval.tokens import TokenCounter

Message = dict[str, Any]

# OpenAI's framing: for each message, for a name, and for the start of the reply.
MESSAGE_TOKENS = 3
NAME_TOKENS = 1
REPLY_TOKENS = 3
TOOLS_FRAMING_TOKENS = 16  # providers wrap tool definitions in a few words of their own
# What providers charge for media is not knowable here. This is OpenAI's price of a 1024 px square
# image; sound and files are charged by size where that is more.
MEDIA_TOKENS = 765
LOW_DETAIL_IMAGE_TOKENS = 85
MEDIA_CHARS_PER_TOKEN = 500

REASONING_FIELDS = ("reasoning", "reasoning_content")
_FRAMING_FIELDS = {"role", "content", "name", "tool_call_id"}
_MEDIA_TYPES = ("image_url", "input_audio", "file")
_UNFIT_FOR_A_NAME = re.compile(r"[\s<|\\/>]")
_MAX_NAME_CHARS = 64


def is_parts(content: object, role: str) -> bool:
    """People send only parts in a list; a tool's list may be data that has a `type` of its own."""
    if not content or not isinstance(content, list):
        return False
    if not all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in content):
        return False
    if role in ("user", "assistant"):
        return all(part["type"] != "text" or part_text(part) is not None for part in content)
    return all(_is_standard(part) for part in content)


def _is_standard(part: dict[str, Any]) -> bool:
    kind = part["type"]
    shape = dict if kind in _MEDIA_TYPES else str if kind in ("text", "refusal") else None
    only_its_own = part.keys() <= {"type", kind, "cache_control"}
    return shape is not None and only_its_own and isinstance(part.get(kind), shape)


def part_text(part: dict[str, Any]) -> str | None:
    text = part.get("text", part.get("refusal"))
    return text if isinstance(text, str) else None


def content_text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "\n".join(text for part in content if (text := part_text(part)))
    return content or ""


def sendable(message: Message) -> Message:
    """The message as a provider takes it: JSON as readable lines, names and calls mended."""
    mended: Message = {}
    content = message["content"]
    if not (content is None or isinstance(content, str) or is_parts(content, message["role"])):
        mended["content"] = readable(content)
    if "name" in message:
        mended["name"] = _UNFIT_FOR_A_NAME.sub("_", message["name"])[:_MAX_NAME_CHARS]
    if "tool_calls" in message:
        mended["tool_calls"] = [_sendable_call(call) for call in message["tool_calls"]]
    return message | mended if mended else message


def _sendable_call(call: dict[str, Any]) -> dict[str, Any]:
    if not call.get("function"):
        return {"type": "custom"} | call
    arguments = call["function"].get("arguments", {})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return call | {"type": "function", "function": call["function"] | {"arguments": arguments}}


def searchable_text(message: Message, is_data: bool) -> str:
    """What a message says, for the index and for showing it outside its conversation."""
    text = content_text(sendable(message)["content"])
    if is_data and text.lstrip().startswith(("{", "[")):
        text = _readable_if_json(text)
    calls = [call_text(call) for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [text, message.get("refusal"), *calls]))


def fingerprint(message: Message) -> str:
    """Equal for a message and its copy as a client sends it back, with more fields or fewer."""
    content = message["content"]
    if is_parts(content, message["role"]):
        content = [content_text(content), *(part for part in content if part_text(part) is None)]
        content = content[0] if len(content) == 1 else content
    calls = message.get("tool_calls")
    said = [
        message["role"],
        content.strip() if isinstance(content, str) else content or "",
        message.get("tool_call_id"),
        [call.get("id") if isinstance(call, dict) else None for call in calls]
        if isinstance(calls, list)
        else None,
    ]
    return hashlib.blake2b(json.dumps(said, sort_keys=True).encode(), digest_size=8).hexdigest()


def call_text(call: dict[str, Any]) -> str:
    body = call.get("function") or call["custom"]
    return f"{body['name']}({body.get('arguments', body.get('input', ''))})"


def readable(value: object) -> str:
    return "\n".join(_lines(value, ""))


def _lines(value: object, path: str) -> Iterator[str]:
    """One `path: value` line for each leaf, so that a line still makes sense when cut out."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _lines(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for number, item in enumerate(value, 1):
            yield from _lines(item, f"{path}[{number}]")
    else:
        leaves = value if isinstance(value, list) and value else [value]
        text = ", ".join(leaf if isinstance(leaf, str) else json.dumps(leaf) for leaf in leaves)
        yield f"{path}: {text}" if path else text


def _readable_if_json(text: str) -> str:
    try:
        # Numbers stay as written: 19.90 is a price, and 19.9 is not what the tool said.
        return readable(clean_json(json.loads(text, parse_float=str, parse_int=str)))
    except (ValueError, RecursionError):
        return text


def body_tokens(message: Message, counter: TokenCounter) -> int:
    """The tokens of a sendable message without its framing."""
    content, count = message["content"], counter.count
    if isinstance(content, list):
        tokens = sum(_part_tokens(part, counter) + 1 for part in content)
    else:
        tokens = count(content) if content else 0
    for key in message.keys() - _FRAMING_FIELDS:  # calls, reasoning, and a provider's own fields
        if value := message[key]:
            tokens += count(value) if isinstance(value, str) else json_tokens(value, counter)
    return tokens


def framing_tokens(message: Message, counter: TokenCounter) -> int:
    tokens = MESSAGE_TOKENS + counter.count(message["role"])
    if "name" in message:
        tokens += NAME_TOKENS + counter.count(message["name"])
    if "tool_call_id" in message:
        tokens += counter.count(message["tool_call_id"])
    return tokens


def message_tokens(message: Message, counter: TokenCounter) -> int:
    return framing_tokens(message, counter) + body_tokens(message, counter)


def tools_tokens(tools: list[Any] | None, counter: TokenCounter) -> int:
    return json_tokens(tools, counter) + TOOLS_FRAMING_TOKENS if tools else 0


def request_tokens(messages: list[Message], tools: list[Any] | None, counter: TokenCounter) -> int:
    """Of a request as a client wrote it, with whatever fields it left out or set to null."""
    given = ({key: value for key, value in m.items() if value is not None} for m in messages)
    each = (message_tokens(sendable({"content": None} | message), counter) for message in given)
    return REPLY_TOKENS + tools_tokens(tools, counter) + sum(each)


def json_tokens(value: object, counter: TokenCounter) -> int:
    """Providers render tools and calls more tersely than JSON, so this errs on the safe side."""
    return counter.count(json.dumps(value, ensure_ascii=False))


def _part_tokens(part: dict[str, Any], counter: TokenCounter) -> int:
    if "image" not in part["type"]:
        if not _is_standard(part):  # another provider's part: all of it may be read as text
            return json_tokens(part, counter)
        if (text := part_text(part)) is not None:
            return counter.count(text)
        return max(MEDIA_TOKENS, len(str(part)) // MEDIA_CHARS_PER_TOKEN)
    image = part.get("image_url")
    low_detail = isinstance(image, dict) and image.get("detail") == "low"
    return LOW_DETAIL_IMAGE_TOKENS if low_detail else MEDIA_TOKENS
