"""Cut long text to the length that a model reads."""

import math

from tokenizers import Tokenizer

from contextmode.retrieval.encoder.spec import ModelSpec

# A piece that begins inside a word can take a token or two more when it is read alone.
_SLACK_TOKENS = 2


def split_evenly(text: str, tokenizer: Tokenizer, spec: ModelSpec) -> list[str]:
    """Pieces of equal length, since a scrap left at the end would give a meaningless vector."""
    capacity = spec.max_tokens - len(tokenizer.encode(spec.text_prefix)) - _SLACK_TOKENS
    offsets = tokenizer.encode_batch([text], add_special_tokens=False)[0].offsets
    if len(offsets) <= capacity:
        return [text]
    size = math.ceil(len(offsets) / math.ceil(len(offsets) / capacity))
    starts = [0] + [start for start, _ in offsets[size::size]]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
