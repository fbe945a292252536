"""Which of the session's scratch buffers each intermediate of a plan gets."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

_MOST_CHANGE = 2


class SlotAssigner:
    """Storages whose lives do not overlap share a slot. Slots are numbered from the largest.

    Like plans get the same slots until a size has doubled or halved, so that their bind groups stay valid.
    """

    def __init__(self) -> None:
        self._lives: tuple[Sequence[int], ...] = ()
        self._sizes: Sequence[int] = []
        self._slots: list[int] = []

    def assign(
        self, firsts: Sequence[int], lasts: Sequence[int], sizes: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        """From each storage's first and last dispatch and its size: its slot, and each slot's size."""
        lives = firsts, lasts
        if lives != self._lives or any(
            new > _MOST_CHANGE * old or old > _MOST_CHANGE * new
            for old, new in zip(self._sizes, sizes, strict=True)
        ):
            self._lives, self._sizes, self._slots = lives, sizes, _best_fit(lives, sizes)
        slot_sizes = [0] * (max(self._slots, default=-1) + 1)
        for slot, size in zip(self._slots, sizes, strict=True):
            if size > slot_sizes[slot]:
                slot_sizes[slot] = size
        return self._slots, slot_sizes


def _best_fit(lives: tuple[Sequence[int], ...], sizes: Sequence[int]) -> list[int]:
    slots = [0] * len(sizes)
    slot_sizes: list[int] = []
    free: list[tuple[int, int]] = []
    # A dispatch's results are placed before its operands are freed.
    events = [(time, ends, index) for ends, times in enumerate(lives) for index, time in enumerate(times)]
    for _, ends, index in sorted(events):
        if ends:
            bisect.insort(free, (slot_sizes[slots[index]], slots[index]))
        elif free:
            # The tightest fit, or else the slot that has least to grow.
            size, slots[index] = free.pop(min(bisect.bisect_left(free, (sizes[index], 0)), len(free) - 1))
            slot_sizes[slots[index]] = max(size, sizes[index])
        else:
            slots[index] = len(slot_sizes)
            slot_sizes.append(sizes[index])
    order = sorted(range(len(slot_sizes)), key=lambda slot: -slot_sizes[slot])
    rank = {slot: position for position, slot in enumerate(order)}
    return [rank[slot] for slot in slots]
