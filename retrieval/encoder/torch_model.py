"""Serve a model with sentence-transformers: on a GPU, or when it does not export."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer

from contextmode.retrieval.encoder.pieces import split_evenly
from contextmode.retrieval.encoder.spec import ModelSpec, Vectors, normalised
from contextmode.retrieval.encoder.tokenizer import GeneralTokenizer

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read once, on import

from sentence_transformers import SentenceTransformer

# Longer pieces blur their topic, and attention over them is slow on a CPU.
_MAX_TOKENS = 512
_UNRELATED_QUERIES = (
    "How deep is the Baltic Sea?",
    "Who wrote the first opera?",
    "What does a tax audit involve?",
    "Why do volcanoes erupt?",
    "When was the treaty signed?",
)
_UNRELATED_TEXTS = (
    "My parcel came late and the box was wet.",
    "We took the children swimming on Sunday.",
    "Thanks, that fixed the login problem.",
    "Add the garlic once the onions are soft.",
    "She has been training for a marathon.",
)


class TorchModel:
    parallel_runs = 1
    batch_size = 64

    def __init__(self, model: str, device: str) -> None:
        # A model stored in bfloat16 would load as such, which neither exports nor is fast on a CPU.
        self.model = SentenceTransformer(model, device=device, model_kwargs={"dtype": "float32"})
        self._lock = threading.Lock()  # its tokenizer changes its own settings on each call

    @cached_property
    def spec(self) -> ModelSpec:
        prompts = self.model.prompts
        query_prefix = prompts.get("query") or ""
        text_prefix = prompts.get("document") or prompts.get("passage") or ""
        queries = self.embed([query_prefix + text for text in _UNRELATED_QUERIES])
        texts = self.embed([text_prefix + text for text in _UNRELATED_TEXTS])
        return ModelSpec(
            max_tokens=min(self.model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS),
            query_prefix=query_prefix,
            text_prefix=text_prefix,
            baseline=float((queries @ texts.T).mean()),
        )

    @cached_property
    def tokenizer(self) -> GeneralTokenizer:
        """A copy of the model's tokenizer that neither cuts nor pads."""
        own = getattr(self.model.tokenizer, "backend_tokenizer", self.model.tokenizer)
        tokenizer: Tokenizer = Tokenizer.from_str(own.to_str())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return GeneralTokenizer(tokenizer)

    def embed(self, texts: Sequence[str], *, hurry: bool = False) -> Vectors:
        with self._lock:
            vectors = self.model.encode(
                list(texts), prompt="", batch_size=self.batch_size, show_progress_bar=False
            )
        return normalised(np.asarray(vectors, dtype=np.float32))

    def split(self, text: str, max_tokens: int) -> list[str]:
        return split_evenly(text, self.tokenizer, self.spec, max_tokens)
