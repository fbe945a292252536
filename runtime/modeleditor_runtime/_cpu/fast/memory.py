"""Aligned buffers, reused from node to node, since fresh pages cost more than many kernels do."""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

FLOAT32 = np.dtype(np.float32)
_ALIGNMENT = 64
_SMALLEST_REUSED = 1 << 15
_LARGEST_REUSED = 1 << 26
_BUFFERS_PER_SIZE = 12

_Buffer = tuple[np.ndarray, int]


def _allocate(size: int) -> _Buffer:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw, -raw.ctypes.data % _ALIGNMENT


def aligned(floats: int) -> np.ndarray:
    return np.ndarray(floats, FLOAT32, *_allocate(4 * floats))


def _references(buffer: _Buffer) -> int:
    return sys.getrefcount(buffer[0])


_UNUSED = _references(_allocate(0))


class Arena:
    """Every view refers to its buffer, so a buffer with no other reference is free."""

    def __init__(self) -> None:
        self._buffers: dict[int, list[_Buffer]] = {}
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT32) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if not _SMALLEST_REUSED <= size <= _LARGEST_REUSED:
            return np.empty(shape, dtype)
        capacity = 1 << (size - 1).bit_length()
        with self._lock:
            buffers = self._buffers.setdefault(capacity, [])
            for buffer in buffers:
                if _references(buffer) == _UNUSED:
                    break
            else:
                buffer = _allocate(capacity)
                buffers[_BUFFERS_PER_SIZE - 1 :] = [buffer]
            return np.ndarray(shape, dtype, *buffer)

    def allocator(self, shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
        """`empty` for one shape of float32, with what can be decided beforehand decided."""
        is_small = 4 * math.prod(shape) < _SMALLEST_REUSED
        return functools.partial(np.empty if is_small else self.empty, shape, FLOAT32)

    def clear(self) -> None:
        with self._lock:
            self._buffers.clear()
