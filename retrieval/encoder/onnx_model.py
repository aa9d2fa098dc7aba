"""Serve an exported model with onnxruntime, without importing torch."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from contextmode.retrieval.encoder.pieces import split_evenly
from contextmode.retrieval.encoder.spec import ModelSpec, Vectors, normalised
from contextmode.retrieval.encoder.tokenizer import load_tokenizer

# Must precede the import: switching telemetry off afterwards can come after the first event.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

GRAPH, WEIGHTS = "int8.onnx", "int8.weights"
_LEVELS = onnxruntime.GraphOptimizationLevel
_CPU = ["CPUExecutionProvider"]
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_QUERY_THREADS = 2


def write_optimised(graph: Path, folder: Path) -> None:
    """Spares each start the optimising. Weights in a file of their own are mapped, not read."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = _LEVELS.ORT_ENABLE_EXTENDED  # the last that suits any CPU
    options.optimized_model_filepath = str(folder / GRAPH)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", WEIGHTS
    )
    onnxruntime.InferenceSession(str(graph), options, providers=_CPU)


def session_of(graph: bytes) -> onnxruntime.InferenceSession:
    """For a small model of our own, which runs in the background on one core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # On a CPU, that fused operator is several times slower than its parts.
    slow = {"SkipLayerNormFusion"}
    return onnxruntime.InferenceSession(graph, options, providers=_CPU, disabled_optimizers=slow)


def _session(folder: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = _LEVELS.ORT_DISABLE_ALL  # done at export
    # A helper that sleeps between steps gains nothing, and one that spins after them wastes a core.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(folder / GRAPH), options, providers=_CPU)


class OnnxModel:
    parallel_runs = min(4, _CORES)
    # An int8 vector depends on its batch mates; one text a run is repeatable, and no slower.
    batch_size = 1

    def __init__(self, folder: Path, spec: ModelSpec) -> None:
        self._tokenizer = load_tokenizer(folder)  # first, since it leaves the GIL to others
        self._narrow = _session(folder, threads=1)
        self._wide = _session(folder, threads=min(_QUERY_THREADS, _CORES))
        self.spec = spec

    def embed(self, texts: Sequence[str], *, hurry: bool = False) -> Vectors:
        session = self._wide if hurry else self._narrow
        return normalised(np.concatenate([self._run(session, text) for text in texts]))

    def split(self, text: str, max_tokens: int) -> list[str]:
        return split_evenly(text, self._tokenizer, self.spec, max_tokens)

    def _run(self, session: onnxruntime.InferenceSession, text: str) -> Vectors:
        ids = self._tokenizer.ids(text)
        if len(ids) > self.spec.max_tokens:
            ids = [*ids[: self.spec.max_tokens - 1], ids[-1]]  # keep the closing special token
        feed = {"input_ids": np.array([ids], dtype=np.int64)}
        embedding: Vectors = session.run(None, feed)[0]
        return embedding
