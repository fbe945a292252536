"""How much work goes into one submission. Watchdogs kill those that take more than a second or so.

Work is counted in the multiply-adds of a large matrix product.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

ELEMENT_WORK = 32
"""What loading an element, applying a function to it and storing it counts for."""

_MAX_DISPATCHES = 256
# Meant to take the slowest adapter of each kind a few tenths of a second, and still to fill the fastest.
BATCH_WORK = {"DiscreteGPU": 1 << 35, "CPU": 1 << 29}
_INTEGRATED_BATCH_WORK = 1 << 32


def batch_work(adapter: Any) -> int:
    return BATCH_WORK.get(adapter.info["adapter_type"], _INTEGRATED_BATCH_WORK)


def cut_batches(works: Iterable[int], most: int) -> list[slice]:
    """From each dispatch's work, the dispatches of each batch. There is always one batch."""
    batches, start, total = [], 0, 0
    for index, work in enumerate(works):
        total += work
        if (total > most and index > start) or index - start == _MAX_DISPATCHES:
            batches.append(slice(start, index))
            start, total = index, work
    return [*batches, slice(start, None)]
