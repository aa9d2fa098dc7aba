"""mem0 as the benchmarks run it: no language model, Chroma, our encoder's model, no telemetry."""

import logging
import os
import warnings

MODEL = "ibm-granite/granite-embedding-107m-multilingual"
# It is stored in bfloat16, which few CPUs compute quickly.
_EMBEDDER = {"model": MODEL, "model_kwargs": {"model_kwargs": {"dtype": "float32"}}}


class Mem0:
    def __init__(self, folder):
        os.environ.update(
            MEM0_TELEMETRY="False",
            ANONYMIZED_TELEMETRY="False",
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_HUB_DISABLE_PROGRESS_BARS="1",
            HF_HUB_OFFLINE="1",  # the model is cached; asking the hub would only slow its start
            ORT_DISABLE_TELEMETRY="1",
            MEM0_DIR=f"{folder}/home",
        )
        from mem0 import Memory

        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore", FutureWarning)
        # It insists on a language model's client, which infer=False never calls.
        unused = {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}
        self._memory = Memory.from_config(
            {
                "llm": {"provider": "openai", "config": unused},
                "embedder": {"provider": "huggingface", "config": _EMBEDDER},
                "vector_store": {"provider": "chroma", "config": {"path": f"{folder}/chroma"}},
                "history_db_path": f"{folder}/history.db",
            }
        )

    def add(self, user, message):
        turn = {"role": message["role"], "content": message["content"]}
        if "name" in message:
            turn["content"] = f"{message['name']}: {message['content']}"
        metadata = {"turn": message["id"], "day": message["at"][:10]}
        self._memory.add([turn], user_id=user, metadata=metadata, infer=False)

    def add_synthetic(self, count):
        """Other users' memories, a hundred each, with random vectors: `add` would take an hour."""
        import numpy as np

        rng = np.random.default_rng(0)
        for start in range(0, count, 5000):
            numbers = range(start, start + 5000)
            vectors = rng.standard_normal((len(numbers), 384), np.float32)
            payloads = [{"user_id": f"other-{n // 100}", "data": f"Memory {n}"} for n in numbers]
            self._memory.vector_store.insert(vectors, payloads, [f"other-{n}" for n in numbers])

    def search(self, user, query, **options):
        return self._memory.search(query, filters={"user_id": user}, threshold=0, **options)[
            "results"
        ]
