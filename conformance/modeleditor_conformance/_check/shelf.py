"""Keeps a model's intermediate values without keeping them all in memory."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Hashable
from typing import Any

import numpy as np


def byte_size(value: Any) -> int:
    return sum(map(byte_size, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


class Shelf:
    """Values by any key. Once `memory` bytes are held, the later ones go to a temporary file."""

    def __init__(self, memory: int) -> None:
        self.sizes: dict[Hashable, int] = {}
        self.layouts: dict[Hashable, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        """The type and shape of each tensor."""
        self._room = memory
        self._held: dict[Hashable, Any] = {}
        self._offsets: dict[Hashable, int] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()

    def __setitem__(self, name: Hashable, value: Any) -> None:
        size = self.sizes[name] = byte_size(value)
        if isinstance(value, np.ndarray):
            self.layouts[name] = value.dtype, value.shape
        if size <= self._room:
            self._room -= size
            self._held[name] = value
        else:
            self._offsets[name] = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, name: Hashable) -> Any:
        if name in self._held:
            return self._held[name]
        self._file.seek(self._offsets[name])
        return pickle.load(self._file)

    def __contains__(self, name: Hashable) -> bool:
        return name in self.sizes

    def close(self) -> None:
        self._held.clear()
        self._file.close()
