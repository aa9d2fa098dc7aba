"""Checks that share no code with the product, and builders of test input."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import httpx
import pytest
import tiktoken

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "contextmode"]

SMALL_TALK = [
    "The weather has been grey all week.",
    "Could you explain how compound interest works?",
    "Our team won the match on Saturday.",
    "The printer on the second floor is jammed again.",
    "We watched a documentary about glaciers.",
    "The meeting was moved to the afternoon.",
    "Sourdough needs a long, cold rise.",
    "The bridge is closed for repairs until spring.",
]
BEAGLE = "I adopted a beagle last spring."
ABOUT_THE_DOG = "我养了什么狗？"  # shares no term with the turn, so only its vector can find it


@cache
def encoding(name="o200k_base"):
    with mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=str(ROOT / "retrieval" / "vocabularies")):
        return tiktoken.get_encoding(name)


def count(text, name="o200k_base"):
    return len(encoding(name).encode_ordinary(text))


def count_request(messages, tools=None, count=count):
    """OpenAI's published way of counting a request, with tool calls and tools as their JSON."""
    total = 3 + (count(json.dumps(tools, ensure_ascii=False)) if tools else 0)
    for message in messages:
        total += 3 + ("name" in message)
        for key, value in message.items():
            if key == "tool_calls":
                total += count(json.dumps(value, ensure_ascii=False))
            elif isinstance(value, list):
                total += sum(count(part["text"]) if "text" in part else 85 for part in value)
            elif value:
                total += count(value)
    return total


def assert_provider_accepts(messages):
    awaited = set()
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            awaited.remove(message["tool_call_id"])
            continue
        assert not awaited, "a call lacks its results"
        assert message["role"] != "system" or place == 0
        assert message["content"] is not None or "tool_calls" in message
        awaited = {call["id"] for call in message.get("tool_calls", ())}
    assert not awaited


def assert_recalls_by_vector(engine, user="ana"):
    context = engine.session(f"{user}-new", user=user).context(ABOUT_THE_DOG)
    assert (BEAGLE in context.text, context.degraded) == (True, [])


def tool_call(id, name="lookup", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": id, "type": "function", "function": function}


def words(number, stem="word"):
    return " ".join(f"{stem}{each % 97}" for each in range(number))


def say(chat, *texts, **fields):
    """Add turns that alternate, starting with the user's."""
    roles = ("user", "assistant")
    return chat.extend(
        {"role": roles[place % 2], "content": text, **fields} for place, text in enumerate(texts)
    )


def texts(items, slot=None):
    return [item.text for item in items if slot is None or item.slot == slot]


def lacking(program, how):
    """Skip a test, except in CI, which skips nothing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed: {how}")


def variables(settings):
    return {f"CONTEXTMODE_{name.upper()}": str(value) for name, value in settings.items()}


def run_cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@contextmanager
def serving(folder, *options, **environment):
    """A real server on a free loopback port: its process, and a client for it."""
    command = [*COMMAND, "serve", "--data", str(folder), "--port", "0", *options]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            url = re.search(r"http://\S+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.terminate()


def chatter(rounds):
    """Rounds of about sixty tokens that state no names or figures."""
    questions = (f"{SMALL_TALK[n % 8]} {SMALL_TALK[n // 8 % 8]}" for n in range(rounds))
    return [turn for text in questions for turn in (text, f"I see. {text} That is worth knowing.")]
