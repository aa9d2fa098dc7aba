"""The encoder as the rest of the program sees it: loaded in the background, requests first."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from contextmode.retrieval.encoder import cache
from contextmode.retrieval.encoder.everyday import everyday_vector
from contextmode.retrieval.encoder.spec import Model, ModelSpec, QueryVector, Vectors, normalised
from contextmode.retrieval.errors import UnavailableError

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 60
# A request waits this long for a cached model to load, and never for a download or an export.
_LOAD_WAIT_SECONDS = 15
# Background embedding keeps to one core for this long after a query.
_BUSY_SECONDS = 1.0
# A longer end would bury the question in what was pasted, and take longer to embed.
_END_TOKENS = 128
# Far more than an end holds; tokenising the rest of a huge query would be wasted.
_QUERY_CHARS = 2048
_SHORT_QUERY_CHARS = 160

# Engines in one process share a model, which is the larger part of their memory.
_loaded: WeakValueDictionary[tuple[Path, str], Model] = WeakValueDictionary()


class Encoder:
    def __init__(self, model: str, cache_dir: Path, device: str) -> None:
        self.identity = cache.identity(model)
        self.name = model
        self._device = device
        self._folder = cache.export_folder(cache_dir, self.identity)
        self._model: Model | None = None
        self._everyday: Vectors  # set before the model is
        self._error: UnavailableError | None = None
        self._closed = threading.Event()
        self._tried = threading.Event()
        self._last_query = -_BUSY_SECONDS
        self._threads_embedding: set[int] = set()
        self._loader = threading.Thread(target=self._keep_loading, name="encoder", daemon=True)
        self._loader.start()

    @property
    def ready(self) -> bool:
        return self._model is not None

    @property
    def failed(self) -> bool:
        """Whether the last attempt to load the model failed."""
        return self._error is not None

    @property
    def baseline(self) -> float | None:
        """The cosine of unrelated texts; 0 while the model loads, and None if it failed to."""
        if model := self._model:
            return model.spec.baseline
        return None if self._tried.is_set() else 0

    @property
    def seconds_since_query(self) -> float:
        return time.monotonic() - self._last_query

    def cache_file(self, name: str) -> Path:
        """A place for something that was worked out from this model's vectors."""
        return self._folder / name

    def wait(self, timeout: float | None = None) -> Model:
        """The model, once the first attempt to load it is over."""
        self._tried.wait(timeout)
        if self._model is None:
            raise self._error or UnavailableError(f"the model {self.name!r} is still loading")
        return self._model

    def embed_query(self, text: str) -> QueryVector:
        model = self.wait(_LOAD_WAIT_SECONDS if self.ready or self._folder.exists() else 0)
        self._last_query = time.monotonic()
        ends = [text]
        if len(text) > _SHORT_QUERY_CHARS:
            # A long input says what it wants at its start or its end, around what was pasted.
            ends = [
                model.split(text[:_QUERY_CHARS], _END_TOKENS)[0],
                model.split(text[-_QUERY_CHARS:], _END_TOKENS)[-1],
            ]
        texts = [model.spec.query_prefix + end for end in dict.fromkeys(ends)]
        with self._embedding() as alone:  # a second core helps only while nothing else wants it
            vectors = model.embed(texts, hurry=alone)
        vector = normalised(vectors.sum(axis=0))
        return QueryVector(vector, model.spec.baseline, float(vector @ self._everyday))

    def embed_texts(self, texts: Sequence[str]) -> list[Vectors]:
        """For each text, one vector a piece. This is background work and yields to queries."""
        model = self.wait(0)
        split = [model.split(text, model.spec.max_tokens) for text in texts]
        places: dict[str, int] = {}  # a piece that recurs is embedded once
        rows = [[places.setdefault(piece, len(places)) for piece in parts] for parts in split]
        pieces = [model.spec.text_prefix + piece for piece in places]
        size = model.batch_size
        one_at_a_time = threading.Lock()

        def embed(start: int) -> Vectors:
            if self._closed.is_set():
                raise UnavailableError("the encoder is closed")
            if self.seconds_since_query > _BUSY_SECONDS:
                return model.embed(pieces[start : start + size])
            with one_at_a_time:
                return model.embed(pieces[start : start + size])

        with self._embedding(), ThreadPoolExecutor(model.parallel_runs, "embed") as pool:
            vectors = np.concatenate(list(pool.map(embed, range(0, len(pieces), size))))
        return [vectors[each] for each in rows]

    def close(self) -> None:
        """Waits for a first export, or a short script would start it anew on every run."""
        self._closed.set()
        self._loader.join()
        self._model = None

    @contextmanager
    def _embedding(self) -> Iterator[bool]:
        self._threads_embedding.add(thread := threading.get_ident())
        try:
            yield len(self._threads_embedding) == 1
        finally:
            self._threads_embedding.discard(thread)

    def _keep_loading(self) -> None:
        while True:
            try:
                key = (self._folder, self._device)
                model = _loaded[key] = _loaded.get(key) or self._load()
                self._everyday = everyday_vector(model)
                self._model = model
                self._error = None
                return
            except Exception as error:  # noqa: BLE001 - onnxruntime's errors share no base
                self._error = UnavailableError(f"cannot load the model {self.name!r}: {error}")
                if not self._closed.is_set():
                    logger.warning("%s; recall uses keywords only until it loads", self._error)
            finally:
                self._tried.set()
            if self._closed.wait(_RETRY_SECONDS):
                return

    def _load(self) -> Model:
        device = _choose_device(self._device)
        if device == "cpu":
            if not self._folder.exists():
                cache.ensure_exported(self.name, self._folder)
            spec = ModelSpec.load(self._folder)
            if spec.exported:
                from contextmode.retrieval.encoder.onnx_model import OnnxModel

                return OnnxModel(self._folder, spec)
        from contextmode.retrieval.encoder.torch_model import TorchModel

        return TorchModel(self.name, device)


def _choose_device(setting: str) -> str:
    if setting != "auto":
        return setting
    if not shutil.which("nvidia-smi"):  # asking torch costs seconds, so only where it may say yes
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
