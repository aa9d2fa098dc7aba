"""An array that grows at its end in amortised constant time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Scores = NDArray[np.float32]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]

_GROWTH = 1.25


class Growing:
    def __init__(self, dtype: DTypeLike) -> None:
        self._buffer: NDArray[Any] = np.empty(0, dtype)
        self.values = self._buffer

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    def extend(self, values: ArrayLike) -> None:
        added = np.asarray(values, self._buffer.dtype)
        start, end = len(self), len(self) + len(added)
        if end > len(self._buffer):
            buffer = np.empty((max(end, int(start * _GROWTH)), *added.shape[1:]), added.dtype)
            if start:
                buffer[:start] = self.values
            self._buffer = buffer
        self._buffer[start:end] = added
        self.values = self._buffer[:end]
