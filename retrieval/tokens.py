"""Count tokens as the target model does, and cut text to a count."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import tiktoken
from tiktoken.model import encoding_name_for_model

from contextmode.retrieval.errors import InvalidInputError

DEFAULT_ENCODING = "o200k_base"
ENCODINGS = (DEFAULT_ENCODING, "cl100k_base")
# For a model whose tokenizer we lack: the larger of the two encodings' counts, times this.
UNKNOWN_MODEL_FACTOR = 1.3

_TABLES = Path(__file__).parent / "vocabularies"
# tiktoken's pattern overflows its stack on about a million consecutive spaces.
_SLICE_CHARS = 500_000
_load_lock = threading.Lock()

Line = tuple[str, int | None]  # a text, and its count if that is known
TokenizerChoice = str | Callable[[str], int]


@dataclass(frozen=True)
class TokenCounter:
    """`name` says whose counts these are: a cached count holds only under the same name."""

    name: str | None
    count: Callable[[str], int]

    def count_joined(self, lines: Sequence[Line]) -> int:
        """Exactly `count` of the texts joined, without counting again those that have a count.

        tiktoken splits text before it merges tokens, and always splits after a line break unless
        a space or a slash follows. Counts add up across such a seam, and across no other.
        """
        if self.name not in ENCODINGS:
            return self.count("".join([text for text, _ in lines]))
        total, pending, known = 0, "", None
        for text, tokens in lines:
            if pending[-1:] == "\n" and not (text[:1].isspace() or text[:1] in "/"):
                total += self.count(pending) if known is None else known
                pending = ""
            pending, known = pending + text, None if pending else tokens
        return total + (self.count(pending) if known is None else known)


def counter_for(tokenizer: TokenizerChoice) -> TokenCounter:
    """From an encoding, a model name, the path of a `tokenizer.json` or a counting function."""
    if callable(tokenizer):
        return TokenCounter(None, _checked(tokenizer))
    return _named_counter(tokenizer)


def names_a_file(tokenizer: TokenizerChoice) -> bool:
    return isinstance(tokenizer, str) and tokenizer.lower().endswith(".json")


@lru_cache(maxsize=32)
def _named_counter(name: str) -> TokenCounter:
    if names_a_file(name):
        return TokenCounter(None, _file_count(name))
    if encoding := _encoding_of(name):
        return TokenCounter(encoding, _tiktoken_count(encoding))
    if name.startswith(("/", ".", "~", "o200", "cl100")):  # a slip, and no model's name
        raise InvalidInputError(
            f"tokenizer: {name!r} is not {', '.join(ENCODINGS)} or a tokenizer.json"
        )
    counts = [_tiktoken_count(encoding) for encoding in ENCODINGS]
    return TokenCounter(
        f"estimate-{UNKNOWN_MODEL_FACTOR}",
        lambda text: math.ceil(UNKNOWN_MODEL_FACTOR * max(count(text) for count in counts)),
    )


def _encoding_of(name: str) -> str | None:
    if name in ENCODINGS:
        return name
    # tiktoken knows no provider prefix, and matches fine-tuned models to the wrong base.
    model = name.rpartition("/")[2].removeprefix("ft:").partition(":")[0]
    try:
        encoding = encoding_name_for_model(model).replace("o200k_harmony", DEFAULT_ENCODING)
    except KeyError:
        return None
    return encoding if encoding in ENCODINGS else None


def _tiktoken_count(name: str) -> Callable[[str], int]:
    encode = _shipped_encoding(name).encode_ordinary

    def count(text: str) -> int:
        if len(text) <= _SLICE_CHARS:
            return len(encode(text))
        starts = range(0, len(text), _SLICE_CHARS)
        # One more for each seam, since a joined string can have more tokens than its parts.
        return sum(len(encode(text[at : at + _SLICE_CHARS])) + 1 for at in starts) - 1

    return count


def _shipped_encoding(name: str) -> tiktoken.Encoding:
    # The variable is tiktoken's only way to name a folder, so it is set just for the call.
    with _load_lock:
        before = os.environ.get("TIKTOKEN_CACHE_DIR")
        os.environ["TIKTOKEN_CACHE_DIR"] = str(_TABLES)
        try:
            return tiktoken.get_encoding(name)
        finally:
            if before is None:
                del os.environ["TIKTOKEN_CACHE_DIR"]
            else:
                os.environ["TIKTOKEN_CACHE_DIR"] = before


def _file_count(path: str) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(path)
    except Exception as error:  # the library raises the bare base class
        raise InvalidInputError(f"tokenizer: cannot read {path}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _checked(function: Callable[[str], int]) -> Callable[[str], int]:
    def count(text: str) -> int:
        tokens = function(text)
        if not isinstance(tokens, int):
            raise InvalidInputError(
                f"tokenizer: the function must return a count, not {type(tokens).__name__}"
            )
        return tokens

    return count
