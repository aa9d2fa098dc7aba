"""Serve an exported model with onnxruntime, without importing torch."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from contextmode.retrieval.encoder.pieces import split_evenly
from contextmode.retrieval.encoder.spec import TOKENIZER, ModelSpec, Vectors, normalised

# Must precede the import: switching telemetry off afterwards can come after the first event.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

GRAPH = "int8.onnx"


class OnnxModel:
    parallel_runs = min(4, os.cpu_count() or 1)
    # An int8 vector depends on its batch mates; one text a run is repeatable, and no slower.
    batch_size = 1

    def __init__(self, folder: Path, spec: ModelSpec) -> None:
        options = onnxruntime.SessionOptions()
        # A second thread gains nothing on a query; concurrent runs use the other cores.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            str(folder / GRAPH), options, providers=["CPUExecutionProvider"]
        )
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self.spec = spec

    def embed(self, texts: Sequence[str]) -> Vectors:
        return normalised(np.concatenate([self._run(text) for text in texts]))

    def split(self, text: str) -> list[str]:
        return split_evenly(text, self._tokenizer, self.spec)

    def _run(self, text: str) -> Vectors:
        ids = self._tokenizer.encode(text).ids
        if len(ids) > self.spec.max_tokens:
            ids = [*ids[: self.spec.max_tokens - 1], ids[-1]]  # keep the closing special token
        feed = {"input_ids": np.array([ids], dtype=np.int64)}
        embedding: Vectors = self._session.run(None, feed)[0]
        return embedding
