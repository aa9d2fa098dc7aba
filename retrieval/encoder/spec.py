"""What serving needs to know about a prepared model."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

SPEC = "spec.json"
# The relevance gate allows for this much likeness between a query and unrelated remarks.
_USUAL_LIKENESS = 0.1


@dataclass(frozen=True)
class ModelSpec:
    max_tokens: int
    query_prefix: str
    text_prefix: str
    # The cosine of unrelated texts: near 0 for some models, near 0.75 for others.
    baseline: float
    exported: bool = True

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / SPEC).read_bytes()))

    def save(self, folder: Path) -> None:
        (folder / SPEC).write_text(json.dumps(asdict(self)))


@dataclass(frozen=True, slots=True)
class QueryVector:
    vector: Vectors
    baseline: float
    everyday: float = 0  # its mean cosine with everyday remarks on other subjects

    def among_remarks(self) -> Self:
        """Raise the baseline for a query that resembles any remark, whatever its subject.

        Some models find "What did I tell you?" close to all that is said in the first person.
        """
        usual = self.everyday - _USUAL_LIKENESS * (1 - self.baseline)
        return replace(self, baseline=max(self.baseline, usual))


class Model(Protocol):
    parallel_runs: int
    batch_size: int

    @property
    def spec(self) -> ModelSpec: ...

    def embed(self, texts: Sequence[str], *, hurry: bool = False) -> Vectors:
        """One unit vector for each text, read up to the model's length. `hurry` takes 2 cores."""

    def split(self, text: str, max_tokens: int) -> list[str]:
        """The text in pieces that the model reads whole, of at most `max_tokens` each."""


def normalised(vectors: Vectors) -> Vectors:
    norms = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    unit: Vectors = (vectors / np.maximum(norms, 1e-12)).astype(np.float32, copy=False)
    return unit
