"""Cut long text to the length that a model reads."""

import math

from contextmode.retrieval.encoder.spec import ModelSpec
from contextmode.retrieval.encoder.tokenizer import Tokenizer

# A piece that begins inside a word can take a token or two more when it is read alone.
_SLACK_TOKENS = 2


def split_evenly(text: str, tokenizer: Tokenizer, spec: ModelSpec, max_tokens: int) -> list[str]:
    """Pieces of equal length, since a scrap left at the end would give a meaningless vector."""
    capacity = (
        min(max_tokens, spec.max_tokens) - len(tokenizer.ids(spec.text_prefix)) - _SLACK_TOKENS
    )
    offsets = tokenizer.starts(text)
    if len(offsets) <= capacity:
        return [text]
    size = math.ceil(len(offsets) / math.ceil(len(offsets) / capacity))
    starts = [0, *offsets[size::size]]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
