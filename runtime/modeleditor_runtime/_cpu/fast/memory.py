"""Aligned buffers, reused from node to node, since fresh pages cost more than many kernels do."""

from __future__ import annotations

import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from .recording import current

FLOAT32, INT32, BYTES = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.uint8)
ALIGNMENT = 64
_SMALLEST_REUSED = 1 << 15
_LARGEST_REUSED = 1 << 26
_BUFFERS_PER_SIZE = 12

_Buffer = tuple[np.ndarray, int]


def _allocate(size: int) -> _Buffer:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return raw, -raw.ctypes.data % ALIGNMENT


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT32) -> np.ndarray:
    return np.ndarray(shape, dtype, *_allocate(math.prod(shape) * dtype.itemsize))


def copy_with_strides(array: np.ndarray) -> np.ndarray:
    """Plans are made for one layout."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    copy = np.ndarray(
        array.shape, array.dtype, np.empty(high - low, np.uint8), array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy


def _references(buffer: _Buffer) -> int:
    return sys.getrefcount(buffer[0])


_UNUSED = _references(_allocate(0))


def _noted(make: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    array = make(*arguments)
    if current.recording:
        current.recording.note_buffer(array)
    return array


class Arena:
    """Every view refers to its buffer, so a buffer with no other reference is free."""

    def __init__(self) -> None:
        self._buffers: dict[int, list[_Buffer]] = {}
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT32) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size >= _SMALLEST_REUSED:
            return _noted(np.ndarray, shape, dtype, *self._take(size))
        return _noted(np.empty, shape, dtype)

    def aligned(self, size: int) -> np.ndarray:
        return np.ndarray(size, BYTES, *self._take(size))

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any] = FLOAT32) -> Callable[[], np.ndarray]:
        """`empty` for one shape, with what can be decided beforehand decided."""
        if math.prod(shape) * dtype.itemsize < _SMALLEST_REUSED:
            return functools.partial(_noted, np.empty, shape, dtype)
        return functools.partial(self.empty, shape, dtype)

    def _take(self, size: int) -> _Buffer:
        if size > _LARGEST_REUSED:
            return _allocate(size)
        capacity = 1 << (size - 1).bit_length()
        with self._lock:
            buffers = self._buffers.setdefault(capacity, [])
            for buffer in buffers:
                if _references(buffer) == _UNUSED:
                    break
            else:
                buffer = _allocate(capacity)
                buffers[_BUFFERS_PER_SIZE - 1 :] = [buffer]
            # A new tuple is a new reference, which marks the buffer as taken before the lock opens.
            return buffer[0], buffer[1]

    def clear(self) -> None:
        with self._lock:
            self._buffers.clear()
