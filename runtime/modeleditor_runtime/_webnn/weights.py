"""Sends each weight to the page once, however many shapes its partition is built for."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..providers import to_bytes
from .context import Context
from .graph import Operand, Origin

_BATCH_BYTES = 32 << 20


class Kept:
    """The page keeps a weight for as long as this lives."""

    def __init__(self, context: Context) -> None:
        self.number, _ = context.browser.hold(self)


class Weights:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._kept: weakref.WeakValueDictionary[Origin, Kept] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def keep(self, operands: Iterable[Operand]) -> Mapping[Origin | None, Kept]:
        wanted: dict[Any, Any] = {x.origin: x.array for x in operands if x.origin and not x.is_small}
        with self._lock:
            kept = {origin: known for origin in wanted if (known := self._kept.get(origin))}
            missing = [origin for origin in wanted if origin not in kept]
            batch: dict[int, np.ndarray] = {}
            size = 0
            for origin in missing:
                kept[origin] = Kept(self._context)
                batch[kept[origin].number] = to_bytes(wanted[origin])
                size += wanted[origin].nbytes
                if size >= _BATCH_BYTES or origin is missing[-1]:
                    parts = list(batch.values())
                    self._context.call("keep", {"ids": list(batch), "lengths": [*map(len, parts)]}, parts)
                    batch, size = {}, 0
            self._kept.update(kept)
        return kept
