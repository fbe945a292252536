"""The host's side of the adapter. Bytes cross as ASCII strings, which the wasmtime package converts in bulk.

A chunk is cut into seven rows of equal length. It travels as those rows without their top bits, and then an
eighth row, whose bit k is the top bit of row k. adapter.wat does the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .failures import Failure, as_failures
from .holdings import Holdings

CHUNK = 7 << 15
_LOW, _ONES = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x0101010101010101)
_ROWS = np.arange(7, dtype=np.uint64)[:, None]


def encode(chunk: np.ndarray) -> str:
    rows = np.zeros((8, -(-len(chunk) // 56)), np.uint64)
    rows.view(np.uint8).reshape(-1)[: len(chunk)] = chunk
    np.bitwise_or.reduce((rows[:7] >> np.uint64(7) & _ONES) << _ROWS, out=rows[7])
    rows &= _LOW
    return str(rows.data, "ascii")


def decode(text: str) -> np.ndarray:
    rows = np.frombuffer(text.encode("ascii"), np.uint64).reshape(8, -1)
    return (rows[:7] | (rows[7] >> _ROWS & _ONES) << np.uint64(7)).view(np.uint8).reshape(-1)


class Crossing:
    """The adapter calls the methods that take a store, around the call of wasi-nn that they belong to."""

    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._arrived: np.ndarray | Failure | None = None
        self._unwritten = self._unread = np.empty(0, np.uint8)
        self._is_diverted = False

    def begin(self, store: Any, size: int) -> bool:
        """Make room for a list of bytes, or say that there is none."""
        try:
            with as_failures("a list of bytes"):
                self._holdings.require_room(size)
                self._arrived = self._unwritten = np.zeros(size, np.uint8)
        except Failure as failure:
            self._arrived = Failure(*failure.args)
        return not isinstance(self._arrived, Failure)

    def put(self, store: Any, text: str) -> None:
        self._unwritten[:CHUNK] = decode(text)[: len(self._unwritten)]
        self._unwritten = _rest(self._unwritten)

    def arrived(self) -> np.ndarray | Failure | None:
        """None if the guest has no adapter."""
        data, self._arrived = self._arrived, None
        return data

    def divert(self, store: Any) -> None:
        """The next tensor's data is to be taken in chunks."""
        self._is_diverted = True

    def leave(self, data: np.ndarray) -> bytes:
        if not self._is_diverted:
            return data.tobytes()
        self._unread, self._is_diverted = data, False
        return b""

    def size(self, store: Any) -> int:
        return len(self._unread)

    def take(self, store: Any) -> str:
        chunk, self._unread = self._unread[:CHUNK], _rest(self._unread)
        return encode(chunk)


def _rest(data: np.ndarray) -> np.ndarray:
    """An empty view would keep the whole alive."""
    return data[CHUNK:] if len(data) > CHUNK else np.empty(0, np.uint8)
